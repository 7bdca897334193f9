import { expect, test } from "vitest";
import { backUp } from "#archive/backup";
import { move } from "#archive/move";
import { restore } from "#archive/restore";
import { restoreBoard } from "#archive/restore-board";
import { upgrade } from "#archive/upgrade";
import { verifyLog } from "#archive/verify";
import { startRedis } from "#harness/redis";
import { lacks } from "#harness/tools";
import { keyOf } from "#journal/embedded/log-state";
import { sealEntry } from "#journal/entry";
import { initJournal } from "#journal/open";
import { alter, misspell, remove } from "../damage.ts";
import {
  acme,
  keyed,
  newFile,
  newFolder,
  newObjects,
  nodeOn,
  observe,
  reading,
  rootAt,
  settingsFor,
  soundLogs,
  withStore,
} from "../sample.ts";
import { loadFolder, loadRedis, storedFile, storedLines } from "../stores.ts";

const here = (name: string) => storedFile(1, name);
const linesOf = (name: string) => storedLines(1, name);
const [{ facts, seen, sequence }] = linesOf("expected.jsonl");

async function storedFolder() {
  const url = newFolder();
  await loadFolder(url, linesOf("folder.jsonl"));
  return url;
}

async function expectUpgradedAndServed(url: string) {
  await expectSound(url);
  await upgrade(settingsFor(url), () => {});
  await expectServed(url);
}

async function expectSound(url: string) {
  expect(await soundLogs(url)).toEqual(["acme", "gone", "small", "shop"]);
}

async function expectServed(url: string, { keepsSequences = true } = {}) {
  const node = await nodeOn(url);
  expect(await observe(node, facts)).toEqual(seen);
  await node.value("acme", "mutate.insert", { rows: [{ id: "new" }] });
  if (keepsSequences) await rootAt(node, sequence).run({ fence: {} });
  await node.kill();
  await expectSound(url);

  // A drop is answered only once the stored checkpoint is replaced and the records behind it are trimmed.
  const next = await nodeOn(url);
  await next.value("acme", "board.drop", { idempotencyKey: "last" });
  await next.kill();
  await expectSound(url);
}

test("a folder of format 1 is served, written and verified", async () => {
  await expectUpgradedAndServed(await storedFolder());
});

test.skipIf(await lacks("redis-server"))("a Redis of format 1 is served, written and verified", async () => {
  const redis = await startRedis();
  await loadRedis(redis, linesOf("redis.jsonl"));
  await expectUpgradedAndServed(redis.url);
});

test("a backup of version 1 is restored, served, written and verified", async () => {
  const url = newFolder();
  await restore(here("sample.backup"), settingsFor(url));
  await expectSound(url);
  await expectServed(url, { keepsSequences: false });
});

test("a board of a backup of version 1 comes back under a new id", async () => {
  const url = newFolder();
  await initJournal(settingsFor(url));
  await withStore(url, async (store) => {
    await restoreBoard(here("sample.backup"), store, { board: "acme", as: "copy" });
    expect(await verifyLog(store, { ...acme, name: "copy" })).toHaveProperty("tally");
  });
  const node = await nodeOn(url);
  expect((await node.value("copy", "rows.get", { ids: ["k0", "k25", "k47"] })).rows).toEqual(seen.acme);
  expect((await keyed(node, "copy", "k3", facts.sentAt)).body).toEqual(seen.retried);
  await node.kill();
});

test("a store of format 1 is backed up as it is, and restored as format 2", async () => {
  const [file, url] = [newFile(), newFolder()];
  await reading(await storedFolder(), (store) => backUp(store, file));
  await restore(file, { ...settingsFor(url), objects: newObjects() });
  await expectSound(url);
  await expectServed(url, { keepsSequences: false });
});

test("a converted realm's blocks, which are still in the journal, are in its next backup", async () => {
  const [first, file, second] = [newFolder(), newFile(), newFolder()];
  await restore(here("sample.backup"), settingsFor(first));
  await withStore(first, (store) => backUp(store, file));
  await restore(file, settingsFor(second));
  await expectServed(second, { keepsSequences: false });
});

test("a store of format 1 is moved to format 2, with the history that it retained", async () => {
  const [from, url] = [await storedFolder(), newFolder()];
  const { trimmedThrough, checkpointPosition } = await reading(from, ({ journal }) =>
    journal.read(acme, 0, 0),
  );
  expect(trimmedThrough).toBeLessThan(checkpointPosition);
  await move({ from: settingsFor(from), to: { ...settingsFor(url), objects: newObjects() } });
  await withStore(url, ({ journal }) => journal.trim(acme, 48));
  await expectSound(url);
  const node = await nodeOn(url);
  expect(await node.changes("acme", trimmedThrough)).toHaveLength(48 - trimmedThrough);
  await node.kill();
  await expectServed(url);
});

test("a record of format 1 that cannot be applied stops its own log, and not a move", async () => {
  const [from, url] = [await storedFolder(), newFolder()];
  await reading(from, async ({ journal }) => {
    const { head } = await journal.read(acme, 0, 0);
    await journal.append(acme, head, sealEntry(head, "added", ['{"v":99}']), { writer: "test" });
  });
  await move({ from: settingsFor(from), to: settingsFor(url) });
  await withStore(url, async (store) => {
    expect(await store.journal.read(acme, 0, 0)).toMatchObject({
      checkpointPosition: 48,
      head: { position: 49 },
    });
    expect((await verifyLog(store, acme)).problem).toMatch(/^damaged at position 49: .*version is 99/);
  });
});

test.each([
  ["a changed chunk", 0, misspell, "its digest"],
  ["a chunk that is not JSON", 0, () => Buffer.from("["), "cannot be parsed"],
  ["a missing chunk", 1, remove, "lacks chunk 1"],
])("%s is found and placed, and stops a move", async (_, index, change, what) => {
  const url = await storedFolder();
  const { checkpoint } = await reading(url, ({ journal }) => journal.read(acme, 0, 0));
  await alter(url, keyOf("chunk", acme, checkpoint.id, index), change);
  const damage = `damaged at position ${checkpoint.head.position}: `;
  expect((await reading(url, (store) => verifyLog(store, acme))).problem).toMatch(
    new RegExp(`^${damage}.*${what}`),
  );
  await expect(move({ from: settingsFor(url), to: settingsFor(newFolder()) })).rejects.toThrow(damage);
});
