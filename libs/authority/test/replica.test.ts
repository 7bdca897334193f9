import { describe, expect, test, vi } from "vitest";
import { until } from "#harness/until";
import { memoryStore } from "#journal/embedded/memory-store";
import { sealEntry } from "#journal/entry";
import { JournalUnavailable } from "#journal/journal";
import type { Store } from "#journal/store";
import { ObjectsUnavailable } from "#objects/object-store";
import { defaultsOf } from "#operator/settings";
import { taskOf } from "#protocol/task";
import { table } from "#state/table";
import { Resources } from "#storage/resources";
import { scanTable } from "#storage/scan";
import type { Machine, Overlay } from "../src/machine.ts";
import { ReplicaCache } from "../src/replica/cache.ts";
import { type ReplicaEvent, replicaSettings } from "../src/replica/environment.ts";
import { acceptLoss } from "../src/replica/incarnation.ts";
import { Replica } from "../src/replica/replica.ts";
import { systemRuntime } from "../src/replica/runtime.ts";

const log = { kind: "board", name: "b" } as const;
const words = table<number, string>("words");
type Word = { v: number; word: string };

/** Keeps every word that it is given, so a doubled or lost append shows. */
const machine: Machine<Word> = {
  definition: "words",
  resident: [],
  encode: (record) => taskOf(() => JSON.stringify(record)),
  decode: (bytes) => taskOf(() => JSON.parse(String(bytes))),
  *apply(state, { v, word }, position) {
    if (v !== 1) throw new Error(`its version is ${v}`);
    yield state.set(words, position, word);
  },
  reincarnate: (state, { position }) => state.set(words, position, "(new incarnation)"),
  eraseThrough: () => 0,
};

const say = (word: string) => (overlay: Overlay<Word>) => {
  overlay.emit({ v: 1, word });
  return overlay.position;
};

/** A node's link to the journal, on which a test can replace any call. */
function join(shared: Store, settings = {}, rules = machine) {
  const calls: Partial<Store["journal"] & Store["objects"]> = {};
  const replaceable = (part) => new Proxy(part, { get: (_, name) => calls[name] ?? part[name].bind(part) });
  const store = {
    ...shared,
    journal: replaceable(shared.journal),
    objects: replaceable(shared.objects),
  };
  const events: ReplicaEvent[] = [];
  const environment = {
    store,
    resources: new Resources(settings),
    runtime: systemRuntime,
    settings: { ...defaultsOf(replicaSettings), ...settings },
    observe: (_log, event) => events.push(event),
  };
  return { replica: new Replica(environment, log, rules), calls, events, environment };
}

async function wordsOf(replica: Replica<Word>) {
  const head = await replica.reads.atHead(async ({ state }) => {
    const all = [];
    for await (const batch of scanTable(replica.loader, state, words))
      all.push(...batch.map(([, word]) => word));
    return all;
  });
  return head.kind === "settled" ? head.reply : head;
}

const inDoubt = { kind: "uncertain", cause: new Error("no reply") } as const;
const down = () => Promise.reject(new JournalUnavailable("down"));

describe("group commit", () => {
  test("writes that wait together share one append, and each sees those before it", async () => {
    const { replica, events } = join(memoryStore());
    const results = await Promise.all(["a", "b", "c"].map((word) => replica.submit(say(word))));
    expect(results).toEqual([1, 2, 3].map((reply) => ({ kind: "settled", reply })));
    expect(events).toMatchObject([{ kind: "append", outcome: "accepted", records: 3 }]);
  });

  test("a read that shares a round with an append in doubt is refused, with the journal as the cause", async () => {
    const { replica, calls } = join(memoryStore());
    await replica.submit(say("a"));
    Object.assign(calls, { append: async () => inDoubt, read: down });
    expect(await Promise.all([replica.submit(say("b")), replica.read()])).toMatchObject([
      { kind: "uncertain" },
      { kind: "refused", reason: "unavailable", cause: expect.any(JournalUnavailable) },
    ]);
  });

  test("work that throws leaves nothing behind and fails no other", async () => {
    const { replica } = join(memoryStore());
    const broken = (overlay: Overlay<Word>) => {
      say("half")(overlay);
      throw new Error("a bug");
    };
    const results = await Promise.all([say("a"), broken, say("b")].map((work) => replica.submit(work)));
    expect(results.map(({ kind }) => kind)).toEqual(["settled", "refused", "settled"]);
    expect(await wordsOf(replica)).toEqual(["a", "b"]);
  });

  test("nodes that write one log without pause all make progress", async () => {
    const store = memoryStore();
    const nodes = [0, 1, 2].map(() => join(store).replica);
    await Promise.all(
      nodes.map(async (replica, node) => {
        for (let n = 0; n < 200; n++)
          expect((await replica.submit(say(`${node}.${n}`))).kind).toBe("settled");
      }),
    );
    const all = (await wordsOf(nodes[0])) as string[];
    expect([all.length, new Set(all).size]).toEqual([600, 600]);
  });

  test("past the bound on waiting requests, the rest are refused at once", async () => {
    const { replica } = join(memoryStore(), { logWaitingMax: 2 });
    const results = await Promise.all(["a", "b", "c"].map((word) => replica.submit(say(word))));
    expect(results[2]).toMatchObject({ kind: "refused", reason: "overloaded" });
    expect(await wordsOf(replica)).toEqual(["a", "b"]);
  });

  test("shared reads pass that bound, and together take one place below it", async () => {
    const { replica } = join(memoryStore(), { logWaitingMax: 2 });
    const shared = () => Array.from({ length: 5 }, () => replica.readShared());
    const results = await Promise.all([...shared(), replica.submit(say("a")), ...shared()]);
    expect(new Set(results.map(({ kind }) => kind))).toEqual(new Set(["settled"]));
  });
});

