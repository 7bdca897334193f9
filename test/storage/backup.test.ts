import { randomBytes } from "node:crypto";
import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { backUp } from "#archive/backup";
import { readBackup } from "#archive/backup-file";
import { operatorReplica } from "#archive/repair";
import { restore } from "#archive/restore";
import { verifyLog } from "#archive/verify";
import { realmMachine } from "#authority/realm/machine";
import { decideMaintenance } from "#authority/realm/maintenance";
import { mistakeIn } from "#cli/mistakes";
import { Cluster, type Member } from "#harness/cluster";
import { startLoad } from "#harness/load";
import { runLakefront } from "#harness/program";
import { startRedis } from "#harness/redis";
import { lacks } from "#harness/tools";
import { Key, Signer } from "#harness/transit";
import { describeBytes, newRealm, putBlocks } from "#harness/transit-realm";
import { until } from "#harness/until";
import type { LogId } from "#journal/journal";
import { initJournal } from "#journal/open";
import type { Store } from "#journal/store";
import { header } from "#protocol/headers";
import { pointerOf } from "#storage/checkpoint";
import {
  acme,
  keyed,
  newFile,
  newFolder,
  newObjects,
  nodeOn,
  observe,
  rootAt,
  type Sample,
  settingsFor,
  shop,
  startSample,
  withStore,
} from "./sample.ts";

const lacksRedis = await lacks("redis-server");
const file = newFile();
let source: Sample;
let writtenBefore: number;
/** What the source did after the backup. */
let lost: { seq: number; lateSeq: number; sentAt: number; command: string; position: number };

beforeAll(async () => {
  source = await startSample({ objects: newObjects() });
  const { node, root, journal } = source;
  let written = 0;
  const load = startLoad(1, async (n) => {
    await node.value("busy", "mutate.insert", { rows: [{ id: `${n}` }] });
    written++;
  });
  await load.advance(30);
  writtenBefore = written;
  expect(await runLakefront(["backup", file, "--journal", journal])).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^Backed up 4 boards, 1 realm, \d+ records, \d checkpoints, 3 blocks/),
  });
  await load.stop();

  const sentAt = Date.now();
  const command = root.signCommand({ spawn: { kind: "lost", state: "" } });
  lost = {
    sentAt,
    command,
    seq: (await keyed(node, "acme", "lost", sentAt)).body.value.seq,
    lateSeq: (await keyed(node, "late", "lost", sentAt)).body.value.seq,
    position: (await root.submit(command)).body.position,
  };
});

describe.skipIf(lacksRedis)("a folder's backup, restored to Redis", () => {
  let url: string;
  let node: Member;
  let report: string;
  beforeAll(async () => {
    url = (await startRedis()).url;
    report = (await runLakefront(["restore", file, "--journal", url])).stdout;
    node = await nodeOn(url);
  });

  test("has the rows, keys, sequences and blocks, and every write accepted before the backup", async () => {
    expect(await observe(node, source.facts)).toEqual(source.seen);
    const ids = Array.from({ length: writtenBefore }, (_, n) => `${n}`);
    expect((await node.value("busy", "rows.get", { ids })).rows).toHaveLength(writtenBefore);
    expect(report).toMatch(/may be missing.*revocations may have been rewound/s);
  });

  test("issues no position twice, even on a board that the backup never knew", async () => {
    for (const [board, seq] of [
      ["acme", lost.seq],
      ["late", lost.lateSeq],
    ] as const) {
      expect((await keyed(node, board, "fresh")).body.value.seq).toBeGreaterThan(seq);
      expect(await node.value(board, "changes.read", { after: seq })).toHaveProperty("resync");
    }
    expect(await rootAt(node).position()).toBeGreaterThan(lost.position);
  });

  test("gives a stranger no way to create a realm's log by naming it", async () => {
    const stranger = new Signer(node.url, "nowhere", 0, new Key());
    expect((await stranger.command({ fence: {} })).outcome).toBe("refused");
    expect((await stranger.query({ process: 1 })).outcome).toBe("refused");
    await fetch(`${node.url}/warm`, { method: "POST", headers: { [header.realm]: "nowhere" } });
    const page = { prefix: "nowhere", after: "", limit: 1 };
    expect(await withStore(url, (store) => store.journal.list("realm", page))).toEqual([]);
  });

  test("never takes the retry of a lost write for a new one", async () => {
    for (const board of ["acme", "late"]) {
      expect((await keyed(node, board, "lost", lost.sentAt)).body.error._tag).toBe("HistoryReclaimed");
    }
    expect((await rootAt(node).post("command", lost.command)).text).toContain("HistoryReclaimed");
  });

  test("can be backed up and restored to a folder in turn, above every position again", async () => {
    const [second, folder] = [newFile(), newFolder()];
    await withStore(url, (store) => backUp(store, second));
    const { seq } = (await keyed(node, "acme", "lost again")).body.value;
    await restore(second, { ...settingsFor(folder), installation: "pinned", objects: newObjects() });
    const last = await nodeOn(folder);
    expect(await observe(last, source.facts)).toEqual(source.seen);
    expect((await keyed(last, "acme", "newest")).body.value.seq).toBeGreaterThan(seq);
    expect(await runLakefront(["verify", "--journal", folder, "--installation", "pinned"])).toMatchObject({
      code: 0,
    });
    await last.kill();
  });
});

