import { describe } from "vitest";
import { startCluster } from "#harness/cluster";
import { testStops } from "./stops.ts";
import { testSubscriptions } from "./subscriptions.ts";
import { testWrites } from "./writes.ts";

// Enough for the 4 MiB change, and little enough to be outrun.
const cluster = await startCluster({ nodes: 1, auth: true, nodeFlags: ["--retain-bytes", "5000000"] });

describe("process to board", () => testWrites(cluster));
describe("board to process", () => testSubscriptions(cluster));
describe("stops and the commands", () => testStops(cluster));
