import type { StepOf } from "lakefront/client";
import type { Person, schema } from "./schema.ts";

export const people: Person[] = [
  { id: "ann", name: "Ann", role: "member" },
  { id: "bob", name: "Bob", role: "member" },
  { id: "gus", name: "Gus", role: "guest" },
];

const projects = [
  { id: "app", name: "Mobile app" },
  { id: "ops", name: "Operations" },
  { id: "web", name: "Website" },
];

const access = ["app/ann", "app/bob", "app/gus", "ops/ann", "ops/bob", "web/ann", "web/bob"].map((id) => {
  const [project, person] = id.split("/") as [string, string];
  return { id, project, person };
});

const issues = [
  { project: "app", title: "Choose a name and an icon", status: "done", assignee: "bob", votes: 1 },
  { project: "app", title: "Sign in with a passkey", status: "done", assignee: "ann", votes: 3 },
  { project: "app", title: "Keep drafts when the signal drops", status: "doing", assignee: "ann", votes: 8 },
  {
    project: "app",
    title: "The keyboard covers the send button",
    status: "doing",
    assignee: "gus",
    votes: 2,
  },
  { project: "app", title: "Dark theme", assignee: "bob", votes: 5 },
  { project: "app", title: "Photos are upside down after upload", assignee: "ann", votes: 1 },
  { project: "ops", title: "Rehearse a restore from backup", assignee: "bob", votes: 2 },
  { project: "web", title: "Rewrite the pricing page", status: "doing", assignee: "ann", votes: 1 },
];

/** What a new board begins with. */
export const sample: StepOf<typeof schema>[] = [
  { kind: "insert", entity: "people", rows: people },
  { kind: "insert", entity: "projects", rows: projects },
  { kind: "insert", entity: "access", rows: access },
  {
    kind: "insert",
    entity: "issues",
    rows: issues.map((issue, at) => ({ id: `sample${at}`, ...issue })),
    next: Object.fromEntries(
      issues.map(({ project }, at) => [`sample${at}`, { number: `issues/${project}` }]),
    ),
  },
];
