// The embedded journal tells the time by the node's own clock, so moving that moves the cluster's.
import { randomBytes } from "node:crypto";
import { expect, onTestFinished, test } from "vitest";
import { startCluster } from "#harness/cluster";
import { hex } from "#harness/transit";
import { describeBytes, newRealm, nextTurn, putBlocks, settingsFor, spawn } from "#harness/transit-realm";
import { skewClock, withControlledTime } from "#harness/transit-time";
import { until } from "#harness/until";
import { openStore } from "#journal/open";
import { realmLog } from "#node/realms/realm-log";
import { pointerOf } from "#storage/checkpoint";

const hour = 3_600_000;

test("a node loads no idle realm until it has work or a timer due, and still counts what needs an operator", async () => {
  const nodeFlags =
    "--idle-ms 300 --collect-after-ms 0 --realm-survey-ms 100 --clock-sample-ms-max 2000".split(" ");
  const cluster = await startCluster({ nodes: 1, objects: "folder", env: withControlledTime(), nodeFlags });
  const [node] = cluster.nodes;
  const store = await openStore(settingsFor(cluster.journal));
  onTestFinished(() => store.close());
  const fresh = () => newRealm({ journal: cluster.journal, url: node.url }, { clockErrorMsMax: 5000 });
  const [timed, finished, troubled, files] = [await fresh(), await fresh(), await fresh(), await fresh()];
  const extentOf = ({ realm }) => store.journal.read(realmLog(realm), 0, 0);
  const metric = (name: string) => node.metric(`lakefront_node_${name}`);

  const pid = await spawn(timed);
  await timed.run({ set_timer: { to: { pid }, name: "t", due: { after_ms: 3 * hour }, value: hex("rang") } });
  await finished.run({ retire: { pid: await spawn(finished) } });
  const { turn } = await nextTurn(troubled, await spawn(troubled));
  await troubled.run({
    fail: { pid: turn.pid, revision: turn.revision, input: turn.input, reason: "a test" },
  });
  await troubled.run({
    stop_bridge: { bridge: { writes: {} }, stop: { cause: "operator", detail: "a test" } },
  });
  const bytes = randomBytes(64 * 1024);
  await files.run({ create_resource: { resource: "files" } });
  await putBlocks(files, "files", { a: bytes });
  for (const root of [timed, finished, troubled, files]) {
    await until("the realm has left the journal, and its old objects are gone", async () => {
      const { head, trimmedThrough, checkpoint } = await extentOf(root);
      return trimmedThrough === head.position && !pointerOf(checkpoint).mark;
    });
  }
  expect(await store.blobs.get(realmLog(files.realm), [describeBytes(bytes).digest])).toEqual([undefined]);

  await node.restart();
  await until("the gauges count the idle realm", async () => (await metric("blocked_processes")) === 1);
  expect([await metric("stopped_bridges"), await metric("cache_logs")]).toEqual([1, 0]);

  const movesOnAt = async (root, skewMs: number) => {
    const { position } = (await extentOf(root)).head;
    skewClock(node, skewMs);
    await until("the node acts by itself", async () => (await extentOf(root)).head.position > position);
  };
  await movesOnAt(finished, 2 * hour);
  expect(await metric("cache_logs")).toBe(1);
  expect((await finished.read({ inspection: { realm: {} } })).realm.processes).toBe(0);
  await movesOnAt(timed, 4 * hour);
  expect(await metric("cache_logs")).toBe(2);
  expect((await timed.read({ inputs: { pid } })).inputs).toMatchObject([{ value: hex("rang") }]);

  expect((await files.blocks({ block_entries: { resource: "files" } })).body.blocks).toBe(
    bytes.toString("base64"),
  );
  await troubled.run({ skip: { pid: turn.pid } });
  expect([await metric("blocked_processes"), await metric("cache_logs")]).toEqual([0, 4]);
});
