// Starting processes costs more than these tests do, so all the suites share one cluster, and so one file.
import { afterEach, beforeAll, describe } from "vitest";
import { lacks } from "#harness/tools";
import { resetStage, setStage } from "./stage.ts";

describe.skipIf(await lacks("redis-server", "openssl"))("the Transit service", async () => {
  beforeAll(setStage);
  afterEach(resetStage);
  await import("./envelopes.ts");
  await import("./receipts.ts");
  await import("./blocks.ts");
  await import("./authorization.ts");
  await import("./reads.ts");
  await import("./statuses.ts");
  await import("./admission.ts");
  await import("./waits.ts");
  await import("./clock.ts");
  await import("./deployment.ts");
});
