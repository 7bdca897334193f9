import type {
  BatchStep,
  Board,
  Entity,
  InsertOptions,
  NewRowOf,
  RowOf,
  StepOf,
  TypedBoard,
  UpdateOptions,
  WriteInput,
} from "#client/node";
import { board, client, type Issue, issue, issues, type schema } from "./tracker.ts";

type Same<A, B> = [A, B, keyof A, keyof B] extends [B, A, keyof B, keyof A]
  ? 0 extends 1 & A
    ? never
    : true
  : never;
declare function typeOf<Actual>(value: Actual): { is<Expected>(proof: Same<Actual, Expected>): void };

// Reads
const [found] = (await issues.get(["a"])).rows;
typeOf(found.state).is<string>(true);
typeOf(found.assignee).is<string | undefined>(true);
for await (const { rows } of issues.live({ where: { state: "open" }, select: ["number"] }))
  typeOf(rows[0].number).is<number>(true);
const page = await issues.find({
  where: {
    number: { gte: 2 },
    assignee: null,
    $or: [
      { title: { startsWith: "a" } },
      { $exists: { entity: "users", where: { id: { $row: "assignee" } } } },
    ],
  },
  orderBy: [{ number: "desc" }, { _seq: "asc" }],
  select: ["title"],
});
typeOf(page.rows[0]).is<{ id: string; title: string; _seq: number }>(true);
for await (const { rows } of issues.findPages()) typeOf(rows[0].number).is<number>(true);

// Writes
const made: NewRowOf<typeof schema, "issues"> = { id: "a", number: 1, title: "t", cost: null };
issues.insert([issue, made, found]);
issues.insert([{ id: "a", title: "t" }], { next: { a: { number: "issues" } }, returning: true });
issues.insert([{ id: "a", cost: "1" }], { onConflict: "merge" });
issues.update([issue, { id: "a", assignee: null }], { increment: { a: { number: 1, cost: "0.5" } } });
issues.updateWhere({ state: "open" }, { set: { details: issue.details }, increment: { number: 1 } });
issues.deleteAll({ number: { in: [1, 2] } });
board.entity("notes").insert([{ id: "a", text: "t", anything: 1 }]);
board.entity("notes").insert([issue]);
board.entity("notes").find({ where: { anything: 1 } });
const step: StepOf<typeof schema> = {
  kind: "check",
  entity: "users",
  where: { email: "a" },
  count: { eq: 0 },
};
board.batch([
  step,
  { kind: "insert", entity: "issues", rows: [issue] },
  { kind: "insert", entity: "notes", rows: [{ id: "a", more: 1 }, issue] },
]);
board.batch([
  { kind: "insert", entity: "issues", rows: [{ id: "a", title: "t" }], next: { a: { number: "issues" } } },
]);
const prepared = await board.prepare("mutate.insert", {
  entity: "issues",
  rows: [issue],
  idempotencyKey: "k",
});
if (prepared.outcome === "prepared") board.send(prepared.write);
const done = await board.transaction(async (tx) => {
  const { rows } = await tx.entity("issues").find({ where: { state: "open" } });
  tx.entity("issues").update(rows.map((row) => ({ ...row, state: "closed" })));
  return rows[0].number;
});
if (done.outcome === "accepted") typeOf(done.result).is<number>(true);

// The feed
for await (const event of board.watch()) {
  if (event.kind === "insert" && event.payload.entity === "users")
    typeOf(event.payload.rows[0].email).is<string>(true);
  for (const part of event.kind === "batch" ? event.payload.steps : [])
    if (part.kind === "delete" && part.entity === "issues") typeOf(part.before[0].number).is<number>(true);
}
export const named: [TypedBoard<typeof schema>, RowOf<typeof schema, "issues">] = [board, found];

// Interfaces without a schema
const plain = client.board("acme");
plain.batch([
  { kind: "insert", rows: [issue, { id: "a", any: 1 }] },
  { kind: "updateWhere", where: { a: 1 }, set: issue.details },
]);
plain.prepare("mutate.insert", { rows: [issue] });
plain.write("mutate.batch", { steps: [{ kind: "update", entity: "issues", rows: [issue] }] });
plain.insert([issue]);
plain.update([issue]);
plain.transaction((tx) => tx.entity("issues").insert([issue]));
typeOf((await client.board<Issue>("acme").find({ where: { number: 1 } })).rows[0].title).is<string>(true);

// What compiled against the first release
declare const released: {
  steps: BatchStep[];
  insert: InsertOptions;
  update: UpdateOptions<Issue>;
  input: WriteInput<"mutate.insert">;
};
const tasks: Board<Issue> = client.board<Issue>("acme");
export const wider: [Board<{ id: string }>, Entity<{ id: string; title: string }>] = [tasks, tasks];
export const untyped: Board = client.board<{ id: string; title: string }>("acme");
export const untypedEntity: Entity = plain.entity<{ id: string; title: string }>("tasks");
export const inferred: ReturnType<typeof client.board> = tasks;
export const rowsOfInsert: Parameters<typeof tasks.insert>[0] = [issue];
tasks.batch(released.steps);
tasks.insert([issue], released.insert);
tasks.update([{ id: "a", title: null }], released.update);
tasks.prepare("mutate.insert", released.input);
export function save<Item extends { id: string }>(entity: Entity<Item>, rows: Item[]) {
  return entity.insert(rows, { onConflict: "replace" });
}
