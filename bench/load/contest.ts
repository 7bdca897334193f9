import { setTimeout as pause } from "node:timers/promises";
import { until } from "#harness/until";
import { type Call, closedLoop, quantile, type Run } from "./loops.ts";
import { cpuMicrosOf, cpuMicrosSince, type Parts, sum } from "./usage.ts";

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
  /** It may begin background work this long after a round. The next entrant's round waits until that has ended. */
  lingersMs?: number | undefined;
}

export interface Score {
  perSecond: number;
  p50Ms: number;
  /** CPU microseconds an operation, by part. */
  cpuMicros: Record<string, number>;
}

interface Round extends Run {
  /** Of the whole round. */
  cpuMicros: Record<string, number>;
}

/** Lets one entrant's background work end outside the next one's round. */
const restMs = 250;

/** Beyond what an idle cluster spends on its probes. */
const busyShareMin = 0.2;

async function untilIdle({ parts }: Entrant): Promise<void> {
  await until("the background work has ended", async () => {
    const before = cpuMicrosOf(parts);
    await pause(restMs);
    return sum(Object.values(cpuMicrosSince(before, parts, 1000))) < busyShareMin * restMs;
  });
}

async function runRound(entrant: Entrant, clients: number, seconds: number): Promise<Round> {
  const before = cpuMicrosOf(entrant.parts);
  const run = await closedLoop(entrant.clients ?? clients, seconds, entrant.call);
  await pause(entrant.lingersMs ?? restMs);
  if (entrant.lingersMs) await untilIdle(entrant);
  return { ...run, cpuMicros: cpuMicrosSince(before, entrant.parts, 1) };
}

/** All rounds count, so that a periodic cost such as a checkpoint is paid for. */
function scoreOf(rounds: Round[], weight = 1): Score {
  const latenciesMs = rounds.flatMap((round) => round.latenciesMs);
  const operations = latenciesMs.length * weight;
  const costs = Object.keys(rounds[0]?.cpuMicros ?? {}).map((part) => [
    part,
    sum(rounds.map((round) => round.cpuMicros[part] ?? 0)) / operations,
  ]);
  return {
    perSecond: operations / sum(rounds.map((round) => round.latenciesMs.length / round.perSecond)),
    p50Ms: quantile(latenciesMs, 0.5),
    cpuMicros: Object.fromEntries(costs),
  };
}

/**
 * The entrants take turns, so that a machine whose speed drifts favours none. A first round, which warms them up,
 * is thrown away.
 */
export async function contest<Name extends string>(
  { warmUp, seconds, rounds }: Effort,
  clients: number,
  entrants: Record<Name, Entrant>,
): Promise<Record<Name, Score>> {
  const field = Object.entries<Entrant>(entrants).map(([name, entrant]) => ({
    name,
    entrant,
    kept: [] as Round[],
  }));
  for (let count = 0; count <= rounds; count++) {
    for (const { entrant, kept } of field) {
      const round = await runRound(entrant, clients, count === 0 ? warmUp : seconds);
      if (count > 0) kept.push(round);
    }
  }
  return Object.fromEntries(
    field.map(({ name, entrant, kept }) => [name, scoreOf(kept, entrant.weight)]),
  ) as Record<Name, Score>;
}
