const KiB = 1024;
const MiB = 1024 * KiB;

/** The default limits of the board surface. A node can be given others; clients size their requests by these. */
export const boardLimits = {
  mutationBytesMax: 4 * MiB,
  mutationRowsMax: 10_000,
  /** Levels of objects and arrays in a row, the row itself being the first. */
  nestingMax: 32,
  columnsMax: 1000,
  entitiesMax: 1000,
  sqlBytesMax: 64 * KiB,
  queryMsMax: 10_000,
  resultRowsMax: 100_000,
  resultBytesMax: 32 * MiB,
  /** Mutations in one `mutate.many`. */
  manyMax: 1024,
} as const;

/** Lengths that are part of the wire format, in UTF-16 code units. */
export const lengthMax = { id: 1024, name: 256, key: 256 } as const;

/** Cursors in one `cursors.collect`: a page of a realm's, and few enough to decide in one step. */
export const collectedCursorsMax = 256;

export const defaultEntity = "items";
