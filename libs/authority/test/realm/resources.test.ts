import { describe, expect, test } from "vitest";
import { action, resourceAction } from "#protocol/transit/authorization";
import { describeBlock } from "#protocol/transit/blocks";
import { accepted, hex, LocalRealm, minute, on, onResources, text } from "./local-realm.ts";

const resource = "files";
const { inspect, read, write } = resourceAction;
const digestOf = (words: string) => describeBlock(Buffer.from(words)).digest;
const asObject = (entries) => Object.fromEntries(entries.map(({ key, value }) => [key, text(value)]));

function withResource() {
  const realm = new LocalRealm();
  const { root } = realm;
  const pid = root.spawn();
  root.do({ create_resource: { resource } });
  const put = (entries: Record<string, string | null>, fields = {}) => {
    const writes = Object.entries(entries).map(([key, words]) => ({
      resource,
      key,
      value: words && hex(words),
    }));
    return root.try({ write: { writes, ...fields } });
  };
  const described = (blocks: [string, string | null][]) =>
    blocks.map(([key, words]) => ({
      resource,
      key,
      descriptor: words === null ? null : describeBlock(Buffer.from(words)),
    }));
  const publish = (...blocks: [string, string | null][]) =>
    root.turn(
      pid,
      { blocks: described(blocks) },
      Buffer.from(blocks.map(([, words]) => words ?? "").join("")),
    );
  const entries = (selector = {}) => {
    const found = root.list("entries", { resource, limit: 2, ...selector });
    return typeof found === "string" ? found : asObject(found);
  };
  const stored = () => [...realm.blobs.values()].map((bytes) => Buffer.from(bytes).toString()).sort();
  /** Takes a lease as the journal would give it. */
  const lease = () => {
    const { cut } = root.reply({ open_snapshot: { id: "s", resources: [resource] } });
    realm.oldestLease ??= cut.position;
    return { ...cut, status: "live" };
  };
  return { realm, root, pid, put, described, publish, entries, stored, lease };
}

describe("entries", () => {
  test("are written all or none, at an expected revision, and read in order by prefix or key", () => {
    const { root, put, entries } = withResource();
    put({ b: "2", a: "1", "a/x": "3", "a b": "4", empty: "" });
    expect(put({ a: "lost" }, { expects: [{ resource, revision: 0 }] })).toBe("StaleResource");
    put({ b: null, absent: null }, { expects: [{ resource, revision: 1 }] });
    expect(Object.entries(entries())).toEqual([
      ["a", "1"],
      ["a b", "4"],
      ["a/x", "3"],
      ["empty", ""],
    ]);
    expect(entries({ prefix: "a/" })).toEqual({ "a/x": "3" });
    expect(entries({ keys: ["empty", "b", "a/x", "a", "a"] })).toEqual({ a: "1", "a/x": "3", empty: "" });
    expect(entries({ revision: 1 })).toBe("CutExpired");
    expect(root.ask({ resource })).toEqual({ resource, revision: 2, entries: 4, blocks: 0 });
  });

  test("of inspect, read and write none implies another, and a cursor gives no right", () => {
    const { realm, root, put } = withResource();
    put({ a: "1", b: "2" });
    const { next: after } = root.ask({ entries: { resource, limit: 1 } });
    const abilities = [inspect, read, write].map((bit) => {
      const actor = realm.enroll(
        `bit${bit}`,
        onResources(bit, { name: resource }),
        onResources(7, { name: "file" }),
      );
      return [
        actor.ask({ resource }),
        actor.ask({ entries: { resource, after } }),
        actor.try({ write: { writes: [{ resource, key: "k" }] } }),
      ].map((outcome) => Number(outcome !== "AccessDenied"));
    });
    expect(abilities).toEqual([
      [1, 0, 0],
      [0, 1, 0],
      [0, 0, 1],
    ]);
    expect(realm.enroll("other", onResources(7, { name: "file" })).list("resources")).toEqual([]);
  });

  test("a resource that is made again is empty, and no revision of the old one passes for it", () => {
    const { root, put, entries } = withResource();
    put({ a: "old" });
    root.do({ delete_resource: { resource } });
    root.do({ create_resource: { resource } });
    expect(entries()).toEqual({});
    put({ b: "new" });
    for (const revision of [0, 1])
      expect(put({}, { expects: [{ resource, revision }] })).toBe("StaleResource");
  });

  test("an association shows only to one who may inspect both ends, and goes with either", () => {
    const { realm, root, pid } = withResource();
    root.do({ associate: { resource, pid } });
    const ends = [{ resource }, { pid }];
    expect(ends.map((of) => root.list("associations", { of }))).toEqual([
      [{ resource, pid }],
      [{ resource, pid }],
    ]);
    const halves = [realm.enroll("r", onResources(7)), realm.enroll("p", on(action.inspect))];
    expect(halves.flatMap((actor) => ends.map((of) => actor.list("associations", { of })))).toEqual([
      [],
      "AccessDenied",
      "AccessDenied",
      [],
    ]);
    root.do({ delete_resource: { resource } });
    root.do({ create_resource: { resource } });
    expect(ends.map((of) => root.list("associations", { of }))).toEqual([[], []]);
  });
});

