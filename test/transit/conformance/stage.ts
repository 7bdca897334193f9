import { once } from "node:events";
import { request } from "node:http";
import { afterEach, beforeAll } from "vitest";
import { type Cluster, type Member, startCluster } from "#harness/cluster";
import { type RedisServer, startRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { type Reply, send } from "#harness/transit";
import { Gate } from "#harness/transit-gate";
import { newRealm } from "#harness/transit-realm";
import { orderWaits, skewClock, withControlledTime } from "#harness/transit-time";
import { until } from "#harness/until";
import { keysOf } from "#journal/redis/format";

export let redis: RedisServer;
export let cluster: Cluster;
/** Two nodes with both surfaces and the default bounds, which are all that the router knows. */
export let a: Member;
export let b: Member;
/** The native surface alone, with the spec's bounds. */
export let native: Member;
/** Both surfaces, with two slots of each class, and a router of its own. */
export let tight: Member;
export let tightRouter: Member;

export const redisPassword = "password-of-the-journal";
/** Matches an append of a command, on its way to Redis. */
export const anAppend = '"kind":"command"';

const gates = new Map<string, Gate>();
/** The way to hang up on each request that `stall` began. */
export const stalled = new Set<() => void>();

/** No test may depend on how soon it runs, so the time limits that are not under test are out of the way. */
const patient = "--journal-timeout-ms 100000 --request-ms-max 600000 --keep-alive-ms 600000";
const flags = {
  a: patient,
  b: `${patient} --clock-sample-ms-max 3000 --drain-grace-ms 0`,
  native: `${patient} --surface native --append-ms-max 100`,
  tight: `${patient} --ordinary-requests-max 2 --waits-max 2 --controls-max 2`,
  cramped: `${patient} --board-request-bytes-max 1048576 --waits-max 16`,
  boards: "--surface boards",
  hasty: "--surface native --headers-ms-max 600000 --request-ms-max 100",
};

type Extra = "native" | "tight";

/** The `test` of a file that runs on `a`, `b`, their router, and the further nodes that it names. */
export function testOnStage(...extras: Extra[]) {
  beforeAll(() => setStage(extras));
  afterEach(resetStage);
  return testWith("redis-server", "openssl");
}

async function setStage(extras: Extra[]) {
  redis = await startRedis();
  cluster = await startCluster({
    journal: redis.url,
    nodes: ["a", "b"],
    nodeFlags: (id) => flags[id].split(" "),
    env: withControlledTime(),
    async journalUrlFor(id, journal) {
      await redis.command("ACL", "SETUSER", id, "on", `>${redisPassword}`, "~*", "+@all");
      const gate = await Gate.before(journal.replace("//", `//${id}:${redisPassword}@`));
      gates.set(id, gate);
      return gate.url;
    },
  });
  [a, b] = cluster.nodes;
  [native, tight] = await Promise.all(
    (["native", "tight"] as const).map((id) => (extras.includes(id) ? cluster.addNode(id) : undefined)),
  );
  if (tight) tightRouter = await routerBefore(tight);
}

async function resetStage() {
  for (const gate of gates.values()) gate.reset();
  for (const leave of stalled) leave();
  stalled.clear();
  for (const node of [a, b, native, tight].filter(Boolean))
    await orderWaits(node, { endless: false, timeOut: true });
  skewClock(b, 0);
  if (!native) return;
  await until(
    "the native node has its journal",
    async () => (await send(`${native.url}/health`, "", get)).body.ready,
  );
}

export async function routerBefore(node: Member, ...routerFlags: string[]) {
  const others = cluster.nodes.splice(0, cluster.nodes.length, node);
  return cluster.addRouter(routerFlags).finally(() => cluster.nodes.splice(0, 1, ...others));
}

/** The gate between a node and Redis. */
export const gateOf = ({ id }: Member) => gates.get(id) as Gate;

/** The root of a new realm, talking to that node or router. */
export function realmAt({ url }: Member = a, terms?: Parameters<typeof newRealm>[1]) {
  return newRealm({ journal: cluster.journal, url }, terms);
}

export const redisKeys = (realm: string) => keysOf({ kind: "realm", name: realm });

/** Every byte that Redis holds for a realm. Where nodes flush after each append, only the head stands still. */
export const storedBytes = (realm: string) =>
  process.env.LAKEFRONT_CHECKPOINT_BYTES_MIN
    ? redis.command("HGET", redisKeys(realm).log, "head")
    : redis.contents(`*:realm:${realm}*`);

/** A reply in one line, so that a test states its status, label and code together. */
export const verdict = ({ status, outcome, body }: Reply) => [status, outcome, body?.err].join(" ").trim();

export const get = { method: "GET" };
export const identity = { authorization: { identity: {} } };
export const control = { headers: { "x-transit-control": "snapshot" } };
export const waitAt = (position: number, ms = 1000) => ({
  headers: { "x-transit-wait": `${position}:${ms}` },
});

/** Takes a slot with a request whose body never comes. Answers the way to hang up. */
export async function stall({ url }: Member, { headers = {} } = {}) {
  const call = request(`${url}/v1/query`, {
    method: "POST",
    agent: false,
    headers: { ...headers, expect: "100-continue", "content-length": 2 },
  });
  call.on("error", () => {});
  const leave = () => void call.destroy();
  stalled.add(leave);
  await once(call, "continue");
  return leave;
}

export function untilSlotsHeld(node: Member, kind: string, count: number) {
  return until(`${count} ${kind} slots are held`, async () => {
    return (await node.metric("lakefront_node_transit_requests", { class: kind })) === count;
  });
}
