import { createHash } from "node:crypto";
import { type Change, stepsOf } from "#protocol/board/changes";
import type { Row, StoredRow } from "#protocol/board/rows";
import { type RowTerms, rowKey } from "#protocol/transit/bridges";
import { transitLimits } from "#protocol/transit/limits";

/** What one step of a change did to one row. `before` holds the old values of what changed, if the row existed. */
export type RowChange<Item extends { id: string } = Row> = { entity: string; id: string } & (
  | { kind: "insert" | "update"; row: Item & { _seq: number }; before: Row | undefined }
  | { kind: "delete"; row: undefined; before: Row | undefined }
);

/** A change row by row, in the order of its steps. A change of the schema has none. */
export function rowsOf<Item extends { id: string } = Row>(change: Change): RowChange<Item>[] {
  return stepsOf(change).flatMap((step): RowChange<Item>[] => {
    const { entity } = step;
    const old = new Map(step.before.map((row) => [row.id, row]));
    if (step.kind === "delete")
      return step.ids.map((id) => ({ kind: "delete", entity, id, row: undefined, before: old.get(id) }));
    const rows = step.rows as (StoredRow & Item)[];
    return rows.map((row) => ({ kind: step.kind, entity, id: row.id, row, before: old.get(row.id) }));
  });
}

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
  if (terms === null) return yield* split(change, null, from.part);
  const rows = rowsOf(change).filter(
    ({ entity, kind }) => entity === terms.entity && terms.kinds.includes(kind),
  );
  for (const [index, row] of rows.entries()) {
    if (index < from.row) continue;
    const place = { key: keyOf(row.id), index, count: rows.length };
    yield* split(narrowed(change, row), place, index === from.row ? from.part : 0);
  }
}

function* split({ seq, kind, payload, actor }: Change, row: Part["row"], firstPart: number): Iterable<Part> {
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
