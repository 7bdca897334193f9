import { describe, expect, test } from "vitest";
import { action } from "#protocol/transit/authorization";
import { realmLimits } from "#protocol/transit/limits";
import {
  type Actor,
  day,
  hex,
  keyOf,
  LocalRealm,
  minute,
  named,
  on,
  onKind,
  onResources,
  weakKey,
} from "./local-realm.ts";

const ping = { send: { to: named("a"), value: hex("ping") } };
const pidOf = ({ root }: LocalRealm, key = "a") =>
  root.ask({ inspection: { process: named(key) } }).process.process.pid;

describe("sequences", () => {
  test("the same request gets the same receipt and is applied once; other content is ConflictingRetry", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const position = root.do(ping);
    root.do({ fence: {} });
    expect(root.try(ping, { sequence: 1 })).toBe(position);
    expect(root.try({ send: { ...ping.send, nonce: "01" } }, { sequence: 1 })).toBe("ConflictingRetry");
    expect([root.inbox(pidOf(realm)), realm.position]).toEqual([["ping"], position + 1]);
  });

  test("a gap decides nothing, and the same bytes pass once it is filled", () => {
    const { root } = new LocalRealm();
    expect(root.try(ping, { sequence: 2 })).toBe("SequenceGap");
    expect(root.ask({ outcome: { sequence: 2 } })).toEqual({ outcome: null });
    const fenced = root.do({ fence: {} });
    expect(root.try(ping, { sequence: 2 })).toBe(fenced + 1);
  });

  test("a rejection uses its sequence, so a late copy fails even when it could now succeed", () => {
    const { root } = new LocalRealm();
    const write = { write: { writes: [{ resource: "r", key: "k", value: "" }] } };
    expect(root.try(write)).toBe("ResourceNotFound");
    root.do({ create_resource: { resource: "r" } });
    expect(root.try(write, { sequence: 1 })).toBe("ResourceNotFound");
    expect(root.ask({ outcome: { sequence: 1 } }).outcome.results).toEqual([
      { rejected: "ResourceNotFound" },
    ]);
    expect(root.list("entries", { resource: "r" })).toEqual([]);
  });

  test("a denied command leaves its sequence open, and once fenced cannot run under later rights", () => {
    const realm = new LocalRealm();
    const guest = realm.enroll("guest");
    expect(guest.try(ping)).toBe("AccessDenied");
    guest.do({ fence: {} }, { sequence: 1 });
    realm.root.change({ define_role: { role: "guest", grants: [on(action.send)] } });
    expect(guest.try(ping, { sequence: 1 })).toBe("ConflictingRetry");
  });

  test("a duplicate needs present rights, and an administrator can still look its outcome up for a day", () => {
    const realm = new LocalRealm();
    const [till, other] = ["till", "other"].map((name) =>
      realm.enroll(name, on(action.send | action.inspect)),
    );
    const position = till.do(ping);
    const lookUp = { outcome: { principal: till.id, sequence: 1 } };
    realm.root.change({ unassign: { principal: till.id, role: "till" } });
    expect(till.try(ping, { sequence: 1 })).toBe("AccessDenied");
    realm.root.change({ remove_principal: { principal: till.id } });
    expect([till.ask(lookUp), other.ask(lookUp)]).toEqual(["AccessDenied", "AccessDenied"]);
    realm.pass(day - minute);
    expect(realm.root.ask(lookUp).outcome.position).toBe(position);
    realm.pass(2 * minute);
    expect(realm.root.ask(lookUp)).toBe("HistoryReclaimed");
  });

  test("the last 1,024 outcomes are kept, and an older sequence never looks new", () => {
    const { root } = new LocalRealm();
    const position = root.do(ping);
    while (root.sequence < 1024) root.do({ fence: {} });
    expect(root.try(ping, { sequence: 1 })).toBe(position);
    root.do({ fence: {} });
    expect(root.try(ping, { sequence: 1 })).toBe("HistoryReclaimed");
    expect(root.ask({ outcome: { sequence: 1 } })).toBe("HistoryReclaimed");
    expect(root.ask({ replies: { sends: [{ sent: { sequence: 1 } }] } }).replies).toEqual([
      { forgotten: {} },
    ]);
    expect(root.ask({ outcome: { sequence: 2 } }).outcome.position).toBe(position + 1);
  });

  test("a batch's items stand or fall alone and for good, and its receipt needs the rights that it used", () => {
    const realm = new LocalRealm();
    const till = realm.enroll("till", onKind(action.send, "thing"), onKind(action.send, "spare"));
    const elsewhere = (kind) => ({ send: { to: named("a", kind), value: "" } });
    const batch = {
      batch: { items: [ping, elsewhere("vault"), { send: { to: { pid: 999 }, value: "" } }, ping] },
    };
    const receipt = till.submit(batch);
    expect(receipt.rejected).toEqual([
      { item: 1, err: "AccessDenied" },
      { item: 2, err: "ProcessNotFound" },
    ]);
    expect(realm.root.inputs(pidOf(realm)).map(({ origin }) => origin.external.item)).toEqual([0, 3]);
    expect(till.try({ batch: { items: [elsewhere("vault")] } })).toBe("AccessDenied");

    realm.root.change({ define_role: { role: "till", grants: [on(action.send)] } });
    expect(till.submit(batch, { sequence: 1 })).toEqual(receipt);
    realm.root.change({ define_role: { role: "till", grants: [onKind(action.send, "vault")] } });
    expect(till.submit(batch, { sequence: 1 })).toBe("AccessDenied");
  });
});

