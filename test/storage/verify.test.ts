import { cpSync, existsSync } from "node:fs";
import { crc32 } from "node:zlib";
import { beforeAll, describe, expect, test } from "vitest";
import { commandStorage, firstCheckpoint } from "#archive/log-storage";
import { move } from "#archive/move";
import { operatorReplica } from "#archive/repair";
import { restore } from "#archive/restore";
import { verifyLog } from "#archive/verify";
import { realmMachine } from "#authority/realm/machine";
import { Cluster } from "#harness/cluster";
import { runLakefront, scratchFolder } from "#harness/program";
import { startRedis } from "#harness/redis";
import { lacks } from "#harness/tools";
import { describeBytes, putBlocks } from "#harness/transit-realm";
import { keyOf } from "#journal/embedded/log-state";
import { type Entry, partsOf, recordsOf, sealEntry, withNote } from "#journal/entry";
import type { Checkpoint, LogId } from "#journal/journal";
import { keysOf } from "#journal/redis/format";
import type { Store } from "#journal/store";
import { emptyManifest } from "#state/manifest";
import { pad } from "#state/padding";
import { writeRows } from "#state/segment-writer";
import { weighRow } from "#state/table";
import { Archiver, readPage } from "#storage/archive";
import type { Root } from "#storage/checkpoint";
import { Upload } from "#storage/log-objects";
import { alter, flip, forgeRoot, misspell, remove, rootOf } from "./damage.ts";
import { acme, newFile, newFolder, settingsFor, shop, startSample, withStore } from "./sample.ts";

const small = { kind: "board", name: "small" } as const;
/** It is in the journal. */
const block = describeBytes(Buffer.from("last")).digest;
const flushedBlock = describeBytes(Buffer.from("00ff80", "hex")).digest;
let original: string;
let checkpoint: Checkpoint;
let stored: Awaited<ReturnType<typeof rootOf>>;
let firstKept: number;
let realmHead: number;
let commands: number;

beforeAll(async () => {
  const { journal, node, root } = await startSample();
  await node.stop();
  await withStore(journal, (store) => operatorReplica(store, shop, realmMachine).rest());
  const patient = await new Cluster({ journal, nodeFlags: ["--drain-grace-ms", "0"] }).addNode("patient");
  await putBlocks(root.at(patient), "files", { c: Buffer.from("last") });
  await patient.stop();
  original = journal;
  commands = root.used.sequence;
  await withStore(journal, async (store) => {
    stored = await rootOf(store, acme);
    checkpoint = stored.checkpoint;
    firstKept = (await store.journal.read(acme, 0, 0)).trimmedThrough + 1;
    realmHead = (await store.journal.read(shop, 0, 0)).head.position;
  });
});

function copy() {
  const folder = scratchFolder();
  cpSync(original.slice("file:".length), folder, { recursive: true });
  return `file:${folder}`;
}

const misspellEntry = (entry: Entry) => ({ ...entry, payload: misspell(entry.payload) });
const resealed = (entry: Entry) =>
  sealEntry({ ...entry.head, position: entry.first - 1, hash: entry.previous }, "other", recordsOf(entry));

const rowsIn = ({ manifest }: Root) =>
  manifest.runs.flatMap(({ segments }) => segments).find(({ table }) => table === "rows:items");
/** An object of the sample fits in one row. */
const pieceOf = (object: string) => keyOf("piece", acme, object, 0);

async function problemOf(url: string, log: LogId) {
  return (await withStore(url, (store) => verifyLog(store, log))).problem;
}

/** Appends a record whose hashes are all in order. */
async function appendTo(store: Store, log: LogId, record: string) {
  const { head } = await store.journal.read(log, 0, 0);
  await store.journal.append(log, head, sealEntry(head, "added", [record]), { writer: "test" });
}

test("a sound journal passes, with every command's signature checked", async () => {
  const { code, stdout } = await runLakefront(["verify", "--journal", original]);
  expect(stdout).toMatch(
    new RegExp(`^Verified 3 boards, 1 realm, .* 4 blocks, \\d+ objects; signatures checked: ${commands}\n$`),
  );
  expect(code).toBe(0);
});

