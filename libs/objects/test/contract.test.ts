import { randomBytes, randomUUID } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { scratchFolder } from "#harness/program";
import { startS3 } from "#harness/s3";
import { lacks } from "#harness/tools";
import { forEachStore } from "../../journal/test/contract/stores.ts";
import { movingObjects } from "../src/moving.ts";
import type { ObjectStore } from "../src/object-store.ts";
import { createPrefix, openObjects, probeObjects } from "../src/open.ts";

const newOwner = () => ({ kind: "board", name: `b${randomUUID().replaceAll("-", "")}` });
const MiB = 2 ** 20;

/** What every store of objects must pass. */
function objectsContract(objects: () => ObjectStore) {
  const small = Buffer.from([0, 255, 10]);

  test("objects come back byte for byte, and a missing one is undefined", async () => {
    const owner = newOwner();
    const stored = { "1": small, "1.a-b": randomBytes(MiB), "2": randomBytes(5 * MiB + 1) };
    expect(await objects().get(owner, "1")).toBeUndefined();
    for (const [name, bytes] of Object.entries(stored)) await objects().put(owner, name, bytes);
    for (const [name, bytes] of Object.entries(stored))
      expect((await objects().get(owner, name))?.equals(bytes)).toBe(true);
    expect(await objects().get(owner, "1.a")).toBeUndefined();
    expect(await objects().get(owner, "1.a", { offset: 0, length: 1 })).toBeUndefined();
  });

  test("a range is exact, and is cut short at the object's end", async () => {
    const [owner, bytes] = [newOwner(), randomBytes(2 * MiB + 7)];
    await objects().put(owner, "1", bytes);
    for (const offset of [0, 61_439, MiB - 1, MiB, bytes.length - 1, bytes.length, 3 * MiB]) {
      for (const length of [1, 2, MiB, 4 * MiB]) {
        const part = await objects().get(owner, "1", { offset, length });
        expect(part?.equals(bytes.subarray(offset, offset + length)), `${length} at ${offset}`).toBe(true);
      }
    }
  });

  test("an object that is being put, even twice at once, is absent or whole", async () => {
    const [owner, bytes] = [newOwner(), randomBytes(3 * MiB)];
    let isStored = false;
    const puts = Promise.all([1, 2].map(() => objects().put(owner, "1", bytes))).finally(() => {
      isStored = true;
    });
    while (!isStored) {
      expect((await objects().get(owner, "1"))?.equals(bytes)).not.toBe(false);
      await new Promise(setImmediate);
    }
    await puts;
    expect((await objects().get(owner, "1"))?.equals(bytes)).toBe(true);
  });

  test("a put and a delete can each be repeated, and a delete takes only what it names", async () => {
    const owner = newOwner();
    expect(await objects().list(owner)).toEqual([]);
    await objects().delete(owner, ["1"]);
    for (const name of ["1", "1", "1.1", "11"]) await objects().put(owner, name, small);
    for (const names of [["1", "2"], ["1"], []]) await objects().delete(owner, names);
    expect((await objects().list(owner)).sort()).toEqual(["1.1", "11"]);
    expect(await objects().get(owner, "1")).toBeUndefined();
    expect(await objects().get(owner, "1.1")).toEqual(small);
  });

  test("no log reads, lists or deletes another's objects, however alike their names", async () => {
    const owner = newOwner();
    await objects().put(owner, "1", small);
    const { name } = owner;
    const others = [name.toUpperCase(), `B${name.slice(1)}`, name.slice(0, -1), `${name}_`].map((each) => ({
      ...owner,
      name: each,
    }));
    for (const other of [...others, { kind: "realm", name }]) {
      expect(await objects().get(other, "1")).toBeUndefined();
      expect(await objects().list(other)).toEqual([]);
      await objects().delete(other, ["1"]);
    }
    expect(await objects().get(owner, "1")).toEqual(small);
  });

  test("more objects than fit one page of S3's are listed and deleted", async () => {
    const owner = { ...newOwner(), name: "Z".repeat(64) };
    const names = Array.from({ length: 1001 }, (_, number) => `${number}`).sort();
    for (let at = 0; at < names.length; at += 50)
      await Promise.all(names.slice(at, at + 50).map((name) => objects().put(owner, name, small)));
    expect((await objects().list(owner)).sort()).toEqual(names);
    await objects().delete(owner, names);
    expect(await objects().list(owner)).toEqual([]);
  });

  test("it passes the probe of init and doctor", () => probeObjects(objects()));
}

function contractOf(start: () => Promise<ObjectStore>) {
  let objects: ObjectStore;
  beforeAll(async () => {
    objects = await start();
  });
  objectsContract(() => objects);
}

const newFolder = async () => openObjects(await createPrefix(`file:${scratchFolder()}`));

forEachStore((store) => objectsContract(() => store().objects));
describe("a folder", () => contractOf(newFolder));
describe("between two places", () =>
  contractOf(async () => movingObjects(await newFolder(), await newFolder())));
describe.skipIf(await lacks("weed"))("S3", () =>
  contractOf(async () => {
    const { url, env } = await startS3();
    Object.assign(process.env, env);
    return openObjects(await createPrefix(url));
  }),
);
