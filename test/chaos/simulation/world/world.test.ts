import { expect, test } from "vitest";
import { Host, World } from "./world.ts";

test("a frozen host gets its events in the order they were due, even if its freeze is prolonged", async () => {
  const world = new World(1);
  const [host, outside] = [new Host(world, "frozen"), new Host(world, "outside")];
  const seen = [];
  host.frozenUntil = 10;
  for (const due of [20, 7, 1]) host.at(due, () => seen.push({ due, at: world.now }));
  outside.at(5, () => {
    host.frozenUntil = 20;
  });
  await world.run(() => seen.length === 3);
  expect(seen).toEqual([1, 7, 20].map((due) => ({ due, at: 20 })));
});