test.each<[string, () => [key: unknown, change: (value) => unknown, position: number, what: string]]>([
  ["a changed record", () => [keyOf("entry", acme, 47), misspellEntry, 47, "does not match its hash"]],
  [
    "a changed record behind the checkpoint",
    () => [keyOf("entry", acme, firstKept), misspellEntry, firstKept, "its hash"],
  ],
  ["a missing entry", () => [keyOf("entry", acme, 46), remove, 46, "breaks off"]],
  ["a missing oldest entry", () => [keyOf("entry", acme, firstKept), remove, firstKept, "breaks off"]],
  ["a missing last entry", () => [keyOf("entry", acme, 48), remove, 48, "is missing"]],
  ["an entry of another history", () => [keyOf("entry", small, 1), resealed, 2, "breaks off"]],
  ["a head of another history", () => [keyOf("entry", small, 3), resealed, 3, "head is not"]],
  [
    "a changed root",
    () => [
      pieceOf(stored.pointer.root[0]),
      flip(9),
      checkpoint.head.position,
      "root does not match its checksum",
    ],
  ],
  [
    "a missing root",
    () => [pieceOf(stored.pointer.root[0]), remove, checkpoint.head.position, "root is missing"],
  ],
  [
    "a changed block of rows",
    () => {
      const { object, offset } = rowsIn(stored.root);
      return [
        pieceOf(object),
        flip(offset + 1),
        checkpoint.head.position,
        `${object} does not match its checksum`,
      ];
    },
  ],
  [
    "a changed index",
    () => {
      const { object, offset, length } = rowsIn(stored.root);
      return [
        pieceOf(object),
        flip(offset + length - 1),
        checkpoint.head.position,
        `${object} does not match its checksum`,
      ];
    },
  ],
  [
    "missing segments",
    () => [pieceOf(rowsIn(stored.root).object), remove, checkpoint.head.position, "segments is missing"],
  ],
  [
    "a changed page of history",
    () => {
      const [{ object, after }] = stored.root.history;
      return [pieceOf(object), flip(9), after + 1, "history does not match its checksum"];
    },
  ],
  [
    "a missing page of history",
    () => {
      const [{ object, after }] = stored.root.history;
      return [pieceOf(object), remove, after + 1, "history is missing"];
    },
  ],
  [
    "a pointer that names no root",
    () => [
      keyOf("checkpoint", acme),
      (found) => ({ ...found, manifest: '{"version":3}' }),
      checkpoint.head.position,
      "cannot be parsed",
    ],
  ],
  [
    "a missing checkpoint",
    () => [keyOf("checkpoint", acme), remove, checkpoint.head.position, "checkpoint is missing"],
  ],
  [
    "a checkpoint of a later format",
    () => [
      keyOf("checkpoint", acme),
      (found) => ({ ...found, manifest: '{"version":4}' }),
      checkpoint.head.position,
      "of format 4",
    ],
  ],
  [
    "a changed block",
    () => [keyOf("blob", shop, block), misspell, realmHead, `block ${block} does not match`],
  ],
  ["a missing block", () => [keyOf("blob", shop, block), remove, realmHead, `block ${block} is missing`]],
])("%s is found and placed", async (_, damage) => {
  const [key, change, position, what] = damage();
  const url = copy();
  await alter(url, key, change);
  const problem = await problemOf(url, { kind: key[1], name: key[2] });
  expect(problem).toMatch(new RegExp(`^damaged at position ${position}: .*${what}`));
});

test.each([
  [
    "a forged command",
    (record: string) => record.replace('"kind":"till"', '"kind":"safe"'),
    shop,
    "its signature",
  ],
  [
    "a signature cut short",
    (record: string) => record.replace(/"signature":"../, '"signature":"'),
    shop,
    "its signature",
  ],
  ["another realm's command", (record: string) => record, { ...shop, name: "other" }, "another realm"],
  ["a record of a later version", () => '{"v":2}', small, "version is 2"],
])("%s is found although its hashes are in order", async (_, forge, log, what) => {
  const url = copy();
  const position = await withStore(url, async (store) => {
    const entries = await readPage(commandStorage(store, shop), (await rootOf(store, shop)).root.history[0]);
    const spawn = entries.flatMap(recordsOf).find((record) => record.includes('"till"'));
    await appendTo(store, log, forge(spawn));
    return (await store.journal.read(log, 0, 0)).head.position;
  });
  expect(await problemOf(url, log)).toMatch(new RegExp(`^damaged at position ${position}: .*${what}`));
});

test("a well-formed checkpoint that disagrees with its history is found", async () => {
  const url = copy();
  await withStore(url, async (store) => {
    const { head } = await store.journal.read(small, 0, 0);
    const contents = { manifest: { ...emptyManifest, position: 3 }, history: [], summary: {} };
    const empty = await firstCheckpoint(new Upload(commandStorage(store, small), 0), head, contents);
    await store.journal.commitCheckpoint(small, empty, undefined);
  });
  expect(await problemOf(url, small)).toMatch(/^damaged at position 3: the checkpoint is not what/);
});

/** Puts rows of these keys in the place of a segment. `spoil` may change its bytes, behind its last block. */
const segmentOf = (keys: string[], spoil?: (index: Buffer) => void) => async (root: Root, upload: Upload) => {
  const { bytes, ...described } = writeRows({ keys, values: keys.map(() => "{}"), blockBytes: 1024 });
  const index = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).subarray(-described.index[0]);
  spoil?.(index);
  described.index[2] = crc32(index);
  const object = await upload.put("segments", Buffer.from(bytes));
  Object.assign(rowsIn(root), described, { object, offset: 0, length: bytes.length });
};
const listedRows = ({ manifest }: Root) => manifest.tables.find(({ name }) => name === "rows:items");

