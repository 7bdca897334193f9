import { mendBoard } from "#authority/board/decide";
import { boardMachine } from "#authority/board/machine";
import { realmMachine } from "#authority/realm/machine";
import { mendRealm } from "#authority/realm/mend";
import { Replica } from "#authority/replica/replica";
import { boardSettings } from "#node/boards/settings";
import { realmLimits } from "#protocol/transit/limits";
import type { Violation } from "../history/format.ts";
import type { Cluster, Surface } from "./cluster/cluster.ts";
import { causeOutages, outageMsMax } from "./cluster/outages.ts";
import { BoardWorkload } from "./workloads/boards.ts";
import { RealmWorkload } from "./workloads/realms.ts";
import { logName } from "./workloads/workload.ts";
import { lateMsMax } from "./world/faults.ts";

const hour = 3_600_000;
/** A realm's jump is less than a day, or a node that started meanwhile would collect the workload's sessions. */
const jumpsMs = { boards: 30 * 24 * hour, realms: 12 * hour };
/** Every node has read the journal's clock by then, and every router has probed it. */
const noticeMs = 1500;

/**
 * Every clock jumps far ahead under load, the journal's too, and comes back. If no process fails meanwhile, service
 * must resume by itself, and otherwise once an operator has mended the log. Then the true time reaches the one that
 * the clocks showed, and the writes of that period are sent again.
 */
export async function playClockJump(cluster: Cluster, surface: Surface) {
  const { faults, outside, world } = cluster;
  await cluster.startAll();
  const workload = surface === "boards" ? new BoardWorkload(cluster) : new RealmWorkload(cluster);
  if (surface === "realms") Object.assign(realmLimits, { deduplicationKeysKept: 1 });
  await workload.setUp();
  const processesFail = world.random.chance(0.5);
  // A node that is killed at a step of storage is a process that fails.
  if (!processesFail) cluster.fatalSteps.length = 0;

  const jumpUnderLoad = async (aheadMs: number) => {
    faults.active = true;
    if (processesFail) void causeOutages(cluster);
    outside.after(world.random.between(0, 50), () => setClocks(cluster, aheadMs));
    await workload.run();
    faults.active = false;
    await outside.sleep(outageMsMax);
    setClocks(cluster, aheadMs);
    await cluster.startAll();
    await outside.sleep(noticeMs);
  };

  const jumpedAt = world.now;
  await jumpUnderLoad(jumpsMs[surface]);
  if (processesFail) await restart(cluster, cluster.nodes);
  // These push older keys out of a small window.
  for (let left = 4; left > 0; left--) await workload.takesNewKey();
  await jumpUnderLoad(0);

  if (processesFail) await mend(cluster, surface, world.now - jumpedAt);
  const hasResumed = await workload.takesNewKey();

  setClocks(cluster, jumpsMs[surface]);
  await outside.sleep(noticeMs);
  await workload.resolve();
  await outside.sleep(lateMsMax);
  const restarted = world.random.pick(cluster.nodes);
  await restart(cluster, [restarted]);
  await workload.repeatAt(restarted);
  const { history, violations: found } = await workload.conclude();
  const violations = found.filter((violation) => !isRefusedAsAhead(violation));
  const stuck = { lie: "stuck", detail: "a new key was not taken after the clocks came back" } as const;
  return { history, violations: hasResumed ? violations : [...violations, stuck] };
}

/** The models know no clock, and so not this ground. That such a write was never applied is still checked. */
function isRefusedAsAhead({ lie, detail }: Violation): boolean {
  return lie === "groundless rejection" && /"rejected","error":"(InvalidInput|InvalidSentAt)"/.test(detail);
}

function setClocks({ processes, journal, outside, world }: Cluster, aheadMs: number) {
  world.trace?.(`* every clock is ${aheadMs} ms ahead`);
  for (const { host } of [...processes.values(), journal, { host: outside }]) host.clockSkewMs = aheadMs;
}

async function restart(cluster: Cluster, nodes: string[]) {
  for (const node of nodes) cluster.crash(node, true);
  await cluster.startAll();
  await cluster.outside.sleep(noticeMs);
}

/** As `lakefront mend-clock` does. */
async function mend({ environment, outside, world }: Cluster, surface: Surface, wrongForMs: number) {
  const [kind, machine, decide, leadMs] =
    surface === "boards"
      ? ["board", boardMachine, mendBoard, boardSettings.sentAtAheadMsMax.default]
      : ["realm", realmMachine, mendRealm, realmLimits.sentAtLeadMsMax];
  const { reply } = await new Replica(environment, { kind, name: logName }, machine).submit((overlay) =>
    decide(overlay, { now: Date.now(), leadMs, wrongForMs: Math.ceil(wrongForMs), revises: false }),
  );
  if (reply.kind !== "mended") return;
  world.count("log mended");
  await outside.sleep(leadMs + noticeMs);
}
