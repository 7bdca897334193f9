// The embedded journal tells the time by the node's own clock, so moving that moves the cluster's.
import { expect, onTestFinished, test } from "vitest";
import { startCluster } from "#harness/cluster";
import { startLakefront } from "#harness/program";
import { buildFirstRelease } from "#harness/release";
import { skewClock, withControlledTime } from "#harness/transit-time";
import { until } from "#harness/until";
import { accepted, idsWritten, insert, meddling, sceneOn } from "./scene.ts";

const hour = 3_600_000;

test("a bridge has the cursors of finished processes collected, and no late copy applies", async () => {
  const nodeFlags =
    "--realm-survey-ms 100 --clock-sample-ms-max 2000 --checkpoint-bytes-min 2000 --block-cache-bytes-max 4096";
  const cluster = await startCluster({
    nodes: 1,
    env: withControlledTime(),
    nodeFlags: nodeFlags.split(" "),
  });
  const scene = await sceneOn(cluster);
  const { realm } = scene;
  const board = scene.board("a");
  const sent = [];
  const transport = meddling((request, pass) => {
    if (request.path.startsWith("/rpc/")) sent.push(request);
    return pass();
  });
  const sendAgain = async ({ path, body }) =>
    (await cluster.router.rpc(board.boardId, path.slice("/rpc/".length), JSON.parse(body))).body;
  const own = { cursor: { source: "importer/7", position: 1 } };
  const ownReceipt = accepted(await board.insert([{ id: "own" }], own));
  const bridge = await scene.bridge({ transport });

  await scene.emit("first", [board, insert("first")]);
  await scene.emit("silent");
  await scene.emit("old", [board, insert("old")]);
  await scene.emit("last", [board, insert("last")]);
  for (const key of ["first", "old", "last"]) await scene.drained(key);
  const writes = sent.splice(0);
  for (const key of ["first", "last"]) {
    const { pid } = await realm.process("writer", key).info();
    accepted(await realm.command({ retire: { pid } }));
  }
  skewClock(cluster.nodes[0], 2 * hour);
  await until("the realm has forgotten both processes and their cursors", async () => {
    const { processes } = await realm.inspect("realm", {});
    return processes === 2 && (await realm.query("retired_cursors", {})).body.items.length === 0;
  });

  await cluster.nodes[0].restart();
  const { watermark } = await board.get([]);
  const collections = sent.filter(({ path }) => path === "/rpc/cursors.collect");
  expect(collections).not.toEqual([]);
  for (const request of collections) expect(await sendAgain(request)).toEqual({ status: "ok", value: {} });
  const answers = {};
  for (const request of writes) {
    const { error, status } = await sendAgain(request);
    answers[JSON.parse(request.body).rows[0].id] = error?._tag ?? status;
  }
  expect(answers).toEqual({ first: "HistoryReclaimed", old: "ok", last: "HistoryReclaimed" });
  expect((await board.get([])).watermark).toBe(watermark);

  // A bridge of the first release knows nothing of collection, and need not.
  await bridge.stop();
  const released = startLakefront(["bridge", "run"], { env: scene.env, dist: await buildFirstRelease() });
  onTestFinished(() => released.kill());
  for (const key of ["silent", "old"]) {
    await scene.emit(key, [board, insert(`${key} again`)]);
    await scene.drained(key);
  }
  expect(accepted(await board.insert([{ id: "own" }], own))).toEqual(ownReceipt);
  expect((await idsWritten(board)).sort()).toEqual([
    "first",
    "last",
    "old",
    "old again",
    "own",
    "silent again",
  ]);
  expect((await board.query("SELECT count(*)::INT AS n FROM items")).rows).toEqual([{ n: 6 }]);
  expect(bridge.stops()).toEqual([]);
});
