import { describe, expect, test } from "vitest";
import { wakes } from "#authority/realm/records";
import { action } from "#protocol/transit/authorization";
import { realmLimits } from "#protocol/transit/limits";
import { accepted, hex, LocalRealm, minute, named, on, onKind, onResources } from "./local-realm.ts";

describe("lifecycle", () => {
  test("a PID is the position of its creation, in a batch too, and a key has one live holder", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const first = root.spawn("a");
    expect([first, root.process(first).pid]).toEqual([realm.position, realm.position]);
    expect(root.try({ spawn: { kind: "thing", key: "a" } })).toBe("ProcessExists");
    const last = root.do({
      batch: { items: [{ spawn: { kind: "thing" } }, { spawn: { kind: "other", key: "a" } }] },
    });
    expect(root.lastResults()).toEqual([{ spawned: { pid: last - 1 } }, { spawned: { pid: last } }]);

    root.do({ retire: { pid: first } });
    expect(root.send(first)).toBe("ProcessRetired");
    const successor = root.send(named("a"), "hello");
    expect(root.ask({ process: successor })).toMatchObject({
      process: { key: "a", phase: "ready", revision: 0 },
      state: "",
      input: {
        number: 1,
        value: hex("hello"),
        origin: { external: { principal: 0, sequence: root.sequence } },
      },
    });
  });

  const moves = {
    uninitialized: { initialize: "ready" },
    ready: { suspend: "suspended", turn: "ready", fail: "failed" },
    suspended: { resume: "ready" },
    failed: { retry: "ready", skip: "ready" },
    retired: {},
  };

  test.each(Object.entries(moves))(
    "from %s there are only its own moves, and only ready has an input",
    (phase, allowed) => {
      const { root } = new LocalRealm();
      const commandFor = (move, pid) =>
        ({
          initialize: { initialize: { pid, state: "01" } },
          turn: { turn: root.basis(pid) },
          fail: { fail: { ...root.basis(pid), reason: "" } },
        })[move] ?? { [move]: { pid } };
      const entry = { suspended: "suspend", failed: "fail", retired: "retire" }[phase];
      for (const move of ["initialize", "suspend", "resume", "retry", "skip", "turn", "fail", "retire"]) {
        const pid = root.spawn(null, { kind: move, state: phase === "uninitialized" ? null : "" });
        root.send(pid);
        if (entry) root.do(commandFor(entry, pid));
        expect(root.ask({ process: pid }).input !== null).toBe(phase === "ready");
        expect(root.list("runnable", { kinds: [move] })).toHaveLength(Number(phase === "ready"));

        const { revision } = root.process(pid);
        const outcome = root.try(commandFor(move, pid));
        const next = phase !== "retired" && { ...allowed, retire: "retired" }[move];
        if (!next) expect(outcome, move).toBe(phase === "retired" ? "ProcessRetired" : "WrongPhase");
        expect(root.process(pid), move).toMatchObject({
          phase: next || phase,
          revision: revision + (next ? 1 : 0),
        });
      }
    },
  );

  test("a retired process can be inspected for an hour, and stays while it has pending outputs", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const [quiet, busy] = [root.spawn("quiet"), root.spawn("busy")];
    root.send(quiet);
    root.do({ retire: { pid: quiet } });
    root.turn(busy, { retire: true, outputs: [{ send: { to: named("heir"), value: hex("will") } }] });
    realm.pass(realmLimits.retiredMsKept - minute);
    expect(root.process(quiet)).toMatchObject({ phase: "retired", queued: 0 });
    const successor = root.spawn("quiet");
    realm.pass(2 * minute);
    expect([root.process(quiet), root.process(busy).phase]).toEqual([undefined, "retired"]);
    expect(root.ask({ inspection: { process: named("quiet") } }).process.process.pid).toBe(successor);

    expect(root.inbox(root.do({ deliver: root.ask({ delivery: {} }).next }))).toEqual(["will"]);
    realm.pass(realmLimits.retiredMsKept + minute);
    expect(root.process(busy)).toBeUndefined();
  });

  test("a new owner fences the one before, even if that one comes back", () => {
    const realm = new LocalRealm();
    const [a, b] = ["a", "b"].map((name) => realm.enroll(name, on(action.execute)));
    const pid = realm.root.spawn(null, { owner: a.id });
    realm.root.send(pid);
    const begun = { turn: a.basis(pid) };
    expect([a, b].map((worker) => worker.list("runnable").length)).toEqual([1, 0]);
    expect(b.try(begun)).toBe("StaleOwner");
    b.do({ own: { pid, generation: 0, owner: b.id } });
    expect([a.try(begun), a.try({ own: { pid, generation: 0, owner: a.id } })]).toEqual([
      "StaleOwner",
      "StaleOwner",
    ]);
    a.do({ own: { pid, generation: 1, owner: a.id } });
    expect([a.try(begun), a.try({ fail: { ...begun.turn, reason: "" } })]).toEqual([
      "StaleOwner",
      "StaleOwner",
    ]);
    expect(a.turn(pid)).toSatisfy(accepted);
    expect(realm.root.try({ own: { pid, generation: 2, owner: 999 } })).toBe("PrincipalNotFound");
  });

  test("a full inbox rejects sends, but still takes deliveries, and has room again after a turn", () => {
    const { root } = new LocalRealm();
    const [full, peer] = [root.spawn(), root.spawn()];
    root.doMany(realmLimits.inboxInputsMax, () => ({ send: { to: { pid: full }, value: "" } }), 128);
    expect(root.send(full)).toBe("InboxFull");
    root.turn(full);
    expect(root.send(full)).toSatisfy(accepted);
    root.do({ deliver: root.turn(peer, { outputs: [{ send: { to: { pid: full }, value: "" } }] }) });
    expect(root.process(full).queued).toBe(realmLimits.inboxInputsMax + 1);
  });
});

