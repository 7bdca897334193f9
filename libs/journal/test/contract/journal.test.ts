import { randomUUID } from "node:crypto";
import { expect, test } from "vitest";
import { until } from "#harness/until";
import { emptyHead, isIntact, sealEntry } from "../../src/entry.ts";
import { claimMs, readEntriesMax } from "../../src/journal.ts";
import { Writer } from "../fixtures.ts";
import { forEachStore } from "./stores.ts";

forEachStore((store) => {
  test("a log that was never written reads as empty, and is not listed for being read", async () => {
    const writer = new Writer(store());
    const empty = {
      head: emptyHead,
      trimmedThrough: 0,
      checkpointPosition: 0,
      bytesSinceCheckpoint: 0,
      entries: [],
    };
    expect(await writer.read()).toEqual(empty);
    expect(await store().journal.list("board", { prefix: writer.log.name, after: "", limit: 1 })).toEqual([]);
  });

  test("entries come back byte for byte, small and large", async () => {
    const writer = new Writer(store());
    for (const records of [["a", "b"], [""], ["żółć \u0000 😀\r"], ["x".repeat(5_000_000)]])
      await writer.add(records);
    const odd = sealEntry(writer.head, "an id\nwith % and ż", ["c"]);
    await store().journal.append(writer.log, writer.head, odd, { writer: "first" });
    const { entries } = await writer.read();
    expect(entries.map((entry) => entry.head)).toEqual([...writer.entries, odd].map((entry) => entry.head));
    expect(entries.every(isIntact)).toBe(true);
  });

  test("of appends that race for one head, exactly one is accepted and stored", async () => {
    const { log } = new Writer(store());
    const rivals = Array.from({ length: 20 }, () => new Writer(store(), log));
    const outcomes = await Promise.all(rivals.map((rival) => rival.offer()));
    expect(outcomes.filter(({ kind }) => kind === "conflict")).toHaveLength(19);
    await rivals[outcomes.findIndex(({ kind }) => kind === "accepted")].expectAllStored();
  });

  test("a head with another hash or incarnation cannot be extended", async () => {
    const writer = new Writer(store());
    const head = await writer.add();
    for (const fork of [{ hash: "f".repeat(64) }, { incarnation: 2 }, { position: 2 }]) {
      writer.head = { ...head, ...fork };
      expect(await writer.offer()).toEqual({ kind: "conflict" });
    }
    expect((await writer.read()).head).toEqual(head);
  });

  test("logs that differ in kind, in case or by a suffix are apart", async () => {
    const name = `a${randomUUID()}`;
    const boards = [name, name.toUpperCase(), `${name}:1`].map(
      (each) => ({ kind: "board", name: each }) as const,
    );
    const writers = [...boards, { kind: "realm", name } as const].map((log) => new Writer(store(), log));
    for (const writer of writers) await writer.add();
    for (const writer of writers) await writer.expectAllStored();
  });

  test("a read starts at the entry that ends after the position, and stops at about the byte bound", async () => {
    const writer = new Writer(store());
    for (let count = 0; count < 4; count++) await writer.add(["1234", "56789"]);
    const [first, second, third, fourth] = writer.entries;
    expect((await writer.read(0, 0)).entries).toEqual([]);
    expect((await writer.read(0, 1)).entries).toEqual([first]);
    expect((await writer.read(2, 20)).entries).toEqual([second, third]);
    expect((await writer.read(5)).entries).toEqual([third, fourth]);
    expect(await writer.read(8)).toMatchObject({ head: fourth.head, bytesSinceCheckpoint: 40, entries: [] });
  });

  test("positions are exact up to 2^53 - 1", async () => {
    const writer = new Writer(store());
    await writer.add();
    const position = Number.MAX_SAFE_INTEGER - 2;
    await writer.add(["jump"], {}, { incarnation: 2, position });
    await writer.checkpoint("high", await writer.add());
    await writer.add(["last"], { reclaimBelow: position + 1 });
    await writer.expectAllStored();

    const terms = { idleMs: 600_000, lifeMsMax: 600_000, perOwnerMax: 8 };
    const lease = (at: number) =>
      store().leases.open(writer.log, { owner: "o", id: "l" }, { position: at, subject: "" }, terms);
    expect(await lease(position)).toEqual({ kind: "reclaimed" });
    expect(await lease(position + 1)).toMatchObject({ lease: { position: position + 1 } });
    expect(await store().leases.oldestPosition(writer.log)).toBe(position + 1);

    await store().journal.trim(writer.log, position);
    const rest = {
      trimmedThrough: position,
      checkpointPosition: position + 1,
      entries: writer.entries.slice(2),
    };
    expect(await writer.read(position)).toMatchObject(rest);
  });

  test("blobs change with an accepted entry, removals first, and with no other", async () => {
    const writer = new Writer(store());
    const blob = (key: string, ...bytes: number[]) => ({ key, bytes: Buffer.from(bytes) });
    await writer.add(["r"], { putBlobs: [blob("a", 0, 255), blob("b", 1), blob("empty")] });
    await writer.add(["r"], { deleteBlobs: ["a", "b", "unknown"], putBlobs: [blob("a", 128)] });
    const late = await new Writer(store(), writer.log).offer(["r"], {
      deleteBlobs: ["a"],
      putBlobs: [blob("c", 1)],
    });
    expect(late).toEqual({ kind: "conflict" });
    const stored = await store().blobs.get(writer.log, ["a", "b", "c", "empty"]);
    expect(stored).toEqual([Buffer.from([128]), undefined, undefined, Buffer.alloc(0)]);
    expect(await store().blobs.get(writer.log, [])).toEqual([]);
  });

  test("blobs count towards the tail, and go with the checkpoint that takes them or an append that clears them", async () => {
    const writer = new Writer(store());
    const { log } = writer;
    const { journal, blobs } = store();
    const put = (...keys: string[]) => keys.map((key) => ({ key, bytes: Buffer.alloc(100) }));
    const stored = async () =>
      (await blobs.get(log, ["a", "b", "c"])).map((bytes) => Number(!!bytes)).join("");
    const head = await writer.add(["r"], { putBlobs: put("a", "b") });
    expect((await journal.read(log, 0, 0)).bytesSinceCheckpoint).toBe(201);
    const checkpoint = { id: "c", head, manifest: "" };
    expect([await journal.commitCheckpoint(log, checkpoint, "other", ["a"]), await stored()]).toEqual([
      false,
      "110",
    ]);
    expect([await journal.commitCheckpoint(log, checkpoint, undefined, ["a"]), await stored()]).toEqual([
      true,
      "010",
    ]);
    expect((await journal.read(log, 0, 0)).bytesSinceCheckpoint).toBe(0);
    await writer.add(["r"], { clearsBlobs: true, putBlobs: put("c") });
    expect(await stored()).toBe("001");
    await writer.add(["r"], { clearsBlobs: true });
    expect(await stored()).toBe("000");
  });

  test("a claim defers other writers until it is used, released or over", async () => {
    const holder = new Writer(store());
    await holder.add();
    const claim = () => new Writer(store(), holder.log).offer(["r"], { writer: "loser", claim: true });
    // A claim is short and runs on the store's clock, so only a sequence that fits inside it shows anything.
    const deferredThen = (next: () => Promise<unknown>) =>
      until("a sequence fits inside a claim", async () => {
        const start = performance.now();
        await claim();
        if ((await holder.offer()).kind !== "deferred") return false;
        await next();
        const outcome = await holder.offer();
        return performance.now() - start < claimMs - 2 && outcome;
      });
    expect(await deferredThen(() => holder.add(["r"], { writer: "loser" }))).toEqual({ kind: "accepted" });
    expect(await deferredThen(() => store().journal.releaseClaim(holder.log, "loser"))).toEqual({
      kind: "accepted",
    });
    await deferredThen(() => store().journal.releaseClaim(holder.log, "other"));
    await until("the claim is over", async () => (await holder.offer()).kind === "accepted");
    await holder.expectAllStored();
  });

  test("a quarantine stops appends until a new incarnation begins above every reported position", async () => {
    const writer = new Writer(store());
    const head = await writer.add();
    for (const [position, reason] of [
      [5, "first"],
      [9, "second"],
      [7, "third"],
    ] as const) {
      await store().journal.quarantine(writer.log, { ...head, position }, reason);
    }
    expect((await writer.read()).quarantine).toEqual({ reason: "first", position: 9 });
    const quarantined = { kind: "quarantined", reason: "first" };
    const lift = { liftQuarantine: true };
    expect(await writer.offer()).toEqual(quarantined);
    expect(await writer.offer(["r"], {}, { incarnation: 2, position: 10 })).toEqual(quarantined);
    expect(await writer.offer(["r"], lift, { incarnation: 2, position: 9 })).toEqual(quarantined);
    await writer.add(["r"], lift, { incarnation: 2, position: 10 });

    await store().journal.quarantine(writer.log, { ...head, position: 9 }, "a late report of the same loss");
    expect((await writer.read()).quarantine).toBeUndefined();
    await writer.add();
    await writer.expectAllStored();
  });

  test("a log that was lost whole can be quarantined, and is then listed", async () => {
    const writer = new Writer(store());
    await store().journal.quarantine(writer.log, { ...emptyHead, position: 3 }, "lost");
    expect(await writer.offer()).toEqual({ kind: "quarantined", reason: "lost" });
    const { name } = writer.log;
    expect(await store().journal.list("board", { prefix: name, after: "", limit: 9 })).toEqual([
      { name, position: 0, trimmedThrough: 0 },
    ]);
  });

  test("logs are listed in order, by prefix, a page at a time", async () => {
    const prefix = `${randomUUID()}-`;
    const names = Array.from({ length: 30 }, (_, index) => `${prefix}${index}`)
      .concat(prefix)
      .sort();
    const write = (name: string) => new Writer(store(), { kind: "realm", name }).add(["a", "b"]);
    await Promise.all([...names, prefix.slice(0, -1), `${prefix.slice(0, -1)}.`].map(write));
    const page = (after: string) => store().journal.list("realm", { prefix, after, limit: 20 });
    const listed = names.map((name) => ({ name, position: 2, trimmedThrough: 0 }));
    expect(await page("")).toEqual(listed.slice(0, 20));
    expect(await page(names[19])).toEqual(listed.slice(20));
    expect(await page(prefix)).toEqual(listed.slice(1, 21));
    expect(await store().journal.list("board", { prefix, after: "", limit: 20 })).toEqual([]);
  });

  async function logOf(count: number) {
    const writer = new Writer(store());
    const heads = [emptyHead];
    for (let index = 0; index < count; index++) {
      writer.entries.push(sealEntry(heads[index], `${index}`, ["0123456789"]));
      heads.push(writer.entries[index].head);
    }
    // Sent together they share their fsyncs. Any that overtake are conflicts, and go in the next round.
    await until("the log is written", async () => {
      const options = { writer: "first" };
      await Promise.all(
        writer.entries.map((entry, at) => store().journal.append(writer.log, heads[at], entry, options)),
      );
      writer.head = (await writer.read(0, 0)).head;
      return writer.head.position === count;
    });
    return writer;
  }

  const forks = [{ hash: "f".repeat(64) }, { incarnation: 2 }, { position: 4 }];

  test("a checkpoint is committed only with a head that the log had, and is then read and listed", async () => {
    const writer = await logOf(3);
    const { log } = writer;
    const checkpoint = { id: "c", head: writer.entries[1].head, manifest: '{"id":"other"}' };
    for (const fork of forks) {
      const forked = { ...checkpoint, head: { ...checkpoint.head, ...fork } };
      expect(await store().journal.commitCheckpoint(log, forked, undefined)).toBe(false);
    }
    expect(await store().journal.commitCheckpoint(log, checkpoint, "absent")).toBe(false);
    expect((await writer.read()).checkpoint).toBeUndefined();

    expect(await store().journal.commitCheckpoint(log, checkpoint, undefined)).toBe(true);
    expect(await writer.read()).toMatchObject({
      checkpoint,
      checkpointPosition: 2,
      bytesSinceCheckpoint: 10,
    });
    expect(await store().journal.list("board", { prefix: log.name, after: "", limit: 2 })).toEqual([
      { name: log.name, position: 3, trimmedThrough: 0, checkpoint },
    ]);
  });

  test("a checkpoint replaces only the one that it names, and never goes back, so a late copy changes nothing", async () => {
    const writer = await logOf(3);
    const commit = (id: string, position: number, replaces?: string, fork = {}) => {
      const head = { ...writer.entries[position - 1].head, ...fork };
      return store().journal.commitCheckpoint(writer.log, { id, head, manifest: "f".repeat(64) }, replaces);
    };
    expect(await commit("a", 2)).toBe(true);
    expect([await commit("b", 3), await commit("b", 3, "other"), await commit("b", 1, "a")]).toEqual([
      false,
      false,
      false,
    ]);
    await store().journal.trim(writer.log, 2);
    for (const fork of forks) expect(await commit("b", 2, "a", fork)).toBe(false);
    expect(await commit("b", 2, "a")).toBe(true);
    expect([await commit("a", 2), await commit("b", 2, "a")]).toEqual([false, false]);
    expect(await writer.read()).toMatchObject({ checkpoint: { id: "b" }, bytesSinceCheckpoint: 10 });

    const rivals = ["c", "d", "e"];
    const results = await Promise.all(rivals.map((id) => commit(id, 3, "b")));
    expect(rivals.filter((_, at) => results[at])).toEqual([(await writer.read()).checkpoint?.id]);
  });

  test("a commit or a trim of a log that does not exist stores nothing", async () => {
    const { log } = new Writer(store());
    expect(
      await store().journal.commitCheckpoint(log, { id: "c", head: emptyHead, manifest: "" }, undefined),
    ).toBe(false);
    await store().journal.trim(log, 9);
    expect(await store().journal.read(log, 0, 0)).toEqual(await new Writer(store()).read());
  });

  test("trimming every entry keeps all else that is known of a log", async () => {
    const writer = new Writer(store());
    await writer.checkpoint("c", await writer.add(["r"], { reclaimBelow: 1 }));
    await store().journal.quarantine(writer.log, writer.head, "lost");
    const before = await writer.read();
    await store().journal.trim(writer.log, 1);
    expect(await writer.read()).toEqual({ ...before, trimmedThrough: 1, entries: [] });
    const terms = { idleMs: 600_000, lifeMsMax: 600_000, perOwnerMax: 8 };
    const lease = await store().leases.open(
      writer.log,
      { owner: "o", id: "l" },
      { position: 0, subject: "" },
      terms,
    );
    expect(lease).toEqual({ kind: "reclaimed" });
  });

  test.each([
    ["nothing, through 0", 0, 0],
    ["what it is asked to", 3, 3],
    ["nothing past the checkpoint", 7, 5],
  ])("trimming removes %s", async (_, through, trimmedThrough) => {
    const writer = await logOf(7);
    await writer.checkpoint("c", writer.entries[4].head);
    await store().journal.trim(writer.log, through);
    const entries = writer.entries.slice(trimmedThrough);
    expect(await writer.read(trimmedThrough)).toMatchObject({
      trimmedThrough,
      entries,
      bytesSinceCheckpoint: 20,
    });
    if (trimmedThrough > 0) expect((await writer.read(trimmedThrough - 1)).entries).toEqual([]);
  });

  test("a long log is read in bounded steps, and trimmed to the end once it has a checkpoint", async () => {
    const writer = await logOf(readEntriesMax + 1);
    await store().journal.trim(writer.log, writer.head.position);
    expect((await writer.read()).entries).toEqual(writer.entries.slice(0, -1));
    await writer.checkpoint("c");
    await store().journal.trim(writer.log, writer.head.position);
    expect(await writer.read()).toMatchObject({
      head: writer.head,
      trimmedThrough: writer.head.position,
      entries: [],
    });
    await writer.add();
  });
});
