import { expect, test, vi } from "vitest";
import { archiveInTime } from "../src/archive-lag.ts";

test("a scan's flushes are spread over time, and all end within the lag", async () => {
  vi.useFakeTimers();
  const timers = {
    now: Date.now,
    elapsed: Date.now,
    after(ms, act) {
      const timer = setTimeout(act, ms);
      return () => clearTimeout(timer);
    },
  };
  const startedAt = Date.now();
  const flushedAt = new Map<string, number>();
  const logs = Array.from({ length: 100 }, (_, n) => ({ name: `b${n}`, position: 1, trimmedThrough: 0 }));
  const stop = new AbortController();
  const node = {
    settings: { archiveLagMs: 60_000, surface: "boards" },
    draining: stop.signal,
    store: {
      installation: { objects: "file:objects" },
      journal: { list: async () => logs, read: async () => ({}) },
    },
    replicas: {
      peek: () => undefined,
      get: ({ name }) => ({
        flushThrough: async () => flushedAt.has(name) || flushedAt.set(name, Date.now()),
      }),
    },
  };
  archiveInTime(node as never, timers);
  await vi.advanceTimersByTimeAsync(45_000);
  stop.abort();
  vi.useRealTimers();

  const times = [...flushedAt.values()].map((at) => at - startedAt);
  expect(times).toEqual(logs.map((_, n) => 30_000 + 75 * n));
});
