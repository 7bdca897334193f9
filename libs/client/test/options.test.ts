import { expect, test } from "vitest";
import * as portable from "../src/index.ts";
import * as node from "../src/node.ts";
import { defaultRetryPolicy, retryPolicyOf } from "../src/retry.ts";
import { fakeCluster, receipt, value } from "./fake-cluster.ts";

const url = "http://127.0.0.1:1";
const access = { realm: "shop", key: node.generateKey().secretKey };

test.each([
  ["browsers", portable],
  ["Node", node],
])("the entry for %s names a misspelt option", (_, { connect, connectRealm }) => {
  expect(() => connect({ url, tokn: "t" })).toThrow("connect: there is no option tokn; expected url, token");
  expect(() => connect(url)).toThrow("connect: expected an object with url");
  expect(() => connect({ url, retry: { forMs: 0 } })).toThrow("retry: there is no option forMs");
  expect(() => connectRealm({ url, ...access, stor: {} })).toThrow("connectRealm: there is no option stor");
  expect(() => connectRealm({ url, ...access, retry: { forMs: 0 } })).toThrow("there is no option forMs");
});

test("an undefined option is left out, and a time that is no number is refused", async () => {
  expect(retryPolicyOf({ retryForMs: undefined, attemptMsMax: undefined })).toEqual(defaultRetryPolicy);
  for (const retryForMs of [Number.NaN, "100", null]) {
    expect(() => node.connect({ url, retry: { retryForMs } })).toThrow("retry.retryForMs must be a number");
  }
  const { board } = await fakeCluster([receipt], { runtime: { transport: undefined } });
  expect(await board.insert([{ id: "a" }])).toMatchObject({ outcome: "accepted" });
});

test("a read with a misspelt option is not made", async () => {
  const { board, seen } = await fakeCluster([receipt]);
  await expect(board.query("FROM {{t}}", { table: { t: "items" } })).rejects.toThrow("no option table;");
  expect(() => board.liveQuery("FROM {{t}}", { after: 1 })).toThrow("no option after;");
  expect(() => board.watch({ from: 1 })).toThrow("no option from;");
  await expect(board.changes(0, { limt: 1 })).rejects.toThrow("no option limt;");
  expect(() => board.export({ entity: "items" })).toThrow("no option entity;");
  expect(seen).toEqual([]);
});

test("a misspelt mask, expiry or revision never leaves a command without it", async () => {
  const { url, seen } = await fakeCluster([receipt]);
  const realm = node.connectRealm({ url, ...access, retry: { retryForMs: 0 } });
  await expect(realm.session({ action: node.action.send })).rejects.toThrow("no option action;");
  await expect(realm.query("delivery", {}, { waitMs: 5 })).rejects.toThrow("no option waitMs;");
  const { publicKey } = node.generateKey();
  const enrolment = { name: "till", publicKey, expiry: { afterMs: 1 } };
  await expect(realm.policy.enroll(enrolment)).rejects.toThrow("no option expiry;");
  await expect(realm.policy.grant("till", { role: ["teller"] })).rejects.toThrow("no option role;");
  await expect(realm.resource("rates").write({ a: 1 }, { expect: 3 })).rejects.toThrow("no option expect;");
  expect(await realm.resource("rates").write({ a: Number.NaN })).toMatchObject({
    outcome: "rejected",
    error: { code: "MalformedRequest", message: expect.stringMatching(/is NaN/) },
  });
  expect(seen).toEqual([]);
});

const cursor = { source: "outbox", position: 2 };

test.each([
  [/cursor: .*sinse/, { idempotencyKey: "k", cursor: { ...cursor, sinse: 1 } }],
  [/cursor: /, { idempotencyKey: "k", cursor: null }],
  [/idempotencyKey: /, { idempotencyKey: null, cursor }],
  [/cursor\.previous: /, { cursor: { ...cursor, previous: null } }],
  [/cursor\.since: /, { cursor: { ...cursor, since: "3" } }],
])("a write with a malformed identity has no outcome: %s", async (cause, options) => {
  const { board, seen } = await fakeCluster([receipt]);
  const rows = [{ id: "a" }];
  const thrown = { name: "TypeError", message: expect.stringMatching(cause) };
  await expect(board.insert(rows, options)).rejects.toMatchObject(thrown);
  await expect(board.prepare("mutate.insert", { rows, ...options })).rejects.toMatchObject(thrown);
  expect(seen).toEqual([]);
});

test("a write with a misspelt option has no outcome, since it may repeat one that was applied", async () => {
  const { url, board, seen } = await fakeCluster([receipt]);
  const thing = node.connectRealm({ url, ...access }).process("thing", "a");
  const rows = [{ id: "a" }];
  const calls = [
    ["sendAt", () => board.insert(rows, { idempotencyKey: "k", sendAt: 1 })],
    ["key", () => board.update(rows, { key: "k" })],
    ["expects", () => board.delete(["a"], { idempotencyKey: "k", expects: { a: 1 } })],
    ["meta", () => board.drop({ idempotencyKey: "k", meta: 1 })],
    ["sendAt", () => board.prepare("mutate.insert", { rows, idempotencyKey: "k", sendAt: 1 })],
    ["sendAt", () => thing.send(1, { deduplicationKey: "k", sendAt: 1 })],
    ["idempotencyKey", () => thing.send(1, { idempotencyKey: "k" })],
    ["timeout", () => thing.call(1, { deduplicationKey: "k", timeout: 1 })],
    ["key", () => thing.sendLater(1, { at: 1, key: "k" })],
  ];
  for (const [option, call] of calls) {
    await expect(call()).rejects.toMatchObject({
      name: "TypeError",
      message: expect.stringContaining(`there is no option ${option};`),
    });
  }
  expect(seen).toEqual([]);
});

test("one id in place of a list is not taken for the ids of its characters", async () => {
  const { board, seen } = await fakeCluster([receipt]);
  expect(await board.delete("12")).toMatchObject({ outcome: "rejected", error: { _tag: "InvalidInput" } });
  expect(seen).toEqual([]);
  const reading = await fakeCluster([value({ rows: [], watermark: 0 })]);
  await reading.board.get("12");
  expect(JSON.parse(reading.seen[0].body).ids, "left for the node to refuse").toBe("12");
});

test("spaces inside a token's braces are no part of its entity's name", async () => {
  const { board, seen } = await fakeCluster([
    value({ rows: [], columns: [], watermark: 0, absentColumns: [] }),
  ]);
  await board.query("SELECT '{{ }}' FROM {{ items }}, {{ t }}, {{ odd }}", {
    tables: { t: "tasks", " odd ": " x" },
  });
  expect(JSON.parse(seen[0].body).tables).toEqual([
    { token: "t", entity: "tasks" },
    { token: " odd ", entity: " x" },
    { token: "items", entity: "items" },
  ]);
});
