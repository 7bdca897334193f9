// With `npm start` running: node examples/workflows/main.mjs
import { randomBytes } from "node:crypto";
import { setTimeout as pause } from "node:timers/promises";
import { connect } from "lakefront/client";
import { realm, url } from "../bank/realm.mjs";
import { startApp } from "./app.mjs";
import { monthly } from "./billing.mjs";

const boards = connect({ url, token: process.env.LAKEFRONT_TOKEN });
const { services, stop } = await startApp(realm, boards);
const board = `flows_${randomBytes(4).toString("hex")}`;

async function start(workflow, name, input) {
  const run = realm.workflow(workflow, `${board}-${name}`);
  const started = await run.start(input);
  if (started.outcome !== "accepted") throw new Error(`${started.outcome}: ${started.error.message}`);
  return run;
}

async function report(run) {
  const { outcome, value, error } = await run.result({ timeoutMs: 90_000 });
  console.log(`${run.workflow}/${run.id} ${outcome}: ${value ?? error?.message}`);
}

for (const city of ["Paris", "Atlantis"]) await report(await start("trip", city, { city }));
console.log(`  Still booked: ${[...services.booked].join(", ")}`);

const expense = await start("expense", "taxi", { cents: 4200 });
while (services.asked.length === 0) await pause(20);
await services.decide(expense.id, { decision: "approve", by: "ann" });
await report(expense);

const plan = { board, card: "visa", cents: 900 };
await report(await start("invoice", "first", plan));
const schedule = realm.schedule("invoice", board);
const { reply } = await schedule.set(monthly("Europe/Paris", plan), { timeoutMs: 90_000 });
console.log(`  The next would be due at ${new Date(reply.nextAt).toISOString()}`);
await schedule.remove();

const messages = boards.board(board);
const { watermark } = await messages.query("SELECT 1");
const agent = await start("agent", "report", { board, question: "What does the report say?" });
for await (const { payload } of messages.watch({ after: watermark })) {
  const [{ role, tool, text }] = payload.rows;
  console.log(`  ${role}: ${tool ? `${tool} ` : ""}${text.slice(0, 40)}`);
  if (role === "model" && !tool) break;
}
await report(agent);

console.log(`To see what a run did: lakefront run show trip/${board}-Atlantis`);
await stop();
