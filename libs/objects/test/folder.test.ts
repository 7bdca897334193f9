import { readdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchFolder } from "#harness/program";
import { isPrefixIn, newPrefixIn, parseObjectsAddress, pathOf } from "../src/address.ts";
import { createPrefix, openObjects } from "../src/open.ts";

const owner = { kind: "board", name: "Acme" };
const bytes = Buffer.from("bytes");

async function newFolder() {
  const url = await createPrefix(`file:${scratchFolder()}/new/objects`);
  return { objects: openObjects(url), root: url.slice("file:".length) };
}

test("a folder that is gone is unavailable, and is not made again", async () => {
  const { objects, root } = await newFolder();
  await objects.put(owner, "1", bytes);
  renameSync(root, `${root}-away`);
  for (const call of [
    () => objects.put(owner, "2", bytes, { mayUseReserve: true }),
    () => objects.get(owner, "1"),
    () => objects.list(owner),
    () => objects.delete(owner, ["1"]),
  ])
    await expect(call()).rejects.toMatchObject({ name: "ObjectsUnavailable", fault: "objects_unavailable" });
  renameSync(`${root}-away`, root);
  expect(await objects.get(owner, "1")).toEqual(bytes);
});

test("what a killed put leaves is listed and deleted, but never read", async () => {
  const { objects, root } = await newFolder();
  await objects.put(owner, "1", bytes);
  const folder = join(root, "board/-acme");
  for (const file of ["1~00ff", "2~00ff", ".DS_Store"]) writeFileSync(join(folder, file), "by");
  expect((await objects.list(owner)).sort()).toEqual(["1", "2"]);
  expect(await objects.get(owner, "2")).toBeUndefined();
  await objects.delete(owner, ["1", "2"]);
  expect(readdirSync(folder)).toEqual([".DS_Store"]);
});

test("no two names share a path, even where case is ignored, and none leaves the root", () => {
  const names = ["ab", "Ab", "aB", "AB", "-ab", "a-b", ".", "..", "../x", ".2e."];
  const paths = names.map((name) => pathOf({ kind: "board", name }).toLowerCase());
  expect(new Set(paths.map((path) => join("/root", path))).size).toBe(names.length);
  for (const path of paths) expect(join("/root", path)).toMatch(/^\/root\/board\/[^/]+$/);
});

test.each([
  ["file:data/", `file:${process.cwd()}/data`],
  ["file:///var/data", "file:/var/data"],
  ["s3://bucket", "s3://bucket"],
  ["s3://my.bucket/a/B_1/", "s3://my.bucket/a/B_1"],
])("%s is %s, and each journal gets a prefix of its own there", (given, url) => {
  expect(parseObjectsAddress(given).url).toBe(url);
  const prefix = newPrefixIn(given);
  expect(prefix.slice(0, -16)).toBe(`${url}/`);
  expect(newPrefixIn(given)).not.toBe(prefix);
  expect([given, prefix, `${url}2`].map((each) => isPrefixIn(each, prefix))).toEqual([true, true, false]);
});

test.each([
  "",
  "data",
  "file:",
  "s3://",
  "s3://Bucket",
  "s3://key:secret@bucket",
  "s3://bucket/a/../b",
  "s3://bucket?a=b",
])("%j is refused, and not repeated", (url) =>
  expect(() => parseObjectsAddress(url)).toThrow(/^--objects must be file:DIR[^@]*$/),
);