describe("turns", () => {
  test("of two turns on one input, one commits; none takes any input but the next", () => {
    const { root } = new LocalRealm();
    const pid = root.spawn();
    expect(root.try({ turn: root.basis(pid) })).toBe("StaleRevision");
    root.send(pid, "first");
    const basis = root.basis(pid);
    root.send(pid, "second");
    expect(root.try({ turn: { ...basis, input: 2 } })).toBe("StaleRevision");
    root.do({ turn: { ...basis, state: "01" } });
    expect(root.try({ turn: { ...basis, state: "02" } })).toBe("StaleRevision");
    expect(root.try({ turn: { ...basis, input: 2, state: "02" } })).toBe("StaleRevision");
    expect(root.ask({ process: pid })).toMatchObject({
      state: "01",
      input: { number: 2, value: hex("second") },
    });
    root.turn(pid);
    expect(root.ask({ process: pid })).toMatchObject({ state: "01", input: null });
  });

  test.each([
    ["StaleResource", { expects: [{ resource: "r", revision: 7 }] }],
    ["ResourceNotFound", { blocks: [{ resource: "absent", key: "k" }] }],
    ["ClockNotEnabled", { outputs: [{ timer: { name: "t", due: { at: 1 }, value: "" } }] }],
  ])("a turn that ends %s writes its outcome and nothing else", (err, flaw) => {
    const realm = new LocalRealm(null);
    const { root } = realm;
    const pid = root.spawn();
    root.do({ create_resource: { resource: "r" } });
    const outputs = [{ send: { to: named("b"), value: "" } }, { effect: { name: "e", value: "" } }];
    const whole = {
      state: "01",
      reply: "01",
      retire: true,
      writes: [{ resource: "r", key: "k", value: "" }],
      outputs,
    };
    expect(root.turn(pid, { ...whole, ...flaw, outputs: [...outputs, ...(flaw.outputs ?? [])] })).toBe(err);
    expect(realm.records.at(-1).writes.map(([table]) => table)).toEqual(["outcomes", "sequences"]);

    expect(root.turn(pid, whole)).toSatisfy(accepted);
    expect(root.ask({ process: pid })).toMatchObject({
      state: "01",
      process: { phase: "retired", pending_outputs: 2 },
    });
    expect(root.list("entries", { resource: "r" })).toHaveLength(1);
  });

  test("a turn needs its own rights on resources: owning or being associated gives none", () => {
    const realm = new LocalRealm();
    const worker = realm.enroll("worker", on(action.execute), onResources(4, { name: "mine" }));
    const pid = realm.root.spawn(null, { owner: worker.id });
    for (const resource of ["mine", "theirs"]) realm.root.do({ create_resource: { resource } });
    realm.root.do({ associate: { resource: "theirs", pid } });
    const touches = [
      { writes: [{ resource: "theirs", key: "k" }] },
      { blocks: [{ resource: "theirs", key: "k" }] },
      { expects: [{ resource: "mine", revision: 0 }] },
    ];
    expect(touches.map((fields) => worker.turn(pid, fields))).toEqual(Array(3).fill("AccessDenied"));
    expect(worker.turn(pid, { writes: [{ resource: "mine", key: "k" }] })).toSatisfy(accepted);
  });

  test("a turn that builds on another never lands on a rival's, in a batch or across commands", () => {
    const realm = new LocalRealm();
    const rival = realm.enroll("rival", on(action.execute));
    const { root } = realm;
    const pid = root.spawn();
    for (let n = 0; n < 4; n++) root.send(pid);
    const turn = (revision, fields = {}) => ({ turn: { pid, revision, input: revision + 1, ...fields } });
    rival.do(turn(0, { state: "aa" }));
    expect(root.submit({ batch: { items: [turn(0), turn(1)] } }).rejected).toHaveLength(2);
    expect(root.try(turn(1, { follows: root.sequence }))).toBe("StaleRevision");
    expect(root.try(turn(1, { follows: rival.sequence }))).toBe("StaleRevision");
    root.do({ batch: { items: [turn(1), turn(2)] } });
    expect(root.try(turn(3, { follows: root.sequence }))).toSatisfy(accepted);
  });

  test("a failure blocks that process alone and keeps its input, and senders learn what became of theirs", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const sender = realm.enroll("sender", on(action.send));
    const [pid, other] = [root.spawn(), root.spawn()];
    for (const words of ["poison", "fine", "late"]) sender.send(pid, words);
    root.send(other);
    const statuses = () =>
      sender.ask({ replies: { sends: [1, 2, 3, 4].map((sequence) => ({ sent: { sequence } })) } }).replies;
    const fail = () => root.do({ fail: { ...root.basis(pid), reason: "boom" } });

    fail();
    expect(root.list("runnable")).toMatchObject([{ process: { pid: other } }]);
    expect(root.list("inspection.processes", { phase: "failed" })).toMatchObject([{ pid, failure: "boom" }]);
    expect(statuses()[1]).toEqual({ queued: { pid, number: 2, failure: "boom" } });
    const { revision } = root.process(pid);
    root.do({ retry: { pid } });
    expect(root.ask({ process: pid })).toMatchObject({
      input: { value: hex("poison") },
      process: { failure: null },
    });
    fail();
    expect(root.try({ skip: { pid, revision } })).toBe("StaleRevision");
    root.do({ skip: { pid } });
    root.turn(pid, { reply: "01", retire: true });
    expect(statuses()).toEqual([
      { discarded: {} },
      { done: { value: "01" } },
      { discarded: {} },
      { unsent: {} },
    ]);
    const nosy = realm.enroll("nosy", on(action.send));
    expect(nosy.ask({ replies: { sends: [{ input: { pid, number: 2 } }] } }).replies).toEqual([
      { forgotten: {} },
    ]);
  });
});

