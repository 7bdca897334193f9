import { beforeAll, describe } from "vitest";
import { type Cluster, startCluster } from "#harness/cluster";
import { freshRealm, workersOfEachTest } from "./realms.ts";
import { effectTests } from "./worker/effects.ts";
import { outputTests } from "./worker/outputs.ts";
import { sharingTests } from "./worker/sharing.ts";
import { turnTests } from "./worker/turns.ts";

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({ nodes: 1 });
});

const setting = { fresh: () => freshRealm(cluster), work: workersOfEachTest() };

describe("turns", () => turnTests(setting));
describe("outputs", () => outputTests(setting));
describe("effects", () => effectTests(setting));
describe("several workers", () => sharingTests(setting));
