import { defineSchema, type RowOf } from "lakefront/client";

const me = { $claim: "sub" };
const hasRole = (id: typeof me | { $row: string }, role: string) => ({
  $exists: { entity: "people", where: { id, role } },
});
const hasAccessTo = (column: string) => ({
  $exists: { entity: "access", where: { person: me, project: { $row: column } } },
});
const inMyProjects = hasAccessTo("project");
const asMember = { $and: [inMyProjects, hasRole(me, "member")] };
const forAGuest = { $and: [asMember, hasRole({ $row: "person" }, "guest")] };

const project = {
  type: "text",
  required: true,
  references: { entity: "projects", onDelete: "cascade" },
} as const;
const person = { type: "text", references: { entity: "people", onDelete: "setNull" } } as const;

// Migration 1 is built from these. Before you change them, give it a copy of its own: a board has had it.
const entities = {
  people: {
    columns: { name: { type: "text", required: true }, role: { type: "text", required: true } },
    policy: { read: {} },
  },
  projects: {
    columns: { name: { type: "text", required: true } },
    policy: { read: hasAccessTo("id") },
  },
  // Who is in which project. Members add and remove guests.
  access: {
    columns: { project, person: { ...project, references: { entity: "people", onDelete: "cascade" } } },
    policy: { read: inMyProjects, insert: forAGuest, delete: forAGuest },
  },
  issues: {
    columns: {
      project,
      // The board gives it, so an issue that is still in the outbox has none.
      number: "integer",
      title: { type: "text", required: true },
      status: { type: "text", required: true, default: "todo" },
      votes: { type: "integer", required: true, default: 0 },
      assignee: person,
    },
    indexes: { byNumber: { columns: ["project", "number"], unique: true } },
    policy: {
      read: inMyProjects,
      insert: inMyProjects,
      update: inMyProjects,
      delete: asMember,
      writable: ["project", "title", "status", "votes", "assignee"],
      sequences: { number: "issues/{project}" },
    },
  },
} as const;

const each = Object.entries(entities);

export const schema = defineSchema({
  entities,
  migrations: {
    1: [
      ...each.map(([entity, { columns }]) => ({ kind: "declare" as const, entity, columns })),
      {
        kind: "createIndex",
        entity: "issues",
        name: "byNumber",
        columns: ["project", "number"],
        unique: true,
      },
      ...each.map(([entity, { policy }]) => ({ kind: "policy" as const, entity, ...policy })),
    ],
  },
});

export const boardId = "tracker";

export type Person = RowOf<typeof schema, "people">;
export type Project = RowOf<typeof schema, "projects">;
export type Issue = RowOf<typeof schema, "issues">;
