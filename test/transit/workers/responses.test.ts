import { describe, expect, test } from "vitest";
import { connectRealm, fetchTransport, generateKey } from "#client/node";
import { until } from "#harness/until";
import { definition } from "#protocol/transit/envelopes";
import { transitErrors } from "#protocol/transit/errors";
import {
  type Answer,
  fakeCluster,
  hangUp,
  manualClock,
  reply,
  silence,
} from "../../../libs/client/test/fake-cluster.ts";
import { range } from "./realms.ts";

const head = { version: 1, definition, realm: "shop", position: 9, principal_sequence: 0 };
const principal = { principal: 0, name: "root", parent: null, keys: [], roles: [], sequence: 0 };
const identity = { principal, policy_revision: 0, clock_error_ms_max: null, maintenance: true };
const answer = (body, fields = {}) => reply(200, "settled", { ...head, body, ...fields });
const greeting = answer({ identity });
const receipt = reply(200, "settled", { position: 10 });
const failure = (err, label = transitErrors[err].label) => reply(transitErrors[err].status, label, { err });
const ping = { send: { to: { pid: 5 }, value: "" } };

/** A client whose server gives `answers` in turn, and the last from then on. */
async function realmBefore(answers: Answer[], { retry = {}, runtime = {} } = {}) {
  const { url, seen } = await fakeCluster(answers);
  const policy = { backoffMsMin: 1, backoffMsMax: 4, retryForMs: 0, ...retry };
  const realm = connectRealm({ url, realm: "shop", key: generateKey().secretKey, retry: policy, runtime });
  const requests = () =>
    seen.filter(({ path }) => path === "/v1/command").map(({ body }) => JSON.parse(body).request);
  return { realm, seen, requests };
}

describe("a command is uncertain after", () => {
  test.each([
    ["a body that is not JSON", reply(200, "settled", "<html>")],
    ["a receipt with an unknown field", reply(200, "settled", { position: 10, extra: 1 })],
    ["a receipt with a duplicate field", reply(200, "settled", '{"position":10,"position":10}')],
    ["a receipt at position 0", reply(200, "settled", { position: 0 })],
    ["a receipt past 2^53", reply(200, "settled", '{"position":9007199254740993}')],
    ["a receipt with no label", reply(200, undefined, { position: 10 })],
    [
      "a receipt that rejects an unsent item",
      reply(200, "settled", { position: 10, rejected: [{ item: 0, err: "InboxFull" }] }),
    ],
    ["a receipt past 256 KiB", reply(200, "settled", `{"position":10}${" ".repeat(256 * 1024)}`)],
    ["an unknown error code", reply(422, "settled", { err: "Novel" })],
    ["an error code under another status", reply(403, "settled", { err: "ProcessNotFound" })],
    ["a rejection with no label", reply(422, undefined, { err: "ProcessNotFound" })],
    ["a denial with no label", reply(403, undefined, { err: "AccessDenied" })],
    ["a proxy's 502", reply(502, undefined, "Bad Gateway")],
    ["a closed connection", hangUp],
  ])("%s", async (_, bad) => {
    const { realm } = await realmBefore([greeting, bad]);
    expect(await realm.command(ping)).toMatchObject({ outcome: "uncertain", pending: { sequence: 1 } });
  });

  const unavailable = Object.keys(transitErrors).filter((err) => transitErrors[err].status === 503);
  test.each(unavailable)("503 %s, however it is labelled", async (err) => {
    for (const label of ["refused", "settled", "uncertain"]) {
      const { realm } = await realmBefore([greeting, failure(err, label)]);
      expect(await realm.command(ping)).toMatchObject({ outcome: "uncertain", error: { code: err } });
    }
  });

  test("a 403 that follows a timeout, which comes at five seconds and no sooner", async () => {
    const clock = manualClock();
    const { realm, seen } = await realmBefore([greeting, silence, failure("AccessDenied")], {
      retry: { retryForMs: 30_000 },
      runtime: { clock },
    });
    const outcome = realm.command(ping);
    await until("the command has arrived", () => seen.length === 2);
    clock.advance(4999);
    await expect(realm.authorization("identity", {})).rejects.toMatchObject({ code: "AccessDenied" });
    expect(seen).toHaveLength(3);
    clock.advance(1);
    expect(await outcome).toMatchObject({ outcome: "uncertain", error: { code: "AccessDenied" } });
    expect(seen[3].body).toBe(seen[1].body);
  });

  test("HistoryReclaimed, even from the only copy", async () => {
    const { realm } = await realmBefore([greeting, failure("HistoryReclaimed")]);
    expect(await realm.command(ping)).toMatchObject({ outcome: "uncertain" });
  });
});