test.each(["asc", "desc"] as const)("a cold scan (%s) loads many blocks at a time", async (direction) => {
  const store = memoryStore();
  const writer = join(store).replica;
  const count = 10_000;
  await writer.submit((overlay) => {
    for (let n = 0; n < count; n++) overlay.emit({ v: 1, word: `${n} `.repeat(40) });
  });
  await writer.rest();
  const { replica, environment } = join(store);
  const found = await replica.reads.atHead(({ state }) => [...state.scan(words, direction)].length);
  expect(found).toEqual({ kind: "settled", reply: count });
  expect(environment.resources.reads).toBeLessThan(25);
});

describe("disclosure", () => {
  test("a shared read does not join one that began before another node's write", async () => {
    const store = memoryStore();
    const writer = join(store).replica;
    let answer: (() => void) | undefined;
    await writer.submit(say("a"));
    const { replica } = join(store);
    await replica.read();
    const read = store.journal.read.bind(store.journal);
    vi.spyOn(store.journal, "read").mockImplementationOnce(async (...args) => {
      const page = await read(...args);
      await new Promise<void>((resolve) => (answer = resolve));
      return page;
    });
    const early = replica.readShared();
    const answerEarly = await until("the journal has been read", () => answer);
    await writer.submit(say("b"));
    const late = replica.readShared();
    answerEarly();
    expect([await early, await late]).toMatchObject([{ reply: { position: 1 } }, { reply: { position: 2 } }]);
  });

  test("a read, and a reply that appends nothing, see what another node has acknowledged", async () => {
    const store = memoryStore();
    const [writer, reader, decider] = [0, 1, 2].map(() => join(store).replica);
    await Promise.all([reader.read(), decider.read()]);
    await writer.submit(say("a"));
    expect(await wordsOf(reader)).toEqual(["a"]);
    expect(await decider.submit(({ state }) => state.size(words))).toEqual({ kind: "settled", reply: 1 });
  });

  test("nothing is answered from the cache while the head cannot be checked", async () => {
    const { replica, calls } = join(memoryStore());
    await replica.submit(say("a"));
    calls.read = down;
    expect(await replica.read()).toMatchObject({ kind: "refused", reason: "unavailable" });
    expect(await replica.submit(() => "cached")).toMatchObject({ kind: "refused", reason: "unavailable" });
  });

  test("a reply decided on an overlay falls with that overlay's append", async () => {
    const { replica, calls } = join(memoryStore(), { appendMsMax: 20 });
    calls.append = async () => inDoubt;
    const results = await Promise.all([
      replica.submit(say("a")),
      replica.submit(({ state }) => state.size(words)),
    ]);
    expect(results.map(({ kind }) => kind)).toEqual(["uncertain", "refused"]);
    expect(replica.cached.position).toBe(0);
  });
});

