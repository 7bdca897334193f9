import { existsSync, mkdirSync } from "node:fs";
import { resolve } from "node:path";
import { OperatorError } from "#operator/messages";
import { type Marker, markerText, parseMarker } from "../marker.ts";
import { objectsOf } from "../objects.ts";
import type { Backend, Store } from "../store.ts";
import { dataFileIn, LmdbTable } from "./lmdb-table.ts";
import { embeddedStore } from "./store.ts";
import { markerKey, type View } from "./table.ts";
import { WriterProcess } from "./writer-process.ts";

function markerIn(view: View): Marker | undefined {
  const text = view.get<string>(markerKey);
  if (text !== undefined) return parseMarker(text);
  const [anyRow] = view.from([]);
  if (anyRow) throw new OperatorError("it holds data, but no Lakefront marker");
  return undefined;
}

export class LmdbBackend implements Backend {
  private readonly folder: string;
  private opened: LmdbTable | undefined;
  private writer: WriterProcess | undefined;

  constructor(
    folder: string,
    private readonly timeoutMs: number,
    private readonly writerProgram?: string,
  ) {
    this.folder = resolve(folder);
  }

  async readMarker(): Promise<Marker | undefined> {
    return existsSync(dataFileIn(this.folder)) ? this.table().read(markerIn) : undefined;
  }

  async install(marker: Marker): Promise<void> {
    mkdirSync(this.folder, { recursive: true, mode: 0o700 });
    await this.table().write((transaction) => {
      if (!markerIn(transaction)) transaction.put(markerKey, markerText(marker));
    });
  }

  changeMarker(from: Marker, to: Marker): Promise<boolean> {
    return this.table().write((transaction) => {
      if (transaction.get(markerKey) === markerText(from)) transaction.put(markerKey, markerText(to));
      return transaction.get(markerKey) === markerText(to);
    });
  }

  /** The marker is one row, so no change of it is ever unfinished. */
  async finishUpgradeStep(): Promise<void> {}

  open(marker: Marker): Store {
    const { writerProgram, folder, timeoutMs } = this;
    const table = this.table();
    if (writerProgram !== undefined)
      this.writer ??= new WriterProcess(writerProgram, folder, timeoutMs, () => table.requireUsable());
    const store = embeddedStore(table, marker, Date.now, this.writer);
    return { ...store, objects: objectsOf(marker, store.ownObjects) };
  }

  async close(): Promise<void> {
    await Promise.all([this.opened?.close(), this.writer?.close()]);
  }

  /** Opening LMDB creates its files, so it waits until they exist or are wanted. */
  private table(): LmdbTable {
    this.opened ??= new LmdbTable(this.folder, this.timeoutMs, {
      readOnly: this.writerProgram !== undefined,
    });
    return this.opened;
  }
}