test.each<[string, Parameters<typeof forgeRoot>[2], string]>([
  ["keys out of order", segmentOf(["a", "c", "b", "d"]), "whose keys are out of order"],
  ["a key twice", segmentOf(["a", "b", "b"]), "whose keys are out of order"],
  [
    "a filter that hides rows",
    segmentOf(["a", "b"], (index) => index.fill(0, index.length - 5)),
    "filter lacks",
  ],
  [
    "an index that hides rows",
    segmentOf(["a", "b"], (index) => index.write("a", index.indexOf("b"))),
    "index does not describe",
  ],
  ["a segment's wrong range", (root) => (rowsIn(root).first = "k99"), "another range of keys"],
  ["a segment's wrong count", (root) => rowsIn(root).deleted++, "another number of rows"],
  [
    "segments that overlap",
    (root) => root.manifest.runs[0].segments.push(rowsIn(root)),
    "segments that are out of order",
  ],
  ["a lost run", (root) => root.manifest.runs.shift(), "rows, but the manifest says"],
  ["a table's wrong count", (root) => listedRows(root).count++, "rows:items has \\d+ rows, but"],
  ["a table's wrong size", (root) => listedRows(root).bytes++, "rows:items has \\d+ bytes, but"],
  ["a gap that hides rows", (root) => (listedRows(root).gaps = [[null, "k2"]]), "has a row where"],
  ["a manifest of another position", (root) => root.manifest.position--, "is of another position"],
  ["a wrong summary", (_, __, summary) => (summary.dropped = true), "summary is not"],
])("a root with %s is found although its checksums are in order", async (_, forge, what) => {
  const url = copy();
  await forgeRoot(url, acme, forge);
  expect(await problemOf(url, acme)).toMatch(
    new RegExp(`^damaged at position ${checkpoint.head.position}: .*${what}`),
  );
});

/** Archives other entries in the place of those that the root has. */
const historyOf = (change: (entries: Entry[]) => Entry[]) => async (root: Root, upload: Upload) => {
  const pages = await Promise.all(root.history.map((page) => readPage(upload.storage, page)));
  const all = { records: Infinity, bytes: Infinity, eraseThrough: 0 };
  const archiver = new Archiver(upload, [], { from: 0, through: root.manifest.position }, all);
  for (const entry of change(pages.flat())) await archiver.add(entry);
  root.history = await archiver.finish();
};

test.each<[string, Parameters<typeof forgeRoot>[2], (first: number, last: number) => string]>([
  [
    "a changed record",
    historyOf((all) => all.with(1, misspellEntry(all[1]))),
    (first) => `${first + 1}: .*its hash`,
  ],
  ["a missing entry", historyOf((all) => all.toSpliced(1, 1)), (first) => `${first + 1}: .*breaks off`],
  ["an early end", historyOf((all) => all.slice(0, -1)), (_, last) => `${last}: .*does not lead to`],
  [
    "another last entry",
    historyOf((all) => all.with(-1, resealed(all.at(-1)))),
    (_, last) => `${last}: .*does not lead to`,
  ],
  [
    "a page's wrong range",
    (root) => root.history[0].after--,
    (first) => `${first - 1}: .*other entries than`,
  ],
])("an archive with %s is found although its checksums are in order", async (_, forge, what) => {
  const url = copy();
  await forgeRoot(url, acme, forge);
  const expected = what(stored.root.history[0].after + 1, checkpoint.head.position);
  expect(await problemOf(url, acme)).toMatch(new RegExp(`^damaged at position ${expected}`));
});

/** Lists tables of blobs that have only these rows. */
function listBlobs({ manifest }: Root, tables: Record<string, [string, unknown][]>) {
  for (const run of manifest.runs) run.segments = run.segments.filter(({ table }) => !(table in tables));
  manifest.tables = manifest.tables.filter(({ name }) => !(name in tables));
  for (const [name, rows] of Object.entries(tables)) {
    const bytes = rows.reduce((sum, row) => sum + weighRow(...row), 0);
    manifest.tables.push({ name, rows, bytes, count: rows.length, writtenAt: 1 });
  }
}

