import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { type ClientOptions, connect } from "../src/node.ts";

export interface Seen {
  path: string;
  headers: IncomingHttpHeaders;
  body: string;
}

export type Answer = (response: ServerResponse, seen: Seen) => void;

/** Far from the wall clock, so that a client that read its own would show. */
export const clusterTime = 1_000_000_000_000;

export function reply(status: number, label: string | undefined, body: unknown): Answer {
  return (response) => {
    if (label) response.setHeader("x-lakefront-outcome", label);
    response.writeHead(status, { "content-type": "application/json", "x-lakefront-time": clusterTime });
    response.end(typeof body === "string" ? body : JSON.stringify(body));
  };
}

export const value = (value: unknown, label = "settled") => reply(200, label, { status: "ok", value });
export const error = (status: number, label: string | undefined, _tag: string) =>
  reply(status, label, { status: "error", error: { _tag, message: _tag } });
export const receipt = value({ seq: 1, affected: 1 });
export const hangUp: Answer = (response) => response.destroy();
export const silence: Answer = () => {};

export function stream(type: string, body: string | Buffer, then: "end" | "break" | "stay" = "end"): Answer {
  return (response) => {
    response.writeHead(200, { "content-type": type, "x-lakefront-outcome": "settled" });
    response.write(body, () => {
      if (then === "end") response.end();
      if (then === "break") response.destroy();
    });
  };
}

/** A server that gives `answers` in turn, and the last one from then on. It answers /health itself, and has no socket. */
export async function fakeCluster(answers: Answer[], options: Partial<ClientOptions> = {}) {
  const seen: Seen[] = [];
  const health = { asked: 0 };
  const server = createServer(async (request, response) => {
    const call = { path: request.url as string, headers: request.headers, body: await text(request) };
    if (call.path === "/socket") return error(404, "refused", "UnknownProcedure")(response, call);
    if (call.path === "/health") {
      health.asked++;
      return reply(200, "settled", { ok: true })(response, call);
    }
    answers[Math.min(seen.push(call), answers.length) - 1](response, call);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = () => void server.close().closeAllConnections();
  onTestFinished(close);
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const client = connect({ url, ...options, retry: { backoffMsMin: 1, backoffMsMax: 4, ...options.retry } });
  return { url, server, client, board: client.board("acme"), seen, health, close };
}

/** A clock that moves only when it is told to. */
export function manualClock() {
  let now = 0;
  const timers = new Set<{ at: number; action: () => void }>();
  return {
    now: () => now,
    after(ms: number, action: () => void) {
      const timer = { at: now + ms, action };
      // Backoffs in these tests are a few milliseconds, and need no pushing.
      if (ms < 10) setImmediate(action);
      else timers.add(timer);
      return () => void timers.delete(timer);
    },
    advance(ms: number) {
      now += ms;
      for (const timer of [...timers]) if (timer.at <= now && timers.delete(timer)) timer.action();
    },
  };
}
