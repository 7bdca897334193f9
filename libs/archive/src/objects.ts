import { groupBy } from "#state/group-by";
import { type Extent, indexPiece, type Segment, SegmentIndex } from "#state/segment";
import { objectsOf, type Pointer, type Root } from "#storage/checkpoint";
import { checked, type LogStorage, ObjectGone } from "#storage/log-objects";
import type { TakePart } from "./parts.ts";

/** Enough to hide a bucket's latency. An object is seldom larger than 8 MiB. */
const objectsAtOnce = 4;

export function segmentsByObject({ manifest }: Root): Map<string, Segment[]> {
  return groupBy(
    manifest.runs.flatMap(({ segments }) => segments),
    ({ object }) => object,
  );
}

/** `bytes` are all of the segment's object. */
export function indexIn(bytes: Buffer, segment: Segment): SegmentIndex {
  return new SegmentIndex(checked(bytes, 0, indexPiece(segment)), segment);
}

/** Hands over the root and each object that it names, once all that the log reads of it has matched its checksum. */
export async function readObjects(
  { store, log }: LogStorage,
  { root: [object, length, , crc] }: Pointer,
  root: Root,
  take: TakePart,
): Promise<void> {
  const extents = [{ object, offset: 0, length, crc }, ...root.history];
  const packed = new Map<string, Extent>(extents.map((extent) => [extent.object, extent]));
  const segments = segmentsByObject(root);
  const names = [...packed.keys(), ...segments.keys()];
  for (let from = 0; from < names.length; from += objectsAtOnce) {
    const batch = names.slice(from, from + objectsAtOnce);
    const found = await Promise.all(batch.map((name) => store.objects.get(log, name)));
    for (const [number, name] of batch.entries()) {
      const bytes = found[number];
      if (!bytes) throw new ObjectGone(name);
      const blocks = segments.get(name)?.flatMap((segment) => indexIn(bytes, segment).blocks);
      for (const extent of blocks ?? [packed.get(name) as Extent]) checked(bytes, 0, extent);
      await take({ type: "object", name, bytes });
    }
  }
}

export async function requireListed({ store, log }: LogStorage, root: Root): Promise<void> {
  const listed = new Set(await store.objects.list(log));
  for (const name of objectsOf(root)) if (!listed.has(name)) throw new ObjectGone(name);
}
