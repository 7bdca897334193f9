import { expect, onTestFinished, test, vi } from "vitest";
import { archiveInTime } from "../src/archive-lag.ts";

vi.mock("#storage/markers", () => ({ writeMarker: async () => {} }));
vi.mock("#storage/checkpoint", async (original) => ({
  ...(await original()),
  pointerOf: () => ({ mark: {} }),
}));

/** A node that has written none of the logs, with a lag of a minute. Its time begins at 0. */
function start(journal, flushThrough) {
  vi.useFakeTimers({ now: 0 });
  const timers = {
    now: Date.now,
    elapsed: Date.now,
    after(ms, act) {
      const timer = setTimeout(act, ms);
      return () => clearTimeout(timer);
    },
  };
  const stop = new AbortController();
  onTestFinished(() => {
    stop.abort();
    vi.useRealTimers();
  });
  const node = {
    settings: { archiveLagMs: 60_000, surface: "boards" },
    draining: stop.signal,
    store: { installation: { objects: "file:objects" }, journal },
    replicas: {
      peek: () => undefined,
      get: ({ name }) => ({ flushThrough: async (position) => flushThrough(name, position) }),
    },
  };
  return archiveInTime(node as never, timers);
}

const logs = Array.from({ length: 100 }, (_, n) => ({ name: `b${n}`, position: 1, trimmedThrough: 0 }));

test("a scan's flushes are spread over time, and all end within the lag", async () => {
  const flushedAt = new Map<string, number>();
  start(
    { list: async () => logs, read: async () => ({}) },
    (name) => flushedAt.has(name) || flushedAt.set(name, Date.now()),
  );
  await vi.advanceTimersByTimeAsync(45_000);

  expect([...flushedAt.values()]).toEqual(logs.map((_, n) => 30_000 + 75 * n));
});

test("writes that another node's flush left out keep their age, in the lag and in its metric", async () => {
  // A write's position is its time. The writer flushes once, at 16 s, and never again.
  let flushed = 0;
  const checkpoint = () => ({ head: { position: flushed } });
  const lagMs = start(
    {
      list: async () => [{ name: "b", position: Date.now(), checkpoint: checkpoint() }],
      read: async () => ({ checkpoint: checkpoint() }),
    },
    (_name, position) => (flushed = position),
  );
  await vi.advanceTimersByTimeAsync(31_000);
  flushed = 16_000;

  while (Date.now() < 180_000) {
    await vi.advanceTimersByTimeAsync(1000);
    expect(lagMs()).toBeGreaterThanOrEqual(Date.now() - flushed);
    expect(Date.now() - flushed).toBeLessThanOrEqual(45_000);
  }
});

test("a node that was frozen during a scan still pauses between scans that fail", async () => {
  const list = vi.fn().mockResolvedValueOnce(logs).mockRejectedValue(new Error("down"));
  start({ list }, () => {});
  await vi.advanceTimersByTimeAsync(100);
  vi.setSystemTime(20_000);
  await vi.advanceTimersByTimeAsync(1000);

  expect(list).toHaveBeenCalledTimes(2);
});
