import { expect, test } from "vitest";
import { action } from "#client/node";
import { Gate } from "#harness/transit-gate";
import { until } from "#harness/until";
import { realmLimits } from "#protocol/transit/limits";
import { bridgeLimits } from "#worker/bridges/limits";
import { defineKind, rowsOf } from "#worker/index";
import { lost, workersOfEachTest } from "../workers/realms.ts";
import {
  accepted,
  dieAtEachStep,
  digester,
  digestOf,
  insert,
  meddling,
  sceneOn,
  startRelayCluster,
} from "./scene.ts";

const changesOf = async (board) => (await board.changes(0)).changes;

const cluster = await startRelayCluster();
const startWorker = workersOfEachTest();

test("three relays feed each change once and in order, of old and new boards with the prefix alone", async () => {
  const scene = await sceneOn(cluster);
  const boards = Array.from({ length: 2 * bridgeLimits.boardsInFlightMax }, (_, n) => scene.board(`in${n}`));
  accepted(await boards[0].insert([{ id: "before the subscription" }]));
  accepted(await scene.board("out").insert([{ id: "a" }]));
  const bridges = await Promise.all([1, 2, 3].map(() => scene.bridge({ writes: false })));
  await scene.subscribe({ prefix: `${scene.prefix}in` });
  await Promise.all(
    boards.map(async (board) => {
      accepted(await board.insert([{ id: "a", n: 1 }], { meta: { why: "é" } }));
      expect((await board.insert([{ id: "a" }])).outcome).toBe("rejected");
      accepted(
        await board.batch([
          { kind: "update", rows: [{ id: "a", n: 2 }] },
          { kind: "delete", ids: ["a"] },
        ]),
      );
      accepted(await board.changeSchema([{ kind: "dropColumn", column: "n" }]));
      expect((await board.update([{ id: "a" }])).outcome).toBe("rejected");
    }),
  );

  for (const board of boards) {
    await scene.fed(board);
    expect(await scene.values(board.boardId)).toEqual(await changesOf(board));
  }
  expect(await scene.cursors()).toHaveLength(boards.length);
  expect(bridges.flatMap(({ problems }) => problems)).toEqual([]);
});

test("a 4 MiB change reaches its handler whole and once, while relays are killed in the middle of it", async () => {
  const scene = await sceneOn(cluster);
  const board = scene.board("a");
  await scene.subscribe();
  // Characters of three and four bytes, so that parts end inside them.
  const rows = Array.from({ length: 1000 }, (_, n) => ({ id: `${n}`, text: "€😀".repeat(595) }));
  expect(Buffer.byteLength(JSON.stringify(rows))).toBeGreaterThan(4 * 1024 * 1024 - 8192);
  for (const written of [[{ id: "first" }], rows, [{ id: "last" }]]) accepted(await board.insert(written));
  const worker = await startWorker(scene.realm, [digester]);
  const process = scene.realm.process(digester, board.boardId);

  const gate = await Gate.before(cluster.url);
  for (const part of [200, 400]) {
    const caught = gate.catchNext(`"part":${part},`);
    const relay = await scene.bridgeProgram("--url", gate.url);
    await caught;
    await relay.kill();
    // The request that was caught now arrives, after its sender's death.
    gate.reset();
    expect((await scene.cursors())[0]).toMatchObject({ seq: 1, partial: { seq: 2 } });
  }
  accepted(await process.send("between the parts"));
  await Promise.all([scene.bridge(), scene.bridge()]);
  await scene.fed(board);
  await until("every input is consumed", async () => (await process.info()).queued === 0);

  const [first, large, last] = [...(await changesOf(board)), ...(await board.changes(2)).changes].map(
    digestOf,
  );
  expect(await process.state()).toEqual([first, large, "between the parts", last]);
  expect(worker.problems).toEqual([]);
});

test("by rows, each row's process gets its own changes, wherever a relay dies", async () => {
  const scene = await sceneOn(cluster);
  const board = scene.board("a");
  await scene.subscribe({ rows: { entity: "things" } });
  const things = board.entity("things");
  const ids = Array.from({ length: 24 }, (_, n) => `r${n}`);
  const text = "x".repeat(7000);
  accepted(await things.insert(ids.map((id) => ({ id, text }))));
  accepted(await board.insert([{ id: "of another entity" }]));
  const step = (kind, fields) => ({ kind, entity: "things", ...fields });
  accepted(
    await board.batch([step("update", { rows: [{ id: "r1", n: 1 }] }), step("delete", { ids: ["r1"] })]),
  );
  const deaths = await dieAtEachStep(
    scene,
    { writes: false },
    async () => (await scene.cursors())[0]?.seq === 3,
  );
  expect(deaths).toBeGreaterThanOrEqual(8);

  const thing = defineKind({
    name: "sink",
    initial: () => [],
    onBoardChange(turn, change) {
      for (const { kind, id, row, before } of rowsOf(change))
        turn.state.push([change.seq, kind, id, row?.text === text, before?._seq ?? null]);
    },
  });
  await startWorker(scene.realm, [thing]);
  for (const id of ids) {
    const process = scene.realm.process(thing, `${board.boardId}/${id}`);
    await until("its inputs are consumed", async () => (await process.info()).queued === 0);
    const later =
      id === "r1"
        ? [
            [3, "update", id, true, 1],
            [3, "delete", id, false, 3],
          ]
        : [];
    expect(await process.state()).toEqual([[1, "insert", id, true, null], ...later]);
  }
});

