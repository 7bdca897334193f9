// Needs no cluster: node --test examples/workflows/workflows.test.mjs
import assert from "node:assert/strict";
import { test } from "node:test";
import { createTestCluster } from "lakefront/testing";
import { startApp } from "./app.mjs";
import { monthly } from "./billing.mjs";

const hour = 3_600_000;
const day = 24 * hour;

async function setUp(t) {
  const cluster = await createTestCluster({ now: Date.parse("2041-01-15T12:00:00Z") });
  const realm = await cluster.realm();
  const { services, stop } = await startApp(realm, cluster.client);
  t.after(() => stop().finally(() => cluster.close()));
  const start = async (workflow, id, input) => {
    const run = realm.workflow(workflow, id);
    assert.equal((await run.start(input)).outcome, "accepted");
    await cluster.idle();
    return run;
  };
  const rows = async (sql) => (await cluster.client.board("acme").query(sql)).rows.map(Object.values);
  return { cluster, realm, services, start, rows };
}

test("a trip is booked whole, through an outage of two hours, or not at all", async (t) => {
  const { cluster, services, start } = await setUp(t);
  const atlantis = await start("trip", "a", { city: "Atlantis" });
  assert.equal((await atlantis.result()).error.message, "no flight goes there");
  assert.deepEqual([...services.booked], []);

  services.down.add("book");
  const paris = await start("trip", "p", { city: "Paris" });
  await cluster.jump(2 * hour);
  services.down.clear();
  await cluster.advance(60_000);
  assert.deepEqual(await paris.result(), { outcome: "completed", value: "booked" });
  assert.deepEqual([...services.booked], ["p hotel", "p car", "p flight"]);
});

test("an expense is refunded once, however often its webhook comes, and expires if none does", async (t) => {
  const { cluster, services, start } = await setUp(t);
  const taxi = await start("expense", "taxi", { cents: 4200 });
  const yacht = await start("expense", "yacht", { cents: 9e9 });
  await cluster.advance(2.5 * day);
  for (const by of ["ann", "bob"])
    assert.deepEqual(await services.decide("taxi", { decision: "approve", by }), { outcome: "accepted" });
  await cluster.advance(day);
  assert.equal((await taxi.result()).value, "approved by ann");
  assert.equal((await yacht.result()).value, "expired");
  assert.deepEqual(services.refunds, [4200]);
  assert.equal(services.asked.length, 6);
});

test("a customer is billed once a month, and a declined card is tried again", async (t) => {
  const { cluster, realm, services, rows } = await setUp(t);
  await realm
    .schedule("invoice", "ann")
    .set(monthly("Europe/Paris", { board: "acme", card: "visa", cents: 900 }));
  await cluster.advance(30 * day);
  services.declined.add("visa");
  await cluster.advance(16 * day);
  assert.deepEqual(await rows("SELECT status FROM invoices ORDER BY id"), [["paid"], ["overdue"]]);
  services.declined.clear();
  await cluster.advance(31 * day);
  assert.deepEqual(await rows("SELECT id, status FROM invoices ORDER BY id"), [
    ["ann/2041-02-01T08:00:00.000Z", "paid"],
    ["ann/2041-03-01T08:00:00.000Z", "paid"],
    ["ann/2041-04-01T07:00:00.000Z", "paid"],
  ]);
  assert.equal(services.charges.length, 3);
});

test("an agent's messages reach the board as it goes", async (t) => {
  const { cluster, services, start, rows } = await setUp(t);
  services.down.add("tool");
  const agent = await start("agent", "q", { board: "acme", question: "What does the report say?" });
  assert.deepEqual(await rows("SELECT role FROM messages ORDER BY turn"), [["user"], ["model"]]);
  services.down.clear();
  await cluster.advance(10_000);
  assert.deepEqual(await agent.result(), { outcome: "completed", value: "I have read 8 pages" });
  assert.deepEqual(await rows("SELECT count(*), max(turn) FROM messages"), [[18, 18]]);
});
