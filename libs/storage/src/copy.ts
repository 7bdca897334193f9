// Copies segments from one log to another as they are stored. No block is expanded, and no row is read.
import pLimit from "p-limit";
import type { Task } from "#protocol/task";
import { indexPiece, type Segment, SegmentIndex } from "#state/segment";
import type { JobObjects } from "./checkpoint.ts";
import { allDone } from "./hold.ts";
import { checked, type LogStorage, readRange, type Upload } from "./log-objects.ts";

type Copies = JobObjects["copies"];

/** Each holds an object of up to some MiB twice. */
const objectsAtOnce = 4;
const sharedBytesMax = 1024 * 1024;
const blocksPerStep = 32;

export function placeOf({ object, offset }: Segment): string {
  return `${object}:${offset}`;
}

/** The segment where its copy lies. */
export function copyOf(segment: Segment, copies: Copies): Segment {
  const [object, offset] = copies[placeOf(segment)] as Copies[string];
  return { ...segment, object, offset };
}

/** Only a segment's own bytes are taken, since it may share its object with tables that are not to be copied. */
export async function copySegments(source: LogStorage, upload: Upload, segments: Segment[]): Promise<Copies> {
  const copies: Copies = {};
  const read = async (segment: Segment): Promise<Buffer> => {
    const bytes = await readRange(source, segment);
    await upload.storage.run(checkBlocks(bytes, segment));
    return bytes;
  };
  const copy = async (group: Segment[]): Promise<void> => {
    const parts = await pLimit(objectsAtOnce).map(group, read);
    const object = await upload.put(
      "segments",
      parts.length > 1 ? Buffer.concat(parts) : (parts[0] as Buffer),
    );
    let offset = 0;
    for (const segment of group) {
      copies[placeOf(segment)] = [object, offset];
      offset += segment.length;
    }
  };
  const inTurn = pLimit(objectsAtOnce);
  await allDone(byObject(segments).map((group) => inTurn(copy, group)));
  return copies;
}

function* checkBlocks(bytes: Buffer, segment: Segment): Task {
  const { blocks } = new SegmentIndex(checked(bytes, segment.offset, indexPiece(segment)), segment);
  for (const [number, block] of blocks.entries()) {
    checked(bytes, segment.offset, block);
    if (number % blocksPerStep === 0) yield;
  }
}

function byObject(segments: Segment[]): Segment[][] {
  const groups = segments.filter(({ isAlone }) => isAlone).map((segment) => [segment]);
  let bytes = sharedBytesMax;
  for (const segment of segments.filter(({ isAlone }) => !isAlone)) {
    if (bytes >= sharedBytesMax) {
      groups.push([]);
      bytes = 0;
    }
    groups.at(-1)?.push(segment);
    bytes += segment.length;
  }
  return groups;
}