test.each<[string, Record<string, [string, unknown][]>, string]>([
  [
    "changed",
    { blobBytes: [[pad(1) + flushedBlock, "AAAA"]] },
    `block ${flushedBlock} does not match its digest`,
  ],
  ["misplaced", { blobBytes: [[pad(1) + flushedBlock, "AP+A"]] }, `block ${flushedBlock} does not lie where`],
  ["gone from its place", { blobBytes: [] }, "places has blocks that are missing"],
  ["gone without a trace", { blobBytes: [], blobPlaces: [] }, "block \\w+ is missing"],
])("a flushed block that is %s is found although the checksums are in order", async (_, tables, what) => {
  const url = copy();
  await forgeRoot(url, shop, (root) => listBlobs(root, tables));
  expect(await problemOf(url, shop)).toMatch(new RegExp(what));
});

test("a history that has left the journal still has its signatures checked, and the checkpoint held to it", async () => {
  const url = copy();
  const before = await withStore(url, async (store) => {
    const { signatures } = await verifyLog(store, shop);
    await store.journal.trim(shop, realmHead);
    expect((await store.journal.read(shop, 0, 0)).trimmedThrough).toBeGreaterThan(0);
    return signatures;
  });
  expect([before, (await withStore(url, (store) => verifyLog(store, shop))).signatures]).toEqual([
    commands,
    commands,
  ]);
  await forgeRoot(url, shop, ({ manifest }) => {
    const listed = manifest.tables.find(({ name }) => name === "principals");
    manifest.tables.splice(manifest.tables.indexOf(listed), 1);
    expect(listed.count).toBe(1);
  });
  expect(await problemOf(url, shop)).toMatch(/the checkpoint is not what the records before it lead to/);
});

test.each([
  [
    "a wrong count",
    (note) => note.map(([name, count, bytes]) => [name, count + Number(name === "rows:items"), bytes]),
  ],
  ["a table left out", (note) => note.filter(([name]) => name !== "rows:items")],
])("an entry whose note has %s is found although its hashes are in order", async (_, forge) => {
  const url = copy();
  await withStore(url, async (store) => {
    const { entries } = await store.journal.read(small, 0, 1 << 20);
    const note = forge(JSON.parse(partsOf(entries[0]).note));
    await appendTo(store, { ...small, name: "forged" }, withNote(note, recordsOf(entries[0])[0]));
  });
  expect(await problemOf(url, { ...small, name: "forged" })).toMatch(
    /^damaged at position 1: .*wrong totals for the table rows:items/,
  );
});

test("the first damage of each log is named, the status is 1, and no backup hides it", async () => {
  const [url, file] = [copy(), newFile()];
  await alter(url, pieceOf(rowsIn(stored.root).object), flip(rowsIn(stored.root).offset));
  await alter(url, keyOf("entry", acme, firstKept + 1), misspellEntry);
  await alter(url, keyOf("entry", small, 1), misspellEntry);
  expect(await runLakefront(["verify", "--journal", url])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(
      `^board acme: damaged at position ${firstKept + 1}: .*\nboard small: damaged at position 1: `,
    ),
    stderr: "lakefront: verification failed for board acme and 1 more\n",
  });

  expect((await runLakefront(["backup", file, "--journal", url])).stderr).toMatch(/board acme is damaged/);
  expect([existsSync(file), existsSync(`${file}.partial`)]).toEqual([false, false]);
  expect((await runLakefront(["backup", file, "--journal", url, "--skip-damaged"])).code).toBe(1);
  const { omitted, tally } = await restore(file, settingsFor(newFolder()));
  expect(omitted.map(({ log }) => log.name)).toEqual(["acme", "small"]);
  expect(`${tally}`).toMatch(/^1 board, 1 realm/);
});

describe.skipIf(await lacks("redis-server"))("in Redis", () => {
  test("a garbled entry, a lost index and a garbled checkpoint are found and placed", async () => {
    const redis = await startRedis();
    await move({ from: settingsFor(copy()), to: settingsFor(redis.url) });
    await redis.command("HSET", keysOf(small).log, "2", "garbage");
    await redis.command("DEL", keysOf(shop).index);
    await redis.command("HSET", keysOf(acme).log, "checkpoint", "{");
    expect(await problemOf(redis.url, small)).toMatch(/^damaged at position 2: /);
    expect(await problemOf(redis.url, shop)).toMatch(/^damaged at position \d+: .*was removed/);
    expect(await problemOf(redis.url, acme)).toMatch(`damaged at position ${checkpoint.head.position}: `);
  });
});
