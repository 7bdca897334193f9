import type { Host } from "../world/world.ts";
import type { Cluster } from "./cluster.ts";

/** No outage lasts longer. */
export const outageMsMax = 600;

type Outage = (cluster: Cluster, address: string, host: Host, ms: number) => void;

export const crash: Outage = (cluster, address, host, ms) => {
  cluster.network.kill(host, cluster.world.random.chance(0.7));
  cluster.outside.after(ms, () => void cluster.start(address));
};

export const freeze: Outage = ({ world }, _address, host, ms) => {
  host.frozenUntil = Math.max(host.frozenUntil, world.now + ms);
};

const drain: Outage = (cluster, address, host, ms) => {
  const running = cluster.processes.get(address);
  host.after(0, () => running?.drain.abort());
  cluster.outside.after(ms / 2, () => crash(cluster, address, host, ms / 2));
};

const partition: Outage = ({ journal, world }, _address, host, ms) => {
  journal.link.partitions.set(host.name, { until: world.now + ms, callsArrive: world.random.chance(0.5) });
};

const cutOffBucket: Outage = ({ bucket, world }, _address, host, ms) => {
  bucket?.link.partitions.set(host.name, { until: world.now + ms, callsArrive: world.random.chance(0.5) });
};

const stopBucket: Outage = ({ bucket, world, processes }, _address, _host, ms) => {
  for (const { host } of processes.values())
    bucket?.link.partitions.set(host.name, { until: world.now + ms, callsArrive: false });
};

const jumpClock: Outage = ({ world }, _address, host) => {
  host.clockSkewMs = world.random.pick([-1, 1]) * world.random.scale(1, 500);
};

/** Faults that strike a whole process. */
export const outages: Record<string, { of: "nodes" | "routers"; begin: Outage; needsBucket?: true }> = {
  "node crash": { of: "nodes", begin: crash },
  "node freeze": { of: "nodes", begin: freeze },
  "node drain": { of: "nodes", begin: drain },
  "node cut off from the journal": { of: "nodes", begin: partition },
  "node cut off from the bucket": { of: "nodes", begin: cutOffBucket, needsBucket: true },
  "bucket down": { of: "nodes", begin: stopBucket, needsBucket: true },
  "node clock jump": { of: "nodes", begin: jumpClock },
  "router crash": { of: "routers", begin: crash },
  "router freeze": { of: "routers", begin: freeze },
  "router clock jump": { of: "routers", begin: jumpClock },
};

/** Begins outages of some kinds, at the seed's pace, for as long as faults are active. */
export async function causeOutages(cluster: Cluster): Promise<void> {
  const { world, faults, outside } = cluster;
  const { random } = world;
  const kinds = Object.entries(outages).filter(([, { of, needsBucket }]) =>
    needsBucket ? cluster.bucket && random.chance(0.3) : random.chance(of === "nodes" ? 0.6 : 0.3),
  );
  const gapMsMax = random.pick([150, 400, 1000]);
  while (kinds.length > 0) {
    await outside.sleep(random.between(0, gapMsMax));
    if (!faults.active) return;
    const [name, { of, begin }] = random.pick(kinds);
    const address = random.pick(cluster[of]);
    const { host } = cluster.processes.get(address) as { host: Host };
    if (!host.alive) continue;
    world.count(name, host.name);
    begin(cluster, address, host, random.scale(10, outageMsMax));
  }
}