describe("views", () => {
  test("each holds still through writes and collection, and what it held goes only with the last of them", () => {
    const { realm, root, put, publish, entries, stored } = withResource();
    put({ a: "1", b: "1" });
    publish(["k", "old"]);
    for (const view of ["v1", "twin"]) root.do({ retain: { resource, view } });
    put({ a: "2", b: null, c: "2" });
    root.do({ retain: { resource, view: "v2" } });
    put({ a: "3", b: "3" });
    publish(["k", "new"]);
    realm.pass(5 * minute);
    expect([entries({ view: "v1" }), entries({ view: "v2" })]).toEqual([
      { a: "1", b: "1" },
      { a: "2", c: "2" },
    ]);
    expect(root.try({ delete_resource: { resource } })).toBe("ResourceInUse");
    expect(root.try({ retain: { resource, view: "v1" } })).toBe("ViewExists");
    expect(root.try({ retain: { resource, view: "v3", revision: 1 } })).toBe("StaleResource");

    for (const view of ["twin", "v2"]) root.do({ release: { resource, view } });
    realm.pass(5 * minute);
    expect([entries({ view: "v1" }), entries({ view: "v2" }), stored()]).toEqual([
      { a: "1", b: "1" },
      "ViewNotFound",
      ["new", "old"],
    ]);
    root.do({ release: { resource, view: "v1" } });
    realm.pass(5 * minute);
    expect([entries(), stored()]).toEqual([{ a: "3", b: "3", c: "2" }, ["new"]]);
  });
});

