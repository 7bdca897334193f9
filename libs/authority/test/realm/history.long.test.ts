import { describe, expect, test } from "vitest";
import { realmMachine } from "#authority/realm/machine";
import { createRealm, deleteRealm } from "#authority/realm/operator";
import { finish } from "#protocol/task";
import { action } from "#protocol/transit/authorization";
import { describeBlock } from "#protocol/transit/blocks";
import { realmLimits } from "#protocol/transit/limits";
import type { State } from "#state/state";
import { table } from "#state/table";
import { accepted, day, hex, keyOf, LocalRealm, minute, named, on } from "./local-realm.ts";

const ping = { send: { to: named("a"), value: "" } };
const rowCounts = (state: State) =>
  Object.fromEntries(state.tableNames().map((name) => [name, state.size(table(name))]));

describe("after history is lost", () => {
  test("no sequence that was used or signed meanwhile looks new, and those before keep their receipts", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const kept = root.do(ping);
    const restore = realm.backUp();
    const lost = Array.from({ length: 5 }, () => root.spawn());
    const lostPrincipal = realm.enroll("lost", on(action.send));
    const signedAhead = root.sequence + 256;
    restore();
    expect(root.try(ping, { sequence: 1 })).toBe(kept);
    for (const sequence of [2, 6, signedAhead]) expect(root.try(ping, { sequence })).toBe("HistoryReclaimed");
    expect(root.ask({ outcome: { sequence: 2 } })).toBe("HistoryReclaimed");
    expect(root.greet().spawn()).toBeGreaterThan(lostPrincipal.id);
    expect([root.send(lost[0]), lostPrincipal.try(ping)]).toEqual(["ProcessNotFound", "AccessDenied"]);
  });

  test("a deduplication key from the hole is uncertain, and those before and after it work", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const pid = root.spawn();
    const send = (key, sent_at) => root.send(pid, key, { deduplication: { key, sent_at } });
    const { now } = realm;
    send("kept", now);
    const restore = realm.backUp();
    send("lost", now);
    realm.pass(minute);
    restore();
    root.greet();
    expect([accepted(send("kept", now)), send("lost", now), accepted(send("new", realm.now + 1))]).toEqual([
      true,
      "HistoryReclaimed",
      true,
    ]);
    expect(root.inbox(pid)).toEqual(["kept", "new"]);
  });

  test("a key from the hole is uncertain in a realm that the backup never knew", () => {
    const realm = new LocalRealm();
    const { root, now } = realm;
    deleteRealm(realm, now);
    realm.pass(minute);
    realm.backUp()();
    createRealm(realm, { realm: "shop", rootKey: root.key, clockErrorMsMax: 100, now: realm.now });
    const send = (sent_at) => root.greet().send(named("a"), "", { deduplication: { key: "k", sent_at } });
    expect([send(now), accepted(send(realm.now + 1))]).toEqual(["HistoryReclaimed", true]);
  });

  test("a turn or a write that was decided on what the hole held is stale, whatever has happened since", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const pid = root.spawn();
    const write = (resource, expects = []) =>
      root.try({ write: { expects, writes: [{ resource, key: "k", value: "" }] } });
    const goOn = (words) => {
      root.turn(pid);
      root.send(pid, words);
      root.do({ create_resource: { resource: "new" } });
      for (const resource of ["old", "new"]) write(resource);
    };
    root.do({ create_resource: { resource: "old" } });
    const restore = realm.backUp();
    goOn("lost");
    const seen = root.basis(pid);
    restore();
    root.greet();
    goOn("other");
    expect(root.basis(pid).input).toBe(seen.input);
    expect([
      root.try({ turn: seen }),
      root.try({ retire: { pid, revision: seen.revision } }),
      ...["old", "new"].map((resource) => write(resource, [{ resource, revision: 1 }])),
    ]).toEqual(["StaleOwner", "StaleRevision", "StaleResource", "StaleResource"]);
    expect(accepted(root.turn(pid))).toBe(true);
  });

  test("an input's number names no other input, through a restore and then one from a later backup", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const pid = root.spawn();
    const send = () => {
      const position = root.greet().send(pid);
      return { input_at: { pid, number: root.process(pid).queued, position } };
    };
    const statuses = (...sends) => root.ask({ replies: { sends } }).replies.flatMap(Object.keys);
    const first = send();
    const monday = realm.backUp();
    const second = send();
    const tuesday = realm.backUp();
    monday();
    const third = send();
    expect(statuses(first, second, third)).toEqual(["queued", "forgotten", "queued"]);
    tuesday();
    expect(statuses(first, second, third)).toEqual(["queued", "queued", "forgotten"]);
  });

  test("a change that was decided on a lost policy is not staged on another, and a new resource starts at 0", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const restore = realm.backUp();
    realm.enroll("lost");
    const revision = root.ask({ authorization: { identity: {} } }).identity.policy_revision;
    restore();
    root.greet();
    realm.enroll("other");
    const changes = [{ define_role: { role: "r", grants: [] } }];
    expect(root.try({ authorization: { stage: { id: "late", revision, changes } } })).toBe("StalePolicy");
    root.do({ create_resource: { resource: "r" } });
    const writes = [{ resource: "r", key: "k", value: "" }];
    root.do({ write: { expects: [{ resource: "r", revision: 0 }], writes } });
  });

  test("a restore that format 1 made leaves revisions as they were there", () => {
    const realm = new LocalRealm();
    const pid = realm.root.spawn();
    realm.backUp()({ isOfFormat1: true });
    expect(realm.root.basis(pid)).toMatchObject({ revision: 0, generation: 0 });
  });

  test("an effect that may have been attempted ends unknown unless it is idempotent, and leases end", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const pid = root.spawn();
    root.turn(pid, {
      outputs: [false, true].map((idempotent) => ({
        effect: { name: `${idempotent}`, value: "", idempotent },
      })),
    });
    root.do({ create_resource: { resource: "r" } });
    const { cut } = root.reply({ open_snapshot: { id: "s", resources: ["r"] } });
    realm.backUp()();
    expect(root.inputs(pid)).toMatchObject([{ origin: { effect: { name: "false", status: "unknown" } } }]);
    expect(root.list("outputs", { classes: ["effect"] })).toMatchObject([{ effect: { name: "true" } }]);
    expect(root.ask({ snapshot_read: { id: "s", resource: "r" } }, { ...cut, status: "live" })).toBe(
      "CutExpired",
    );
    expect(root.list("stopped_writes")).toMatchObject([{ board: null, stop: { cause: "history_lost" } }]);
  });
});

