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

/** These are fixed, so that no verdict depends on which node gave it. */
export const ruleLimits = {
  /** Rows that one mutation changes without naming them: by a condition, or by a cascade. */
  matchedRowsMax: 10_000,
  /** Rows that one search reads, or all the searches of one mutation. An index entry alone counts as a tenth. */
  scannedRowsMax: 20_000,
  /** Rows in a page of `rows.find`. */
  pageRowsMax: 10_000,
  /** Comparisons, `$and`, `$or`, `$not` and `$exists` in one `where`. Each row that is read pays for them all. */
  conditionsMax: 100,
  inValuesMax: 1000,
  /** The texts in one `where`, which are made into sort keys in one step. */
  whereCharsMax: 128 * KiB,
  /** Enough for the longest values that can be sorted by. */
  cursorCharsMax: 192 * KiB,
  /** Columns of an index, and of an `orderBy`. */
  keyColumnsMax: 8,
  /** The values of one index entry, and a text that is sorted by. */
  keyCharsMax: 2048,
  indexesPerEntityMax: 32,
  /** Each append copies the list of a board's tables. */
  indexesMax: 1000,
  /** Each insert may copy a column's default. */
  defaultCharsMax: KiB,
  /** What `returning` gives back is kept with the key. */
  returnedCharsMax: MiB,
  /** The same for a user, whose keys have a quota. */
  userReturnedCharsMax: 16 * KiB,
  /** One entity's policy, as JSON. Each request of a user pays for it. */
  policyCharsMax: 16 * KiB,
  /** A schema change that must go through rows is kept in the board's state until it ends. */
  jobCharsMax: 256 * KiB,
} as const;

/** Lengths that are part of the wire format, in UTF-16 code units. */
export const lengthMax = { id: 1024, name: 256, key: 256 } as const;

/** Cursors in one `cursors.collect`: a page of a realm's, and few enough to decide in one step. */
export const collectedCursorsMax = 256;

export const defaultEntity = "items";

/** Of a column's or an entity's name. */
export const namePattern = /^\P{Cc}*$/u;
