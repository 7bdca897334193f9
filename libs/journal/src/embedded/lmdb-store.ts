import { existsSync, mkdirSync } from "node:fs";
import { resolve } from "node:path";
import { OperatorError } from "#protocol/operator-error";
import type { Journal } from "../journal.ts";
import { type Marker, markerText, parseMarker } from "../marker.ts";
import type { Store } from "../store.ts";
import { EmbeddedJournal } from "./embedded-journal.ts";
import { dataFileIn, LmdbTable } from "./lmdb-table.ts";
import { markerKey, type View } from "./table.ts";

function markerIn(view: View): Marker | undefined {
  const text = view.get<string>(markerKey);
  if (text !== undefined) return parseMarker(text);
  const [anyRow] = view.from([]);
  if (anyRow) throw new OperatorError("it holds data, but no Lakefront marker");
  return undefined;
}

export class LmdbStore implements Store {
  private readonly folder: string;
  private opened: LmdbTable | undefined;

  constructor(
    folder: string,
    private readonly timeoutMs: number,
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

  journal(marker: Marker): Journal {
    return new EmbeddedJournal(this.table(), marker, Date.now);
  }

  async close(): Promise<void> {
    await this.opened?.close();
  }

  /** Opening LMDB creates its files, so it waits until they exist or are wanted. */
  private table(): LmdbTable {
    this.opened ??= new LmdbTable(this.folder, this.timeoutMs);
    return this.opened;
  }
}