test.skipIf(lacksRedis)(
  "a restore that was stopped serves nothing, and only its own file finishes it",
  async () => {
    const redis = await startRedis();
    const [settings, large] = [settingsFor(redis.url), newFile()];
    const wide = { kind: "board", name: "wide" } as const;
    for (const id of ["a", "b", "c"])
      await keyed(source.node, "wide", id, Date.now(), { id, text: randomBytes(525_000).toString("base64") });
    await withStore(source.journal, (store) => backUp(store, large));
    await redis.command("CONFIG", "SET", "maxmemory", Number(await redis.info("used_memory")) + 1_500_000);
    expect(await restore(large, settings).catch(mistakeIn)).toMatch(/OOM.*run this again/);
    await expect(initJournal(settings)).rejects.toThrow(/has not finished/);
    await redis.command("CONFIG", "SET", "maxmemory", 0);
    await expect(restore(file, settings)).rejects.toThrow(/part of another restore/);

    await restore(large, settings);
    await withStore(redis.url, async (store) => {
      for (const log of [acme, wide, shop]) expect(await verifyLog(store, log)).toHaveProperty("tally");
      expect((await store.journal.read(wide, 0, 0)).head.position).toBe(3);
    });
    await source.node.value("wide", "board.drop", { idempotencyKey: "drop" });
  },
);

test("a store in use is refused and goes on serving, but one that was only initialised is filled", async () => {
  const refused = await runLakefront(["restore", file, "--journal", source.journal]);
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringMatching(/^lakefront: .*in use.*\n$/) });
  expect((await keyed(source.node, "acme", "still")).body.status).toBe("ok");

  const settings = settingsFor(newFolder());
  const { installation } = await initJournal(settings);
  expect(await restore(file, settings)).toMatchObject({ installation: installation.id });
  await expect(restore(file, settings)).rejects.toThrow(/in use/);
});

test("a file that is changed, cut or extended anywhere is refused before the store is touched", async () => {
  const [whole, damaged, url] = [readFileSync(file), newFile(), newFolder()];
  const flipped = (at: number) => Buffer.from(whole.map((byte, index) => (index === at ? byte ^ 1 : byte)));
  const places = [0, 16, 19, 22, 23, 26, 27, whole.length - 1, whole.length - 33];
  for (let at = 100; at < whole.length; at += Math.floor(whole.length / 20)) places.push(at);
  const beforeTrailer = whole.lastIndexOf('{"type":"trailer"') - 8;
  const cut = [...places, beforeTrailer].map((at) => whole.subarray(0, at));
  for (const bytes of [...places.map(flipped), ...cut, Buffer.concat([whole, whole])]) {
    writeFileSync(damaged, bytes);
    await expect(restore(damaged, settingsFor(url))).rejects.toThrow(/is damaged|is not a/);
  }
  writeFileSync(damaged, flipped(17));
  await expect(restore(damaged, settingsFor(url))).rejects.toThrow(/not a backup of version 1 or 2/);
  expect(existsSync(url.slice("file:".length))).toBe(false);
});

