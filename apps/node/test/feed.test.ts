import { expect, test, vi } from "vitest";
import { boardMachine } from "#authority/board/machine";
import { replicaSettings } from "#authority/replica/environment";
import { Replica } from "#authority/replica/replica";
import { systemRuntime } from "#authority/replica/runtime";
import { memoryStore } from "#journal/embedded/memory-store";
import { InFlight } from "#node/admission";
import { Feeds } from "#node/boards/feed";
import { defaultsOf } from "#operator/settings";
import { Resources } from "#storage/resources";

test("the watchers of a board share each read of the journal, catching up and following", async ({
  onTestFinished,
}) => {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => vi.useRealTimers());
  const store = memoryStore();
  const environment = {
    store,
    resources: new Resources({}),
    runtime: systemRuntime,
    settings: defaultsOf(replicaSettings),
    observe() {},
  };
  const [writer, watched] = [0, 1].map(
    () => new Replica(environment, { kind: "board", name: "a" }, boardMachine),
  );
  const write = () =>
    writer.submit((overlay) =>
      overlay.emit({ v: 1, procedure: "schema.change", at: 0, verdict: { kind: "schema", steps: [] } }),
    );
  await write();
  await watched.read();

  const feeds = new Feeds(new InFlight(2 ** 24), 500);
  const woken = Array.from({ length: 50 }, () => vi.fn());
  const watchers = woken.map((wake) => feeds.join(watched, wake));
  const stepsAfter = async (position: number) => {
    const steps = await Promise.all(watchers.map(({ feed }) => feed.next(position)));
    return [...new Set(steps.map(({ bytes }) => String(bytes).split("\n")[0]))];
  };
  const reads = vi.spyOn(store.journal, "read");
  expect(await stepsAfter(0)).toEqual(["id: 1"]);
  expect(reads).toHaveBeenCalledTimes(1);

  await write();
  expect(vi.getTimerCount()).toBe(1);
  vi.advanceTimersByTime(500);
  await new Promise((resolve) => woken[49].mockImplementation(resolve));
  expect(await stepsAfter(1)).toEqual(["id: 2"]);
  expect(reads).toHaveBeenCalledTimes(2);

  for (const { leave } of watchers) leave();
  expect(vi.getTimerCount()).toBe(0);
});
