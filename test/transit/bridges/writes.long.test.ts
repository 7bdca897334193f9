import { expect, test } from "vitest";
import { action } from "#client/node";
import { until } from "#harness/until";
import { defineKind } from "#worker/index";
import { workersOfEachTest } from "../workers/realms.ts";
import {
  accepted,
  dieAtEachStep,
  idsWritten,
  insert,
  meddling,
  sceneOn,
  startRelayCluster,
} from "./scene.ts";

const numbered = (count, name = "") => Array.from({ length: count }, (_, n) => `${name}${n}`);

const cluster = await startRelayCluster();
const startWorker = workersOfEachTest();

test("three relays at once apply each write once, in each process's order", async () => {
  const scene = await sceneOn(cluster);
  const board = scene.board("a");
  accepted(await board.insert([{ id: "total", n: 0 }]));
  const bridges = await Promise.all([scene.bridge(), scene.bridge(), scene.bridge()]);
  const count = (meta) => ({ procedure: "mutate.update", input: { increment: { total: { n: 1 } }, meta } });
  const keys = numbered(4, "p");
  await Promise.all(
    keys.map((key) => scene.emit(key, ...numbered(15, key).map((meta) => [board, count(meta)]))),
  );
  for (const key of keys) await scene.drained(key);

  const metas = (await board.changes(1)).changes.map(({ payload }) => payload.meta);
  for (const key of keys) expect(metas.filter((meta) => meta.startsWith(key))).toEqual(numbered(15, key));
  expect((await board.get(["total"])).rows[0].n).toBe(60);
  expect(bridges.flatMap(({ problems }) => problems)).toEqual([]);
});

test("a relay may die at any step of a write, a rejected or malformed one too", async () => {
  const scene = await sceneOn(cluster);
  const board = scene.board("a");
  const mutations = numbered(4).flatMap((id) => [insert(id), insert(id), "not JSON"]);
  await scene.emit("p", ...mutations.map((mutation) => [board, mutation]));
  const deaths = await dieAtEachStep(scene, {}, async () => (await scene.pendingWrites()).length === 0);

  expect(deaths).toBeGreaterThanOrEqual(8);
  expect(await idsWritten(board)).toEqual(numbered(4));
  const tags = (await scene.values("p", "writer")).map(({ _tag }) => _tag);
  expect(tags).toEqual(numbered(4).flatMap(() => ["DuplicateId", "InvalidInput"]));
});

test("a rejected write returns to its handler, and the next goes on", async () => {
  const scene = await sceneOn(cluster);
  const board = scene.board("a");
  const writer = defineKind({
    name: "writer",
    initial: () => [],
    onMessage(turn) {
      turn.board(board.boardId).update([{ id: "missing", n: 1 }]);
      turn.board(board.boardId).insert([{ id: "next" }]);
    },
    onBoardRejection: (turn, rejection) => void turn.state.push(rejection),
  });
  await Promise.all([startWorker(scene.realm, [writer]), scene.bridge()]);
  const process = scene.realm.process(writer, "p");
  await process.call(0);
  await scene.drained("p");

  expect(await until("the handler is told", async () => (await process.state())[0])).toMatchObject({
    board: board.boardId,
    error: { _tag: "RowNotFound", details: { id: "missing" } },
  });
  expect(await idsWritten(board)).toEqual(["next"]);
});

test("each kind of bad mutation returns with its cause, and changes nothing", async () => {
  const scene = await sceneOn(cluster);
  const board = scene.board("a");
  const row = (text) => `{"procedure":"mutate.insert","input":{"rows":[{"id":"x",${text}}]}}`;
  const bad = [
    ["", /not valid JSON/],
    [{ procedure: "board.drop", input: {} }, /procedure/],
    [{ procedure: "mutate.insert", input: { rows: [], idempotencyKey: "k" } }, /takes no idempotencyKey/],
    [{ procedure: "mutate.insert", input: { rows: [], sentAt: 1 } }, /sentAt/],
    [{ procedure: "mutate.insert", input: { rows: [{}] } }, /"id"/],
    [row('"n":1,"n":2'), /"n"/],
    [row('"n":9007199254740993'), /9007199254740993/],
    [row(`"deep":${"[".repeat(40)}${"]".repeat(40)}`), /limit of 32/],
    [row('"":1'), /column name/],
    [{ procedure: "mutate.update", input: { rows: [{ id: "\u0001".repeat(900) }] } }, /\\u0001/],
  ];
  for (const [mutation] of bad) await scene.emit("p", [board, mutation]);
  await scene.emit("p", [board, insert("good")]);
  await scene.bridge();
  await scene.drained("p");

  const messages = (await scene.values("p", "writer")).map(({ message }) => message);
  expect(messages).toEqual(bad.map(([, cause]) => expect.stringMatching(cause)));
  expect(await idsWritten(board)).toEqual(["good"]);
});