test("a send with a deduplication key is uncertain when another program takes its sequence", async () => {
  const { realm } = await realmBefore([greeting, failure("ConflictingRetry")], { retry: { retryForMs: -1 } });
  expect(await realm.process("k", "a").send(1, { deduplicationKey: "sent before" })).toMatchObject({
    outcome: "uncertain",
    error: { code: "ConflictingRetry" },
  });
});

test("a send with a deduplication key is rejected as malformed only for its address, key or message", async () => {
  const { realm, seen } = await realmBefore([greeting, failure("MalformedRequest")]);
  const thing = realm.process("k", "a");
  const malformed = (outcome) => ({ outcome, error: { code: "MalformedRequest" } });
  const options = { deduplicationKey: "sent before" };
  expect(await realm.process("k", "").send(1, options)).toMatchObject(malformed("rejected"));
  expect(await thing.send(1, { deduplicationKey: "" })).toMatchObject(malformed("rejected"));
  expect(await thing.send(Number.NaN, options)).toMatchObject(malformed("rejected"));
  for (const sentAt of [-1, 1.5, Number.NaN, "2026-01-01", new Date(0), null]) {
    expect(await thing.send(1, { ...options, sentAt }), `${sentAt}`).toMatchObject(malformed("uncertain"));
  }
  expect(seen).toEqual([]);
  expect(await thing.send(1, options), "a copy that a node refused").toMatchObject(malformed("uncertain"));
});

test("settling a command first closes the abandoned sequences before it, though no reply tells of a gap", async () => {
  const down = failure("AuthorityUnavailable");
  const { realm, requests } = await realmBefore([greeting, down, down, down, down, receipt]);
  const [, second] = await Promise.all([realm.command(ping), realm.command(ping)]);
  expect(await realm.settle(second.pending)).toMatchObject({ outcome: "accepted" });
  expect(requests().slice(4)).toMatchObject([
    { sequence: 1, command: { fence: {} } },
    { sequence: 2, command: ping },
  ]);
});

test("a 403 from the only copy is a rejection", async () => {
  const { realm } = await realmBefore([greeting, failure("AccessDenied")]);
  expect(await realm.command(ping)).toMatchObject({ outcome: "rejected", error: { code: "AccessDenied" } });
});

test("a gap, a lost race and an outage are retried with the same bytes, marked idempotent", async () => {
  const setbacks = ["SequenceGap", "Conflict", "Overloaded", "AuthorityUnavailable"].map((err) =>
    failure(err),
  );
  const { realm, seen } = await realmBefore([greeting, ...setbacks, hangUp, receipt], {
    retry: { retryForMs: 30_000 },
  });
  expect(await realm.command(ping)).toEqual({ outcome: "accepted", value: { position: 10, sequence: 1 } });
  const copies = seen.slice(1);
  expect(copies).toHaveLength(6);
  expect(new Set(copies.map(({ body }) => body)).size).toBe(1);
  for (const { headers } of copies) {
    expect(headers).toMatchObject({ "x-lakefront-idempotent": "1", "x-lakefront-realm": "shop" });
  }
});

test.each([
  ["undici", {}],
  ["fetch", { transport: fetchTransport }],
])("a redirect is not followed through %s", async (_, runtime) => {
  const elsewhere = await fakeCluster([receipt]);
  const redirect: Answer = (response) =>
    response.writeHead(307, { location: `${elsewhere.url}/v1/command` }).end();
  const { realm } = await realmBefore([greeting, redirect], { runtime });
  expect(await realm.command(ping)).toMatchObject({
    outcome: "uncertain",
    error: { code: "InvalidResponse" },
  });
  await expect(realm.query("delivery", {})).rejects.toMatchObject({ code: "InvalidResponse" });
  expect(elsewhere.seen).toEqual([]);
});

