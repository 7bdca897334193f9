import { describe, expect, test } from "vitest";
import { action, allActions, resourceAction } from "#protocol/transit/authorization";
import { realmLimits } from "#protocol/transit/limits";
import {
  Actor,
  accepted,
  keyOf,
  LocalRealm,
  named,
  on,
  onKind,
  onResources,
  weakKey,
} from "./local-realm.ts";

const { admin, spawn, send, execute, inspect, effect, publish, delivery } = action;
const { inspect: look, read, write } = resourceAction;
const identity = (actor: Actor) => actor.ask({ authorization: { identity: {} } }).identity;
const actionsOn = (actor: Actor, process) =>
  actor.ask({ authorization: { decision: { process } } }).decision.actions;

test("the bits are the protocol's", () => {
  expect([admin, spawn, send, execute, inspect, effect, publish, delivery]).toEqual([
    1, 2, 4, 8, 16, 32, 64, 128,
  ]);
});

describe("each command and query needs one of its own bits, and no other bit will do", () => {
  const realm = new LocalRealm();
  const single = Object.values(action).map((bit) => [bit, realm.enroll(`bit${bit}`, on(bit))] as const);
  const resourceful = realm.enroll("resourceful", onResources(7));
  const pid = realm.root.spawn();
  const turn = { pid, revision: 99, input: 1 };
  const stale = { pid, revision: 99 };
  const stage = { id: "p", revision: 99, changes: [{ set_clock: {} }] };

  test.each([
    [{ spawn: { kind: "k" } }, spawn],
    [{ initialize: { pid, state: "" } }, spawn],
    [{ send: { to: { pid }, value: "" } }, send],
    [{ set_timer: { to: { pid }, name: "t", due: { after_ms: 1 }, value: "" } }, send],
    [{ cancel_timer: { to: { pid }, name: "t" } }, send],
    [{ own: { pid, generation: 9 } }, admin | execute],
    [{ own: { pid, generation: 9, owner: 0 } }, admin],
    ...["suspend", "resume", "retry", "skip", "retire"].map((tag) => [{ [tag]: stale }, admin]),
    [{ presence: { group: "g", member: "m" } }, execute | effect | delivery],
    [{ turn }, execute],
    [{ fail: { ...turn, reason: "" } }, execute],
    [{ deliver: 1 }, delivery],
    [{ attempt: { output: 1, attempt: 1 } }, effect],
    [{ complete: { output: 1, attempt: 1, result: { ok: "" } } }, effect],
    [{ authorization: { stage } }, admin],
    [{ authorization: { abandon: { id: "p" } } }, admin],
    [{ authorization: { publish: { id: "p" } } }, publish],
    [{ maintain: {} }, admin],
    [{ create_resource: { resource: "r" } }, 0],
    [{ write: {} }, 0],
  ])("%j", (command, bits) => {
    const allowed = single.filter(([, actor]) => actor.try(command) !== "AccessDenied");
    expect(allowed.reduce((mask, [bit]) => mask | bit, 0)).toBe(bits);
    expect(resourceful.try(command) !== "AccessDenied").toBe(bits === 0);
  });

  test.each([
    [{ process: pid }, execute | inspect],
    [{ inputs: { pid } }, execute | inspect],
    [{ runnable: {} }, execute],
    [{ replies: { sends: [{ sent: { sequence: 1 } }] } }, send | inspect],
    [{ workers: { group: "g" } }, execute | effect | delivery],
    [{ delivery: {} }, delivery],
    [{ outputs: { classes: ["message"] } }, delivery],
    [{ outputs: { classes: ["effect", "board"] } }, effect],
    ...[
      { realm: {} },
      { process: { pid } },
      { processes: {} },
      { outputs: { pid } },
      { timers: { pid } },
    ].map((inspection) => [{ inspection }, inspect]),
    [{ outcome: { principal: 0, sequence: 1 } }, admin],
    [{ authorization: { identity: {} } }, allActions],
    [{ authorization: { decision: { principal: 0 } } }, admin],
    ...["principals", "roles", "proposals"].map((tag) => [{ authorization: { [tag]: {} } }, admin | publish]),
    [{ resources: {} }, 0],
    [{ entries: { resource: "r" } }, 0],
  ])("%j", (kind, bits) => {
    const allowed = single.filter(([, actor]) => actor.ask(kind) !== "AccessDenied");
    expect(allowed.reduce((mask, [bit]) => mask | bit, 0)).toBe(bits);
  });
});

