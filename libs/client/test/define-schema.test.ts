import { expect, test } from "vitest";
import { LocalBoard } from "../../authority/test/board/local-board.ts";
import { connect, defineSchema } from "../src/node.ts";

const declare = (entity, columns) => ({ kind: "declare", entity, columns });
const users = { columns: { name: "text" } };
const first = [declare("users", { name: "text" })];

/** The migration that the error of a schema proposes. */
function proposed(definition) {
  try {
    defineSchema(definition);
  } catch (error) {
    return new Function(`return {${error.message.slice(error.message.indexOf("\n"))}}`)();
  }
  throw new Error("the schema was accepted");
}

test("an entity is strict unless it says otherwise, and the definition is left as it was", () => {
  const migrations = {
    1: [...first, { ...declare("notes", {}), strict: false }],
    2: [declare("notes", { text: "text" })],
  };
  const before = structuredClone(migrations);
  const schema = defineSchema({
    entities: { users, notes: { columns: { text: "text" }, strict: false } },
    migrations,
  });
  expect(schema.version).toBe(2);
  expect(
    Object.values(schema.migrations)
      .flat()
      .map(({ strict }) => strict),
  ).toEqual([true, false, undefined]);
  expect(migrations).toEqual(before);
});

test("any two different declarations disagree, and the migration that the error proposes mends that on a board", () => {
  const refers = (onDelete, entity = "users") => ({ type: "text", references: { entity, onDelete } });
  const versions = [
    { users },
    { users: { ...users, strict: false } },
    { users: { columns: { name: "json" } } },
    { users: { columns: { name: { type: "text", required: true } } } },
    { users: { columns: { name: { type: "text", default: "1" } } } },
    { users: { columns: { name: { type: "text", default: "2" } } } },
    { users: { columns: { name: { type: "integer", default: 2 } } } },
    { users: { columns: { name: refers() } } },
    { users: { columns: { name: refers("cascade") } } },
    { users: { columns: { title: "text" } } },
    { users: { ...users, indexes: { name: { columns: ["name"] } } } },
    { users: { ...users, indexes: { name: { columns: ["name"], unique: true } } } },
    { users: { ...users, indexes: { name: { columns: ["name", "id"] } } } },
    { users, notes: { columns: {} } },
    {
      users,
      teams: { columns: { charter: refers("setNull", "notes") } },
      notes: { columns: { team: refers("cascade", "teams") } },
    },
  ];
  for (const old of versions) {
    const migrations = proposed({ entities: old, migrations: {} });
    for (const entities of versions.filter((other) => other !== old)) {
      const next = proposed({ entities, migrations });
      const schema = defineSchema({ entities, migrations: { ...migrations, ...next } });
      const board = new LocalBoard();
      for (const version of [1, 2])
        expect
          .soft(board.migrate(...schema.migrations[version]).error, JSON.stringify(schema))
          .toBeUndefined();
    }
  }
});

test("a rename carries indexes and references along", () => {
  const boss = (entity) => ({ type: "text", references: { entity } });
  const entities = {
    people: { columns: { manager: boss("people") }, indexes: { team: { columns: ["manager"] } } },
  };
  const migrations = {
    1: [
      declare("users", { boss: boss("users") }),
      { kind: "createIndex", entity: "users", name: "team", columns: ["boss"] },
    ],
    2: [
      { kind: "renameColumn", entity: "users", column: "boss", to: "manager" },
      { kind: "renameEntity", entity: "users", to: "people" },
    ],
  };
  expect(defineSchema({ entities, migrations }).version).toBe(2);
});

test.each([
  ["migration 2 is missing", { migrations: { 1: first, 3: first } }],
  ["migration 2 must be a list", { migrations: { 1: first, 2: [] } }],
  [
    'migration 2, step 1: "users" has no column "nmae"',
    { migrations: { 1: first, 2: [{ kind: "renameColumn", entity: "users", column: "nmae", to: "a" }] } },
  ],
  [
    "migration 2, step 1: column .* already holds text",
    { migrations: { 1: first, 2: [declare("users", { name: "date" })] } },
  ],
  [
    'migration 2, step 2: entity "users" cannot be dropped while "notes" refers to it',
    {
      migrations: {
        1: first,
        2: [
          declare("notes", { by: { type: "text", references: { entity: "users" } } }),
          { kind: "dropEntity", entity: "users" },
        ],
      },
    },
  ],
  ["migration 1, step 1: kind", { migrations: { 1: [{ kind: "create" }] } }],
  ["A drop loses data", { entities: { users: { columns: { title: "text" } } } }],
  ["no option indices", { entities: { users: { ...users, indices: {} } } }],
  [
    'index "a" of "users": .* no column "nmae"',
    { entities: { users: { ...users, indexes: { a: { columns: ["nmae"] } } } } },
  ],
  [
    'refers to "user"',
    { entities: { users: { columns: { a: { type: "text", references: { entity: "user" } } } } } },
  ],
  [
    "which its default is not",
    { entities: { users: { columns: { a: { type: "date", default: "today" } } } } },
  ],
  ['entity "users": columns', { entities: { users: { columns: { a: "string" } } } }],
  ["must name at least one", { entities: {} }],
])("a mistake is named: %s", (message, wrong) => {
  expect(() => defineSchema({ entities: { users }, migrations: { 1: first }, ...wrong })).toThrow(
    new RegExp(message),
  );
});

test("a board takes only a schema that defineSchema has checked", () => {
  const client = connect({ url: "http://127.0.0.1:1" });
  expect(() => client.board("a", { schema: { entities: { users }, migrations: { 1: first } } })).toThrow(
    "defineSchema",
  );
  expect(() => client.board("a", { shema: {} })).toThrow("no option shema");
});
