import { randomBytes, randomUUID } from "node:crypto";
import { afterEach, beforeAll, expect } from "vitest";
import { awsVariables, type S3Proxy, startS3, startS3Proxy } from "#harness/s3";
import { testWith } from "#harness/tools";
import { createPrefix } from "../src/open.ts";
import { S3Objects } from "../src/s3.ts";

const test = await testWith("weed");
const owner = { kind: "board", name: "a" };
const bytes = randomBytes(100_000);
let proxy: S3Proxy;

beforeAll(async () => {
  proxy = await startS3Proxy(await startS3());
});
afterEach(() => proxy.heal());

function open({
  identity = "user",
  bucket = "lakefront",
  prefix = `a=b/${randomUUID()}`,
  callMs = 60_000,
} = {}) {
  Object.assign(process.env, awsVariables(proxy.endpoint, identity));
  return new S3Objects({ bucket, prefix }, { callMs, msPerMiB: 0 });
}

function everyCall(objects: S3Objects) {
  return [
    () => objects.put(owner, "1", bytes),
    () => objects.get(owner, "1"),
    () => objects.list(owner),
    () => objects.delete(owner, ["1"]),
  ];
}

const failure = (fault: string, message = /./) => ({
  name: "ObjectsUnavailable",
  fault,
  message: expect.stringMatching(message),
});

test("each call is one request, and all share one connection", async () => {
  const objects = open();
  const before = proxy.connections;
  proxy.takeCounts();
  await objects.put(owner, "2", randomBytes(3_000_000));
  expect(await objects.get(owner, "1")).toBeUndefined();
  for (const call of everyCall(objects)) await call();
  expect(proxy.takeCounts()).toEqual({ PUT: 2, GET: 2, LIST: 1, DELETE: 1, HEAD: 0 });
  expect(proxy.connections - before).toBe(1);
});

test("wrong keys are never taken for a missing object, and are not tried again", async () => {
  proxy.takeCounts();
  for (const call of everyCall(open({ identity: "stranger" })))
    await expect(call()).rejects.toMatchObject(failure("objects_credentials", /403/));
  expect(proxy.takeCounts()).toEqual({ PUT: 1, GET: 1, LIST: 1, DELETE: 1, HEAD: 0 });
});

test("keys that can only read fail to delete, and fail the check of a new prefix", async () => {
  const prefix = randomUUID();
  await open({ prefix }).put(owner, "1", bytes);
  const reader = open({ prefix, identity: "reader" });
  await expect(reader.delete(owner, ["1"])).rejects.toMatchObject(failure("objects_credentials"));
  await expect(createPrefix(proxy.url)).rejects.toThrow(/cannot use the object store at s3:.*AccessDenied/);
});

test("a missing bucket is never taken for a missing object, or for an empty list", async () => {
  const objects = open({ identity: "admin", bucket: "missing" });
  await expect(objects.get(owner, "1")).rejects.toMatchObject(failure("objects_unavailable", /NoSuchBucket/));
  await expect(objects.list(owner)).rejects.toMatchObject(failure("objects_unavailable", /NoSuchBucket/));
});

test.for([
  [404, "objects_unavailable", 1],
  [503, "objects_unavailable", 3],
  [507, "objects_full", 1],
] as const)("a bare %i is %s, after %i requests", async ([status, fault, count]) => {
  proxy.answer = () => status;
  proxy.takeCounts();
  for (const call of everyCall(open())) await expect(call()).rejects.toMatchObject(failure(fault));
  expect(proxy.takeCounts()).toEqual({ PUT: count, GET: count, LIST: count, DELETE: count, HEAD: 0 });
});

test("a 200 from something that is not S3 is no listing, no range and no place for a prefix", async () => {
  proxy.answer = () => 200;
  await expect(open().list(owner)).rejects.toMatchObject(failure("objects_unavailable"));
  await expect(open().get(owner, "1", { offset: 0, length: 1 })).rejects.toThrow(/asked for/);
  await expect(createPrefix(proxy.url)).rejects.toThrow(/cannot use the object store/);
});

test("a store that is down fails each call, and one lost reply is made up for", async () => {
  const objects = open();
  proxy.isDown = true;
  for (const call of everyCall(objects))
    await expect(call()).rejects.toMatchObject(failure("objects_unavailable"));
  proxy.heal();
  let requests = 0;
  proxy.loseReply = () => requests++ % 2 === 0;
  const results = [];
  for (const call of everyCall(objects)) results.push(await call());
  expect(results).toEqual([undefined, bytes, ["1"], undefined]);
  expect(requests).toBe(8);
});

test("a body that is cut off is fetched again, and never returned in part", async () => {
  const objects = open();
  await objects.put(owner, "1", bytes);
  const { held } = proxy.hold(() => true, "body");
  const read = objects.get(owner, "1");
  await held;
  proxy.server.closeAllConnections();
  expect((await read)?.equals(bytes)).toBe(true);
});

test.for(["request", "reply", "body"] as const)(
  "a call that is held at its %s ends in time",
  async (stage) => {
    const prefix = randomUUID();
    await open({ prefix }).put(owner, "1", bytes);
    const objects = open({ prefix, callMs: 300 });
    for (const call of [() => objects.get(owner, "1"), () => objects.list(owner)]) {
      const { release } = proxy.hold(({ key }) => key.startsWith(prefix), stage);
      await expect(call()).rejects.toMatchObject(failure("objects_unavailable", /more than 300 ms/));
      release();
    }
  },
);

test("bytes that are damaged on their way to the store are not stored", async () => {
  const objects = open();
  proxy.damage = ({ method }) => method === "PUT";
  await expect(objects.put(owner, "1", bytes)).rejects.toMatchObject({ name: "ObjectsUnavailable" });
  expect(await objects.get(owner, "1")).toBeUndefined();
});
