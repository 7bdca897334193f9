import { join } from "node:path";
import { expect, test } from "vitest";
import { startCluster } from "#harness/cluster";
import { runLakefront } from "#harness/program";
import { partsOf } from "#worker/bridges/parts";
import { accepted, idsFed, idsWritten, insert, sceneOn } from "./scene.ts";

const cluster = await startCluster({ nodes: 1 });

async function run(...args) {
  expect(await runLakefront(args)).toMatchObject({ code: 0 });
}

test("after a restore both directions wait for an operator, and boards made later need none", async () => {
  const scene = await sceneOn(cluster);
  const [source, half, later, target] = ["in_old", "in_half", "in_later", "out"].map(scene.board);
  const idle = scene.board("in_idle");
  await scene.subscribe({ prefix: `${scene.prefix}in_` });
  const first = await scene.bridge();
  for (const board of [source, idle]) accepted(await board.insert([{ id: "kept" }]));
  await scene.emit("p", [target, insert("kept")]);
  await Promise.all([scene.fed(source), scene.fed(idle), scene.drained("p")]);
  await first.stop();
  await scene.emit("p", [target, insert("pending")]);
  // Logs are copied at different instants, so the realm may hold part of a change whose board the file lacks.
  const large = { seq: 1, kind: "insert", payload: { rows: [{ id: "x".repeat(7000) }] } };
  const [part] = partsOf(large as never, null, { row: 0, part: 0 });
  const feed = { subscription: "all", board: half.boardId, previous: 0, ...part };
  accepted(await scene.realm.command({ feed }));

  const file = join(cluster.folder, "backup");
  const restored = `file:${join(cluster.folder, "restored")}`;
  await run("backup", file, "--journal", cluster.journal);
  accepted(await source.insert([{ id: "lost" }]));
  const [node] = cluster.nodes;
  await node.kill();
  await run("restore", file, "--journal", restored);
  node.args = node.args.map((arg) => (arg === cluster.journal ? restored : arg));
  await node.start();

  for (const board of [source, half, later]) accepted(await board.insert([{ id: "new" }]));
  const bridge = await scene.bridge();
  await bridge.reported(/writes to all boards: stopped for an operator: history_lost/);
  await bridge.reported(/subscription all: stopped for an operator: history_lost/);
  expect((await target.get(["pending"])).rows).toEqual([]);
  expect(await idsFed(scene, later)).toEqual([]);

  const { watermark } = await target.get([]);
  expect(await scene.cli("bridge", "resume")).toMatchObject({ code: 0 });
  await scene.drained("p");
  expect(await idsWritten(target, watermark)).toEqual(["pending"]);

  expect(await scene.cli("subscription", "resume", "all")).toMatchObject({ code: 0 });
  await bridge.reported(/_in_old: stopped for an operator: history_lost/);
  await bridge.reported(/_in_half: stopped for an operator: history_lost/);
  // Or it would stop whenever it is next used, long after the operator has gone.
  await bridge.reported(/_in_idle: stopped for an operator: history_lost/);
  await scene.fed(later);
  expect(await idsFed(scene, later)).toEqual(["new"]);
  expect(await idsFed(scene, source)).toEqual(["kept"]);

  expect(await scene.cli("subscription", "resume", "all", "--skip-lost")).toMatchObject({ code: 0 });
  await Promise.all([scene.fed(source), scene.fed(half)]);
  expect(await idsFed(scene, source)).toEqual(["kept", "new"]);
  const [, givenUp, next] = await scene.inbox(half.boardId);
  expect([givenUp.value, next.origin.board_change.parts]).toEqual(["", 1]);

  for await (const event of later.watch({ after: 0 })) {
    expect(event).toMatchObject({ payload: { rows: [{ id: "new" }] } });
    break;
  }
  await run("restore", file, "--journal", restored, "--board", source.boardId, "--as", "copy");
  expect(await scene.boards.board("copy").changes(0)).toHaveProperty("resync");
});