describe("keys", () => {
  test("only a key that is bound to the principal signs for it", () => {
    const realm = new LocalRealm();
    const till = realm.enroll("till");
    for (const impostor of [realm.root.withKey(till.key), new Actor(realm, 999, till.key)]) {
      expect([impostor.try({ fence: {} }), impostor.ask({ outcome: { sequence: 1 } })]).toEqual([
        "AccessDenied",
        "AccessDenied",
      ]);
    }
    expect(realm.root.change({ enroll: { name: "weak", key: weakKey } })).toBe("InvalidKey");
    expect(realm.root.change({ bind_key: { principal: till.id, key: weakKey } })).toBe("InvalidKey");
  });

  test("rotation keeps the sequences, and the new key gets the receipt of what the old one signed", () => {
    const realm = new LocalRealm();
    const old = realm.enroll("till", on(send));
    const position = old.send(named("a"));
    const fresh = old.withKey(keyOf("fresh"));
    realm.root.change(
      { bind_key: { principal: old.id, key: fresh.key } },
      { unbind_key: { principal: old.id, key: old.key } },
    );
    expect(old.try({ fence: {} })).toBe("AccessDenied");
    expect(fresh.try({ send: { to: named("a"), value: "" } }, { sequence: 1 })).toBe(position);
    expect(identity(fresh).principal).toMatchObject({ sequence: 1, keys: [{ key: fresh.key }] });
  });

  test("the root keeps a key that does not expire, and a principal has at most four", () => {
    const { root } = new LocalRealm();
    const own = { principal: 0, key: root.key };
    const passing = { bind_key: { principal: 0, key: keyOf("passing"), expires: { after_ms: 1000 } } };
    for (const changes of [
      [{ unbind_key: own }],
      [{ remove_principal: { principal: 0 } }],
      [{ bind_key: { ...own, expires: { after_ms: 1000 } } }],
      [passing, { unbind_key: own }],
    ]) {
      expect(root.change(...changes)).toBe("LastRootKey");
    }
    const spares = ["a", "b", "c", "d"].map((name) => ({ bind_key: { principal: 0, key: keyOf(name) } }));
    expect(root.change(...spares)).toBe("LimitExceeded");
    expect(root.change({ unbind_key: own }, ...spares)).toSatisfy(accepted);
    expect(root.try({ fence: {} })).toBe("AccessDenied");
  });
});

