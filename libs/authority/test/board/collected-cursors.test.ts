import { expect, test } from "vitest";
import { action } from "#protocol/transit/authorization";
import { hour, LocalRealm, onKind } from "../realm/local-realm.ts";
import { brief, LocalBoard, rows } from "./local-board.ts";

const from = (source: string, position: number) => ({ onConflict: "replace", cursor: { source, position } });
const bytesOf = ({ state }: LocalBoard) => state.bytes();

test("a late copy of a write under a collected cursor is uncertain, whatever became of the first", () => {
  const board = new LocalBoard();
  const accepted = board.prepare("mutate.insert", { rows: rows("a"), ...from("shop/5", 10) });
  const rejected = board.prepare("mutate.update", {
    rows: rows("b"),
    cursor: { source: "shop/6", position: 11 },
  });
  expect([accepted, rejected].map((request) => brief(board.send(request)))).toEqual([1, "RowNotFound"]);
  board.insert(rows("b"));
  board.collect("shop", [
    { pid: 5, position: 10 },
    { pid: 6, position: 11 },
  ]);
  expect(board.dump().map(([name]) => name)).toEqual(["cursorHorizons", "entities", "rows:items"]);
  board.write("board.drop", { idempotencyKey: "drop" });
  board.write("board.reopen", { idempotencyKey: "reopen" });
  for (const copy of [board, board.replay()]) {
    for (const request of [accepted, rejected]) expect(brief(copy.send(request))).toBe("HistoryReclaimed");
    expect(copy.ids()).toEqual([]);
  }
});

test("processes that live on between collected ones, and other sources, write as before", () => {
  const board = new LocalBoard();
  const known = board.prepare("mutate.insert", { rows: rows("a"), ...from("shop/6", 9) });
  const receipt = board.send(known);
  for (const pid of [5, 8]) board.insert(rows("a"), from(`shop/${pid}`, 20 + pid));
  board.collect("shop", [
    { pid: 5, position: 25 },
    { pid: 8, position: 28 },
  ]);
  expect(board.send(known)).toEqual(receipt);
  const writes: [string, number][] = [
    ["shop/6", 12],
    ["shop/7", 29],
    ["shop/4", 1],
    ["shop/9", 1],
    ["shop/07", 1],
    ["shop/x", 1],
    ["other/7", 1],
    ["7", 1],
  ];
  for (const [source, position] of writes)
    expect([source, board.insert(rows("a"), from(source, position)).status]).toEqual([source, "ok"]);
});

test("a collection that is repeated, is late, or names no cursor of the board appends nothing", () => {
  const board = new LocalBoard();
  board.insert(rows("a"), from("shop/5", 10));
  board.collect("shop", [{ pid: 5, position: 10 }]);
  board.collect("shop", [
    { pid: 5, position: 10 },
    { pid: 2 ** 50, position: 2 ** 50 },
  ]);
  const later = board.prepare("mutate.insert", { rows: rows("a"), ...from("shop/5", 11) });
  const receipt = board.send(later);
  board.collect("shop", [{ pid: 5, position: 10 }]);
  expect([board.send(later), board.position]).toEqual([receipt, 3]);
});

test("a dropped board keeps its cursors, since a record would stop its subscriptions again", () => {
  const board = new LocalBoard();
  board.insert(rows("a"), from("shop/5", 10));
  board.write("board.drop", { idempotencyKey: "drop" });
  board.collect("shop", [{ pid: 5, position: 10 }]);
  expect(board.position).toBe(2);
});

test("a board stays the same size as processes come and go", () => {
  const board = new LocalBoard();
  const sizes = new Set();
  for (let pid = 1000; pid < 4000; pid += 3) {
    board.insert(rows("a"), from(`shop/${pid}`, pid + 1));
    board.collect("shop", [{ pid, position: pid + 1 }]);
    if (board.position > 1000) sizes.add(bytesOf(board));
  }
  expect(sizes.size).toBe(1);
});

test("a realm offers a cursor to the bridges of its process, once no earlier write to that board is pending", () => {
  const realm = new LocalRealm();
  const { root } = realm;
  const [slow, quick] = [root.spawn("slow"), root.spawn("quick")];
  const to = (...boards: string[]) => boards.map((board) => ({ board: { board, mutation: "" } }));
  const acknowledge = (output: number) => root.do({ acknowledge: { output, result: { applied: {} } } });
  const early = root.turn(slow, { outputs: to("a") });
  const last = root.turn(quick, { outputs: to("a", "b"), retire: true });
  for (const output of [last - 1, last]) acknowledge(output);
  expect(root.list("retired_cursors")).toEqual([]);
  realm.pass(2 * hour);
  const onB = { board: "b", pid: quick, output: last };
  expect([root.process(quick), root.list("retired_cursors")]).toEqual([undefined, [onB]]);
  acknowledge(early);

  const own = realm.enroll("own", onKind(action.effect, "thing", "quick"));
  const other = realm.enroll("other", onKind(action.effect, "thing", "slow"));
  const reader = realm.enroll("reader", onKind(action.inspect, "thing"));
  expect([other, reader, own].map((actor) => actor.list("retired_cursors"))).toEqual([
    [],
    "AccessDenied",
    [{ board: "a", pid: quick, output: last - 1 }, onB],
  ]);
  const forget = { forget_cursor: { output: last - 1 } };
  expect(other.try(forget)).toBe("AccessDenied");
  own.do(forget);
  expect([own.try(forget), root.list("retired_cursors")]).toEqual(["OutputNotFound", [onB]]);
});
