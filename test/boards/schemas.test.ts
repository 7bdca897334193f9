import { beforeAll, expect, test } from "vitest";
import { type Client, connect, defineSchema } from "#client/node";
import { startCluster } from "#harness/cluster";
import { firstVersion, lastVersion } from "./tracker-schema.ts";

const [v1, v3] = [defineSchema(firstVersion), defineSchema(lastVersion)];
let client: Client;
beforeAll(async () => {
  client = connect({ url: (await startCluster({ nodes: 1 })).url });
});

const moved = (from, to) => ({ outcome: "accepted", value: { from, to } });
const rejected = (_tag) => ({ outcome: "rejected", error: { _tag } });

async function atFirstVersion(id: string, rows) {
  const board = client.board(id, { schema: v1 });
  expect(await board.migrate()).toEqual(moved(0, 1));
  expect(await board.entity("users").insert(rows)).toMatchObject({ outcome: "accepted" });
  return board;
}

test("a typed board is of no use until it has its schema, which one call gives it once", async () => {
  const board = client.board("fresh", { schema: v3 });
  const users = board.entity("users");
  const prepared = await board.prepare("mutate.delete", { entity: "users", ids: [] });
  const writes = [
    users.insert([{ id: "a" }]),
    users.deleteWhere({}),
    users.deleteAll({}),
    board.send(prepared.write),
    board.transaction((tx) => tx.entity("users").delete(["a"])),
  ];
  for (const write of writes) expect(await write).toMatchObject(rejected("SchemaBehind"));
  for (const read of [
    () => users.get(["a"]),
    () => users.find(),
    () => board.query("SELECT 1"),
    () => board.changes(0),
    () => board.watch({ after: 0 }).next(),
  ])
    await expect(read()).rejects.toMatchObject({ _tag: "SchemaBehind" });

  const racers = await Promise.all([board.migrate(), board.migrate(), board.migrate()]);
  expect(racers.sort((a, b) => a.value.from - b.value.from)).toEqual([moved(0, 3), moved(3, 3), moved(3, 3)]);
  expect(await client.board("fresh", { schema: v1 }).migrate()).toEqual(moved(3, 3));
  expect(await users.insert([{ id: "a", nmae: "x" }])).toMatchObject(rejected("UnknownColumn"));
  const numbered = await users.insert([{ id: "a" }], { next: { a: { age: "ages" } }, returning: true });
  expect(numbered.value.values).toEqual({ a: { age: 1 } });
  const raised = await users.updateWhere(
    { age: 1 },
    { set: { email: "a@x" }, increment: { age: 2 } },
    { returning: true },
  );
  expect(raised.value).toMatchObject({ affected: 1, values: { a: { age: 3 } } });
});

test("an older program is told that its entity was renamed, and neither reads it as empty nor makes it anew", async () => {
  const old = await atFirstVersion("renamed", [{ id: "a" }]);
  const steps = [
    { kind: "renameEntity", entity: "users", to: "people" },
    { kind: "declare", entity: "notes", columns: {} },
  ];
  await old.changeSchema(steps, { migration: { from: 1, to: 2 } });
  const [users, notes] = [old.entity("users"), old.entity("notes")];
  expect(await notes.insert([{ id: "a" }])).toMatchObject({ outcome: "accepted" });
  const orphans = { $not: { $exists: { entity: "users", where: { id: { $row: "id" } } } } };
  for (const write of [users.insert([{ id: "b" }]), users.delete(["a"]), notes.deleteWhere(orphans)])
    expect(await write).toMatchObject(rejected("UnknownColumn"));
  for (const read of [() => users.get(["a"]), () => users.find(), () => notes.find({ where: orphans })])
    await expect(read()).rejects.toMatchObject({ _tag: "UnknownColumn", details: { entity: "users" } });
  expect((await old.changes(0)).changes).toHaveLength(4);
  expect((await old.query("SELECT * FROM users")).absentEntities).toEqual(["users"]);
  expect((await client.board("renamed").entity("users").find()).rows).toEqual([]);
});

test("a key's retry from a later build of the program gets the first copy's receipt", async () => {
  const old = await atFirstVersion("rebuilt", []);
  const insert = (board) => board.entity("users").insert([{ id: "a" }], { idempotencyKey: "k" });
  const first = await insert(old);
  const later = client.board("rebuilt", { schema: v3 });
  await later.migrate();
  expect(await insert(later)).toEqual({ outcome: "accepted", value: first.value });
});

test("a dry run foretells what each board's rows do to a migration, and one that fails leaves no part of it", async () => {
  const ruled = { type: "text", required: true, references: { entity: "users" } };
  const { users } = lastVersion.entities;
  const schema = defineSchema({
    entities: { users: { ...users, columns: { ...users.columns, fullName: ruled } } },
    migrations: {
      ...lastVersion.migrations,
      4: [{ kind: "declare", entity: "users", columns: { fullName: ruled } }],
    },
  });
  const cases = {
    UniqueViolation: { name: "a", email: "a@x" },
    TypeMismatch: { name: "a", age: "old" },
    MissingValue: {},
    ReferenceViolation: { name: "nobody" },
  };
  for (const [tag, fields] of Object.entries(cases)) {
    const good = [
      { id: "a", name: "a", email: "a@x", age: "30" },
      { id: "b", name: "a" },
      { id: "c", name: "b" },
    ];
    const old = await atFirstVersion(`rows_${tag}`, [...good, { id: "z", ...fields }]);
    const board = client.board(old.boardId, { schema });
    const before = await old.schema();
    expect(await board.migrate({ dryRun: true })).toMatchObject(rejected(tag));
    expect(await old.schema()).toEqual(before);
    expect(await board.migrate()).toMatchObject(rejected(tag));
    expect(await old.schema()).toMatchObject({ entities: before.entities, version: 1 });

    await old.entity("users").delete(["z"]);
    expect(await board.migrate({ dryRun: true })).toEqual(moved(1, 4));
    expect(await board.migrate({ to: 2 })).toEqual(moved(1, 2));
    expect(await board.migrate()).toEqual(moved(2, 4));
    expect((await board.entity("users").get(["a"])).rows).toMatchObject([{ fullName: "a", age: 30 }]);
  }
});

test("a board that lacks part of its version is reported, and one that only has more is not", async () => {
  const board = await atFirstVersion("drifted", []);
  await board.changeSchema([{ kind: "createIndex", entity: "users", name: "extra", columns: ["age"] }]);
  await board.entity("scratch").insert([{ id: "a" }]);
  expect(await board.migrate()).toEqual(moved(1, 1));

  const columns = { ...firstVersion.entities.users.columns, added: "date" };
  const edited = defineSchema({
    entities: { users: { columns } },
    migrations: { 1: [{ kind: "declare", entity: "users", columns }] },
  });
  const { error } = await client.board("drifted", { schema: edited }).migrate();
  expect(error).toMatchObject({
    details: { reason: "drift" },
    message: expect.stringContaining('"added":"date"'),
  });
});

test("findPages gives every row once and in order, and counts once", async () => {
  const board = client.board("paged");
  await board.insert(Array.from({ length: 7 }, (_, n) => ({ id: `é${n}\u{1f600}`, n, other: true })));
  const pages = [];
  const search = { where: { n: { gt: 0 } }, orderBy: [{ n: "desc" }], select: ["n"], limit: 4, count: true };
  for await (const { rows, count } of board.findPages(search))
    pages.push([count, rows.map(({ n, other }) => other ?? n)]);
  expect(pages).toEqual([
    [6, [6, 5, 4, 3]],
    [undefined, [2, 1]],
  ]);
});
