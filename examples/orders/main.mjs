// With `npm start` running: node examples/orders/main.mjs
import { randomBytes } from "node:crypto";
import { connect } from "lakefront/client";
import { BridgeStopped, connectWithKeyFile, startBridge, startWorker } from "lakefront/worker";
import { startPayments } from "./payments.mjs";
import { defineOrder, stock, subscription } from "./shop.mjs";

const url = process.env.LAKEFRONT_URL ?? "http://127.0.0.1:8080";
const keyFile = process.env.LAKEFRONT_KEY_FILE ?? ".lakefront/dev.key";

function accepted(result) {
  if (result.outcome !== "accepted") throw new Error(`${result.outcome}: ${result.error.message}`);
}

/** A restore stops the bridge for all boards, and then no order would ever get a status. */
function onProblem({ message, cause }) {
  const stopped = cause instanceof BridgeStopped && (cause.bridge.writes ?? cause.bridge.subscription);
  if (!stopped || stopped.board) return console.error(message);
  console.error(`${message} See "Stops" in docs/bridges.md.`);
  process.exit(1);
}

function cannotStart(error) {
  const { message } = error.cause ?? error;
  console.error(`${message}. Run \`npm start\` first, or set LAKEFRONT_KEY_FILE and LAKEFRONT_URL.`);
  process.exit(1);
}

const realm = await connectWithKeyFile({ url, keyFile, retry: { retryForMs: 5000 } }).catch(cannotStart);
await fetch(new URL("/health", url)).catch(cannotStart);
const boards = connect({ url, token: process.env.LAKEFRONT_TOKEN });
accepted(await realm.command({ subscribe: subscription }));

const payments = await startPayments();
const order = defineOrder({ paymentsUrl: payments.url, payWithinMs: 2000 });
const worker = await startWorker(realm, { kinds: [order, stock] });
const bridge = await startBridge(realm, { boards, subscriptions: [subscription.name], onProblem });

// A new shop needs no setting up: the subscription covers every board whose id begins with shop_.
const shop = boards.board(`shop_${randomBytes(4).toString("hex")}`);
accepted(await realm.process(stock, `${shop.boardId}/lamp`).send({ add: 10 }));
const orders = [
  { id: "a", item: "lamp", quantity: 2, cents: 5000, card: "good" },
  { id: "b", item: "lamp", quantity: 1, cents: 2500, card: "declined" },
  { id: "c", item: "lamp", quantity: 3, cents: 7500, card: "slow" },
  { id: "d", item: "lamp", quantity: 50, cents: 125_000, card: "good" },
];
accepted(await shop.entity("orders").insert(orders));
console.log(`Placed ${orders.length} orders on board ${shop.boardId}`);

const statuses = new Map();
const held = (id) => (statuses.get(id) === "paid" ? orders.find((placed) => placed.id === id).quantity : 0);
let left;
for await (const { payload } of shop.watch({ after: 0 })) {
  for (const row of payload.rows) {
    if (payload.entity === "stock") left = row.left;
    if (!row.status) continue;
    statuses.set(row.id, row.status);
    console.log(`order ${row.id}: ${row.status}`);
  }
  const sold = orders.reduce((sum, { id }) => sum + held(id), 0);
  if (statuses.size === orders.length && left === 10 - sold) break;
}
console.log(`Lamps left: ${left}. Charged: ${payments.charges.map(({ cents }) => cents).join(", ")} cents.`);

await Promise.all([bridge.stop(), worker.stop()]);
payments.close();
