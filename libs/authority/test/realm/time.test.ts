import { describe, expect, test } from "vitest";
import { maintenanceDueAt } from "#authority/realm/maintenance";
import { action } from "#protocol/transit/authorization";
import { realmLimits } from "#protocol/transit/limits";
import { Actor, accepted, day, hex, keyOf, LocalRealm, minute, named, on } from "./local-realm.ts";

const timer = (name: string, after_ms: number, fields = {}) => ({
  timer: { name, due: { after_ms }, value: hex(name), ...fields },
});

describe("timers", () => {
  test("fire once, in order, and only when the whole interval is past them", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const pid = root.spawn();
    root.turn(pid, { outputs: [timer("a-late", 2000), timer("b-soon", 1000), timer("c-never", day)] });
    expect(maintenanceDueAt(realm.state)).toBe(realm.now + 1010);
    realm.pass(1019);
    expect(root.inbox(pid)).toEqual([]);
    realm.pass(1);
    expect(root.inputs(pid)).toMatchObject([{ origin: { timer: { name: "b-soon", principal: null } } }]);
    realm.pass(minute);
    realm.pass(minute);
    expect(root.inbox(pid)).toEqual(["b-soon", "a-late"]);
    expect(root.list("inspection.timers", { pid })).toMatchObject([{ name: "c-never" }]);
  });

  test("are moved and cancelled by name, and an outsider's names are apart from the process's", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const pid = root.spawn();
    root.turn(pid, { outputs: [timer("moved", 1000), timer("cancelled", 1000), timer("own", 1000)] });
    root.turn(pid, { outputs: [timer("moved", day), { cancel_timer: { name: "cancelled" } }] });
    root.do({ cancel_timer: { to: { pid }, name: "own" } });
    for (const name of ["moved", "withdrawn"]) {
      root.do({ set_timer: { to: { pid }, name, due: { after_ms: 2000 }, value: hex("outside") } });
    }
    root.do({ cancel_timer: { to: { pid }, name: "withdrawn" } });
    realm.pass(minute);
    expect(root.inbox(pid)).toEqual(["own", "outside"]);
    realm.pass(day);
    expect(root.inbox(pid)).toEqual(["own", "outside", "moved"]);
  });

  test("with a destination become messages, under the rights of the turn that set them", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const [source, target] = [root.spawn(), root.spawn()];
    root.turn(source, { outputs: [timer("allowed", 1000, { to: { pid: target } })] });
    realm
      .enroll("mute", on(action.execute))
      .turn(source, { outputs: [timer("denied", 2000, { to: { pid: target } })] });
    expect(root.list("outputs")).toEqual([]);
    realm.pass(minute);
    for (const { message } of root.list("outputs")) root.do({ deliver: message.id });
    expect([root.inbox(target), root.inbox(source)]).toEqual([["allowed"], ["denied"]]);
  });

  test("go with their process, and outsiders cannot crowd out its own", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const pid = root.spawn("a");
    const outside = (n) => ({
      set_timer: { to: { pid }, name: `t${n}`, due: { after_ms: 1000 }, value: "" },
    });
    root.doMany(realmLimits.processTimersMax / 2, outside);
    expect(root.try(outside("more"))).toBe("LimitExceeded");
    expect(root.turn(pid, { outputs: [timer("own", 1000)] })).toSatisfy(accepted);
    root.do({ retire: { pid } });
    const successor = root.spawn("a");
    realm.pass(minute);
    expect([root.inbox(successor), root.ask({ inspection: { realm: {} } }).realm.timers]).toEqual([[], 0]);
  });

  test("more than one round's worth all fire", () => {
    const realm = new LocalRealm();
    realm.root.doMany(600, (n) => ({
      set_timer: { to: named(`${n}`), name: "t", due: { after_ms: 1 }, value: "" },
    }));
    const { position } = realm;
    realm.pass(minute);
    expect(realm.position - position).toBeGreaterThan(1);
    expect(realm.root.ask({ inspection: { realm: {} } }).realm).toMatchObject({ timers: 0, inputs: 600 });
  });
});

