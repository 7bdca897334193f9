import { type Manifest, type Run, segmentsByTable } from "#state/manifest";
import { sizeOf } from "#state/merge-policy";
import { type BlockPiece, indexPiece, type Segment, SegmentIndex } from "#state/segment";
import type { StoredBlock } from "#state/segment-writer";
import type { Key } from "#state/table";
import { type LogStorage, readExtents, type Upload } from "./log-objects.ts";
import { RunWriter } from "./run-writer.ts";

/** One step makes one segment. These bound its memory, and the index that a cold lookup must load. */
const stepBytesMax = 8 * 1024 * 1024;
const stepRowsMax = 65_536;
/** The output of a merge is cached if it takes no more than this share of the cache. */
const cachedShareMax = 1 / 4;

interface InputBlock {
  piece: BlockPiece;
  last: Key;
  segment: Segment;
}

/** What is left of one table in one run. */
class Input {
  /** The rest of the segment that has been begun. */
  blocks: InputBlock[] = [];

  constructor(readonly segments: Segment[]) {}

  /** Where its next block ends, or where its next segment begins. */
  get next(): Key | undefined {
    return this.blocks[0]?.last ?? this.segments[0]?.first;
  }

  async begin(storage: LogStorage): Promise<void> {
    const segment = this.segments.shift() as Segment;
    const piece = indexPiece(segment);
    const { blocks, lastKeys } =
      storage.resources.cache.get(piece)?.asIndex(segment) ??
      new SegmentIndex((await readExtents(storage, [piece]))[0] as Buffer, segment);
    this.blocks = blocks.map((block, number) => ({ piece: block, last: lastKeys[number] as Key, segment }));
  }
}

/** Of two at one key, the one that has yet to begin its segment, since that may hold the key. */
function earliest(inputs: Input[]): Input | undefined {
  let best: Input | undefined;
  for (const input of inputs) {
    const { next } = input;
    if (next === undefined) continue;
    if (!best || next < (best.next as Key) || (next === best.next && input.blocks.length === 0)) best = input;
  }
  return best;
}

async function fetchBlocks(storage: LogStorage, blocks: InputBlock[]): Promise<StoredBlock[]> {
  const fetch = async (segment: Segment): Promise<StoredBlock[]> => {
    const pieces = blocks.filter((block) => block.segment === segment).map(({ piece }) => piece);
    const stored = await readExtents(storage, pieces);
    return pieces.map(({ size }, number) => ({ bytes: stored[number] as Buffer, size, asOf: segment.asOf }));
  };
  return (await Promise.all([...new Set(blocks.map(({ segment }) => segment))].map(fetch))).flat();
}

/** Merges one table's segments a range of keys at a time. */
class TableMerge {
  #after: Key | undefined;

  constructor(
    private readonly writer: RunWriter,
    private readonly table: string,
    /** The newest first. */
    private readonly inputs: Input[],
    private readonly keepsTombstones: boolean,
    private readonly dropped: [string, number][],
  ) {}

  get isDone(): boolean {
    return !earliest(this.inputs);
  }

  async step(): Promise<void> {
    const { storage } = this.writer.upload;
    const taken = new Map(this.inputs.map((input): [Input, InputBlock[]] => [input, []]));
    let through: Key | undefined;
    let [bytes, rows] = [0, 0];
    for (let input = earliest(this.inputs); input; input = earliest(this.inputs)) {
      const [block] = input.blocks;
      if (block) {
        if (through !== block.last && (bytes >= stepBytesMax || rows >= stepRowsMax)) break;
        taken.get(input)?.push(input.blocks.shift() as InputBlock);
        through = block.last;
        bytes += block.piece.size;
        rows += block.piece.rows;
      } else if (!this.#canKeepNext(input)) await input.begin(storage);
      else if (through === undefined) this.writer.keep(input.segments.shift() as Segment);
      else break;
    }
    if (through === undefined) return;
    // The next block of each run may begin within the range.
    const wanted = [...taken].map(([{ blocks }, own]) => [...own, ...blocks.slice(0, 1)]);
    const job = {
      runs: await Promise.all(wanted.map((blocks) => fetchBlocks(storage, blocks))),
      after: this.#after,
      through,
      keepsTombstones: this.keepsTombstones,
      dropped: this.dropped.length > 0 ? new Map(this.dropped) : undefined,
      blockBytes: storage.resources.blockBytes,
    };
    this.#after = through;
    await this.writer.add(this.table, await storage.resources.thread.run("mergeBlocks", job, bytes));
  }

  /** Whether nothing would change in the input's next segment, as is usual where keys only rise. */
  #canKeepNext(input: Input): boolean {
    const { isAlone, last, deleted, asOf } = input.segments[0] as Segment;
    const isClear = ({ blocks, next }: Input): boolean =>
      blocks.length === 0 && (next === undefined || next > last);
    return (
      isAlone === true &&
      (this.keepsTombstones || deleted === 0) &&
      this.dropped.every(([, at]) => at <= asOf) &&
      this.inputs.every((other) => other === input || isClear(other))
    );
  }
}

/** Writes one run that stands for `inputs`, which are adjacent in `manifest`. Undefined once it is not wanted. */
export async function mergeRuns(
  upload: Upload,
  manifest: Manifest,
  inputs: readonly Run[],
  isWanted: () => boolean,
): Promise<Run | undefined> {
  const { resources } = upload.storage;
  const cachesBlocks = sizeOf(inputs) <= resources.cache.bytesMax * cachedShareMax;
  const writer = new RunWriter(upload, manifest.position, cachesBlocks);
  const older = manifest.runs.slice(manifest.runs.indexOf(inputs.at(-1) as Run) + 1);
  const beneath = new Set(older.flatMap(({ segments }) => segments.map(({ table }) => table)));
  const runs = inputs.map(segmentsByTable);
  for (const { name, dropped = [] } of manifest.tables) {
    const own = runs.flatMap((run) => (run.has(name) ? new Input(run.get(name) ?? []) : []));
    const merge = new TableMerge(writer, name, own, beneath.has(name), dropped);
    while (!merge.isDone) {
      if (!isWanted()) return undefined;
      await resources.mergeSteps(() => merge.step());
    }
  }
  return writer.finish();
}
