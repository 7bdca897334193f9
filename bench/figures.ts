import type { Score } from "./load/contest.ts";
import { sum } from "./load/usage.ts";

export type Target = { atLeast: number } | { atMost: number };

/** One measurement. With `beside`, the target is for the ratio of the two values, and otherwise for `value`. */
export interface Figure {
  work: string;
  unit: string;
  value: number;
  beside?: { name: string; value: number; cpuMicros?: Record<string, number> };
  ratio?: number;
  target?: Target;
  met?: boolean;
  /** Of the ratio, or else of the value, over several runs. */
  range?: [lowest: number, highest: number];
  /** CPU microseconds an operation, by part. */
  cpuMicros?: Record<string, number>;
}

export function figure(given: Omit<Figure, "ratio" | "met">): Figure {
  const { value, beside, target } = given;
  const ratio = beside && value / beside.value;
  const judged = ratio ?? value;
  return {
    ...given,
    ratio,
    met: target && ("atLeast" in target ? judged >= target.atLeast : judged <= target.atMost),
  };
}

/** For each figure, that of the run in which it came out in the middle. Each run lists the same figures. */
export function medians(runs: Figure[][]): Figure[] {
  const judged = ({ ratio, value }: Figure): number => ratio ?? value;
  const [first = [], second] = runs;
  if (!second) return first;
  return first.map((_, place) => {
    const sorted = runs.map((run) => run[place] as Figure).sort((a, b) => judged(a) - judged(b));
    const all = sorted.map(judged);
    // What must never happen is judged by the worst run.
    const { target } = first[place] as Figure;
    const isNever = target && "atMost" in target && target.atMost === 0;
    return {
      ...(sorted.at(isNever ? -1 : sorted.length >> 1) as Figure),
      range: [Math.min(...all), Math.max(...all)],
    };
  });
}

export function throughput(work: string, ours: Score, name: string, theirs: Score, atLeast: number): Figure {
  return figure({
    work,
    unit: "/s",
    value: ours.perSecond,
    cpuMicros: ours.cpuMicros,
    beside: { name, value: theirs.perSecond, cpuMicros: theirs.cpuMicros },
    target: { atLeast },
  });
}

export function latency(work: string, ours: Score, name: string, theirs: Score, atMost: number): Figure {
  return figure({
    work,
    unit: "ms",
    value: ours.p50Ms,
    beside: { name, value: theirs.p50Ms },
    target: { atMost },
  });
}

type Cost = Pick<Score, "cpuMicros">;

/** A cost counts as flat if ten times the size adds less than half. The load generator is left out. */
export function growthOf(work: string, large: Cost, name: string, small: Cost, atMost = 1.5): Figure {
  const total = ({ cpuMicros: { load: _, ...parts } }: Cost): number => sum(Object.values(parts));
  return figure({
    work,
    unit: "µs",
    value: total(large),
    beside: { name, value: total(small) },
    target: { atMost },
  });
}
