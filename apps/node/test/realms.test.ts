import { afterEach, describe, expect, test } from "vitest";
import { createRealm } from "#authority/realm/operator";
import { ReplicaCache } from "#authority/replica/cache";
import { replicaSettings } from "#authority/replica/environment";
import { systemRuntime } from "#authority/replica/runtime";
import { Key, Signer } from "#harness/transit";
import { until } from "#harness/until";
import { memoryStore } from "#journal/embedded/memory-store";
import { InFlight } from "#node/admission";
import { systemTimers } from "#node/clock";
import { RealmAdmission } from "#node/realms/admission";
import { runCommand } from "#node/realms/commands";
import { runQuery } from "#node/realms/queries";
import { realmReplica } from "#node/realms/realm-log";
import { startRealms } from "#node/realms/realms";
import { realmSettings } from "#node/realms/settings";
import { defaultsOf } from "#operator/settings";
import { Resources } from "#storage/resources";

const KiB = 1024;
const identity = { authorization: { identity: {} } };
const stops: (() => void)[] = [];
afterEach(() => {
  for (const stop of stops.splice(0)) stop();
});

/** The Transit surface with no socket. It notes the queue of each task, and its waits never time out. */
function startSurface({ realmBytesMax = 2 ** 30, boardRequestBytesMax = 2 ** 30, slots = 16 } = {}) {
  const queues: string[] = [];
  const runtime = {
    ...systemRuntime,
    run(queue, task) {
      queues.push(queue);
      return systemRuntime.run(queue, task);
    },
  };
  const store = memoryStore();
  const settings = {
    ...defaultsOf({ ...replicaSettings, ...realmSettings }),
    ...{
      realmBytesMax,
      boardRequestBytesMax,
      ordinaryRequestsMax: slots,
      waitsMax: slots,
      controlsMax: slots,
    },
  };
  const replicas = new ReplicaCache({ store, resources: new Resources({}), runtime, settings, observe() {} });
  const read = () => ({ now: Date.now(), interval: undefined });
  const clock = { now: Date.now, read, readForMaintenance: read };
  const timers = { ...systemTimers, after: () => () => {} };
  const realms = startRealms({ store, replicas, runtime, timers, clock, settings, report() {} });
  stops.push(realms.stop);
  const inFlight = new InFlight(boardRequestBytesMax);
  const admission = new RealmAdmission(settings, inFlight);

  /** The request holds its room until `release`, as it does until its reply has been sent. */
  async function post(
    hintedRealm: string,
    text: string,
    hint = { class: "ordinary" },
    isKnownSigner = false,
  ) {
    const charge = admission.admit(hint.class);
    const run = text.startsWith('{"query"') ? runQuery : runCommand;
    const answer = await run(realms, { charge, hintedRealm, hint, isKnownSigner }, Buffer.from(text));
    const ending = `${answer.error ?? "ok"}${answer.final ? ", final" : ""}`;
    return { ending, body: JSON.parse(String(answer.body)), release: () => charge.release() };
  }

  async function tenant(realm: string) {
    const signer = new Signer("", realm, 0, new Key());
    const terms = { realm, rootKey: signer.key.publicKey, clockErrorMsMax: null, now: Date.now() };
    await realmReplica(replicas, realm).submit((overlay) => createRealm(overlay, terms));
    const run = async (command) => {
      const reply = await post(realm, signer.signCommand(command));
      reply.release();
      if (reply.ending === "ok") signer.used.sequence++;
      return reply;
    };
    await run({ fence: {} });
    const ask = (kind, hint?) => post(realm, signer.signQuery(kind), hint);
    return { signer, run, ask, bytes: () => realmReplica(replicas, realm).cached.state.bytes() };
  }
  return { queues, realms, inFlight, admission, post, tenant };
}

const times = <Item>(count: number, item: (index: number) => Item) =>
  Array.from({ length: count }, (_, index) => item(index));
const endingsOf = async (replies) => (await Promise.all(replies)).map(({ ending }) => ending);

describe("a stranger", () => {
  test("takes none of the time of the realm that it names, and gets no queue for a name that it makes up", async () => {
    const { queues, post, tenant } = startSurface();
    const { signer, ask } = await tenant("shop");
    const forger = signer.withKey(new Key());
    queues.length = 0;
    const replies = [
      post("shop", forger.signCommand({ maintain: {} })),
      post("shop", forger.signQuery(identity)),
      post("shop", "[".repeat(100 * KiB)),
      post("made_up", forger.signQuery(identity)),
    ];
    expect(await endingsOf(replies)).toEqual([
      "AccessDenied",
      "AccessDenied",
      "MalformedRequest",
      "AccessDenied",
    ]);
    expect(new Set(queues)).toEqual(new Set(["unverified:0:shop", "unverified:3:shop", "unverified:0:"]));

    queues.length = 0;
    await ask(identity);
    expect(queues).toEqual(["unverified:0:shop", "realm:shop"]);
  });

  test("fills only the share of requests like its own, is never told that this is final, and leaves realms theirs", async () => {
    const { post, tenant } = startSurface();
    const [shop, other] = [await tenant("shop"), await tenant("other")];
    const flood = times(20, () => post("shop", " ".repeat(100 * KiB)));
    expect(await endingsOf(flood)).toEqual([
      ...Array(8).fill("MalformedRequest"),
      ...Array(12).fill("Overloaded"),
    ]);
    for (let count = 0; count < 8; count++) expect((await shop.ask(identity)).ending).toBe("ok");
    expect((await other.ask(identity)).ending).toBe("ok");
  });

  test("shares neither slots nor turns with the realm's known signers, whatever the size of its requests", async () => {
    const { queues, post, tenant } = startSurface();
    const { signer } = await tenant("shop");
    const forged = signer.withKey(new Key()).signQuery(identity);
    expect(await endingsOf(times(20, () => post("shop", forged)))).toContain("Overloaded");
    expect((await post("shop", signer.signQuery(identity))).ending).toBe("Overloaded");
    const strangers = new Set(queues.splice(0).filter((queue) => queue !== "realm:shop"));
    expect((await post("shop", signer.signQuery(identity), undefined, true)).ending).toBe("ok");
    expect(queues.filter((queue) => strangers.has(queue))).toEqual([]);
  });
});