describe("an append in doubt", () => {
  /** The first append is answered as uncertain, after `meanwhile` has done what it likes with it. */
  function doubtOnce(
    node: ReturnType<typeof join>,
    store: Store,
    meanwhile: (land: () => unknown) => unknown,
  ) {
    node.calls.append = async (...call) => {
      node.calls.append = undefined;
      await meanwhile(() => store.journal.append(...call));
      return inDoubt;
    };
  }

  test.each([
    ["had landed, with another node's on top", ["land", "other"], ["mine", "mine"], 1],
    ["lost its slot to another node's identical record", ["other", "land"], ["mine", "mine"], 2],
    ["never arrived", [], ["mine"], 1],
  ])("is applied once if it %s", async (_name, order, expected, position) => {
    const store = memoryStore();
    const [node, other] = [join(store), join(store)];
    doubtOnce(node, store, async (land) => {
      for (const step of order) await (step === "land" ? land() : other.replica.submit(say("mine")));
    });
    expect(await node.replica.submit(say("mine"))).toEqual({ kind: "settled", reply: position });
    expect(await wordsOf(other.replica)).toEqual(expected);
  });

  test.each([
    ["later attempts are refused", { append: async () => ({ kind: "refused", cause: new Error("down") }) }],
    ["its slot cannot be read back", { read: down }],
    ["the log is quarantined meanwhile", { append: async () => ({ kind: "quarantined", reason: "lost" }) }],
  ])("stays uncertain if %s", async (_name, faults) => {
    const store = memoryStore();
    const node = join(store, { appendMsMax: 20 });
    doubtOnce(node, store, async (land) => {
      await land();
      Object.assign(node.calls, faults);
    });
    expect(await node.replica.submit(say("a"))).toEqual({
      kind: "uncertain",
      message: expect.stringContaining("did not acknowledge"),
    });
    expect(await wordsOf(join(store).replica)).toEqual(["a"]);
  });

  test("stays uncertain if its slot has been trimmed", async () => {
    const store = memoryStore();
    const [node, other] = [join(store), join(store, { checkpointBytesMin: 1, retainRecords: 0 })];
    doubtOnce(node, store, async (land) => {
      await land();
      await until("the slot is trimmed", async () => {
        await other.replica.submit(say("filler".repeat(200)));
        return (await store.journal.read(log, 0, 0)).trimmedThrough > 0;
      });
    });
    expect(await node.replica.submit(say("a"))).toEqual({
      kind: "uncertain",
      message: expect.stringContaining("can no longer be read"),
    });
    expect(((await wordsOf(node.replica)) as string[]).filter((word) => word === "a")).toEqual(["a"]);
  });
});

describe("lost history", () => {
  test.each([
    ["behind", []],
    ["beside", ["x"]],
    ["beside and ahead of", ["x", "y"]],
  ])("a head %s a confirmed one stops every node until the loss is accepted", async (_name, forked) => {
    const store = memoryStore();
    const witness = join(store).replica;
    await witness.submit(say("kept"));
    const loseWrites = store.savepoint();
    await witness.submit(say("lost"));
    loseWrites();
    const newcomer = join(store).replica;
    for (const word of forked) await newcomer.submit(say(word));

    for (const replica of [witness, newcomer, join(store).replica]) {
      expect(await replica.submit(say("no"))).toMatchObject({ kind: "refused", reason: "quarantined" });
      expect(await replica.read()).toMatchObject({ kind: "refused", reason: "quarantined" });
    }
    expect(await acceptLoss(store.journal, log, Date.now(), systemRuntime)).toMatchObject({
      kind: "accepted",
      confirmedThrough: 2,
    });
    const written = await witness.submit(say("after"));
    expect(written.kind === "settled" && written.reply).toBeGreaterThan(2 ** 32);
    for (const replica of [witness, newcomer]) {
      expect(await wordsOf(replica)).toEqual(["kept", ...forked, "(new incarnation)", "after"]);
    }
  });

  test("in a restored store even a log that the backup lacked starts above every earlier position", async () => {
    const restored = { at: 1_800_000_000_000, position: 1_800_000_000_000_000 };
    const { replica } = join(memoryStore({ installation: { id: "copy", restored } }));
    expect(await replica.submit(say("a"))).toEqual({ kind: "settled", reply: restored.position + 1 });
  });
});