test("a write that one node refused is closed before it is called rejected, so a late copy cannot apply", async () => {
  const scene = await sceneOn(cluster);
  const board = scene.board("a");
  let late: () => Promise<{ text: string }>;
  const transport = meddling((request, pass) => {
    if (request.path !== "/rpc/mutate.insert") return pass();
    late = pass;
    const text = JSON.stringify({
      status: "error",
      error: { _tag: "PayloadTooLarge", message: "Too large here." },
    });
    return {
      kind: "reply",
      status: 413,
      text,
      header: (name) => ({ "x-lakefront-outcome": "refused" })[name],
    };
  });
  await scene.emit("p", [board, insert("x")]);
  await scene.bridge({ transport });
  await scene.drained("p");

  expect(await scene.values("p", "writer")).toMatchObject([{ _tag: "PayloadTooLarge" }]);
  expect(JSON.parse((await late()).text).error._tag).toBe("IdempotencyKeyReused");
  expect(await idsWritten(board)).toEqual([]);
});

test("a slow relay that finds the board past its write stops nothing", async () => {
  const scene = await sceneOn(cluster);
  const board = scene.board("a");
  let release: (() => void) | undefined;
  const transport = meddling(async (request, pass) => {
    if (request.path === "/rpc/mutate.insert" && !release)
      await new Promise((resolve) => (release = resolve));
    return pass();
  });
  await scene.emit("p", [board, insert("1")], [board, insert("2")]);
  const slow = await scene.bridge({ transport });
  await until("the slow relay is sending", () => release);
  await scene.bridge();
  await scene.drained("p");
  release();
  await slow.stop();

  expect((await scene.realm.query("stopped_writes", {})).body.items).toEqual([]);
  expect(await idsWritten(board)).toEqual(["1", "2"]);
  expect(slow.problems).toEqual([]);
});

test("a write beyond a relay's token or principal waits for one that may, and holds up no other", async () => {
  const scene = await sceneOn(cluster);
  const [mine, theirs] = [scene.board("mine"), scene.board("theirs")];
  await Promise.all(numbered(20, "own").map((key) => scene.emit(key, [theirs, insert(key)])));
  await scene.emit("other", [mine, insert("other")]);
  await scene.emit("ownZ", [mine, insert("ownZ")]);
  const scope = { kind: { kind: "writer", prefix: "own" } };
  const { signer } = await scene.enroll({ processes: { actions: action.effect, scope } });
  const token = await cluster.token({ sub: "narrow", boards: [mine.boardId], verbs: ["write"] });
  const narrow = await scene.bridge({ signer, token });
  await scene.drained("ownZ");
  await narrow.reported(/theirs: delayed \(Forbidden\)/);
  await narrow.stop();

  expect((await mine.changes(0)).changes).toMatchObject([
    { actor: "narrow", payload: { rows: [{ id: "ownZ" }] } },
  ]);
  expect(await scene.pendingWrites()).toHaveLength(21);
  expect(await scene.inbox("own0", "writer")).toEqual([]);
  await scene.bridge();
  await until("all is written", async () => (await scene.pendingWrites()).length === 0);
  expect(await idsWritten(theirs)).toHaveLength(20);
});

test("a board that does not answer holds only half of a relay's places", async () => {
  const scene = await sceneOn(cluster);
  const [silent, healthy] = [scene.board("silent"), scene.board("healthy")];
  await Promise.all(numbered(300, "a").map((key) => scene.emit(key, [silent, insert(key)])));
  await scene.emit("z", [healthy, insert("z")]);
  let answer: () => void;
  const answering = new Promise<void>((resolve) => (answer = resolve));
  const transport = meddling((request, pass) =>
    JSON.stringify(request.headers).includes(silent.boardId) ? answering.then(pass) : pass(),
  );
  const { problems } = await scene.bridge({ transport });
  await scene.drained("z");
  expect(problems).toEqual([]);
  answer();
  await until("all is written", async () => (await scene.pendingWrites()).length === 0);
  expect(await idsWritten(silent)).toHaveLength(300);
});

test("a relay whose principal is revoked writes no more, and says so", async () => {
  const scene = await sceneOn(cluster);
  const { name, signer } = await scene.enroll({
    processes: { actions: action.effect, scope: { realm: {} } },
  });
  const bridge = await scene.bridge({ signer });
  accepted(await scene.realm.policy.revoke(name));
  await scene.emit("p", [scene.board("a"), insert("x")]);
  await bridge.reported(/cannot look for board writes: AccessDenied/);
  await bridge.stop();
  expect(await idsWritten(scene.board("a"))).toEqual([]);
});
