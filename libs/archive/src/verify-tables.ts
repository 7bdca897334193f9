// What a checksum cannot show: that a flush or a merge wrote what the manifest says of it.
import { blobBytes, blobPlaces, blobTables } from "#authority/blob-tables";
import { nativeBlockDigest } from "#authority/realm/signatures";
import { blobs } from "#authority/realm/tables";
import { Damage } from "#authority/replica/replay";
import { Block } from "#state/block";
import { hashKey, mayHold } from "#state/filter";
import { gapAt } from "#state/gaps";
import { type Manifest, segmentsByTable } from "#state/manifest";
import { padLength, unpad } from "#state/padding";
import type { Segment } from "#state/segment";
import type { State } from "#state/state";
import { type Key, table, weighRow } from "#state/table";
import type { Loader } from "#storage/loader";
import { checked, ObjectDamaged } from "#storage/log-objects";
import { lookUpAll, scanTable } from "#storage/scan";
import { stateOn } from "./log-storage.ts";
import { indexIn } from "./objects.ts";
import type { Replay } from "./replay.ts";

/** `bytes` are all of the segment's object. */
export function checkSegment(bytes: Buffer, segment: Segment): void {
  const damaged = (how: string): ObjectDamaged =>
    new ObjectDamaged(segment.object, `has a segment of the table ${segment.table} ${how}`);
  const { blocks, lastKeys, filter } = indexIn(bytes, segment);
  const found = {
    first: undefined as Key | undefined,
    last: undefined as Key | undefined,
    rows: 0,
    deleted: 0,
  };
  for (const [number, piece] of blocks.entries()) {
    let block: Block;
    try {
      block = new Block(checked(bytes, 0, piece), piece.size);
      for (const row of block.keys.keys()) block.value(row);
    } catch {
      throw damaged("with a block that cannot be decoded");
    }
    for (const [row, key] of block.keys.entries()) {
      if (found.last !== undefined && !(found.last < key)) throw damaged("whose keys are out of order");
      if (!mayHold(filter, hashKey(key))) throw damaged("whose filter lacks one of its keys");
      found.first ??= key;
      found.last = key;
      found.rows++;
      if (block.isTombstone(row)) found.deleted++;
    }
    if (found.last !== lastKeys[number] || block.keys.length !== piece.rows)
      throw damaged("whose index does not describe its blocks");
  }
  if (found.first !== segment.first || found.last !== segment.last)
    throw damaged("with another range of keys than the manifest says");
  if (found.rows !== segment.rows || found.deleted !== segment.deleted)
    throw damaged("with another number of rows than the manifest says");
}

/** Reads every table as a node would. Its segments must have passed `checkSegment`. */
export async function checkTables(loader: Loader, manifest: Manifest): Promise<void> {
  const damaged = (name: string, how: string): Damage =>
    new Damage(manifest.position, `the table ${name} ${how}`);
  for (const [name, segments] of manifest.runs.flatMap((run) => [...segmentsByTable(run)])) {
    if (segments.slice(1).some(({ first }, number) => first <= (segments[number] as Segment).last))
      throw damaged(name, "has segments that are out of order");
  }
  // Totals are of the rows as they are stored, with their dropped fields. Gaps would hide rows from the scan.
  const tables = manifest.tables.map(({ dropped, gaps, ...stored }) => stored);
  const state = stateOn(loader.storage, { ...manifest, tables });
  for (const { name, count, bytes, gaps = [] } of manifest.tables) {
    const found = { count: 0, bytes: 0 };
    for await (const rows of scanTable(loader, state, table(name))) {
      for (const [key, value] of rows) {
        if (gapAt(gaps, key)) throw damaged(name, "has a row where the manifest says that it has none");
        found.count++;
        found.bytes += weighRow(key, value);
      }
    }
    if (found.count !== count) throw damaged(name, `has ${found.count} rows, but the manifest says ${count}`);
    if (found.bytes !== bytes)
      throw damaged(name, `has ${found.bytes} bytes, but the manifest says ${bytes}`);
  }
}

/** `replayed` lies wholly in memory. */
export async function sameContents(loader: Loader, stored: State, replayed: State): Promise<boolean> {
  const names = new Set([...stored.tableNames(), ...replayed.tableNames()]);
  // No record writes these.
  for (const { name } of blobTables) names.delete(name);
  for (const each of [...names].map(table)) {
    if (stored.size(each) !== replayed.size(each)) return false;
    for await (const rows of scanTable(loader, stored, each)) {
      if (rows.some(([key, value]) => JSON.stringify(value) !== JSON.stringify(replayed.get(each, key))))
        return false;
    }
  }
  return true;
}

/** Checks the blobs that lie in a realm's segments, and that it needs none but those and the `unflushed`. */
export async function checkBlobs(
  { loader, state, head }: Replay,
  unflushed: ReadonlySet<string>,
): Promise<void> {
  const damaged = (digest: string, how: string, position = state.base.position): Damage =>
    new Damage(position, `block ${digest} ${how}`);
  for await (const rows of scanTable(loader, state, blobBytes)) {
    const expected = new Map<string, string>();
    for (const [key, text] of rows) {
      const digest = key.slice(padLength);
      if (nativeBlockDigest(Buffer.from(text, "base64")) !== digest)
        throw damaged(digest, "does not match its digest");
      expected.set(digest, String([unpad(key), weighRow(key, text)]));
    }
    for await (const places of lookUpAll(loader, state, blobPlaces, [...expected.keys()])) {
      const wrong = places.find(([digest, place]) => String(place) !== expected.get(digest));
      if (wrong) throw damaged(wrong[0], "does not lie where the table of places says");
    }
  }
  if (state.size(blobPlaces) !== state.size(blobBytes))
    throw new Damage(state.base.position, "the table of places has blocks that are missing");
  for await (const rows of scanTable(loader, state, blobs)) {
    const digests = rows.map(([digest]) => digest).filter((digest) => !unflushed.has(digest));
    for await (const places of lookUpAll(loader, state, blobPlaces, digests)) {
      const lost = places.find(([, place]) => place === undefined);
      if (lost) throw damaged(lost[0], "is missing", head.position);
    }
  }
}
