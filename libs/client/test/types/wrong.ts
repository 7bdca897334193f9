// Each line that ends with a comment must fail to compile, with that word in its error.
import { useLive, useWrite } from "../../../react/src/index.ts";
import type { WorkflowContext } from "../../../worker/src/workflows/context.ts";
import { board, client, type Issue, issue, issues, outbox, schema } from "./tracker.ts";

board.entity("isues"); // isues
board.insert([{ id: "a" }]); // insert
issues.insert([{ id: "a", number: 1, title: "t", asignee: "ann" }]); // asignee
issues.insert([1].map((number) => ({ id: "a", number, title: "t", asignee: "ann" }))); // asignee
issues.insert([{ id: "a", title: "t" }]); // number
issues.insert([{ ...issue, cost: 1.5 }]); // number
issues.insert([issue], { next: { a: { nubmer: "issues" } } }); // nubmer
issues.update([{ id: "a", titel: "t" }]); // titel
issues.update([{ id: "a", title: null }]); // null
issues.update([], { increment: { a: { nubmer: 1 } } }); // nubmer
issues.updateWhere({}, { set: { titel: "t" } }); // titel
issues.deleteWhere({ $not: { titel: "t" } }); // titel
issues.updateAll({ titel: "t" }, {}); // titel
issues.find({ where: { number: "1" } }); // string
issues.find({ where: { number: { startsWith: "1" } } }); // string
issues.find({ where: { $exists: { entity: "users", where: { emial: "a" } } } }); // emial
issues.find({ orderBy: [{ titel: "asc" }] }); // titel
issues.find({ select: ["titel"] }); // titel
(await issues.find({ select: ["title"] })).rows[0].number; // number
issues.live({ where: { titel: "t" } }); // titel
for await (const { rows } of issues.live({ select: ["title"] })) rows[0].number; // number
(await issues.get(["a"])).rows[0].titel; // titel
board.batch([{ kind: "delete", entity: "isues", ids: [] }]); // isues
board.batch([{ kind: "update", entity: "users", rows: [{ id: "a", title: "t" }] }]); // title
board.batch([{ kind: "insert", entity: "issues", rows: [{ ...issue, asignee: "a" }] }]); // asignee
board.batch([{ kind: "check", entity: "users", where: { emial: "a" }, count: { eq: 0 } }]); // emial
board.prepare("mutate.update", { entity: "issues", rows: [{ id: "a", titel: "t" }] }); // titel
board.transaction((tx) => tx.entity("isues")); // isues
board.transaction((tx) => tx.entity("issues").update([{ id: "a", titel: "t" }])); // titel
board.transaction((tx) => tx.entity("issues").find({ where: { titel: "t" } })); // titel
outbox.entity("isues"); // isues
outbox.entity("issues").update([{ id: "a", titel: "t" }]); // titel
outbox.entity("issues").live({ where: { titel: "t" } }); // titel
outbox.batch([{ kind: "delete", entity: "isues", ids: [] }]); // isues
outbox.entity("issues").delete(["a"], { idempotencyKey: "k" }); // idempotencyKey
useLive("isues"); // isues
useLive("issues", { where: { titel: "t" } }); // titel
useLive("issues", { select: ["title"] }).rows[0].number; // number
useWrite("issues").update([{ id: "a", titel: "t" }]); // titel
for await (const event of board.watch()) {
  if (event.kind !== "insert" || event.payload.entity !== "users") continue;
  event.payload.rows[0].title; // title
}
client.board<Issue>("acme").find({ where: { titel: "t" } }); // titel
client.board<{ id: string; title: string }>("acme").insert([{ id: "a" }]); // title
client.board("acme").insert([{ id: "a", at: new Date() }]); // Date
client.board("acme").batch([{ kind: "insert", rows: [{ title: "no id" }] }]); // id
declare const ctx: WorkflowContext;
ctx
  .board("acme", { schema })
  .entity("issues")
  .update([{ id: "a", title: "t" }]);
ctx.board("acme", { schema }).entity("isues"); // isues
const steps = ctx.board("acme", { schema }).entity("issues");
steps.update([{ id: "a", titel: "t" }]); // titel
