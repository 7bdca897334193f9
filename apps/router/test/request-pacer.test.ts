import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { RequestPacer, requestsPerTurn, skippedTurnsMax } from "../src/clients/request-pacer.ts";

beforeEach(() => void vi.useFakeTimers({ toFake: ["setImmediate"] }));
afterEach(() => void vi.useRealTimers());

const crowd = Array.from({ length: 1000 }, (_, n) => n);

function flooded() {
  const pacer = new RequestPacer();
  const started = [];
  for (const n of crowd) pacer.run("flood", () => started.push(n));
  return { pacer, started };
}

test("a flood starts a few requests in each turn, in order, and another tenant's starts at once", () => {
  const { pacer, started } = flooded();
  const quiet = vi.fn();
  pacer.run("quiet", quiet);
  expect([started.length, quiet.mock.calls.length]).toEqual([requestsPerTurn, 1]);
  vi.runOnlyPendingTimers();
  pacer.run("flood", () => started.push("last"));
  expect(started).toHaveLength(2 * requestsPerTurn);
  vi.runAllTimers();
  expect(started).toEqual([...crowd, "last"]);
});

test("requests that were given up use none of a turn", () => {
  const pacer = new RequestPacer();
  for (const n of crowd) pacer.run("flood", () => n < requestsPerTurn);
  const last = vi.fn();
  pacer.run("flood", last);
  vi.runOnlyPendingTimers();
  expect(last).toHaveBeenCalledOnce();
});

test("connections that wait to be accepted go before a backlog, but cannot stop it", () => {
  const { pacer, started } = flooded();
  const counts = Array.from({ length: skippedTurnsMax + 1 }, () => {
    pacer.hurry();
    vi.runOnlyPendingTimers();
    return started.length / requestsPerTurn;
  });
  expect(counts).toEqual([...Array(skippedTurnsMax).fill(1), 2]);
});