describe("checkpoints", () => {
  const checkpointIn = async (store: Store) => (await store.journal.read(log, 0, 0)).checkpoint;
  const storeDown = () => Promise.reject(new ObjectsUnavailable("down"));
  const recall = (position: number) => (overlay: Overlay<Word>) =>
    say(`again ${overlay.state.get(words, position)?.slice(0, 2)}`)(overlay);

  async function compacted() {
    const store = memoryStore();
    const { replica } = join(store);
    const said = Array.from({ length: 40 }, (_, n) => `${n}`.padEnd(20_000, "é"));
    await Promise.all(said.map((word) => replica.submit(say(word))));
    expect(await replica.rest()).toBe(true);
    return { store, said };
  }

  /** Holds up the node's reads of segments until the returned function is called. */
  function delayLoads(node: ReturnType<typeof join>, store: Store) {
    let release: () => void;
    const released = new Promise<void>((resolve) => (release = resolve));
    node.calls.get = async (...call) => {
      if (call[1].endsWith(".segments")) await released;
      return store.objects.get(...call);
    };
    return () => release();
  }

  test("a node that starts after trimming has the whole state, and the retained history", async () => {
    const { store, said } = await compacted();
    const { replica } = join(store);
    expect(await wordsOf(replica)).toEqual(said);
    const page = await replica.reads.history({ after: 2, through: 4 }, (records) => taskOf(() => records));
    expect(page.reply.map(({ position, record }) => [position, record.word])).toEqual([
      [3, said[2]],
      [4, said[3]],
    ]);
  });

  test("a cold write loads a root, an index and a block, and a warm one or a replay nothing", async () => {
    const { store } = await compacted();
    const [node, standby] = [join(store), join(store)];
    await node.replica.submit(recall(7));
    expect(node.environment.resources.reads).toBe(3);
    await node.replica.submit(recall(7));
    await standby.replica.read();
    expect([node, standby].map(({ environment }) => environment.resources.reads)).toEqual([3, 1]);
  });

  test("once eight writes have had to load, the log's other indexes are loaded before any write asks", async () => {
    const { store, said } = await compacted();
    const writer = join(store).replica;
    await Promise.all(said.map((word) => writer.submit(say(word))));
    expect(await writer.rest()).toBe(true);
    const { replica, environment } = join(store);
    for (let position = 1; position < 8; position++) await replica.submit(recall(position));
    // The root, the first segment's index, and a block for each.
    expect(environment.resources.reads).toBe(2 + 7);
    await replica.submit(recall(8));
    await until("the second segment's index is asked for", () => environment.resources.reads === 3 + 8);
    await replica.submit(recall(50));
    expect(environment.resources.reads).toBe(3 + 9);
  });

  test.each([
    ["is missing", async () => undefined, "missing or damaged"],
    ["has other bytes", async (_log, _name, { length }) => Buffer.alloc(length), "missing or damaged"],
    ["cannot be reached", storeDown, "object store is unavailable"],
  ])("an object that %s is a refusal with the cause, and never an absent row", async (_, get, cause) => {
    const { store } = await compacted();
    const refused = { kind: "refused", reason: "unavailable", message: expect.stringContaining(cause) };
    const [cold, opened] = [join(store), join(store)];
    await opened.replica.read();
    for (const node of [cold, opened]) {
      node.calls.get = get;
      expect(await node.replica.submit(recall(7))).toMatchObject(refused);
      expect(await wordsOf(node.replica)).toMatchObject(refused);
      expect(node.environment.resources.heldBytes).toBe(0);
    }
    expect(await opened.replica.submit(say("needs no block"))).toMatchObject({ kind: "settled" });
  });

  test("while one write waits for a block others go on, but not those of its lane", async () => {
    const { store } = await compacted();
    const node = join(store);
    const release = delayLoads(node, store);
    const inLane = (work) => node.replica.submitTask((overlay) => taskOf(() => work(overlay)), { lane: "a" });
    const waiting = [inLane(recall(7)), inLane(say("second"))];
    expect(await node.replica.submit(say("other"))).toEqual({ kind: "settled", reply: 41 });
    waiting.push(inLane(say("third")));
    release();
    expect((await Promise.all(waiting)).map(({ reply }) => reply)).toEqual([42, 43, 44]);
  });

  test("a node whose objects have been merged and collected takes the newer manifest", async () => {
    const { store, said } = await compacted();
    const [reader, decider] = [join(store), join(store)];
    await Promise.all([reader.replica.read(), decider.replica.read()]);
    const { reply: old } = await reader.replica.read();
    const before = await store.objects.list(log);
    const replacing = {
      ...machine,
      apply: (state, { word }) => taskOf(() => [state.clear(words), state.set(words, 7, word)]),
    };
    const { replica } = join(store, { collectAfterMs: 0, retainRecords: 0 }, replacing);
    await replica.submit(say("new"));
    await until(
      "the old objects are gone",
      async () =>
        (await replica.rest()) && !(await store.objects.list(log)).some((name) => before.includes(name)),
    );
    const found = await reader.replica.reads.ask(({ state }) => taskOf(() => state.get(words, 7)), old);
    expect([said[6].slice(0, 2), found]).toEqual(["6é", { kind: "settled", reply: "new" }]);
    await decider.replica.submit(recall(7));
    expect(await wordsOf(decider.replica)).toEqual(["new", "again ne"]);
  });

  test("with the object store down, writes go on to the tail's bound, and again once it is back", async () => {
    const node = join(memoryStore());
    node.calls.put = storeDown;
    const write = () => node.replica.submit(say("a".repeat(2 ** 20)));
    for (let count = 0; count < 16; count++) expect((await write()).kind).toBe("settled");
    expect(await write()).toMatchObject({
      kind: "refused",
      message: expect.stringContaining("object store is unavailable"),
    });
    expect(await wordsOf(node.replica)).toHaveLength(16);
    node.calls.put = undefined;
    await until("writes resume", async () => (await write()).kind === "settled");
    expect(await wordsOf(node.replica)).toHaveLength(17);
  });

  test("a lost page of history counts as no longer retained, and stops no flush", async () => {
    const store = memoryStore();
    const { replica } = join(store);
    await replica.submit(say("first"));
    await replica.rest();
    await store.objects.delete(
      log,
      (await store.objects.list(log)).filter((name) => name.endsWith(".history")),
    );
    await replica.submit(say("second"));
    expect(await replica.rest()).toBe(true);
    const after = (position: number) =>
      replica.reads.history({ after: position, through: 2 }, (records) => taskOf(() => records));
    expect(await after(0)).toEqual({ kind: "settled", reply: undefined });
    expect(await after(1)).toMatchObject({ reply: [{ position: 2, record: { word: "second" } }] });
  });

  test("a run that cannot be read does not keep newer ones from being merged", async () => {
    const store = memoryStore();
    const first = join(store).replica;
    await first.submit(say("a".repeat(20_000)));
    await first.rest();
    await store.objects.delete(
      log,
      (await store.objects.list(log)).filter((name) => name.endsWith(".segments")),
    );
    const { replica, events } = join(store);
    for (let count = 0; count < 15; count++) {
      await replica.submit(say("b"));
      await replica.rest();
      await replica.merged();
    }
    expect(events.some(({ kind }) => kind === "compactionFailed")).toBe(true);
    const { state } = (await replica.reads.latest()).reply;
    expect(state.tables.get(words.name).stored.runs.length).toBeLessThanOrEqual(6);
  });

  test("an erasure is not taken for done because the log has been unloaded", async () => {
    const store = memoryStore();
    const erasing = { ...machine, eraseThrough: (state) => state.size(words) };
    const node = join(store, {}, erasing);
    node.calls.put = storeDown;
    await node.replica.submit(say("erase"));
    await until("the node is idle", () => !node.replica.inUse);
    node.replica.unload();
    expect(await node.replica.erase()).toBe(false);
    expect((await store.journal.read(log, 0, 0)).trimmedThrough).toBe(0);
  });

  test("a log whose erasure keeps failing takes no more writes, since it could not be trimmed", async () => {
    const erasing = { ...machine, eraseThrough: (state) => Math.min(state.size(words), 1) };
    const node = join(memoryStore(), {}, erasing);
    node.calls.list = storeDown;
    await node.replica.submit(say("erases"));
    await node.replica.erase();
    expect(await node.replica.submit(say("a"))).toMatchObject({
      kind: "refused",
      message: expect.stringContaining("object store is unavailable"),
    });
    node.calls.list = undefined;
    await until("writes resume", async () => (await node.replica.submit(say("a"))).kind === "settled");
  });

  test("another node's uploads are spared while they keep coming, and collected once they stop", async () => {
    const store = memoryStore();
    const { replica } = join(store, { collectAfterMs: 0 });
    await replica.submit(say("a"));
    const pointer = async () => JSON.parse((await checkpointIn(store)).manifest);
    const uploaded = async () => (await store.objects.list(log)).filter((name) => name.endsWith(".other"));
    await store.objects.put(log, "1-0.other", Buffer.from("x"));
    for (let count = 1; count <= 3; count++) {
      await replica.rest();
      expect([(await pointer()).floor, (await uploaded()).length]).toEqual([1, count]);
      await store.objects.put(log, `1-${count}.other`, Buffer.from("x"));
    }
    for (let round = 0; round < 3; round++) await replica.rest();
    expect([await uploaded(), (await pointer()).mark]).toEqual([[], undefined]);
  });

  test("an append counts towards the tail although a flush was measuring that meanwhile", async () => {
    const store = memoryStore();
    const { replica, calls } = join(store);
    const write = () => replica.submit(say("a".repeat(2 ** 20)));
    calls.read = async (...call) => {
      const page = await store.journal.read(...call);
      if (!page.checkpoint || call[2] > 0) return page;
      Object.assign(calls, { read: undefined, put: storeDown });
      await write();
      return page;
    };
    await write();
    await until("the second write is in", () => replica.cached.position === 2 && !replica.inUse);
    for (let count = 1; count < 16; count++) expect((await write()).kind).toBe("settled");
    expect((await write()).kind).toBe("refused");
  });

  test("a node that took over one write leaves the checkpoint to the node that wrote the rest", async () => {
    const store = memoryStore();
    const [serving, standby] = [0, 1].map(() => join(store, { checkpointBytesMin: 10_000 }));
    await serving.replica.submit(say("a".repeat(9000)));
    await standby.replica.submit(say("b".repeat(1100)));
    await until("the standby is idle", () => !standby.replica.inUse);
    expect(await checkpointIn(store)).toBeUndefined();
    await serving.replica.submit(say("c".repeat(1100)));
    await until("the serving node is idle", () => !serving.replica.inUse);
    expect(serving.events.at(-1)).toMatchObject({ kind: "checkpoint", position: 3 });
  });

  test("a log whose writes are all by different nodes has one by twice the usual size", async () => {
    const store = memoryStore();
    for (let write = 0; write < 20; write++) {
      const { replica } = join(store, { checkpointBytesMin: 10_000 });
      await replica.submit(say("a".repeat(1000)));
      await until("the node is idle", () => !replica.inUse);
    }
    expect(await checkpointIn(store)).toBeDefined();
  });

  test("one that falls due while another is written follows it, without a further write", async () => {
    const store = memoryStore();
    const { replica, calls } = join(store, { checkpointBytesMin: 1000 });
    let wake: (() => void) | undefined;
    calls.put = async (...call) => {
      calls.put = undefined;
      await new Promise<void>((end) => (wake = end));
      return store.objects.put(...call);
    };
    await replica.submit(say("a".repeat(1000)));
    await until("the first is being stored", () => wake !== undefined);
    await replica.submit(say("b".repeat(1000)));
    wake();
    await until("the node is idle", () => !replica.inUse);
    expect((await checkpointIn(store)).head.position).toBe(2);
  });

  test("a flush sends its objects together, and stores its root only once all have been read back", async () => {
    const store = memoryStore();
    const { replica, calls } = join(store);
    await replica.submit(say("a".repeat(100_000)));
    const sent: string[] = [];
    const release = new Map<string, () => void>();
    calls.put = (...call) => sent.push(call[1].split(".")[1]) && store.objects.put(...call);
    calls.get = async (...call) => {
      const kind = call[1].split(".")[1];
      if (kind !== "root") await new Promise<void>((end) => release.set(kind, end));
      sent.push(`read ${kind}`);
      return store.objects.get(...call);
    };
    const resting = replica.rest();
    await until("both are on their way", () => release.size === 2);
    release.get("segments")();
    await replica.read();
    release.get("history")();
    expect(await resting).toBe(true);
    expect(sent).toEqual(["history", "segments", "read segments", "read history", "root", "read root"]);
  });

  test.each([
    ["its writer", 0, 1000],
    ["another node, if its writer has died", 1, 2000],
  ])("a long tail whose writes have paused is flushed by %s", async (_, flusher, quietMs) => {
    const store = memoryStore();
    let now = 0;
    const nodes = [0, 1].map(() => {
      const { environment } = join(store);
      return new Replica({ ...environment, runtime: { ...systemRuntime, now: () => now } }, log, machine);
    });
    const [writer, replica] = [nodes[0], nodes[flusher]];
    const lookAfter = async (ms: number) => {
      now += ms;
      if (replica.hasLongTail) await replica.flushIfQuiet();
      return (await checkpointIn(store))?.head.position;
    };
    await writer.submit(say("a".repeat(200_000)));
    await replica.read();
    expect(replica.hasLongTail).toBe(false);
    await writer.submit(say("b".repeat(100_000)));
    await replica.read();
    for (let count = 0; count < 3; count++) {
      await writer.submit(say("c".repeat(5000)));
      expect(await lookAfter(quietMs)).toBeUndefined();
    }
    await writer.submit(say("a trickle is no bar"));
    expect([await lookAfter(quietMs - 1), await lookAfter(1), replica.hasLongTail]).toEqual([
      undefined,
      6,
      false,
    ]);
  });

  test("a standby leaves out the replay only while the log is flushed twice between its warm-ups", async () => {
    const store = memoryStore();
    const [writer, standby] = [join(store, { checkpointBytesMin: 1 }).replica, join(store).replica];
    const worthAfter = async (flushes: number) => {
      for (let count = 0; count < flushes; count++) {
        await writer.submit(say("a"));
        await until("it is flushed", () => !writer.inUse);
      }
      const isWorth = await standby.isWorthWarming();
      if (isWorth) await standby.read();
      return isWorth;
    };
    const answers = [];
    for (const flushes of [3, 1, 2, 3, 1, 0]) answers.push(await worthAfter(flushes));
    expect(answers).toEqual([true, true, false, false, true, true]);
    expect(standby.cached.position).toBe(10);
  });

  test("a log at rest is left with few runs, and its large old one is not rewritten for that", async () => {
    const { replica } = join(memoryStore(), { checkpointBytesMin: 2 ** 30 });
    const runs = async () => (await replica.reads.latest()).reply.state.tables.get(words.name).stored.runs;
    const objectsAfter = async (chars: number) => {
      await replica.submit(say("a".repeat(chars)));
      await replica.rest();
      await replica.merged();
      return (await runs()).map(({ segments }) => segments[0].segment.object);
    };
    const [old] = await objectsAfter(5_000_000);
    for (let count = 0; count < 8; count++) {
      const objects = await objectsAfter(20_000);
      expect([objects.length <= 3, objects.at(-1)]).toEqual([true, old]);
    }
  });

  test("one of another definition is refused and left as it was", async () => {
    const { store } = await compacted();
    const before = await store.journal.read(log, 0, 0);
    const stranger = join(store, { checkpointBytesMin: 1 }, { ...machine, definition: "other" });
    expect(await stranger.replica.submit(say("a"))).toMatchObject({ reason: "unsupported" });
    expect(await store.journal.read(log, 0, 0)).toEqual(before);
  });

  test("nothing is trimmed behind one that reads back wrong", async () => {
    const store = memoryStore();
    const node = join(store, { checkpointBytesMin: 1, retainRecords: 0 });
    node.calls.get = async () => Buffer.from("[]");
    await node.replica.submit(say("a".repeat(2000)));
    await until("the checkpoint fails", () => node.events.some(({ kind }) => kind === "compactionFailed"));
    expect(await store.journal.read(log, 0, 0)).toMatchObject({ trimmedThrough: 0, checkpointPosition: 0 });
  });
});

