// One fault for each kind of process and each tier of links. The long tests beside this file have them all.
import { beforeAll } from "vitest";
import { startRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { linkFaults, tiers } from "./link-faults.ts";
import { processFaults } from "./process-faults.ts";
import { redisOutages } from "./redis-faults.ts";
import { Rig, rigTools } from "./rig.ts";
import { expectNoLie } from "./scenario.ts";

const test = await testWith(...rigTools);

const faults = [
  ...processFaults,
  ...redisOutages,
  ...tiers.flatMap((tier) => linkFaults(tier, "every link")),
];

let rig: Rig;
beforeAll(async () => {
  rig = await Rig.start({
    journal: await startRedis(),
    nodes: 2,
    workers: 2,
    gateways: 1,
    heartbeatMs: 150,
    rules: true,
  });
});

test.each([
  "cut-off of requests, client to router, on every link",
  "reset of replies, router to node, on every link",
  "timeout of replies, node to Redis, on every link",
  "kill a node",
  "kill a router",
  "kill a worker",
  "kill a gateway",
  "kill Redis and restart it from its file",
])("%s: no answer is a lie", (name) =>
  expectNoLie(
    rig,
    faults.find((fault) => fault.name === name),
  ),
);
