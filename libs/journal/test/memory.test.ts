import { expect, test } from "vitest";
import { memoryStore } from "#journal/embedded/memory-store";
import { claimMs } from "../src/journal.ts";
import { leasesOn, Writer } from "./fixtures.ts";

function onClock() {
  const clock = { time: 1_000_000 };
  return { clock, store: memoryStore({ now: () => clock.time }) };
}

test.each([
  ["its time is up", claimMs],
  ["the clock is set back", -60_000],
])("a claim is neither taken over nor released by others, and ends when %s", async (_, step) => {
  const { clock, store } = onClock();
  const writer = new Writer(store);
  await writer.add();
  await new Writer(store, writer.log).offer(["r"], { writer: "holder", claim: true });
  clock.time += claimMs - 1;
  await new Writer(store, writer.log).offer(["r"], { writer: "first", claim: true });
  await store.journal.releaseClaim(writer.log, "first");
  expect(await writer.offer()).toEqual({ kind: "deferred" });
  clock.time += step;
  await writer.add();
});

test("renewal keeps a lease past its idle time, up to its life", async () => {
  const { clock, store } = onClock();
  const { open, renew } = leasesOn(store, { idleMs: 60, lifeMsMax: 150 });
  await open("a");
  const statuses = [];
  for (const step of [59, 59, 31, 1, 149, 1]) {
    clock.time += step;
    statuses.push((await renew("a"))?.status);
  }
  expect(statuses).toEqual(["live", "live", "live", "expired", "expired", undefined]);
});

test("a savepoint loses the writes made after it", async () => {
  const store = memoryStore();
  const writer = new Writer(store);
  const head = await writer.add();
  const loseWrites = store.savepoint();
  await writer.add();
  loseWrites();
  expect(await writer.read()).toMatchObject({ head, entries: writer.entries.slice(0, 1) });
});