describe("sessions", () => {
  const decision = (actor) => actor.ask({ authorization: { decision: {} } }).decision;

  test("a session has its own sequences and its parent's present rights, under its masks", () => {
    const realm = new LocalRealm();
    const parent = realm.enroll("parent", on(action.send | action.inspect), onResources(3));
    const whole = parent.session("whole");
    const narrow = parent.session("narrow", { actions: action.send | action.admin, resource_actions: 6 });
    expect([decision(whole), decision(narrow)]).toEqual([
      { actions: action.send | action.inspect, resource_actions: 3 },
      { actions: action.send, resource_actions: 2 },
    ]);
    const positions = [whole, narrow].map((session) => session.do(ping, { sequence: 1 }));
    expect(realm.root.inbox(pidOf(realm))).toEqual(["ping", "ping"]);
    expect(parent.ask({ outcome: { principal: narrow.id, sequence: 1 } }).outcome.position).toBe(
      positions[1],
    );
    expect(whole.ask({ outcome: { principal: narrow.id, sequence: 1 } })).toBe("AccessDenied");
    realm.root.change({ define_role: { role: "parent" } });
    expect(whole.try(ping)).toBe("AccessDenied");
  });

  test("a session cannot breed, be given keys or roles, or have a weak key", () => {
    const realm = new LocalRealm();
    const session = realm.root.session("s", { actions: action.send });
    expect(session.try({ open_session: { key: keyOf("child") } })).toBe("AccessDenied");
    expect(realm.root.try({ close_session: {} })).toBe("AccessDenied");
    expect(realm.root.change({ bind_key: { principal: session.id, key: keyOf("k") } })).toBe(
      "PrincipalNotFound",
    );
    expect(realm.root.try({ open_session: { key: weakKey } })).toBe("InvalidKey");
  });

  test("a session ends with the key that opened it, and binding that key again does not revive it", () => {
    const realm = new LocalRealm();
    const parent = realm.enroll("parent", on(action.send));
    const spare = { principal: parent.id, key: keyOf("spare") };
    realm.root.change({ bind_key: spare });
    const [kept, doomed, closed] = [
      parent.session("a"),
      parent.withKey(spare.key).session("b"),
      parent.session("c"),
    ];
    realm.root.change({ unbind_key: spare });
    realm.root.change({ bind_key: spare });
    closed.do({ close_session: {} });
    expect([doomed.try(ping), closed.try(ping)]).toEqual(["AccessDenied", "AccessDenied"]);
    expect(realm.root.list("authorization.principals", { sessions_of: parent.id })).toMatchObject([
      { principal: kept.id },
    ]);
    realm.root.change({ remove_principal: { principal: parent.id } });
    expect(kept.try(ping)).toBe("AccessDenied");
  });

  test("a session is collected a day after its last command, and what it signed is then denied", () => {
    const realm = new LocalRealm();
    const [idle, busy] = [realm.root.session("idle"), realm.root.session("busy")];
    idle.do(ping);
    realm.pass(day / 2);
    busy.do(ping);
    realm.pass(day / 2 + minute);
    expect(idle.try(ping, { sequence: 1 })).toBe("AccessDenied");
    busy.do({ fence: {} });
    expect(realm.root.ask({ inspection: { realm: {} } }).realm.principals).toBe(2);
  });

  test("a session that has long been idle can run the maintenance that would have collected it", () => {
    const realm = new LocalRealm();
    const session = realm.root.session("cron");
    realm.now += 2 * day;
    expect(session.try({ maintain: {} })).toBe(realm.position);
    session.do({ fence: {} });
  });

  test("one session too many ends a closed one, and otherwise the least recently used", () => {
    const realm = new LocalRealm();
    const sessions = Array.from({ length: realmLimits.sessionsMax }, (_, n) => {
      realm.now++;
      return realm.root.session(`s${n}`);
    });
    sessions[0].do({ fence: {} });
    sessions[5].do({ close_session: {} });
    realm.root.session("one more");
    const isLive = (session: Actor) => session.ask({ authorization: { identity: {} } }) !== "AccessDenied";
    expect(sessions.slice(0, 3).map(isLive)).toEqual([true, true, true]);
    realm.root.session("two more");
    expect(sessions.slice(0, 3).map(isLive)).toEqual([true, false, true]);
  });
});

