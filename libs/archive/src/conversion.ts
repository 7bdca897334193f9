import { blobsLeft } from "#authority/blob-tables";
import { rowsOf } from "#authority/board/tables";
import type { Machine } from "#authority/machine";
import { storeChanges } from "#authority/replica/flush";
import { applyChunk } from "#authority/replica/format-1";
import type { Checkpoint } from "#journal/journal";
import { finish } from "#protocol/task";
import { emptyManifest, type Manifest } from "#state/manifest";
import { type Draft, State } from "#state/state";
import type { Summary } from "#storage/checkpoint";
import { Loader } from "#storage/loader";
import { shortId, type Upload } from "#storage/log-objects";
import { scanTable } from "#storage/scan";
import { machines, stateOn } from "./log-storage.ts";

/** Rows are stored once they take this much memory. */
const unstoredBytesMax = 16 * 1024 * 1024;
const rowChunkStart = `["${rowsOf("").name}`;

/** Stores the chunks of a checkpoint of format 1 as segments. */
export class Conversion {
  readonly #machine: Machine<unknown>;
  readonly #loader: Loader;
  #manifest = emptyManifest;
  #state: Draft = new State().fork();
  /** A machine converts its tables in memory, so they come last. It leaves a board's rows as they are. */
  readonly #toConvert: Buffer[] = [];

  constructor(
    readonly upload: Upload,
    private readonly checkpoint: Checkpoint,
  ) {
    this.#machine = machines[upload.storage.log.kind];
    this.#loader = new Loader(upload.storage);
  }

  async take(chunk: Buffer): Promise<void> {
    if (this.#machine.convert && chunk.toString("latin1", 0, rowChunkStart.length) !== rowChunkStart) {
      this.#toConvert.push(Buffer.from(chunk));
      return;
    }
    applyChunk(this.#state, this.checkpoint, chunk);
    await this.#storeIfLarge();
  }

  async finish(): Promise<{ manifest: Manifest; summary: Summary }> {
    for (const chunk of this.#toConvert.splice(0)) applyChunk(this.#state, this.checkpoint, chunk);
    if (this.#machine.convert) finish(this.#machine.convert(this.#state));
    await this.#leaveBlobs();
    const summary = await this.#store(this.#machine.summarize);
    // Each table's chunks are in the order of its keys, so the runs join into one.
    const segments = this.#manifest.runs.toReversed().flatMap((run) => run.segments);
    const runs = segments.length > 0 ? [{ id: shortId(this.upload.storage), segments }] : [];
    return { manifest: { ...this.#manifest, runs }, summary };
  }

  /** The blobs go into the journal, and the nodes' flushes take them from there. */
  async #leaveBlobs(): Promise<void> {
    const { liveBlobs } = this.#machine;
    if (!liveBlobs) return;
    for await (const rows of scanTable(this.#loader, this.#state, liveBlobs)) {
      for (const [digest] of rows) this.#state.set(blobsLeft, digest, true);
      await this.#storeIfLarge();
    }
  }

  async #storeIfLarge(): Promise<void> {
    // A part of a state has no summary.
    if (this.#state.unflushedBytes >= unstoredBytesMax) await this.#store(undefined);
  }

  async #store(summarize: Machine<unknown>["summarize"]): Promise<Summary> {
    const { storage } = this.upload;
    const machine = { ...this.#machine, summarize, liveBlobs: undefined };
    const snapshot = { state: this.#state, position: this.checkpoint.head.position };
    const { manifestOn, summary } = await storeChanges(this.upload, this.#loader, machine, snapshot);
    this.#manifest = manifestOn(this.#manifest) as Manifest;
    this.#state = stateOn(storage, this.#manifest).fork();
    this.#state.at = snapshot.position;
    return summary;
  }
}
