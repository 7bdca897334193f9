import type { Tick, Violation } from "./format.ts";

/** Something that happened at a position, between two ticks. */
export interface Placed {
  /** The operation, for messages. */
  subject: object;
  call: Tick;
  at: Tick;
  position: number;
  /** A write makes its position, so it lies above all that went before. A read may repeat one. */
  writes: boolean;
}

/** How many items of a sorted list pass a test that only a prefix of it passes. */
export function countWhile<Item>(items: Item[], passes: (item: Item) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(items[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** What the order of calls and answers proves about a log's position at each tick. */
export class Timeline {
  private readonly floors: { at: Tick; position: number }[] = [];
  private readonly ceilings: { call: Tick; position: number }[] = [];

  constructor(private readonly placed: Placed[]) {
    let floor = 0;
    for (const { at, position } of placed.toSorted((a, b) => a.at - b.at)) {
      floor = Math.max(floor, position);
      this.floors.push({ at, position: floor });
    }
    let ceiling = Number.POSITIVE_INFINITY;
    for (const { call, position, writes } of placed.toSorted((a, b) => b.call - a.call)) {
      ceiling = Math.min(ceiling, writes ? position - 1 : position);
      this.ceilings.push({ call, position: ceiling });
    }
  }

  /** The highest position disclosed before `tick`. */
  floor(tick: Tick): number {
    return this.floors[countWhile(this.floors, ({ at }) => at < tick) - 1]?.position ?? 0;
  }

  /** The highest that the log can have had at `tick`, by what later calls found. */
  ceiling(tick: Tick): number {
    const last = countWhile(this.ceilings, ({ call }) => call > tick) - 1;
    return this.ceilings[last]?.position ?? Number.POSITIVE_INFINITY;
  }

  *check(): Generator<Violation> {
    for (const { subject, call, position, writes } of this.placed) {
      const floor = this.floor(call);
      if (position > floor || (position === floor && !writes)) continue;
      const detail = `at ${position}, though ${floor} was disclosed before it began: ${JSON.stringify(subject)}`;
      yield { lie: "out of time", detail };
    }
  }
}

/** A write in doubt may land at any time, so it has no end. */
export const never: Tick = Number.MAX_SAFE_INTEGER;

export function placeRead(read: { call: Tick; at: Tick; position: number }): Placed {
  return { subject: read, call: read.call, at: read.at, position: read.position, writes: false };
}
