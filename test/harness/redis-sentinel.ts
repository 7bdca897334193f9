import { reservePort } from "./ports.ts";
import { RedisServer, startRedis } from "./redis.ts";
import { until } from "./until.ts";

const name = "lakefront";
const replicationSettings = ["repl-diskless-sync-delay 0"];

/** Starts a replica, and waits until it acknowledges what `primary` writes. */
export async function startReplicaOf(primary: RedisServer) {
  const replica = await startRedis([...replicationSettings, `replicaof 127.0.0.1 ${primary.port}`]);
  await until("the replica follows", async () => {
    await primary.command("PUBLISH", "harness", "probe");
    const status = String(await primary.command("INFO", "replication"));
    return new RegExp(`port=${replica.port},state=online,offset=[1-9]`).test(status);
  });
  return replica;
}

export function startPrimary() {
  return startRedis(replicationSettings);
}

async function startSentinelOf(primary: RedisServer, quorum: number, downAfterMs: number) {
  const settings = [
    `sentinel monitor ${name} 127.0.0.1 ${primary.port} ${quorum}`,
    `sentinel down-after-milliseconds ${name} ${downAfterMs}`,
    `sentinel failover-timeout ${name} 5000`,
  ];
  return new RedisServer(await reservePort(), settings, { args: ["--sentinel"] }).start();
}

/** A primary, its replicas and their sentinels, ready to fail over. */
export async function startSentinel({ replicas = 2, sentinels = 3, downAfterMs = 2_000 } = {}) {
  const first = await startPrimary();
  const followers = await Promise.all(Array.from({ length: replicas }, () => startReplicaOf(first)));
  const servers = [first, ...followers];
  const quorum = Math.floor(sentinels / 2) + 1;
  const watchers = await Promise.all(
    Array.from({ length: sentinels }, () => startSentinelOf(first, quorum, downAfterMs)),
  );
  for (const watcher of watchers) {
    await until("the sentinel knows the others", async () => {
      const known = (await watcher.command("SENTINEL", "REPLICAS", name)) as string[][];
      const following = known.filter((fields) => fields[fields.indexOf("master-link-status") + 1] === "ok");
      const status = await watcher.info("master0");
      return following.length === replicas && status?.endsWith(`sentinels=${sentinels}`);
    });
  }
  return {
    url: `redis+sentinel://${watchers.map((watcher) => watcher.address).join(",")}/${name}`,
    servers,
    sentinels: watchers,
    /** The server that the first sentinel names as the primary. */
    async primary() {
      const [, port] = (await watchers[0].command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)) as string[];
      return servers.find((server) => server.port === Number(port)) as RedisServer;
    },
    /** Promotes a replica while the primary is still up. */
    failOver: () => until("a failover begins", () => watchers[0].command("SENTINEL", "FAILOVER", name)),
  };
}