describe("blocks", () => {
  test("an empty block is a value, null deletes, and entries have keys of their own", () => {
    const { root, put, publish } = withResource();
    put({ a: "entry" });
    publish(["a", "bytes"], ["b", ""], ["c", "gone"]);
    publish(["c", null]);
    expect(root.list("block_entries", { resource })).toEqual([
      { key: "a", descriptor: { digest: digestOf("bytes"), length: 5 } },
      { key: "b", descriptor: { digest: digestOf(""), length: 0 } },
    ]);
    expect(root.ask({ resource })).toMatchObject({ entries: 1, blocks: 2 });
  });

  test("a wrong body or a rejected turn stores nothing, an accepted one needs no body again, and no record has bytes", () => {
    const { realm, root, pid, described, stored } = withResource();
    root.send(pid);
    const turn = { ...root.basis(pid), blocks: described([["k", "contents"]]) };
    const body = Buffer.from("contents");
    expect(root.try({ turn }, { body: Buffer.from("Contents") })).toBe("InvalidBlocks");
    expect(root.try({ turn: { ...turn, revision: 9 } }, { body })).toBe("StaleRevision");
    expect(stored()).toEqual([]);
    const position = root.do({ turn }, { body });
    expect(root.try({ turn }, { sequence: root.sequence })).toBe(position);
    expect(stored()).toEqual(["contents"]);
    expect(JSON.stringify(realm.records)).not.toMatch(
      new RegExp(`${hex("contents")}|${body.toString("base64")}`),
    );
  });

  test("bytes go a minute after their last reference, unless they were published again meanwhile", () => {
    const { realm, root, publish, stored } = withResource();
    publish(["a", "shared"], ["b", "shared"], ["c", "back"], ["d", "gone"], ["e", "fleeting"], ["e", null]);
    publish(["a", null], ["c", null], ["d", null]);
    realm.pass(minute / 2);
    expect(stored()).toEqual(["back", "gone", "shared"]);
    publish(["f", "back"]);
    realm.pass(minute);
    expect(stored()).toEqual(["back", "shared"]);
    root.do({ delete_resource: { resource } });
    realm.pass(2 * minute);
    expect(stored()).toEqual([]);
  });

  test("a page stops where its bytes would not fit, even with the longest keys", () => {
    const { root, publish } = withResource();
    for (let n = 0; n < 70; n += 10) {
      publish(
        ...Array.from({ length: 10 }, (_, m) => [
          String.fromCodePoint(0x1f600 + n + m).repeat(256),
          "x".repeat(2048),
        ]),
      );
    }
    for (const key of ["a", "b", "c"]) publish([key, key.repeat(65_536)]);
    expect(root.reply({ block_entries: { resource, limit: 256 } }).blocks).toHaveLength(2);
    expect(root.reply({ block_entries: { resource, limit: 256, after: "c" } }).blocks).toHaveLength(64);
    expect(root.list("block_entries", { resource, limit: 256 })).toHaveLength(73);
  });
});

describe("snapshots", () => {
  const reading = (fields = {}) => ({ snapshot_read: { id: "s", resource, ...fields } });

  test("a lease reads its cut through writes, deletion and maintenance, and its end lets them be collected", () => {
    const { realm, root, put, publish, stored, lease } = withResource();
    put({ a: "1", b: "1" });
    publish(["k", "old"]);
    const held = lease();
    put({ a: "2", b: null, c: "2" });
    publish(["k", "new"]);
    root.do({ delete_resource: { resource } });
    root.do({ create_resource: { resource } });
    realm.pass(4 * minute);
    expect(asObject(root.ask(reading(), held).entries)).toEqual({ a: "1", b: "1" });
    expect(root.reply(reading({ of: "blocks" }), held).blocks).toMatchObject([{ digest: digestOf("old") }]);
    expect(stored()).toContain("old");

    realm.oldestLease = undefined;
    realm.pass(2 * minute);
    expect(stored()).toEqual([]);
    expect(realm.lastAttachments.reclaimBelow).toBeGreaterThan(held.position);
    expect(root.ask(reading(), held)).toBe("CutExpired");
  });

  test("an ended lease reads nothing and opens nothing, but a finishing read can be repeated", () => {
    const { root, put, lease } = withResource();
    put({ a: "1" });
    const held = lease();
    const open = { open_snapshot: { id: "s", resources: [resource] } };
    put({ a: "2" });
    expect(root.ask(open, held)).toEqual({ cut: held.position });
    const [closed, expired] = ["closed", "expired"].map((status) => ({ ...held, status }));
    const refused = [
      root.ask(open, closed),
      root.ask(reading(), closed),
      root.ask(reading({ finish: true }), expired),
    ];
    expect(refused).toEqual(Array(3).fill("CutExpired"));
    expect(asObject(root.ask(reading({ finish: true }), closed).entries)).toEqual({ a: "1" });
  });

  test("a lease gives no right, and covers only the resources that it named", () => {
    const { realm, root, lease } = withResource();
    expect(root.try({ create_resource: { resource: "other" } })).toSatisfy(accepted);
    const held = lease();
    expect(root.ask(reading({ resource: "other" }), held)).toBe("ResourceNotFound");
    expect(realm.enroll("writer", onResources(inspect | write)).ask(reading(), held)).toBe("AccessDenied");
  });
});
