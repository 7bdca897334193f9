import type { Column } from "#protocol/board/rows";
import type { PackedRows } from "#state/packed-rows";

/** A board at one watermark. It never changes, so it can be read at leisure while writes go on. */
export interface BoardSnapshot {
  readonly watermark: number;
  entity(name: string): EntitySnapshot | undefined;
  /** The name of the entity that is called so but for ASCII case. No board has two. */
  storedName(name: string): string | undefined;
}

/** Which rows a copy holds. Watermarks can be compared only within one lineage. */
export interface Version {
  readonly lineage: number;
  readonly watermark: number;
}

/** It may name rows that have not changed, but names none twice. */
export interface Difference {
  written: string[];
  deletedIds: string[];
}

/**
 * Rows are the JSON text of an object with `id`, `_seq` and the columns that are not null. A timestamp is
 * ISO 8601 text with `Z` or an offset. What either method throws, the query throws.
 */
export interface EntitySnapshot {
  readonly version: Version;
  /** Without `id` and `_seq`, in the order of their first appearance. */
  readonly columns: readonly Column[];
  readonly rowCount: number;
  /** About how much memory the rows would take as text. */
  readonly bytes: number;
  /** In batches, in any order. */
  rows(): AsyncIterable<Iterable<string> | PackedRows>;
  /** What turns an earlier or a later version into this one. Undefined if the entity must be loaded afresh. */
  differenceFrom(version: Version): Promise<Difference | undefined>;
}
