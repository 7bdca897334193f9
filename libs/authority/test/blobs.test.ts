import { createHash } from "node:crypto";
import fc from "fast-check";
import { expect, test } from "vitest";
import { memoryStore } from "#journal/embedded/memory-store";
import { ObjectsUnavailable } from "#objects/object-store";
import { defaultsOf } from "#operator/settings";
import { pointerOf } from "#storage/checkpoint";
import { Resources } from "#storage/resources";
import { blobBytes, blobPlaces, blobsLeft } from "../src/blob-tables.ts";
import { realmMachine } from "../src/realm/machine.ts";
import { emitIdleRound } from "../src/realm/maintenance.ts";
import { createRealm, deleteRealm } from "../src/realm/operator.ts";
import { blobs } from "../src/realm/tables.ts";
import { RealmTransaction } from "../src/realm/transaction.ts";
import { replicaSettings } from "../src/replica/environment.ts";
import { readBlobs } from "../src/replica/read-blobs.ts";
import { Replica } from "../src/replica/replica.ts";
import { systemRuntime } from "../src/replica/runtime.ts";

const log = { kind: "realm", name: "shop" } as const;
const KiB = 1024;
const bytesOf = (key: string, length = 300) =>
  createHash("shake256", { outputLength: length }).update(key).digest();
const create = (overlay) =>
  createRealm(overlay, { realm: "shop", rootKey: "k", clockErrorMsMax: null, now: 0 });

/** A node. Its `hooks` run before the calls of those names. */
function open(shared, changed = {}) {
  const hooks = {};
  const hooked = (part, name) => ({
    ...part,
    [name]: async (...args) => (await hooks[name]?.()) ?? part[name](...args),
  });
  const store = {
    ...shared,
    journal: hooked(shared.journal, "commitCheckpoint"),
    objects: hooked(shared.objects, "get"),
  };
  const settings = { ...defaultsOf(replicaSettings), collectAfterMs: 0, ...changed };
  const observe = () => {};
  const resources = new Resources({ blockCacheBytesMax: 4096 });
  const replica = new Replica(
    { store, resources, runtime: systemRuntime, settings, observe },
    log,
    realmMachine,
  );
  const change = (keys: string[], count: (tx, key) => void, putBlobs = []) =>
    replica.submit((overlay) => {
      const tx = new RealmTransaction(overlay, { now: 0, interval: undefined });
      for (const key of keys) count(tx, key);
      tx.emit(overlay, { kind: "creation" }, { putBlobs });
    });
  return {
    replica,
    hooks,
    put: (keys: string[], length?: number) =>
      change(
        keys,
        (tx, key) => tx.count(blobs, key, 1),
        keys.map((key) => ({ key, bytes: bytesOf(key, length) })),
      ),
    free: (keys: string[]) => change(keys, (tx, key) => tx.delete(blobs, key)),
    read: async (keys: string[]) => (await readBlobs(replica, keys)).reply,
  };
}

async function realm(settings = {}) {
  const store = memoryStore();
  const node = open(store, settings);
  await node.replica.submit(create);
  const inJournal = async (keys: string[]) => (await store.blobs.get(log, keys)).filter(Boolean).length;
  return { store, node, inJournal };
}

const numbered = (count: number, prefix = "b") => Array.from({ length: count }, (_, n) => prefix + n);

test("a realm at rest keeps no blob in the journal, and a node that missed the flush still finds them", async () => {
  const { store, node, inJournal } = await realm();
  const stale = open(store);
  const keys = numbered(40);
  await node.put(keys);
  await stale.replica.read();
  expect(await inJournal(keys)).toBe(40);
  expect(await node.replica.rest()).toBe(true);
  expect(await inJournal(keys)).toBe(0);
  for (const reader of [node, stale, open(store)])
    expect(await reader.read([...keys, "unknown"])).toEqual([...keys.map((key) => bytesOf(key)), undefined]);
});

test("a blob whose object cannot be read is a refusal, and is not missing", async () => {
  const { store, node } = await realm();
  await node.put(numbered(40));
  const stale = open(store);
  await stale.replica.read();
  await node.replica.rest();
  const current = open(store);
  await current.replica.read();
  for (const reader of [stale, current]) {
    reader.hooks.get = () => Promise.reject(new ObjectsUnavailable("down"));
    expect(await readBlobs(reader.replica, ["b7"])).toMatchObject({ kind: "refused", reason: "unavailable" });
  }
});

test.each([
  ["among others", ["other"]],
  ["alone", []],
])(
  "a blob %s that is deleted and stored again during a flush survives a node that saw only the delete",
  async (_, others) => {
    const store = memoryStore();
    await open(store).replica.submit(create);
    const node = open(store, { checkpointBytesMin: 1 });
    node.hooks.commitCheckpoint = async () => {
      node.hooks.commitCheckpoint = undefined;
      await node.free(["a"]);
      await node.put(["large"], 64 * KiB);
      await open(store).put(["a"]);
    };
    // The first put makes one flush due, and the large one a second.
    await node.put(["a", ...others]);
    await expect.poll(() => node.replica.inUse).toBe(false);
    expect(node.replica.cached.state.base.position).toBeGreaterThan(2);
    expect(await open(store).read(["a"])).toEqual([bytesOf("a")]);
  },
);

