import { reservePort } from "./ports.ts";
import { type RedisServer, startRedis } from "./redis.ts";
import { until } from "./until.ts";

const slotCount = 16_384;

async function startMember(index: number, count: number) {
  const busPort = await reservePort();
  const server = await startRedis(["cluster-enabled yes", `cluster-port ${busPort}`]);
  const [first, next] = [index, index + 1].map((share) => Math.floor((share * slotCount) / count));
  await server.command("CLUSTER", "ADDSLOTSRANGE", first, next - 1);
  await server.command("CLUSTER", "SET-CONFIG-EPOCH", index + 1);
  return Object.assign(server, { busPort, id: String(await server.command("CLUSTER", "MYID")) });
}

/** A Redis Cluster of masters that share the slots evenly. */
export async function startRedisCluster(count = 3) {
  const masters = await Promise.all(Array.from({ length: count }, (_, index) => startMember(index, count)));
  for (const [index, master] of masters.entries()) {
    for (const other of masters.slice(index + 1)) {
      await master.command("CLUSTER", "MEET", "127.0.0.1", other.port, other.busPort);
    }
  }
  for (const master of masters) {
    await until("the cluster is up", async () =>
      String(await master.command("CLUSTER", "INFO")).includes("cluster_state:ok"),
    );
  }

  async function ownerOf(slot: number) {
    const ranges = (await masters[0].command("CLUSTER", "SLOTS")) as [number, number, [string, number]][];
    const range = ranges.find(([first, last]) => first <= slot && slot <= last);
    return masters.find((master) => master.port === range?.[2][1]) as (typeof masters)[number];
  }

  /** Moves a slot to the next master, a key at a time, as `redis-cli --cluster reshard` does. */
  async function migrate(slot: number, afterStep: (keysLeft: number) => unknown = () => {}) {
    const source = await ownerOf(slot);
    const target = masters[(masters.indexOf(source) + 1) % count];
    await target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id);
    await source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id);
    for (;;) {
      const keys = (await source.command("CLUSTER", "GETKEYSINSLOT", slot, 1_000)) as string[];
      await afterStep(keys.length);
      if (keys.length === 0) break;
      await source.command("MIGRATE", "127.0.0.1", target.port, keys[0], 0, 60_000);
    }
    for (const master of new Set<RedisServer>([target, source, ...masters])) {
      await master.command("CLUSTER", "SETSLOT", slot, "NODE", target.id);
    }
  }

  const url = `redis+cluster://${masters.map((master) => master.address).join(",")}`;
  return { url, masters, ownerOf, migrate };
}
