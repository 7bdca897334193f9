import type { Column } from "#protocol/board/rows";

/** A board at one watermark. It never changes, so it can be read at leisure while writes go on. */
export interface BoardSnapshot {
  readonly watermark: number;
  entity(name: string): EntitySnapshot | undefined;
  /** The name of the entity that is called so but for ASCII case. No board has two. */
  storedName(name: string): string | undefined;
}

/**
 * Rows are the JSON text of an object with `id`, `_seq` and the columns that are not null. A timestamp is
 * ISO 8601 text with `Z` or an offset.
 */
export interface EntitySnapshot {
  readonly watermark: number;
  /** Without `id` and `_seq`, in the order of their first appearance. */
  readonly columns: readonly Column[];
  readonly rowCount: number;
  /** About how much memory the rows take in the node. */
  readonly bytes: number;
  /** In batches. It throws if they cannot be loaded. */
  rows(): AsyncIterable<string[]>;
  /**
   * How this differs from the same entity at `watermark`, in time that follows the size of the difference.
   * Undefined if more than `rowsMax` rows differ, when loading afresh is the cheaper way.
   */
  differenceFrom(watermark: number, rowsMax: number): { written: string[]; deletedIds: string[] } | undefined;
}