test("a record of an unknown version stops the log at its position", async () => {
  const store = memoryStore();
  await join(store).replica.submit(say("a"));
  const { head } = await store.journal.read(log, 0, 0);
  await store.journal.append(log, head, sealEntry(head, "newer", ['{"v":2}']), { writer: "newer" });
  expect(await join(store).replica.read()).toMatchObject({
    reason: "corrupt",
    message: "the record at position 2 cannot be applied: its version is 2",
  });
});

test("a load that fails in the middle of a page keeps none of that page", async () => {
  const store = memoryStore();
  const writer = join(store).replica;
  await writer.submit(say("a"));
  await Promise.all([writer.submit(say("b")), writer.submit(say("c"))]);

  let damaged = true;
  const appending: Machine<Word> = {
    ...machine,
    *apply(state, { word }) {
      if (word === "c" && damaged) throw new Error("it was misread");
      yield state.set(words, [...state.entries(words)].length, word);
    },
  };
  const { replica, calls } = join(store, {}, appending);
  calls.read = (log, after) => store.journal.read(log, after, 1);
  expect(await replica.read()).toMatchObject({ reason: "corrupt" });
  damaged = false;
  await until("the log is served again", async () => (await replica.read()).kind === "settled");
  expect(await wordsOf(replica)).toEqual(["a", "b", "c"]);
});

