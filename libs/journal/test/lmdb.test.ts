import { execFileSync } from "node:child_process";
import { existsSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { open as openLmdb } from "lmdb";
import { expect, onTestFinished, test, vi } from "vitest";
import { Program, scratchFolder } from "#harness/program";
import { until } from "#harness/until";
import { LmdbTable } from "../src/embedded/lmdb-table.ts";
import { keyOf } from "../src/embedded/log-state.ts";
import { type Entry, emptyHead, isIntact } from "../src/entry.ts";
import { initJournal } from "../src/open.ts";
import { failure, initAndOpen, newFolder, open, settingsFor, Writer, writerProgram } from "./fixtures.ts";

function startWriter(...args: string[]) {
  return new Program(process.execPath, [
    "--import",
    "tsx",
    join(import.meta.dirname, "lmdb-writer.ts"),
    ...args,
  ]);
}

test("processes that share a log and are killed lose no accepted entry and fork nothing", async () => {
  const url = `file:${scratchFolder()}`;
  const store = await initAndOpen(url);
  const writers = [startWriter(url), startWriter(url), startWriter(url)];
  const acceptedBy = (writer: Program) => writer.stdout.split("\n").slice(0, -1);
  for (const writer of writers) await writer.ready("it writes", () => acceptedBy(writer).length > 0);
  for (const writer of writers) {
    const before = acceptedBy(writer).length;
    await writer.ready("it writes more", () => acceptedBy(writer).length > before + 5);
    await writer.kill();
  }

  const entries: Entry[] = [];
  for (;;) {
    const read = await store.journal.read({ kind: "board", name: "shared" }, entries.length, 1 << 20);
    entries.push(...read.entries);
    if (entries.length >= read.head.position) break;
  }
  expect(entries.every(isIntact)).toBe(true);
  const hashes = [emptyHead.hash, ...entries.map((entry) => entry.head.hash)];
  expect(entries.map((entry) => entry.previous)).toEqual(hashes.slice(0, -1));
  const stored = new Set(entries.map((entry) => entry.id));
  expect(stored.size).toBe(entries.length);
  expect(writers.flatMap(acceptedBy).filter((id) => !stored.has(id))).toEqual([]);
});

test("behind a frozen writer reads go on, and an append that was refused never lands", async () => {
  const url = `file:${scratchFolder()}`;
  await initJournal(settingsFor(url));
  const writer = new Writer(await open(url, { journalTimeoutMs: 200 }));
  const holder = startWriter(url, "hold");
  await holder.ready("it holds the write lock", () => holder.stdout.includes("holding"));
  expect(await writer.offer()).toEqual(failure("refused", /no write for 200 ms/));
  expect((await writer.read()).head).toEqual(emptyHead);

  await holder.kill();
  await until("the lock is free", async () => (await new Writer(writer.store).offer()).kind === "accepted");
  expect((await writer.read()).head).toEqual(emptyHead);
});

test("a writer process that has frozen is killed and replaced, and its append is uncertain", async () => {
  const writer = new Writer(await open(await newFolder(), { writerProgram }));
  await writer.add();
  const children = execFileSync("ps", ["-A", "-ww", "-o", "pid=,ppid=,args="], { encoding: "utf8" });
  const pid = Number(new RegExp(`^ *(\\d+) +${process.pid} .*journal-writer`, "m").exec(children)?.[1]);
  process.kill(pid, "SIGSTOP");

  vi.useFakeTimers({ toFake: ["setTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const outcome = writer.offer();
  vi.runOnlyPendingTimers();
  vi.useRealTimers();
  expect(await outcome).toEqual(failure("uncertain", /does not answer/));
  await until("another writer takes appends", async () => (await writer.offer()).kind === "accepted");
  await writer.expectAllStored();
});

test("a folder that is deleted while open takes no more writes", async () => {
  const folder = scratchFolder();
  const writer = new Writer(await initAndOpen(`file:${folder}`));
  await writer.add();
  rmSync(folder, { recursive: true });
  expect(await writer.offer()).toEqual(failure("refused", /deleted or replaced/));
  await expect(writer.store.ping()).rejects.toThrow(/deleted or replaced/);
});

test("opening a missing folder does not create it", async () => {
  const folder = join(scratchFolder(), "typo");
  await expect(open(`file:${folder}`)).rejects.toThrow(/no installation/);
  expect(existsSync(folder)).toBe(false);
});

test.each([
  ["another program's data", ["their", "key"], /no Lakefront marker/],
  ["a later format", ["marker", "installation"], /format is not 1/],
])("a folder with %s is refused", async (_, key, message) => {
  const path = scratchFolder();
  const database = openLmdb({ path });
  await database.put(key, '{"format":3}');
  await database.close();
  await expect(initJournal(settingsFor(`file:${path}`))).rejects.toThrow(message);
});

test("a data file that is not LMDB is refused", async () => {
  const folder = scratchFolder();
  writeFileSync(join(folder, "data.mdb"), "not a database".repeat(1_000));
  await expect(open(`file:${folder}`)).rejects.toMatchObject({ name: "OperatorError" });
});

test("a flush that was under way does not hide that a log's head has been removed", async () => {
  const url = await newFolder();
  const writer = new Writer(await open(url));
  const head = await writer.add();
  const table = new LmdbTable(url.slice("file:".length), 60_000);
  await table.write((transaction) => transaction.remove(keyOf("log", writer.log)));
  await table.close();
  const checkpoint = { id: "late", head, manifest: "" };
  expect(await writer.store.journal.commitCheckpoint(writer.log, checkpoint, undefined)).toBe(false);
  expect((await writer.read()).quarantine).toBeDefined();
});

test("no commit is lost when a process that opens the folder sets the id of the last one back", async () => {
  const folder = scratchFolder();
  const table = new LmdbTable(folder, 30_000);
  onTestFinished(() => table.close());
  const put = (key: string) => table.write((transaction) => transaction.put([key], key));
  await put("a");
  await put("b");
  // What an opening does if it read the id before the last commit. To close the lock file here would drop this process's locks.
  const rewind = `const fs = require("node:fs"), file = fs.openSync(process.argv[1], "r+"), id = Buffer.alloc(8);
    fs.readSync(file, id, 0, 8, 8);
    id.writeBigUInt64LE(id.readBigUInt64LE() - 1n);
    fs.writeSync(file, id, 0, 8, 8);`;
  execFileSync(process.execPath, ["-e", rewind, join(folder, "lock.mdb")]);
  const stored = () => table.read((view) => Array.from(view.from([]), ({ value }) => value));
  expect(stored()).toEqual(["a"]);
  await Promise.all(["c", "d", "e"].map(put));
  expect(stored()).toEqual(["a", "b", "c", "d", "e"]);
});