describe("roles and scopes", () => {
  test("rights flow through roles that hold roles, and no role can come to hold itself", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const till = realm.enroll("till", on(send));
    root.change(
      { define_role: { role: "inner", grants: [on(inspect)] } },
      { define_role: { role: "outer", roles: ["inner"] } },
      { assign: { principal: till.id, role: "outer" } },
    );
    expect(actionsOn(till, null)).toBe(send | inspect);
    expect(root.change({ define_role: { role: "inner", roles: ["outer"] } })).toBe("RoleCycle");
    expect(root.change({ define_role: { role: "self", roles: ["self"] } })).toBe("RoleCycle");
    expect(root.change({ assign: { principal: till.id, role: "absent" } })).toBe("RoleNotFound");
    expect(root.change({ remove_role: { role: "inner" } })).toBe("RoleInUse");
    const removals = ["outer", "inner"].map((role) => ({ remove_role: { role } }));
    expect(root.change(...removals)).toBe("RoleInUse");
    expect(root.change({ unassign: { principal: till.id, role: "outer" } }, ...removals)).toSatisfy(accepted);
    expect(actionsOn(till, null)).toBe(send);
  });

  test("nobody else can come to hold a principal's own role, and so share in its later grants", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const deputy = realm.enroll("deputy", on(admin | publish));
    const role = "own/alice";
    expect(deputy.change({ define_role: { role } })).toSatisfy(accepted);
    for (const change of [
      { assign: { principal: deputy.id, role } },
      { define_role: { role: "wrapper", roles: [role] } },
      { enroll: { name: "bob", key: keyOf("bob"), roles: [role] } },
    ]) {
      expect(deputy.change(change)).toBe("RoleIsPersonal");
    }
    expect(root.change({ enroll: { name: "alice", key: keyOf("alice"), roles: [role] } })).toSatisfy(
      accepted,
    );
  });

  test("a scope covers its kind and prefix or its PIDs, and a PID's does not pass to the key's next holder", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const [eu, us, keyless] = [root.spawn("eu-1"), root.spawn("us-1"), root.spawn()];
    const actor = realm.enroll(
      "a",
      onKind(send, "thing", "eu-"),
      onKind(spawn, "thing"),
      on(inspect | execute, { pids: [us] }),
    );
    const places = [
      { pid: eu },
      named("eu-2"),
      named("eu"),
      named("eu-1", "things"),
      { pid: us },
      { pid: keyless },
    ];
    expect(places.map((place) => actionsOn(actor, place))).toEqual([6, 6, 2, 0, 26, 2]);

    root.do({ retire: { pid: us } });
    for (const key of ["us-1", "eu-1"]) root.send(named(key));
    expect(actor.list("inspection.processes").map(({ pid }) => pid)).toEqual([us]);
    expect(actor.list("runnable")).toEqual([]);
    expect(actor.ask({ inspection: { process: named("us-1") } })).toBe("AccessDenied");
    expect(actor.ask({ inspection: { realm: {} } })).toBe("AccessDenied");
  });

  test("admin of some processes is not admin of the realm", () => {
    const realm = new LocalRealm();
    const local = realm.enroll("local", onKind(allActions, "thing"));
    local.do({ suspend: { pid: realm.root.spawn() } });
    expect([local.stage({ set_clock: {} }).outcome, local.try({ maintain: {} })]).toEqual([
      "AccessDenied",
      "AccessDenied",
    ]);
  });
});

describe("nobody grants what they do not hold", () => {
  function deputyRealm() {
    const realm = new LocalRealm();
    const [eu, us] = [realm.root.spawn("eu-1"), realm.root.spawn("us-1")];
    const holds = [on(admin | publish), onKind(send, "thing", "eu-"), onResources(read, { prefix: "eu/" })];
    const deputy = realm.enroll("deputy", ...holds, onResources(write, { name: "log" }));
    return { realm, deputy, eu, us, boss: realm.enroll("boss", on(allActions)) };
  }

  test("in a grant", () => {
    const { deputy, eu, us } = deputyRealm();
    const define = (grant) => deputy.change({ define_role: { role: "new", grants: [grant] } });
    const beyond = [
      on(send),
      onKind(send, "thing"),
      onKind(send, "thing", "eu"),
      onKind(send, "other", "eu-"),
      onKind(send | inspect, "thing", "eu-"),
      on(send, { pids: [eu, us] }),
      on(send, { pids: [999] }),
      onResources(read, { prefix: "eu" }),
      onResources(read | look, { name: "eu/a" }),
      onResources(write, { prefix: "log" }),
    ];
    expect(beyond.map(define)).toEqual(beyond.map(() => "RightsExceeded"));
    const within = [
      onKind(send, "thing", "eu-x"),
      on(send, { pids: [eu] }),
      onResources(read, { name: "eu/a" }),
    ];
    expect(within.map(define).map(accepted)).toEqual([true, true, true]);
  });

  test("through a role or a key of someone stronger, whom they cannot weaken or list either", () => {
    const { deputy, boss } = deputyRealm();
    const attempts = [
      { assign: { principal: deputy.id, role: "boss" } },
      { enroll: { name: "friend", key: keyOf("friend"), roles: ["boss"] } },
      { define_role: { role: "wrapper", roles: ["boss"] } },
      { define_role: { role: "boss" } },
      { remove_role: { role: "boss" } },
      { bind_key: { principal: boss.id, key: deputy.key } },
      { bind_key: { principal: 0, key: deputy.key } },
      { unbind_key: { principal: boss.id, key: boss.key } },
      { unassign: { principal: boss.id, role: "boss" } },
      { remove_principal: { principal: boss.id } },
    ];
    expect(attempts.map((change) => deputy.change(change))).toEqual(attempts.map(() => "RightsExceeded"));
    expect(deputy.list("authorization.principals")).toMatchObject([{ name: "deputy" }]);
    expect(deputy.list("authorization.roles")).toMatchObject([{ role: "deputy" }]);
  });

  test("through a masked session of a strong parent", () => {
    const { root } = new LocalRealm();
    const session = root.session("s", { actions: admin | publish });
    expect(session.change({ bind_key: { principal: 0, key: session.key } })).toBe("RightsExceeded");
    expect(session.change({ define_role: { role: "r", grants: [on(send)] } })).toBe("RightsExceeded");
  });

  test("by a proposal that outlives its author, whoever publishes it", () => {
    const { root } = new LocalRealm();
    const author = root.session("author");
    const { id } = author.stage({ define_role: { role: "r", grants: [on(send)] } });
    author.do({ close_session: {} });
    expect(root.try({ authorization: { publish: { id } } })).toBe("RightsExceeded");
  });

  test("and a cursor names nothing that the page left out", () => {
    const { realm, deputy } = deputyRealm();
    realm.enroll("secret", on(allActions));
    realm.enroll("weak");
    const { items, next } = deputy.ask({ authorization: { principals: { limit: 1 } } }).principals;
    expect([items[0].name, next]).toEqual(["deputy", "deputy"]);
  });
});