test("the cache stays within its budget, and an evicted log comes back whole", async () => {
  const cache = new ReplicaCache(join(memoryStore(), { cacheBytesMax: 100_000 }).environment);
  const replicaOf = (n: number) => cache.get({ kind: "board", name: `b${n}` }, machine);
  const watched = replicaOf(0);
  watched.listen(() => {});
  for (let n = 0; n < 50; n++) {
    await replicaOf(n).submit(say(`${n}`.padEnd(10_000)));
    await until("the round has been weighed", () => n === 0 || !replicaOf(n).inUse);
    expect(cache.stats.bytes).toBeLessThanOrEqual(100_000);
  }
  expect(cache.stats.evictions).toBeGreaterThan(40);
  expect(replicaOf(0)).toBe(watched);
  expect(await wordsOf(replicaOf(1))).toEqual(["1".padEnd(10_000)]);
});

describe("a page of history that fails its checksum", () => {
  const spoilt = (store: Store, isSpoilt: (name: string) => boolean) => async (owner, name, range) => {
    const bytes = await store.objects.get(owner, name, range);
    return isSpoilt(name) ? Buffer.alloc(bytes.length) : bytes;
  };
  const isPage = (name: string) => name.endsWith(".history");
  const firstOf = ({ replica }) =>
    replica.reads.history({ after: 0, through: 1 }, (records) => taskOf(() => records?.length ?? "given up"));

  test("is given up only if it fails again while the store returns the root whole", async () => {
    const store = memoryStore();
    const node = join(store);
    await node.replica.submit(say("a"));
    await node.replica.rest();
    let reads = 0;
    node.calls.get = spoilt(store, () => reads++ === 0);
    expect(await firstOf(node)).toEqual({ kind: "settled", reply: 1 });
    node.calls.get = spoilt(store, () => true);
    expect(await firstOf(node)).toMatchObject({ kind: "refused", reason: "unavailable" });
    node.calls.get = spoilt(store, isPage);
    expect(await firstOf(node)).toEqual({ kind: "settled", reply: "given up" });
  });

  test("does not stop a node that is behind from loading the checkpoint", async () => {
    const store = memoryStore();
    const [writer, behind] = [join(store), join(store)];
    await behind.replica.submit(say("a"));
    await writer.replica.submit(say("b"));
    await writer.replica.rest();
    behind.calls.get = spoilt(store, isPage);
    expect(await wordsOf(behind.replica)).toEqual(["a", "b"]);
  });
});