test("a deleted realm keeps no data, and nothing signed for it runs in a later one with its name and key", () => {
  const realm = new LocalRealm();
  const { root, now } = realm;
  const terms = { realm: "shop", rootKey: root.key, clockErrorMsMax: null, now };
  const till = realm.enroll("till", on(action.send));
  const body = Buffer.from("secret");
  root.do({ create_resource: { resource: "r" } });
  root.turn(root.spawn(), { blocks: [{ resource: "r", key: "k", descriptor: describeBlock(body) }] }, body);
  expect([createRealm(realm, terms), createRealm(realm, { ...terms, rootKey: keyOf("x") })]).toEqual([
    "exists",
    "other-root-key",
  ]);

  deleteRealm(realm, now);
  expect([realm.state.tableNames(), realm.blobs.size]).toEqual([["remains"], 0]);
  expect([root.try(ping), realmMachine.eraseThrough(realm.state)]).toEqual(["AccessDenied", realm.position]);
  createRealm(realm, terms);
  for (const sequence of [1, root.sequence + 1, root.sequence + 256])
    expect(root.try(ping, { sequence })).toBe("HistoryReclaimed");
  root.greet();
  realm.enroll("till", on(action.send));
  expect(till.try(ping)).toBe("AccessDenied");
});

test.each([{ version: 2 }, { definition: "0".repeat(64) }, { kind: "merger" }, { undo: [] }])(
  "a record with %j stops replay before it is applied",
  (alien) => {
    const stored = Buffer.from(JSON.stringify({ ...new LocalRealm().records[0], ...alien }));
    expect(() => finish(realmMachine.decode(stored))).toThrow(/this build/);
  },
);

describe("the state is bounded by what is live and what is retained", () => {
  test("a process's 100,000th turn leaves no more than its 75,000th", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const pid = root.spawn();
    const send = { send: { to: { pid }, value: "01" } };
    let turns = 0;
    const runTo = (count: number) => {
      for (; turns < count; turns += 50) {
        const taken = Array.from({ length: 50 }, (_, n) => ({
          turn: { pid, revision: turns + n, input: turns + n + 1, state: "02", reply: "03" },
        }));
        root.do({ batch: { items: [...taken.map(() => send), ...taken] } });
        realm.records.length = 0;
      }
      return { rows: rowCounts(realm.state), bytes: realm.state.bytes() };
    };
    const before = runTo(75_000);
    expect(runTo(100_000)).toEqual(before);
    expect(before.rows).toMatchObject({
      replies: realmLimits.repliesKept,
      outcomes: realmLimits.outcomesKept,
    });
    expect(root.process(pid).revision).toBe(100_000);
  });

  test("large replies are bounded in bytes, and one that was dropped reads as forgotten", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const pid = root.spawn();
    const reply = "ff".repeat(6144);
    const count = Math.ceil(realmLimits.replyBytesKept / reply.length);
    for (let n = 0; n < count; n++) {
      root.do({
        batch: {
          items: [{ send: { to: { pid }, value: "" } }, { turn: { pid, revision: n, input: n + 1, reply } }],
        },
      });
    }
    expect(realm.state.bytes(table("replies"))).toBeLessThanOrEqual(realmLimits.replyBytesKept);
    const sends = [1, ...Array(30).fill(count)].map((number) => ({ input: { pid, number } }));
    expect(root.ask({ replies: { sends } }).replies.slice(0, 2)).toEqual([
      { forgotten: {} },
      { done: { value: reply } },
    ]);
  });

  test("resolved outputs, ended proposals and silent workers are pushed out by newer ones", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const pid = root.spawn();
    const outputs = Array(64).fill({ send: { to: named("sink"), value: hex("x") } });
    for (let sent = 0; sent <= realmLimits.resolvedOutputsKept; sent += 64) {
      const last = root.turn(pid, { outputs });
      root.doMany(64, (n) => ({ deliver: last - 63 + n }));
    }
    for (let n = 0; n <= realmLimits.proposalsKept; n++) root.change({ set_maintenance: { enabled: true } });
    root.doMany(realmLimits.workersMax + 9, (n) => ({ presence: { group: "g", member: `m${n}` } }));
    realm.pass(day);
    expect(rowCounts(realm.state)).toMatchObject({
      resolvedOutputs: realmLimits.resolvedOutputsKept,
      sourceOutputs: realmLimits.resolvedOutputsKept,
      proposals: realmLimits.proposalsKept,
      workers: realmLimits.workersMax,
    });
  });
});
