import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

/**
 * Stands in for a payment provider, on loopback and in memory. It declines the card `declined`, and keeps a
 * charge of the card `slow` waiting until that is cancelled. Only the idempotency key stops a second charge.
 */
export async function startPayments() {
  const charges = [];
  const answers = new Map();
  const payments = new Map();

  function paymentOf(id) {
    if (!payments.has(id)) {
      const payment = { result: undefined };
      payment.cancelled = new Promise((resolve) => {
        payment.cancel = resolve;
      });
      payments.set(id, payment);
    }
    return payments.get(id);
  }

  const routes = {
    "/charge": async ({ payment: id, order, cents, card }) => {
      const payment = paymentOf(id);
      if (card === "slow") await payment.cancelled;
      if (payment.result === "cancelled") return payment.result;
      payment.result = card === "declined" ? "declined" : "charged";
      if (payment.result === "charged") charges.push({ order, cents });
      return payment.result;
    },
    "/cancel": ({ payment: id }) => {
      const payment = paymentOf(id);
      payment.result ??= "cancelled";
      payment.cancel();
      return payment.result;
    },
  };

  const server = createServer(async (request, response) => {
    const key = request.headers["idempotency-key"];
    const body = await json(request).catch(() => undefined);
    if (!key || !body || !Object.hasOwn(routes, request.url)) return response.writeHead(400).end();
    if (!answers.has(key)) answers.set(key, routes[request.url](body));
    response.end(JSON.stringify({ result: await answers.get(key) }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  return {
    url: `http://127.0.0.1:${server.address().port}`,
    charges,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}