describe("a checkpoint that this node knows, and that is no longer the journal's", () => {
  const inBucket = () => {
    const store = memoryStore({ installation: { id: "memory", objects: "s3://bucket" } });
    return { ...store, objects: memoryStore().objects };
  };
  const eager = { collectAfterMs: 0, blockCacheBytesMax: 1024 };
  const sayAndRest = async ({ replica }, word: string) => {
    await replica.submit(say(word));
    await replica.rest();
    await replica.merged();
  };

  test("a mark that a failover took back is not swept", async () => {
    const store = inBucket();
    const node = join(store, { ...eager, collectAfterMs: 60_000 });
    await sayAndRest(node, "a");
    await node.replica.submit(say("b"));
    const failOver = store.savepoint();
    node.environment.settings.collectAfterMs = 0;
    await node.replica.rest();
    failOver();
    // Only the look at the journal with which a rest begins fails.
    let looks = 0;
    node.calls.read = (...given) => (given[2] === 0 && looks++ === 0 ? down() : store.journal.read(...given));
    await node.replica.rest();
    expect(await wordsOf(join(store).replica)).toEqual(["a", "b"]);
  });

  test.each([
    ["its history", eager, {}],
    ["its segments", { ...eager, retainRecords: 0 }, { blockCacheBytesMax: 2 ** 20, retainRecords: 0 }],
  ])("a flush that was taken back and made again by another lends none of %s", async (_, own, others) => {
    const store = inBucket();
    const node = join(store, { ...own, collectAfterMs: 60_000, checkpointBytesMin: 300_000 });
    const long = "a".repeat(own.retainRecords === 0 ? 1 : 200_000);
    await node.replica.submit(say(long));
    const failOver = store.savepoint();
    await node.replica.rest();
    failOver();
    const other = join(store, { ...eager, ...others });
    for (let rests = 0; rests < 3; rests++) await other.replica.rest();
    await node.replica.submit(say("b".repeat(300_000)));
    await until("the node is idle", () => !node.replica.inUse);
    await other.replica.rest();
    const cold = join(store).replica;
    expect((await wordsOf(cold)).length).toBe(2);
    const history = await cold.reads.history({ after: 0, through: 1 }, (records) =>
      taskOf(() => records?.length),
    );
    expect(history).toEqual({ kind: "settled", reply: own.retainRecords === 0 ? undefined : 1 });
  });

  test("a merge that was taken back does not bring a dropped field back with the next flush", async () => {
    const store = inBucket();
    const dropping = {
      ...machine,
      apply: (state, { word }, position) =>
        taskOf(() => (word === "drop" ? state.dropField(words, "x") : state.set(words, position, word))),
    };
    const node = join(store, { ...eager, collectAfterMs: 60_000, checkpointBytesMin: 1000 }, dropping);
    await sayAndRest(node, '{"x":1}');
    let failOver: () => void;
    node.calls.commitCheckpoint = (...given) => {
      failOver = store.savepoint();
      return store.journal.commitCheckpoint(...given);
    };
    await sayAndRest(node, "drop");
    await node.replica.read();
    expect(node.events.at(-1)).toMatchObject({ kind: "merge" });
    failOver();
    // The merge that would follow must not hide what the flush committed.
    node.calls.commitCheckpoint = (log, next, replaces) =>
      node.events.at(-1).kind === "checkpoint" ? down() : store.journal.commitCheckpoint(log, next, replaces);
    await node.replica.submit(say(`{"y":"${"y".repeat(1000)}"}`));
    await until("the node is idle", () => !node.replica.inUse);
    expect((await store.journal.read(log, 0, 0)).checkpointPosition).toBe(3);
    expect((await wordsOf(join(store, {}, dropping).replica))[0]).toBe("{}");
  });
});