describe("a realm", () => {
  test("does no work for a wait whose caller left before its turn", async () => {
    const { queues, tenant } = startSurface();
    const { ask } = await tenant("shop");
    queues.length = 0;
    const { ending } = await ask(identity, {
      class: "wait",
      position: 1,
      ms: 1,
      signal: AbortSignal.abort(),
    });
    expect([ending, queues]).toEqual(["Overloaded", ["unverified:0:shop"]]);
  });

  test("that has its share of slots is told so for good, and one that finds none left may go elsewhere", async () => {
    const { tenant } = startSurface();
    const tenants = await Promise.all(times(6, (n) => tenant(`t${n}`)));
    const taken = [];
    for (const { ask } of tenants) {
      let count = 0;
      let reply = await ask(identity);
      for (; reply.ending === "ok"; reply = await ask(identity)) count++;
      taken.push([count, reply.ending]);
    }
    const final = "Overloaded, final";
    expect(taken).toEqual([
      [8, final],
      [4, final],
      [2, final],
      [1, final],
      [1, final],
      [0, "Overloaded"],
    ]);
  });

  test("is charged for the replies that it has not read, up to half of the node's bytes", async () => {
    const { inFlight, admission, tenant } = startSurface({ boardRequestBytesMax: 4096 * KiB, slots: 2048 });
    const [reader, other] = [await tenant("reader"), await tenant("other")];
    await reader.run({ create_resource: { resource: "r" } });
    for (let key = 0; key < 20; key++)
      await reader.run({
        write: { writes: [{ resource: "r", key: `${key}`, value: "00".repeat(6 * KiB) }] },
      });
    const replies = await Promise.all(times(30, () => reader.ask({ entries: { resource: "r" } })));
    expect(new Set(await endingsOf(replies))).toEqual(new Set(["ok", "Overloaded, final"]));
    const unread = replies.reduce((bytes, { body }) => bytes + JSON.stringify(body).length, 0);
    expect(inFlight.bytes).toBeGreaterThan(unread);
    // The reply that reaches the half may cross it.
    expect(inFlight.peakBytes).toBeLessThanOrEqual((2048 + 256) * KiB);
    expect((await other.run({ fence: {} })).ending).toBe("ok");
    for (const { release } of replies) release();
    expect([inFlight.bytes, admission.used.ordinary]).toEqual([0, 0]);
  });

  test("wakes its waiters, and answers each again, in its own turns", async () => {
    const { queues, realms, tenant } = startSurface({ slots: 2048 });
    const { run, ask } = await tenant("shop");
    const pid = (await run({ spawn: { kind: "thing", state: "" } })).body.position;
    const hint = { class: "wait", position: pid, ms: 1000 };
    const waits = times(100, () => ask({ process: pid }, { ...hint, signal: new AbortController().signal }));
    await until("all are parked", () => realms.waits.parked === 100);
    queues.length = 0;
    await run({ send: { to: { pid }, value: "01" } });
    expect(new Set((await Promise.all(waits)).map(({ body }) => body.body.input.value))).toEqual(
      new Set(["01"]),
    );
    expect(queues.filter((queue) => queue === "realm:shop").length).toBeGreaterThan(100);
  });

  test("that has reached its limit can be drained, and when even that stops, retired from and deleted from", async () => {
    const { run, bytes } = await startSurface({ realmBytesMax: 1024 * KiB }).tenant("shop");
    const value = "00".repeat(2 * KiB);
    const full = "AuthorityUnavailable, final";
    await run({ create_resource: { resource: "r" } });
    const pid = (await run({ spawn: { kind: "thing", state: "" } })).body.position;
    const untilFull = async (command: (count: number) => object) => {
      for (let count = 0; ; count++) {
        const { ending } = await run(command(count));
        if (ending !== "ok") return [ending, Math.round((100 * bytes()) / (1024 * KiB))];
      }
    };
    expect(await untilFull(() => ({ send: { to: { pid }, value } }))).toEqual([full, 100]);
    expect(
      (await run({ batch: { items: [{ suspend: { pid } }, { send: { to: { pid }, value } }] } })).ending,
    ).toBe(full);

    // Each of these turns leaves more than it consumes.
    const outputs = [{ effect: { name: "e", value } }];
    const turn = (count: number) => ({
      turn: { pid, revision: count, input: count + 1, reply: value, outputs },
    });
    expect(await untilFull(turn)).toEqual([full, 113]);
    for (const command of [
      { fence: {} },
      { open_session: { key: new Key().publicKey } },
      { batch: { items: [{ retire: { pid } }, { delete_resource: { resource: "r" } }] } },
    ]) {
      const { ending, body } = await run(command);
      expect([ending, body.rejected]).toEqual(["ok", undefined]);
    }
  });
});
