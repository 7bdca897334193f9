import { createHash } from "node:crypto";
import type { Change } from "#protocol/board/changes";
import { type RowTerms, rowKey } from "#protocol/transit/bridges";
import { transitLimits } from "#protocol/transit/limits";
import { type RowChange, rowsOf } from "./rows.ts";

export interface Part {
  seq: number;
  row: { key: string; index: number; count: number } | null;
  part: number;
  parts: number;
  value: string;
}

/**
 * The inputs that a change becomes, from a row and part on. Relays take over from each other in the middle of a
 * change, so these bytes must depend on nothing but the change and the terms.
 */
export function* partsOf(
  change: Change,
  terms: RowTerms | null,
  from: { row: number; part: number },
): Iterable<Part> {
  if (terms === null) return yield* cut(change, null, from.part);
  const rows = rowsOf(change).filter(
    ({ entity, kind }) => entity === terms.entity && terms.kinds.includes(kind),
  );
  for (const [index, row] of rows.entries()) {
    if (index < from.row) continue;
    const place = { key: keyOf(row.id), index, count: rows.length };
    yield* cut(narrowed(change, row), place, index === from.row ? from.part : 0);
  }
}

function* cut({ seq, kind, payload, actor }: Change, row: Part["row"], firstPart: number): Iterable<Part> {
  const size = transitLimits.valueBytesMax;
  const bytes = Buffer.from(JSON.stringify({ seq, kind, payload, actor }));
  const parts = Math.ceil(bytes.length / size);
  for (let part = firstPart; part < parts; part++)
    yield { seq, row, part, parts, value: bytes.toString("hex", part * size, (part + 1) * size) };
}

/** `meta` is left out, or a large one would be copied to each of 10,000 rows. */
function narrowed(
  { seq, actor, payload: { at } }: Change,
  { kind, entity, id, row, before }: RowChange,
): Change {
  const rest = { before: before ? [before] : [], at };
  if (kind === "delete") return { seq, kind, payload: { entity, ids: [id], ...rest }, actor };
  return { seq, kind, payload: { entity, rows: [row], ...rest }, actor };
}

/** An id that cannot be part of a key goes by its digest. So does one that looks like a digest, or two could meet. */
function keyOf(id: string): string {
  if (!id.startsWith("#") && rowKey.safeParse(id).success) return id;
  return `#${createHash("sha256").update(JSON.stringify(id)).digest("hex")}`;
}