test("a restore copies the objects to a new prefix, even where it is given the source's place", async () => {
  const { objects: prefix } = await withStore(source.journal, async ({ installation }) => installation);
  const [url, place] = [newFolder(), dirname(prefix)];
  const { stdout } = await runLakefront(["restore", file, "--journal", url, "--objects", place]);
  await withStore(url, async (store) => {
    const { objects } = store.installation;
    expect([dirname(objects), objects === prefix, stdout.includes(objects)]).toEqual([place, false, true]);
    expect(await store.ownObjects.list(acme)).toEqual([]);
    expect(await verifyLog(store, acme)).toHaveProperty("tally");
  });
});

test("a store that was initialised with a place for its objects keeps it", async () => {
  const settings = settingsFor(newFolder());
  const { installation } = await initJournal({ ...settings, objects: newObjects() });
  await expect(restore(file, { ...settings, objects: newObjects() })).rejects.toThrow(/its objects lie in/);
  await expect(restore(file, { ...settings, objects: "ftp://a" })).rejects.toThrow(/--objects must be/);
  expect(await restore(file, settings)).toMatchObject({ objects: installation.objects });
});

test("a backup is private, and replaces no file", async () => {
  expect(statSync(file).mode & 0o077).toBe(0);
  await expect(withStore(source.journal, (store) => backUp(store, file))).rejects.toThrow(/exists/);
});

test("one board comes back into a serving store under a new id, with its keys", async () => {
  const { node, journal, facts, seen } = source;
  const bring = (board: string, as: string) =>
    runLakefront(["restore", file, "--journal", journal, "--board", board, "--as", as]);
  expect((await node.value("copy", "rows.get", { ids: ["k0"] })).rows).toEqual([]);
  expect(await bring("acme", "copy")).toMatchObject({ code: 0 });

  expect((await node.value("copy", "rows.get", { ids: ["k0", "k25", "k47", "lost"] })).rows).toEqual(
    seen.acme,
  );
  expect((await keyed(node, "copy", "k3", facts.sentAt)).body).toEqual(seen.retried);
  expect((await keyed(node, "copy", "lost", lost.sentAt)).body.error._tag).toBe("HistoryReclaimed");
  expect((await keyed(node, "copy", "fresh")).body.value.seq).toBeGreaterThan(lost.seq);
  expect((await node.value("acme", "rows.get", { ids: ["lost"] })).rows).toHaveLength(1);

  const refusals = await Promise.all([
    bring("acme", "small"),
    bring("late", "other"),
    bring("gone", "other"),
  ]);
  expect(refusals.map(({ stderr }) => stderr).join("")).toMatch(/is in use.*no such board.*was dropped/s);
  await withStore(journal, async (store) => {
    expect(await verifyLog(store, { ...acme, name: "copy" })).toHaveProperty("tally");
    expect(await store.objects.list({ ...acme, name: "other" })).toEqual([]);
  });
});

/** Backs up the source with one of its calls replaced, and answers the parts of one log. */
async function partsWith(name: string, replace: (store: Store) => object) {
  const path = newFile();
  await withStore(source.journal, (store) =>
    backUp(Object.assign(Object.create(store), replace(store)), path),
  );
  const parts = [];
  let isInside = false;
  await readBackup(path, (part) => {
    if (part.type === "log") isInside = part.log.name === name;
    if (isInside) parts.push(part);
  });
  return { path, parts };
}

/** The store, with `before` run ahead of the first read of one of a board's objects of a kind. */
function pausingAt(board: string, kind: string, before: (store: Store, name: string) => Promise<void>) {
  let hasPaused = false;
  return (store: Store) => ({
    objects: {
      async get(log, name, range) {
        if (log.name === board && name.endsWith(kind) && !hasPaused) {
          hasPaused = true;
          await before(store, name);
        }
        return store.objects.get(log, name, range);
      },
    },
  });
}

test("a log whose objects are erased while it is read is begun again", async () => {
  for (let n = 0; n < 30; n++) await keyed(source.node, "erased", `k${n}`);
  const { parts } = await partsWith(
    "erased",
    pausingAt("erased", "segments", () =>
      source.node.value("erased", "board.drop", { idempotencyKey: "drop" }),
    ),
  );
  expect(parts.filter(({ type }) => type === "log")).toHaveLength(1);
  expect(pointerOf(parts[0].checkpoint).dropped).toBe(true);
});