describe("proposals", () => {
  const enrol = (name) => ({ enroll: { name, key: keyOf(name) } });
  const proposal = (actor, id) => actor.list("authorization.proposals", { id })[0];

  test("staging changes nothing; a publisher applies it, and that abandons its rivals", () => {
    const realm = new LocalRealm();
    const [author, publisher] = [realm.enroll("author", on(admin)), realm.enroll("publisher", on(publish))];
    const [winner, rival] = [author.stage(enrol("a"), enrol("b")).id, author.stage(enrol("c")).id];
    const { policy_revision: revision } = identity(author);
    expect(realm.root.list("authorization.principals", { name: "a" })).toEqual([]);

    const position = publisher.do({ authorization: { publish: { id: winner } } });
    expect(proposal(author, winner)).toMatchObject({
      status: "published",
      position,
      enrolled: [position - 1, position],
    });
    expect(identity(new Actor(realm, position, keyOf("b")))).toMatchObject({ policy_revision: revision + 1 });
    expect(proposal(author, rival).status).toBe("abandoned");
    expect(publisher.try({ authorization: { publish: { id: rival } } })).toBe("StalePolicy");
    expect(publisher.try({ authorization: { publish: { id: winner } } })).toBe("ProposalNotFound");
    const stage = (id, at) =>
      author.try({ authorization: { stage: { id, revision: at, changes: [enrol("d")] } } });
    expect([stage("late", revision), stage(winner, revision + 1)]).toEqual(["StalePolicy", "ProposalExists"]);
  });

  test("a proposal is all or nothing, and an abandoned one stays so", () => {
    const { root } = new LocalRealm();
    expect(root.change(enrol("a"), enrol("a"))).toBe("PrincipalExists");
    const { id } = root.stage(enrol("a"));
    root.do({ authorization: { abandon: { id } } });
    expect(root.try({ authorization: { publish: { id } } })).toBe("ProposalNotFound");
    expect(proposal(root, id).status).toBe("abandoned");
    expect(root.list("authorization.principals")).toMatchObject([{ name: "root" }]);
  });

  test("staged proposals are bounded, and those left behind cannot block a revocation", () => {
    const realm = new LocalRealm();
    const { root } = realm;
    const hoarder = realm.enroll("hoarder", on(admin));
    const ids = Array.from({ length: realmLimits.stagedProposalsMax }, () => hoarder.stage(enrol("a")).id);
    const { id } = root.stage({ remove_principal: { principal: hoarder.id } });
    expect(ids.slice(0, 2).map((left) => proposal(root, left).status)).toEqual(["abandoned", "staged"]);
    root.do({ authorization: { publish: { id } } });
    expect(hoarder.try({ fence: {} })).toBe("AccessDenied");
  });

  test("a name that is enrolled again is a new principal, for which nothing old is valid", () => {
    const realm = new LocalRealm();
    const old = realm.enroll("till", on(send));
    realm.root.change({ remove_principal: { principal: old.id } });
    expect(realm.enroll("till", on(send)).id).toBeGreaterThan(old.id);
    expect(old.send(named("a"))).toBe("AccessDenied");
  });
});