describe("a read throws on", () => {
  test.each([
    ["another definition", answer({ identity }, { definition: "0".repeat(64) })],
    ["another version", answer({ identity }, { version: 2 })],
    ["another realm", answer({ identity }, { realm: "other" })],
    ["an unknown field", answer({ identity: { ...identity, extra: 1 } })],
    ["the body of another query", answer({ next: null })],
    ["the answer to another selector", answer({ decision: { actions: 255, resource_actions: 7 } })],
  ])("%s", async (_, bad) => {
    const { realm } = await realmBefore([greeting, bad]);
    expect(await realm.authorization("identity", {})).toEqual(identity);
    await expect(realm.authorization("identity", {})).rejects.toMatchObject({ code: "InvalidResponse" });
  });

  test("a block that does not match its digest", async () => {
    const descriptor = {
      digest: "bfe1ba4ab1f4f755de79b2375ea09a59c7bab2689b46b10745b8ec05729ec761",
      length: 3,
    };
    const response = { ...head, body: { items: [{ key: "k", descriptor }], next: null, revision: 1 } };
    const withBytes = (hex) =>
      reply(200, "settled", { response, blocks: Buffer.from(hex, "hex").toString("base64") });
    const { realm } = await realmBefore(["00ff80", "00ff81", "00ff", "00ff8000"].map(withBytes));
    const read = () => realm.resource("files").block("k");
    expect([...(await read())]).toEqual([0, 255, 128]);
    for (const _ of range(3)) await expect(read()).rejects.toMatchObject({ code: "InvalidResponse" });
  });
});

test("commands are pipelined, but no more than 256 past the oldest that is unsettled", async () => {
  let releaseFirst: () => void;
  const holdFirst: Answer = (response, seen) => {
    const { request } = JSON.parse(seen.body);
    if (request?.sequence === 1) releaseFirst = () => receipt(response, seen);
    else (request ? receipt : greeting)(response, seen);
  };
  const { realm, requests } = await realmBefore([holdFirst], { runtime: { clock: manualClock() } });
  const outcomes = range(300).map(() => realm.command(ping));
  await Promise.all(outcomes.slice(1, 256));
  await realm.authorization("identity", {});
  expect(Math.max(...requests().map(({ sequence }) => sequence))).toBe(256);

  await until("the first command has arrived", () => releaseFirst);
  releaseFirst();
  expect((await Promise.all(outcomes)).map(({ value }) => value.sequence)).toEqual(
    range(300).map((n) => n + 1),
  );
});

test("concurrent sends share a signature, and a bad one is rejected alone without being sent", async () => {
  const partly = reply(200, "settled", { position: 12, rejected: [{ item: 1, err: "InboxFull" }] });
  const { realm, requests } = await realmBefore([greeting, partly]);
  const send = (key, message) => realm.process("thing", key).send(message);
  const outcomes = await Promise.all([
    send("a", 1),
    send("", 2),
    send("b", Number.NaN),
    send("c", "x".repeat(2 ** 20)),
    send("d", 3),
    send("e", 4),
  ]);
  expect(outcomes.map(({ outcome, error }) => error?.code ?? outcome)).toEqual([
    "accepted",
    "MalformedRequest",
    "MalformedRequest",
    "MalformedRequest",
    "InboxFull",
    "accepted",
  ]);
  expect(outcomes[3].error.message).toBe("the message is 1048578 bytes as JSON, and the limit is 1048576");
  expect(requests().map(({ command }) => command.batch.items.map(({ send }) => send.to.named.key))).toEqual([
    ["a", "d", "e"],
  ]);
});

test("a wait for what is no send throws, and spoils no other wait", async () => {
  const { realm } = await realmBefore([answer({ replies: [{ done: { value: "32" } }] })]);
  const thing = realm.process("thing", "a");
  const value = { position: 10, sequence: 1 };
  const other = thing.result(value);
  await expect(thing.result({ outcome: "accepted", value })).rejects.toThrow(/an accepted send/);
  expect(await other).toEqual({ outcome: "replied", reply: 2 });
});
