import { type Call, closedLoop, quantile } from "./loops.ts";
import { cpuMicrosOf, cpuMicrosSince, type Parts } from "./usage.ts";

export interface Effort {
  /** V8 compiles a function only after thousands of calls, which takes three nodes on two cores some seconds. */
  warmUp: number;
  seconds: number;
  rounds: number;
}

export interface Entrant {
  call: Call;
  parts: Parts;
  /** If not the contest's. */
  clients?: number;
  /** The operations that one call stands for. */
  weight?: number;
}

export interface Score {
  perSecond: number;
  p50Ms: number;
  /** CPU microseconds an operation, by part. */
  cpuMicros: Record<string, number>;
}

async function scoreOnce(entrant: Entrant, clients: number, seconds: number): Promise<Score> {
  const { call, parts, weight = 1 } = entrant;
  const before = cpuMicrosOf(parts);
  const { perSecond, latenciesMs } = await closedLoop(entrant.clients ?? clients, seconds, call);
  return {
    perSecond: perSecond * weight,
    p50Ms: quantile(latenciesMs, 0.5),
    cpuMicros: cpuMicrosSince(before, parts, latenciesMs.length * weight),
  };
}

/**
 * Gives each entrant its median round. They take turns, so that a machine whose speed drifts favours none, and
 * a first round, which warms them up, is thrown away.
 */
export async function contest<Name extends string>(
  { warmUp, seconds, rounds }: Effort,
  clients: number,
  entrants: Record<Name, Entrant>,
): Promise<Record<Name, Score>> {
  const scores = Object.entries<Entrant>(entrants).map(([name, entrant]) => ({
    name,
    entrant,
    kept: [] as Score[],
  }));
  for (let round = 0; round <= rounds; round++) {
    for (const { entrant, kept } of scores) {
      const score = await scoreOnce(entrant, clients, round === 0 ? warmUp : seconds);
      if (round > 0) kept.push(score);
    }
  }
  return Object.fromEntries(
    scores.map(({ name, kept }) => [name, kept.sort((a, b) => a.perSecond - b.perSecond)[rounds >> 1]]),
  ) as Record<Name, Score>;
}
