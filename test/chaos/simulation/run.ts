import { hash } from "node:crypto";
import type { LogId } from "#journal/journal";
import { countOperations } from "../history/check.ts";
import { type History, isForgotten, type Lie } from "../history/format.ts";
import { playClockJump } from "./clock-jump.ts";
import { Cluster, type Surface } from "./cluster/cluster.ts";
import { causeOutages, outageMsMax } from "./cluster/outages.ts";
import type { StorageViolation } from "./cluster/storage-audit.ts";
import { playStall } from "./stall.ts";
import { BoardWorkload } from "./workloads/boards.ts";
import { RealmWorkload } from "./workloads/realms.ts";
import { changeBytesMax, RulesWorkload } from "./workloads/rules.ts";
import { logName, type Workload } from "./workloads/workload.ts";
import { lateMsMax } from "./world/faults.ts";
import { simulateTime } from "./world/timers.ts";
import { World } from "./world/world.ts";

/** The history's checks, those of storage, and more: nothing throws or stops a log, the run ends, and a stall stays on three nodes. */
export { simulateCursors } from "./cursors.ts";

export type Check = Lie | StorageViolation["lie"] | "internal failure" | "log stopped" | "stuck" | "spread";

/** A board with rules has seeds of its own. */
export type Subject = Surface | "rules";

export interface Run {
  seed: number;
  surface: Subject;
  violations: { lie: Check; detail: string }[];
  counts: Record<string, number>;
  /** A digest of the number and time of the events, of all that was stored and of all that callers saw. */
  fingerprint: string;
}

export function surfaceOf(seed: number): Surface {
  return seed % 2 === 1 ? "boards" : "realms";
}

type Scenario = (
  cluster: Cluster,
  surface: Surface,
) => Promise<Pick<Run, "violations"> & { history?: History }>;

export function simulateClockJump(seed: number, trace?: (line: string) => void): Promise<Run> {
  return simulate(seed, trace, playClockJump);
}

/** For a seed that simulates boards. */
export function simulateStall(seed: number, trace?: (line: string) => void): Promise<Run> {
  return simulate(seed, trace, playStall);
}

export async function simulateRules(seed: number, trace?: (line: string) => void): Promise<Run> {
  const playRules: Scenario = (cluster, surface) => {
    cluster.nodeSettings.changeBytesMax = changeBytesMax;
    return play(cluster, surface, RulesWorkload);
  };
  return { ...(await simulate(seed, trace, playRules, "boards")), surface: "rules" };
}

/** Simulations must not overlap: they take over the process's clocks. */
export async function simulate(
  seed: number,
  trace?: (line: string) => void,
  scenario: Scenario = play,
  surface = surfaceOf(seed),
): Promise<Run> {
  const world = new World(seed);
  const violations: Run["violations"] = [];
  const broke = (error: unknown, lie: Check = "internal failure") => {
    violations.push({ lie, detail: (error as Error)?.stack ?? String(error) });
  };
  world.onThrow = broke;
  world.trace = trace && ((line) => trace(`${world.now.toFixed(2).padStart(9)} ${line.trimEnd()}`));

  const cluster = new Cluster(world, surface, broke);
  let history: History | undefined;
  let over = false;
  cluster.outside.after(0, async () => {
    try {
      const concluded = await scenario(cluster, surface);
      history = concluded.history;
      violations.push(...concluded.violations);
    } catch (error) {
      broke(error);
    }
    over = true;
  });

  const unhandled = (error: unknown) => broke(error);
  process.on("unhandledRejection", unhandled);
  const restoreTime = simulateTime();
  const ended = await world.run(() => over).finally(restoreTime);
  // Node reports unhandled rejections only now.
  await new Promise(setImmediate);
  process.off("unhandledRejection", unhandled);
  violations.push(...cluster.audit.violations);
  if (!ended) violations.push({ lie: "stuck", detail: `after ${world.events} events, at ${world.now} ms` });

  const fingerprint = hash(
    "sha256",
    JSON.stringify([world.events, world.now, cluster.journal.tape, history]),
  );
  return { seed, surface, violations, counts: countsOf(cluster, history), fingerprint };
}

async function play(
  cluster: Cluster,
  surface: Surface,
  Callers: new (cluster: Cluster) => Workload = surface === "boards" ? BoardWorkload : RealmWorkload,
) {
  const { faults, outside, world } = cluster;
  await cluster.startAll();
  const workload = new Callers(cluster);
  await workload.setUp();

  faults.active = true;
  void causeOutages(cluster);
  const drops = workload.dropAndReopen && !cluster.failsOver && world.random.chance(0.4);
  const dropping = drops && workload.dropAndReopen?.();
  await workload.run();
  faults.active = false;
  for (const { host } of cluster.processes.values()) host.clockSkewMs = 0;
  world.trace?.("* the faults end");

  await outside.sleep(outageMsMax);
  await cluster.startAll();
  await dropping;
  await workload.resolve();
  await outside.sleep(lateMsMax);
  // One node must get all that it knows from the checkpoint and the entries after it.
  const restarted = world.random.pick(cluster.nodes);
  cluster.crash(restarted, true);
  await cluster.startAll();
  await workload.repeatAt(restarted);
  const concluded = await workload.conclude();
  if (cluster.nodeSettings.idleMs <= restMsMax) await comeToRest(cluster, logOf(surface));
  return concluded;
}

/** Several times what it takes to notice an idle log, and then to mark and sweep twice. */
const restMsMax = 5000;

/** Whatever the faults left behind, an idle log must end with no entry, and no object that it does not need. */
async function comeToRest({ audit, outside, world }: Cluster, log: LogId) {
  const deadline = world.now + restMsMax;
  for (let left = await audit.leftovers(log); left.length > 0; left = await audit.leftovers(log)) {
    if (world.now > deadline) return void audit.violations.push({ lie: "not collected", detail: `${left}` });
    await outside.sleep(100);
  }
  world.count("came to rest with no garbage");
}

function logOf(surface: Surface): LogId {
  return { kind: surface === "boards" ? "board" : "realm", name: logName };
}

function countsOf({ world, audit, routerServices, nodeResources }: Cluster, history?: History) {
  const sum = (count: (services: Cluster["routerServices"][number]) => number) =>
    routerServices.reduce((total, services) => total + count(services), 0);
  const answers = history?.writes.flatMap((write) => write.answers) ?? [];
  return {
    ...world.counts,
    ...(history && countOperations(history)),
    events: world.events,
    "records trimmed": audit.everTrimmedThrough,
    "reads of objects": nodeResources.reduce((total, { reads }) => total + reads, 0),
    "identity forgotten": answers.filter(isForgotten).length,
    hedge: sum(({ policy }) => policy.copies.hedge + policy.copies.rescue),
    failover: sum(({ policy }) => policy.copies.failover),
    "watch moved by a router": sum(({ metrics }) => metrics.streamEvents.moved),
  };
}
