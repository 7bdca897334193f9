import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { EffectFailed, RetryAfter } from "lakefront/worker";

/** A step's request. Any error but these two says that it may have happened. */
function callerOf(url) {
  return async (path, body, { idempotencyKey, traceparent, signal }) => {
    const headers = { "idempotency-key": idempotencyKey, ...(traceparent && { traceparent }) };
    const response = await fetch(`${url}/${path}`, {
      method: "POST",
      headers,
      body: JSON.stringify(body),
      signal,
    });
    const reply = await response.json();
    if (response.ok) return reply;
    if (response.status === 429) throw new RetryAfter(1000 * Number(response.headers.get("retry-after")));
    throw response.status === 422
      ? new EffectFailed(reply.problem)
      : new Error(`${path} answered ${response.status}`);
  };
}

const pagesToRead = 8;

/** Stands in, on 127.0.0.1, for a travel agency, an approvals service, a card processor and a model. */
export async function startServices() {
  const state = {
    booked: new Set(),
    asked: [],
    refunds: [],
    charges: [],
    declined: new Set(),
    down: new Set(),
  };
  const released = new Set();
  const routes = {
    book({ trip, part, city }) {
      if (part === "flight" && city === "Atlantis") return { problem: "no flight goes there" };
      // An attempt that was given up for lost can arrive after its compensation.
      if (released.has(`${trip} ${part}`)) return { problem: "it has been released" };
      state.booked.add(`${trip} ${part}`);
    },
    release({ trip, part }) {
      released.add(`${trip} ${part}`);
      state.booked.delete(`${trip} ${part}`);
    },
    ask: (request) => void state.asked.push(request),
    refund: ({ cents }) => void state.refunds.push(cents),
    charge({ card, cents }) {
      if (state.declined.has(card)) return { problem: "the card was declined" };
      state.charges.push({ card, cents });
    },
    model({ messages }) {
      const read = messages.filter(({ role }) => role === "tool").length;
      return read < pagesToRead
        ? { tool: "read", text: `page ${read + 1}` }
        : { text: `I have read ${read} pages` };
    },
    tool: ({ text }) => ({ text: `This is ${text}. `.repeat(300) }),
  };
  const replies = new Map();
  const server = createServer(async (request, response) => {
    const path = request.url.slice(1);
    const body = await json(request).catch(() => undefined);
    if (!body || !Object.hasOwn(routes, path)) return response.writeHead(400).end("{}");
    if (state.down.has(path)) return response.writeHead(503).end("{}");
    const key = request.headers["idempotency-key"];
    if (!replies.has(key)) replies.set(key, routes[path](body) ?? {});
    const reply = replies.get(key);
    response.writeHead(reply.problem ? 422 : 200).end(JSON.stringify(reply));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    ...state,
    call: callerOf(`http://127.0.0.1:${server.address().port}`),
    /** Posts a form to the webhook of an expense, as the service does when someone has decided. */
    async decide(id, form) {
      const { webhook } = state.asked.find(({ expense }) => expense === id);
      return (await fetch(webhook, { method: "POST", body: new URLSearchParams(form) })).json();
    },
    close: () => server.close().closeAllConnections(),
  };
}
