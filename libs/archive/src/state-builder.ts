import { blobsLeft } from "#authority/blob-tables";
import { rowsPrefix } from "#authority/board/tables";
import type { Machine } from "#authority/machine";
import { machines } from "#authority/machines";
import { storeChanges } from "#authority/replica/flush";
import { applyChunk } from "#authority/replica/format-1";
import type { Entry } from "#journal/entry";
import type { Checkpoint } from "#journal/journal";
import { finish } from "#protocol/task";
import { emptyManifest, type Manifest } from "#state/manifest";
import type { Draft } from "#state/state";
import type { Summary } from "#storage/checkpoint";
import { Loader } from "#storage/loader";
import { shortId, type Upload } from "#storage/log-objects";
import { scanTable } from "#storage/scan";
import { stateOn } from "./log-storage.ts";
import { Replay } from "./replay.ts";

/** Changes are stored once they take this much memory. */
const unstoredBytesMax = 16 * 1024 * 1024;
const rowChunkStart = `["${rowsPrefix}`;

/**
 * Builds a log's state in segments, whatever its size, from a checkpoint and the entries after it. In format 1 those
 * may be nearly all of the log.
 */
export class StateBuilder {
  readonly replay: Replay;
  readonly #machine: Machine<unknown>;
  #manifest: Manifest;
  /** A machine converts its tables in memory, so they come last. It leaves a board's rows as they are. */
  #toConvert: Buffer[] | undefined;

  /** `manifest` is that of a checkpoint of format 2. One of format 1 must be given to `takeChunk` before all else. */
  constructor(
    readonly upload: Upload,
    private readonly checkpoint: Checkpoint | undefined,
    manifest = emptyManifest,
  ) {
    const { storage } = upload;
    this.#machine = machines[storage.log.kind];
    this.#manifest = manifest;
    this.replay = new Replay(new Loader(storage), stateOn(storage, manifest), checkpoint?.head);
  }

  async takeChunk(chunk: Buffer): Promise<void> {
    this.#toConvert ??= [];
    if (this.#machine.convert && chunk.toString("latin1", 0, rowChunkStart.length) !== rowChunkStart)
      this.#toConvert.push(Buffer.from(chunk));
    else await this.#change((draft) => applyChunk(draft, this.checkpoint as Checkpoint, chunk));
  }

  async apply(entry: Entry): Promise<void> {
    await this.#endChunks();
    await this.replay.apply(entry);
    await this.#storeIfLarge();
  }

  /** A realm's blobs must go into the journal, from where the nodes' flushes take them. */
  async finish(): Promise<{ manifest: Manifest; summary: Summary }> {
    await this.#endChunks();
    const { liveBlobs, summarize } = this.#machine;
    const { loader, state } = this.replay;
    for await (const rows of liveBlobs ? scanTable(loader, state, liveBlobs) : []) {
      await this.#change((draft) => {
        for (const [digest] of rows) draft.set(blobsLeft, digest, true);
      });
    }
    const summary = await this.#store(summarize);
    return { manifest: this.#manifest, summary };
  }

  async #endChunks(): Promise<void> {
    const chunks = this.#toConvert;
    if (!chunks) return;
    this.#toConvert = undefined;
    // Each table's chunks are in the order of its keys, so the runs so far join into one.
    const segments = this.#manifest.runs.toReversed().flatMap((run) => run.segments);
    this.#manifest = { ...this.#manifest, runs: [{ id: shortId(this.upload.storage), segments }] };
    await this.#change((draft) => {
      for (const chunk of chunks) applyChunk(draft, this.checkpoint as Checkpoint, chunk);
      if (this.#machine.convert) finish(this.#machine.convert(draft));
    });
  }

  /** `change` may write only keys that lie beyond all the segments of their table, so that it needs no load. */
  async #change(change: (draft: Draft) => void): Promise<void> {
    const draft = this.replay.state.fork();
    draft.at = this.replay.head.position;
    change(draft);
    this.replay.state = draft;
    await this.#storeIfLarge();
  }

  async #storeIfLarge(): Promise<void> {
    // A part of a state has no summary.
    if (this.replay.state.unflushedBytes >= unstoredBytesMax) await this.#store(undefined);
  }

  async #store(summarize: Machine<unknown>["summarize"]): Promise<Summary> {
    const { loader, state, head } = this.replay;
    const machine = { ...this.#machine, summarize, liveBlobs: undefined };
    const flushed = await storeChanges(this.upload, loader, machine, { state, position: head.position });
    this.#manifest = flushed.manifestOn(this.#manifest) as Manifest;
    this.replay.state = stateOn(loader.storage, this.#manifest);
    return flushed.summary;
  }
}