describe("the clock", () => {
  /** A key, a process, a view and a timer that all end at the same moment, a minute on. */
  function withLifetimes() {
    const realm = new LocalRealm();
    const { root } = realm;
    const end = realm.now + minute;
    const expires = { at: end };
    const guest = new Actor(
      realm,
      root.change({ enroll: { name: "guest", key: keyOf("guest"), expires } }),
      keyOf("guest"),
    );
    const session = guest.session("guest's");
    const [mortal, lasting] = [root.spawn(null, { kind: "mortal", expires }), root.spawn()];
    root.send(mortal);
    root.do({ set_timer: { to: { pid: lasting }, name: "t", due: expires, value: hex("fired") } });
    root.do({ create_resource: { resource: "r" } });
    root.do({ retain: { resource: "r", view: "v", expires } });
    const observe = () =>
      [
        guest.try({ fence: {} }),
        session.ask({ authorization: { identity: {} } }),
        root.try({ fail: { ...root.basis(mortal), reason: "" } }),
        root.ask({ entries: { resource: "r", view: "v" } }),
      ].map((outcome) => (typeof outcome === "string" ? outcome : "live"));
    return { realm, root, end, guest, mortal, lasting, observe };
  }

  test("before a deadline all is live, and after it all is over even before maintenance has run", () => {
    const early = withLifetimes();
    early.realm.now = early.end - 11;
    expect(early.observe()).toEqual(Array(4).fill("live"));

    const { realm, root, end, mortal, observe } = withLifetimes();
    realm.now = end + 10;
    expect(observe()).toEqual(["AccessDenied", "AccessDenied", "ProcessRetired", "ViewNotFound"]);
    expect([root.ask({ process: mortal }).input, root.list("runnable")]).toEqual([null, []]);
    realm.pass(0);
    expect([root.process(mortal).phase, root.list("views", { resource: "r" })]).toEqual(["retired", []]);
  });

  test.each([
    ["straddles the deadline", 0, 10],
    ["is wider than the realm's bound", day, 101],
    ["has failed", day, undefined],
  ])("when it %s, nothing expires or runs, and what needs no time goes on", (_, pastEnd, clockErrorMs) => {
    const { realm, root, guest, mortal, lasting, observe } = withLifetimes();
    realm.clockErrorMs = clockErrorMs;
    realm.pass(minute + pastEnd);
    const [key, , turn, view] = observe();
    expect([key, turn, view, root.ask({ process: mortal })]).toEqual(Array(4).fill("TimeUncertain"));
    expect([root.process(mortal).phase, root.list("runnable"), root.inbox(lasting)]).toEqual([
      "ready",
      [],
      [],
    ]);
    expect(root.turn(lasting)).toSatisfy(accepted);
    expect(root.change({ remove_principal: { principal: guest.id } })).toSatisfy(accepted);
    expect(guest.try({ fence: {} })).toBe("AccessDenied");

    realm.clockErrorMs = 10;
    realm.pass(minute);
    expect([root.process(mortal).phase, root.inbox(lasting)]).toEqual(["retired", ["fired"]]);
  });

  test("a receipt needs no clock, and a delay does", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const delayed = { spawn: { kind: "k", expires: { after_ms: minute } } };
    const position = root.do(delayed);
    realm.clockErrorMs = undefined;
    expect([root.try(delayed, { sequence: 1 }), root.try(delayed)]).toEqual([position, "TimeUncertain"]);
    expect(root.submit({ batch: { items: [delayed, { spawn: { kind: "k" } }] } }).rejected).toEqual([
      { item: 0, err: "TimeUncertain" },
    ]);
  });

  test("one that runs back past an expiry revives nothing, until an operator disowns that time", () => {
    const { realm, root, guest } = withLifetimes();
    realm.pass(2 * minute);
    realm.now -= 2 * minute;
    expect(guest.try({ fence: {} })).toBe("TimeUncertain");
    root.change({ set_clock: { error_ms_max: 100 } });
    expect(guest.try({ fence: {} })).toSatisfy(accepted);
  });

  test("a realm has none until it opts in, which the same proposal can then use", () => {
    const { root, now } = new LocalRealm(null);
    const enroll = { name: "guest", key: keyOf("guest"), expires: { after_ms: minute } };
    expect(root.change({ enroll })).toBe("ClockNotEnabled");
    expect(root.try({ spawn: { kind: "k", expires: { at: now } } })).toBe("ClockNotEnabled");
    expect(root.change({ set_clock: { error_ms_max: 100 } }, { enroll })).toSatisfy(accepted);
    expect(root.list("authorization.principals", { name: "guest" })[0].keys[0].expires_at).toBe(
      now + 10 + minute,
    );
  });

  test("a delay past the largest counter is rejected", () => {
    const { root } = new LocalRealm();
    expect(root.try({ spawn: { kind: "k", expires: { after_ms: Number.MAX_SAFE_INTEGER } } })).toBe(
      "LimitExceeded",
    );
  });
});

test("with maintenance off nodes do none, and an administrator's command does a round", () => {
  const realm = new LocalRealm();
  const { root } = realm;
  const pid = root.spawn();
  root.turn(pid, { outputs: [timer("t", 1000)] });
  root.change({ set_maintenance: { enabled: false } });
  realm.pass(minute);
  expect([maintenanceDueAt(realm.state), root.inbox(pid)]).toEqual([undefined, []]);
  root.do({ maintain: {} });
  expect(root.inbox(pid)).toEqual(["t"]);
});
