import { pino } from "pino";
import type { Agent } from "undici";
import { undiciTransport } from "#client/node";
import { checkOptions } from "#client/options";
import { memoryStore } from "#journal/embedded/memory-store";
import { assembleNode } from "#node/assemble";
import { nodeSettings } from "#node/settings";
import { defaultsOf } from "#operator/settings";
import type * as api from "./api.ts";
import { Cluster } from "./cluster.ts";
import { agentFor } from "./memory-connections.ts";
import { MovableClock } from "./movable-clock.ts";
import { testTokens, withToken } from "./tokens.ts";

/** No name under `.invalid` resolves, so a client that lacks the runtime reaches nobody. */
const url = "http://lakefront.invalid";

/** Node and journal read one clock, and no router needs telling that the node stops. */
const settings = { ...defaultsOf(nodeSettings), id: "test", clockErrorMs: 0, drainGraceMs: 0 };

export const createTestCluster: typeof api.createTestCluster = async (options = {}) => {
  checkOptions("createTestCluster", options, ["now"]);
  const { now = Date.now() } = options;
  if (!Number.isSafeInteger(now) || now < 0)
    throw new TypeError("now must be a whole number of epoch milliseconds");
  const clock = new MovableClock(now);
  let agent!: Agent;
  const running = await assembleNode(settings, {
    store: memoryStore({ now: () => clock.now() }),
    timers: clock,
    log: pino({ level: "error" }, process.stderr),
    tokens: testTokens,
    guarded: false,
    async listen(server) {
      agent = agentFor(server.server);
      server.addHook("onClose", () => agent.destroy());
      await server.ready();
      return url;
    },
  });
  return new Cluster(running, clock, withToken(undiciTransport(agent)));
};
