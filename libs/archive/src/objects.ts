import { groupBy } from "#state/group-by";
import { type Extent, indexPiece, type Segment, SegmentIndex } from "#state/segment";
import type { Pointer, Root } from "#storage/checkpoint";
import { checked, type LogStorage, ObjectGone } from "#storage/log-objects";
import { allObjectsOf, stretchesOf } from "#storage/restore-points";
import type { TakePart } from "./parts.ts";

/** Enough to hide a bucket's latency. An object is seldom larger than 8 MiB. */
const objectsAtOnce = 4;

export function segmentsByObject({ manifest, archive }: Root): Map<string, Segment[]> {
  return groupBy(
    [...manifest.runs, ...(archive?.events ?? [])].flatMap(({ segments }) => segments),
    ({ object }) => object,
  );
}

/** `bytes` are all of the segment's object. */
export function indexIn(bytes: Buffer, segment: Segment): SegmentIndex {
  return new SegmentIndex(checked(bytes, 0, indexPiece(segment)), segment);
}

/**
 * Hands over the root and each object that it needs, once all that the log reads of it has matched its checksum. Segments
 * that only a restore point or a job has are checked when they are read.
 */
export async function readObjects(
  storage: LogStorage,
  pointer: Pointer,
  root: Root,
  take: TakePart,
): Promise<void> {
  const { store, log } = storage;
  const extents = [extentOf(pointer.root), ...(root.archive?.parts ?? [])];
  for await (const { points, history } of stretchesOf(storage, root))
    extents.push(...history, ...points.flatMap((point) => (point.root ? extentOf(point.root) : [])));
  const packed = new Map(extents.map((extent) => [extent.object, extent]));
  const segments = segmentsByObject(root);
  const names = [...new Set([...packed.keys(), ...(await allObjectsOf(storage, root))])];
  for (let from = 0; from < names.length; from += objectsAtOnce) {
    const batch = names.slice(from, from + objectsAtOnce);
    const found = await Promise.all(batch.map((name) => store.objects.get(log, name)));
    for (const [number, name] of batch.entries()) {
      const bytes = found[number];
      if (!bytes) throw new ObjectGone(name);
      const blocks = segments.get(name)?.flatMap((segment) => indexIn(bytes, segment).blocks);
      for (const extent of blocks ?? [packed.get(name) ?? []].flat()) checked(bytes, 0, extent);
      await take({ type: "object", name, bytes });
    }
  }
}

function extentOf([object, length, , crc]: Pointer["root"]): Extent {
  return { object, offset: 0, length, crc };
}

export async function requireListed(storage: LogStorage, root: Root): Promise<void> {
  const listed = new Set(await storage.store.objects.list(storage.log));
  for (const name of await allObjectsOf(storage, root)) if (!listed.has(name)) throw new ObjectGone(name);
}