test.each([
  ["hangs", () => new Promise<never>(() => {})],
  ["is missing", async () => undefined],
])(
  "a block that was fetched for one request, and %s, keeps no other from a log that is opened",
  async (_, fault) => {
    const store = memoryStore();
    const count = 10_000;
    const reading: Machine<Word> = {
      ...machine,
      *apply(state, record, position) {
        if (position > count) state.get(words, 1);
        yield* machine.apply(state, record, position);
      },
    };
    const writer = join(store, { checkpointBytesMin: 1e9 }, reading).replica;
    await writer.submit((overlay) => {
      for (let n = 0; n < count; n++) overlay.emit({ v: 1, word: `${n} `.repeat(40) });
    });
    await writer.rest();
    await writer.submit(say("tail"));
    const trial = join(store, {}, reading);
    const get = vi.spyOn(store.objects, "get");
    await trial.replica.read();
    const forReplay = get.mock.calls.map((call) => JSON.stringify(call));

    const { replica, calls } = join(store, {}, reading);
    const faulty = vi.fn(fault);
    calls.get = (...call) =>
      forReplay.includes(JSON.stringify(call)) ? store.objects.get(...call) : faulty();
    replica.expect((state) => [state.needForRow(words, count)]);
    expect(await replica.read()).toMatchObject({ kind: "settled", reply: { position: count + 1 } });
    await until("the block has been asked for", () => faulty.mock.calls.length > 0);
  },
);
