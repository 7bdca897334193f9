import pLimit from "p-limit";
import { type Task, taskOf } from "#protocol/task";
import type { FlushPlan, Run } from "#state/manifest";
import type { Segment } from "#state/segment";
import type { RowsToWrite, WrittenSegment } from "#state/segment-writer";
import { type Key, weighRow } from "#state/table";
import { allDone } from "./hold.ts";
import { asBuffer } from "./jobs.ts";
import { cacheSegment } from "./loader.ts";
import { shortId, type Upload } from "./log-objects.ts";

const KiB = 1024;
/** A segment of this size gets an object of its own. Smaller ones share, since a request costs more than its bytes. */
const aloneBytesMin = 512 * KiB;
const sharedBytesMax = 1024 * KiB;

/** Stores the segments of one run. Each table's must be given in order. */
export class RunWriter {
  readonly #segments: Segment[] = [];
  #unstored: { segment: Segment; bytes: Buffer }[] = [];
  #unstoredBytes = 0;

  /** `asOf` is the position of the state that the run is made from. */
  constructor(
    readonly upload: Upload,
    private readonly asOf: number,
    private readonly cachesBlocks: boolean,
  ) {}

  /** For a segment that is stored already. */
  keep(segment: Segment): void {
    this.#segments.push(segment);
  }

  async add(table: string, written: WrittenSegment | undefined): Promise<void> {
    if (!written) return;
    const { bytes: array, ...described } = written;
    const bytes = asBuffer(array);
    const segment: Segment = {
      table,
      object: "",
      offset: 0,
      length: bytes.length,
      ...described,
      asOf: this.asOf,
    };
    this.#segments.push(segment);
    if (segment.size >= aloneBytesMin) {
      segment.isAlone = true;
      return this.#store([{ segment, bytes }]);
    }
    this.#unstored.push({ segment, bytes });
    this.#unstoredBytes += bytes.length;
    if (this.#unstoredBytes >= sharedBytesMax) await this.#storeShared();
  }

  async finish(): Promise<Run> {
    if (this.#unstored.length > 0) await this.#storeShared();
    return { id: shortId(this.upload.storage), segments: this.#segments };
  }

  #storeShared(): Promise<void> {
    this.#unstoredBytes = 0;
    return this.#store(this.#unstored.splice(0));
  }

  async #store(parts: { segment: Segment; bytes: Buffer }[]): Promise<void> {
    const { storage } = this.upload;
    const joined = parts.length > 1 ? Buffer.concat(parts.map(({ bytes }) => bytes)) : parts[0]?.bytes;
    const object = await this.upload.put("segments", joined as Buffer);
    let offset = 0;
    for (const { segment, bytes } of parts) {
      Object.assign(segment, { object, offset });
      offset += bytes.length;
      await storage.run(taskOf(() => cacheSegment(storage, segment, bytes, this.cachesBlocks)));
    }
  }
}

/** Handing rows to the storage thread copies them in one step, which this keeps to some milliseconds. */
const flushedBytesMax = 2048 * KiB;
const rowsPerStep = 512;
/** A keyed write changes three. Each step of one waits behind the log's requests, or behind a merge. */
const tablesAtOnce = 3;

function* nextRows(rows: Iterator<[Key, unknown]>, into: RowsToWrite): Task<number> {
  let bytes = 0;
  while (bytes < flushedBytesMax) {
    const { done, value: row } = rows.next();
    if (done) break;
    into.keys.push(row[0]);
    bytes += weighRow(...row);
    if (into.values.push(row[1]) % rowsPerStep === 0) yield;
  }
  return bytes;
}

/** Writes what a state has changed since its manifest. */
export async function writeChanges(upload: Upload, { changed }: FlushPlan, position: number): Promise<Run> {
  const { resources, run } = upload.storage;
  const writer = new RunWriter(upload, position, true);
  const inTurn = pLimit(tablesAtOnce);
  const write = async ([table, changes]: [string, Iterable<[Key, unknown]>]): Promise<void> => {
    for (const rows = changes[Symbol.iterator](); ; ) {
      const job: RowsToWrite = { keys: [], values: [], blockBytes: resources.blockBytes };
      const bytes = await run(nextRows(rows, job));
      if (bytes > 0) await writer.add(table, await resources.thread.run("writeRows", job, bytes));
      if (bytes < flushedBytesMax) break;
    }
  };
  await allDone([...changed].map((table) => inTurn(write, table)));
  return writer.finish();
}
