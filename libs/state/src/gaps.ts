// A table that serves as a queue has many tombstones before its first row. Scans note such stretches, so that later
// scans step over them. A gap is only a hint: any may be forgotten.
import type { Key } from "./table.ts";

/** No row has a key from `from`, or from the start, up to and without `to`. */
export type Gap = readonly [from: Key | null, to: Key];

const gapsMax = 8;
/** A scan notes a gap once it has passed this many tombstones in a row, and looks for one as often. */
export const gapTombstonesMin = 16;

function holds([from, to]: Gap, key: Key | null): boolean {
  return key === null ? from === null : (from === null || from <= key) && key < to;
}

export function gapAt(gaps: readonly Gap[], key: Key | null): Gap | undefined {
  return gaps.find((gap) => holds(gap, key));
}

export function withGap(gaps: readonly Gap[], gap: Gap): readonly Gap[] {
  return [gap, ...gaps.filter(([from, to]) => !holds(gap, from) || to > gap[1])].slice(0, gapsMax);
}

/** The gaps once `key` has a row. */
export function withRowAt(gaps: readonly Gap[], key: Key): readonly Gap[] {
  if (!gapAt(gaps, key)) return gaps;
  return gaps.map((gap): Gap => (holds(gap, key) ? [gap[0], key] : gap)).filter(([from, to]) => from !== to);
}