test("blobs make a flush due, and count towards the realm's limit", async () => {
  const { node, inJournal } = await realm({ realmBytesMax: 1024 * KiB });
  const keys = numbered(17);
  await node.put(keys, 64 * KiB);
  await expect.poll(() => node.replica.cached.state.size(blobPlaces)).toBe(17);
  expect(await inJournal(keys)).toBe(0);
  expect(await node.put(["more"])).toMatchObject({ kind: "refused", reason: "tooLarge" });
  await node.free(keys);
  await node.replica.rest();
  expect(await node.put(["more"])).toMatchObject({ kind: "settled" });
});

test("with no flush, blobs fill the tail to its bound and no further", async () => {
  const { node } = await realm();
  node.hooks.commitCheckpoint = () => Promise.reject(new ObjectsUnavailable("down"));
  const kinds = [];
  for (const prefix of numbered(5, "batch"))
    kinds.push((await node.put(numbered(64, prefix), 64 * KiB)).kind);
  expect(kinds).toEqual(["settled", "settled", "settled", "settled", "refused"]);
});

test("more blobs than one flush takes, as format 1 can leave, go in several", async () => {
  const { store, node, inJournal } = await realm({ checkpointBytesMin: 2 ** 30 });
  const keys = numbered(420);
  await node.put(keys, 64 * KiB);
  const left = async () => pointerOf((await store.journal.read(log, 0, 0)).checkpoint).blobsLeft;
  await node.replica.rest();
  expect([await left(), await inJournal(keys)]).toEqual([36, 36]);
  await node.free(["b419"]);
  await node.replica.submit((overlay) => emitIdleRound(overlay, 0));
  await node.replica.rest();
  expect([await left(), await inJournal(keys), node.replica.cached.state.size(blobPlaces)]).toEqual([
    undefined,
    0,
    419,
  ]);
  const [early, late, freed] = await open(store).read(["b0", "b418", "b419"]);
  expect([early.equals(bytesOf("b0", 64 * KiB)), late.equals(bytesOf("b418", 64 * KiB)), freed]).toEqual([
    true,
    true,
    undefined,
  ]);
});

test("deleting a realm erases its blobs, wherever they lie", async () => {
  const { store, node, inJournal } = await realm();
  await node.put(numbered(200));
  await node.replica.rest();
  await node.put(["recent"]);
  const operator = open(store);
  expect(await operator.replica.submit((overlay) => deleteRealm(overlay, 0))).toEqual({
    kind: "settled",
    reply: true,
  });
  expect(operator.replica.cached.state.size(blobs)).toBe(0);
  expect(await inJournal(["recent"])).toBe(0);
  expect(await operator.replica.erase()).toBe(true);
  expect(await operator.read(["b0", "recent"])).toEqual([undefined, undefined]);
  const objects = await Promise.all(
    (await store.objects.list(log)).map((name) => store.objects.get(log, name)),
  );
  expect(Buffer.concat(objects).length).toBeLessThan(KiB);
});

test("through puts, deletes and flushes by racing nodes, each live blob is found and no dead one is kept", async () => {
  const keys = numbered(6);
  const some = fc.subarray(keys, { minLength: 1 });
  const kind = fc.constantFrom("put", "put", "free", "free", "rest", "start a rest", "recreate");
  const run = async (steps) => {
    const { store, inJournal } = await realm();
    const nodes = [0, 1, 2].map(() => open(store, { checkpointBytesMin: 1500 }));
    const live = new Set();
    const resting = [];
    for (const [at, kind, chosen] of steps) {
      const { replica, put, free } = nodes[at];
      if (kind === "put") {
        expect((await put(chosen)).kind).toBe("settled");
        for (const key of chosen) live.add(key);
      } else if (kind === "free") {
        expect((await free(chosen)).kind).toBe("settled");
        for (const key of chosen) live.delete(key);
      } else if (kind === "recreate") {
        await replica.submit((overlay) => deleteRealm(overlay, 0));
        await replica.submit(create);
        live.clear();
      } else if (kind === "rest") await replica.rest();
      else resting.push(replica.rest());
    }
    await Promise.all(resting);
    for (const { replica } of nodes) await replica.rest();
    const last = open(store);
    await expect.poll(() => last.replica.rest(), { interval: 1 }).toBe(true);
    expect(await last.read(keys)).toEqual(keys.map((key) => (live.has(key) ? bytesOf(key) : undefined)));
    const { state } = last.replica.cached;
    expect([
      await inJournal(keys),
      ...[blobBytes, blobPlaces, blobsLeft].map((table) => state.size(table)),
    ]).toEqual([0, live.size, live.size, 0]);
  };
  await fc.assert(
    fc.asyncProperty(fc.array(fc.tuple(fc.nat(2), kind, some), { minLength: 8, maxLength: 24 }), run),
    { seed: 15, numRuns: 30 },
  );
});