describe("deduplication", () => {
  const once = (key: string, sent_at: number) => ({ deduplication: { key, sent_at } });

  test("a key holds for its destination across principals, addresses and a retirement", () => {
    const realm = new LocalRealm();
    const { root, now } = realm;
    const till = realm.enroll("till", on(action.send));
    root.send(named("a"), "pay", once("k", now));
    const pid = pidOf(realm);
    till.send(pid, "pay", once("k", now + 5));
    expect(till.lastResults()).toEqual([{ queued: { pid, number: 1, duplicate: true } }]);
    expect(till.send(pid, "refund", once("k", now))).toBe("DeduplicationKeyReused");
    till.send(named("b"), "pay", once("k", now));
    expect([root.inbox(pid), root.inbox(pidOf(realm, "b"))]).toEqual([["pay"], ["pay"]]);
    root.do({ retire: { pid } });
    till.send(named("a"), "pay", once("k", now));
    expect(pidOf(realm)).toBe(pid);
  });

  test("a forgotten key is HistoryReclaimed and never looks new, while later keys go on", () => {
    const realm = new LocalRealm();
    const { root, now: sentAt } = realm;
    const pid = root.spawn("a");
    root.send(pid, "pay", once("k", sentAt));
    realm.pass(day - minute);
    expect(root.send(pid, "pay", once("k", sentAt))).toBe(realm.position);
    realm.pass(2 * minute);
    expect(root.send(pid, "pay", once("k", sentAt))).toBe("HistoryReclaimed");
    expect(root.ask({ replies: { sends: [{ sent: { sequence: root.sequence } }] } }).replies).toEqual([
      { forgotten: {} },
    ]);
    root.send(pid, "later", once("k2", sentAt + 1));
    expect(root.inbox(pid)).toEqual(["pay", "later"]);
  });

  test("a repeat to a PID that was collected is uncertain, and a send to one never issued is rejected", () => {
    const realm = new LocalRealm();
    const { root, now } = realm;
    const pid = root.spawn();
    root.send(pid, "pay", once("k", now));
    root.do({ retire: { pid } });
    realm.pass(2 * realmLimits.retiredMsKept);
    expect(root.send(pid, "pay", once("k", now))).toBe("HistoryReclaimed");
    expect(root.send(10_000, "pay", once("k", now))).toBe("ProcessNotFound");
  });

  test("a time well in the future is rejected, so it cannot raise the horizon", () => {
    const { root, now } = new LocalRealm();
    expect(root.send(named("a"), "", once("k", now + minute + 1))).toBe("InvalidSentAt");
    expect(root.ask({ inspection: { process: named("a") } }).process).toBeNull();
  });

  test("only those who sent a key share its reply, before or after the turn, however many they are", () => {
    const realm = new LocalRealm();
    const [first, early, late, stranger] = ["a", "b", "c", "d"].map((name) =>
      realm.enroll(name, on(action.send)),
    );
    const pid = realm.root.spawn();
    const pay = (sender: Actor) => sender.send(pid, "pay", once("k", realm.now));
    const read = (sender: Actor, send = { input: { pid, number: 1 } }) =>
      sender.ask({ replies: { sends: [send] } }).replies[0];
    pay(first);
    pay(early);
    expect(read(stranger)).toEqual({ forgotten: {} });
    realm.root.turn(pid, { reply: hex("paid") });
    pay(late);
    const paid = { done: { value: hex("paid") } };
    expect([first, early, late, stranger].map((sender) => read(sender))).toEqual([
      paid,
      paid,
      paid,
      { forgotten: {} },
    ]);

    for (let n = 0; n < realmLimits.replySendersMax; n++) pay(late.session(`s${n}`));
    expect([read(first), read(early), read(early, { sent: { sequence: 1 } })]).toEqual([
      paid,
      { forgotten: {} },
      paid,
    ]);
  });
});