test("by rows, only the chosen kinds arrive, and an id that cannot be a key goes by its digest", async () => {
  const scene = await sceneOn(cluster);
  const board = scene.board("a");
  await scene.subscribe({ rows: { entity: "items", kinds: ["insert"] } });
  const odd = ["x".repeat(192), "line\nbreak", "#1"];
  const plain = ["x".repeat(191), "a/b ü"];
  accepted(await board.insert([...odd, ...plain].map((id) => ({ id }))));
  accepted(await board.delete(plain));
  await scene.bridge();
  await scene.fed(board);

  for (const id of [...odd, ...plain]) {
    const changes = await scene.values(`${board.boardId}/${odd.includes(id) ? `#${digestOf(id)}` : id}`);
    expect(changes.flatMap(rowsOf)).toMatchObject([{ kind: "insert", id }]);
  }
});

test("idle boards cost no request of their own, not even after a restart", async () => {
  const scene = await sceneOn(cluster);
  await scene.subscribe();
  const boards = Array.from({ length: 300 }, (_, n) => scene.board(`${n}`));
  for (let start = 0; start < boards.length; start += 50)
    await Promise.all(
      boards.slice(start, start + 50).map(async (board) => accepted(await board.insert([{ id: "a" }]))),
    );
  const first = await scene.bridge({ writes: false });
  await until("all are fed", async () => (await scene.cursors()).length === boards.length);
  await first.stop();

  const asked = [];
  const transport = meddling((request, pass) => {
    asked.push(/"(cursors|feed)":/.exec(request.body ?? "")?.[1] ?? request.path.split("?")[0]);
    return pass();
  });
  const count = (what) => asked.filter((each) => each === what).length;
  await scene.bridge({ writes: false, transport });
  await until("it has looked three times", () => count("/boards") > 3);
  expect([count("cursors"), count("/rpc/changes.read"), count("feed")]).toEqual([2, 0, 0]);

  accepted(await boards[299].insert([{ id: "b" }]));
  await scene.fed(boards[299]);
  expect([count("cursors"), count("feed")]).toEqual([3, 1]);
});

test("a full inbox holds up its own board alone, and loses nothing", async () => {
  const scene = await sceneOn(cluster);
  const [full, other] = [scene.board("a"), scene.board("b")];
  await scene.subscribe();
  const process = scene.realm.process("sink", full.boardId);
  await Promise.all(Array.from({ length: realmLimits.inboxInputsMax - 1 }, () => process.send(0)));
  for (const id of ["1", "2", "3"]) for (const board of [full, other]) accepted(await board.insert([{ id }]));
  const bridge = await scene.bridge();
  await bridge.reported(/_a: delayed: InboxFull/);
  await scene.fed(other);

  const sink = defineKind({
    name: "sink",
    initial: () => [],
    onMessage() {},
    onBoardChange: (turn, { seq }) => void turn.state.push(seq),
  });
  await startWorker(scene.realm, [sink]);
  await scene.fed(full);
  await until("every input is consumed", async () => (await process.info()).queued === 0);
  expect(await process.state()).toEqual([1, 2, 3]);
});

test("a relay feeds only the boards of its token to the processes of its principal", async () => {
  const scene = await sceneOn(cluster);
  const [both, tokenOnly, scopeOnly] = ["own1", "other", "own2"].map(scene.board);
  await scene.subscribe({ rows: { entity: "items" } });
  for (const board of [both, tokenOnly, scopeOnly]) accepted(await board.insert([{ id: "a" }]));
  const scope = { kind: { kind: "sink", prefix: `${scene.prefix}own` } };
  const { signer } = await scene.enroll({ processes: { actions: action.delivery | action.send, scope } });
  const token = await cluster.token({ boards: [both.boardId, tokenOnly.boardId], verbs: ["read"] });
  const bridge = await scene.bridge({ signer, token, writes: false });
  await scene.fed(both);
  await bridge.reported(/_other: delayed: AccessDenied/);
  await bridge.stop();

  expect((await scene.cursors()).map(({ board }) => board)).toEqual([both.boardId]);
  expect(await scene.inbox(`${both.boardId}/a`)).toHaveLength(1);
});

test("boards that refuse hold up no other in either direction, and are served once they answer", async () => {
  const scene = await sceneOn(cluster);
  const sick = Array.from({ length: 5 * bridgeLimits.boardsInFlightMax }, (_, n) =>
    scene.board(`a_sick${n}`),
  );
  const healthy = scene.board("z_healthy");
  for (const board of [...sick, healthy]) accepted(await board.insert([{ id: "a" }]));
  await scene.subscribe();
  await scene.emit("p", [sick[0], insert("b")], [healthy, insert("b")]);
  let isSick = true;
  const transport = meddling((request, pass) =>
    isSick && JSON.stringify(request.headers).includes("_sick") ? lost : pass(),
  );
  await scene.bridge({ transport });
  await until("the healthy board is written", async () => (await healthy.get(["b"])).rows.length);
  await scene.fed(healthy);
  isSick = false;
  await scene.drained("p");
  await Promise.all(sick.map((board) => scene.fed(board)));
  expect(await scene.cursors()).toHaveLength(sick.length + 1);
});
