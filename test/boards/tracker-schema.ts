import type { defineSchema } from "#client/node";

type Definition = Parameters<typeof defineSchema>[0];

const created = [
  { kind: "declare", entity: "users", columns: { name: "text", email: "text", age: "text" } },
] as const;

export const firstVersion: Definition = {
  entities: { users: { columns: created[0].columns } },
  migrations: { 1: created },
};

export const lastVersion: Definition = {
  entities: {
    users: {
      columns: { fullName: "text", email: "text", age: "integer" },
      indexes: { byEmail: { columns: ["email"], unique: true } },
    },
  },
  migrations: {
    1: created,
    2: [
      { kind: "renameColumn", entity: "users", column: "name", to: "fullName" },
      { kind: "retypeColumn", entity: "users", column: "age", to: "integer" },
    ],
    3: [{ kind: "createIndex", entity: "users", name: "byEmail", columns: ["email"], unique: true }],
  },
};