describe("runnable", () => {
  test("its pages and shares show each process in scope exactly once", () => {
    const realm = new LocalRealm();
    const worker = realm.enroll(
      "worker",
      onKind(action.execute, "thing"),
      onKind(action.execute, "thing", "1"),
    );
    realm.root.doMany(90, (n) => ({ send: { to: named(`${n}`, n % 3 ? "thing" : "things"), value: "" } }));
    const pids = (selector) =>
      worker.list("runnable", { limit: 7, ...selector }).map(({ process }) => process.pid);
    const all = pids({});
    expect(new Set(all).size).toBe(60);
    const shares = [0, 1, 2].map((index) => pids({ share: { index, count: 3 } }));
    expect(shares.flat().sort()).toEqual(all.toSorted());
    expect(Math.min(...shares.map(({ length }) => length))).toBeGreaterThan(12);
    expect([pids({ except: all.slice(1) }), pids({ kinds: ["things"] })]).toEqual([all.slice(0, 1), []]);
  });

  test("the largest inputs and states still fit a response, and none is left out", () => {
    const { root } = new LocalRealm();
    for (const key of ["a", "b", "c"]) {
      const pid = root.spawn(key, { state: "ff".repeat(4096) });
      for (let n = 0; n < 24; n++) root.send(pid, "x".repeat(6144));
      expect(root.inputs(pid).length).toBeGreaterThan(15);
    }
    expect(root.list("runnable", { inputs: 256 }).map(({ process }) => process.key)).toEqual(["a", "b", "c"]);
  });

  test("a send wakes the waiters of its process and kind, and no others", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const [pid, other] = [root.spawn(), root.spawn(null, { kind: "other" })];
    const waits = [{ process: pid }, { runnable: {} }, { runnable: { kinds: ["thing"] } }];
    const unrelated = [{ process: other }, { runnable: { kinds: ["other"] } }, { delivery: {} }];
    const scopes = [...waits, ...unrelated].map((kind) => root.reply(kind).scopes);
    root.send(pid);
    const woken = wakes(realm.records.at(-1));
    expect(scopes.map((own) => own.some((scope) => woken.includes(scope)))).toEqual([
      true,
      true,
      true,
      false,
      false,
      false,
    ]);
  });
});
