// The embedded journal tells the time by the node's own clock, so moving every node's moves the cluster's.
import { beforeAll, expect, test } from "vitest";
import { operatorReplica } from "#archive/repair";
import { realmMachine } from "#authority/realm/machine";
import { readBlobs } from "#authority/replica/read-blobs";
import { type Cluster, type Member, startCluster } from "#harness/cluster";
import { hex, type Signer } from "#harness/transit";
import {
  blockWrites,
  describeBytes,
  newRealm,
  nextTurn,
  putBlocks,
  settingsFor,
  spawn,
} from "#harness/transit-realm";
import { orderWaits, skewClock, untilParked, withControlledTime } from "#harness/transit-time";
import { until } from "#harness/until";
import { openStore } from "#journal/open";
import type { Store } from "#journal/store";
import { realmLog } from "#node/realms/realm-log";

const second = 1000;
const hour = 3600 * second;
let cluster: Cluster;
let store: Store;
let a: Member;
let b: Member;
let skewMs = 0;

beforeAll(async () => {
  // A collected block leaves its segment at the next flush. Where two nodes raced for one, that is the idle flush.
  const nodeFlags =
    "--checkpoint-bytes-min 1 --idle-ms 1000 --retain-records 0 --realm-survey-ms 100 --clock-sample-ms-max 2000";
  cluster = await startCluster({ nodes: 2, env: withControlledTime(), nodeFlags: nodeFlags.split(" ") });
  [a, b] = cluster.nodes;
  store = await openStore(settingsFor(cluster.journal));
  return () => store.close();
});

const realmAt = ({ url }: Member) =>
  newRealm({ journal: cluster.journal, url }, { clockErrorMsMax: 5 * second });
const counts = async (root: Signer) => (await root.read({ inspection: { realm: {} } })).realm;

function advance(ms: number) {
  skewMs += ms;
  for (const node of cluster.nodes) skewClock(node, skewMs);
}

async function isStored({ realm }: Signer, text: string) {
  const replica = operatorReplica(store, realmLog(realm), realmMachine);
  const read = await readBlobs(replica, [describeBytes(Buffer.from(text)).digest]);
  expect(read.kind).toBe("settled");
  return read.reply[0] !== undefined;
}

test("a node fires a timer by itself, and wakes whoever waits on the process", async () => {
  const root = await realmAt(a);
  const pid = await spawn(root);
  await orderWaits(a, { endless: true });
  const waiting = root.query({ runnable: {} }, { headers: { "x-transit-wait": `${pid}:1000` } });
  await untilParked(a, 1);
  await root.run({ set_timer: { to: { pid }, name: "t", due: { after_ms: 50 }, value: hex("rang") } });
  expect((await waiting).body.body.items).toMatchObject([
    { inputs: [{ origin: { timer: { name: "t" } }, value: hex("rang") }] },
  ]);
});

test("a snapshot reads one cut under writes, trimming and collection, after the node that opened it is killed", async () => {
  const root = await realmAt(a);
  await root.run({ create_resource: { resource: "files" } });
  const pid = await spawn(root);
  const put = async (signer: Signer, text: string) => {
    const { blocks, body } = blockWrites("files", { file: Buffer.from(text) });
    const writes = [
      { resource: "files", key: "name", value: hex(text) },
      { resource: "files", key: text, value: "" },
    ];
    await signer.run(await nextTurn(signer, pid, { blocks, writes }), body);
  };
  await put(root, "before");
  await put(root, "pinned");
  const { cut } = await root.read({ open_snapshot: { id: "s", resources: ["files"] } });
  await a.kill();

  const survivor = root.at(b);
  const reading = (of: "entries" | "blocks") => ({ snapshot_read: { id: "s", resource: "files", of } });
  const expectTheSnapshot = async () => {
    const reader = root.at(cluster.router);
    const entries = [
      { key: "before", value: "" },
      { key: "name", value: hex("pinned") },
      { key: "pinned", value: "" },
    ];
    expect(await reader.read(reading("entries"))).toEqual({ cut, entries, blocks: [], next: null });
    expect((await reader.blocks(reading("blocks"))).body.blocks).toBe(btoa("pinned"));
  };
  // Each read renews the lease, so it outlasts the minute for which a replaced value is kept anyway.
  for (let round = 0; round < 8; round++) {
    await Promise.all([put(survivor, `after ${round}`), expectTheSnapshot()]);
    advance(20 * second);
  }
  await a.start();
  await until("collection has run", async () => !(await isStored(root, "before")));
  await until(
    "the cut is trimmed",
    async () => (await store.journal.read(realmLog(root.realm), 0, 0)).trimmedThrough > cut,
  );
  await root.run({ maintain: {} });
  await expectTheSnapshot();

  advance(61 * second);
  expect((await root.query(reading("entries"))).body).toEqual({ err: "CutExpired" });
  await until("the blocks that the lease held are collected", async () => {
    await root.run({ maintain: {} });
    return (await counts(root)).blocks === 1;
  });
  await until("a flush has removed their bytes", async () => !(await isStored(root, "pinned")));
  expect(await isStored(root, "after 7")).toBe(true);
});

test("with every node restarted and no request, the cluster fires timers, expires and collects", async () => {
  const root = await realmAt(a);
  await root.run({ create_resource: { resource: "files" } });
  await putBlocks(root, "files", { file: Buffer.from("replaced") });
  await putBlocks(root, "files", { file: Buffer.from("current") });
  const inAnHour = { after_ms: hour };
  const mortal = await root.run({ spawn: { kind: "thing", state: "", expires: inAnHour } });
  const [source, pid] = [await spawn(root), await spawn(root)];
  await root.run(
    await nextTurn(root, source, { outputs: [{ send: { to: { pid }, value: hex("kept") } }], retire: true }),
  );
  const output = (await root.read({ delivery: {} })).next;
  await root.run({ deliver: output });
  await root.run({ set_timer: { to: { pid }, name: "t", due: inAnHour, value: hex("rang") } });

  await Promise.all([a.kill(), b.kill()]);
  advance(2 * hour);
  await Promise.all([a.start(), b.start()]);
  await until("the replaced block is collected", async () => !(await isStored(root, "replaced")));

  expect(await isStored(root, "current")).toBe(true);
  expect((await root.read({ process: mortal })).process.phase).toBe("retired");
  expect((await root.query({ inspection: { outputs: { pid: source } } })).body).toEqual({
    err: "ProcessNotFound",
  });
  // The input has outlived the output that it came from, and that output's process.
  expect((await root.at(b).read({ inputs: { pid } })).inputs).toMatchObject([
    { value: hex("kept"), origin: { process: { pid: source, kind: "thing", output } } },
    { value: hex("rang") },
  ]);
});

test("a timer whose node was killed is fired by another that never served its realm", async () => {
  // By this node's clock the timer is not due while the test runs, so only the other can fire it.
  skewClock(a, skewMs - hour);
  const root = await realmAt(a);
  const pid = await spawn(root);
  const due = { at: Date.now() + skewMs };
  const position = await root.run({ set_timer: { to: { pid }, name: "t", due, value: "" } });
  await a.kill();
  await until("the realm moves on", async () => {
    return (await store.journal.read(realmLog(root.realm), 0, 0)).head.position > position;
  });
  expect((await root.at(b).read({ process: pid })).process.queued).toBe(1);
});