test("entries that are trimmed while they are read are taken from the archive", async () => {
  const log = { kind: "board", name: "trimmed" } as const;
  const write = (id: string) =>
    keyed(source.node, log.name, id, Date.now(), { id, text: "x".repeat(300_000) });
  // It flushes nothing, so the tail is longer than a page.
  const patient = await new Cluster({
    journal: source.journal,
    nodeFlags: ["--checkpoint-bytes-min", "9000000"],
  }).addNode("patient");
  for (const id of "abcde") await keyed(patient, log.name, id, Date.now(), { id, text: "x".repeat(300_000) });
  await patient.kill();
  const { parts } = await partsWith(log.name, (store) => ({
    journal: {
      ...store.journal,
      async read(of, after, bytesMax) {
        if (of.name === log.name && after > 0 && (await store.journal.read(log, 0, 0)).trimmedThrough === 0) {
          await write("f");
          await until("it is flushed", async () => (await store.journal.read(log, 0, 0)).checkpoint);
          await store.journal.trim(log, 6);
        }
        return store.journal.read(of, after, bytesMax);
      },
    },
  }));
  expect(parts.map(({ type }) => type)).toEqual(["log", ...Array(5).fill("entry"), "end"]);
  expect((await withStore(source.journal, ({ journal }) => journal.read(log, 0, 0))).trimmedThrough).toBe(6);
});

/** A realm of its own with the blocks `a` and `b`, all in the journal, on a node that is slow to flush. */
async function realmWithBlocks() {
  const nodeFlags = ["--checkpoint-bytes-min", `${2 ** 30}`];
  const node = await new Cluster({ journal: source.journal, nodeFlags }).addNode("patient");
  onTestFinished(() => node.kill());
  const root = await newRealm({ journal: source.journal, url: node.url });
  await root.run({ create_resource: { resource: "files" } });
  await putBlocks(root, "files", { kept: Buffer.from("kept"), a, b });
  return { root, log: { kind: "realm", name: root.realm } as const };
}

const [a, b, replacement] = [Buffer.from("00ff80", "hex"), Buffer.from("second"), Buffer.from("third")];
const digests = [a, b, replacement].map((bytes) => describeBytes(bytes).digest);

/** Backs a realm up as if `a` had been read just before `race`, and `b` just after. Answers its restored blobs. */
async function blobsAfter(realm: LogId, race: (store: Store) => Promise<void>) {
  let hasRaced = false;
  const { path } = await partsWith(realm.name, (store) => ({
    blobs: {
      async get(log, keys) {
        const before = await store.blobs.get(log, keys);
        if (hasRaced || log.name !== realm.name) return before;
        hasRaced = true;
        await race(store);
        return before.map((blob, index) => (keys[index] === digests[1] ? undefined : blob));
      },
    },
  }));
  const folder = newFolder();
  await restore(path, settingsFor(folder));
  return withStore(folder, async (store) => {
    expect(await verifyLog(store, realm)).toHaveProperty("tally");
    return store.blobs.get(realm, digests);
  });
}

test("blocks that are collected while they are read give way to the ones that replaced them", async () => {
  const { root, log } = await realmWithBlocks();
  const restored = await blobsAfter(log, async (store) => {
    await putBlocks(root, "files", { a: null, b: replacement });
    const tomorrow = { now: Date.now() + 86_400_000, interval: undefined, oldestLease: undefined };
    await operatorReplica(store, log, realmMachine).submitTask((overlay) =>
      decideMaintenance(overlay, tomorrow),
    );
    expect(await store.blobs.get(log, digests)).toEqual([undefined, undefined, replacement]);
  });
  expect(restored).toEqual([undefined, undefined, replacement]);
});

test("blocks that are flushed while they are read are taken from the new segments", async () => {
  const { log } = await realmWithBlocks();
  const restored = await blobsAfter(log, async (store) => {
    await operatorReplica(store, log, realmMachine).rest();
    expect(await store.blobs.get(log, digests)).toEqual([undefined, undefined, undefined]);
  });
  expect(restored).toEqual([a, b, undefined]);
});
