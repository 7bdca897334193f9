import type { ApiRequest } from "#client/http/endpoint";
import type { RetryPolicy } from "#client/retry";
import { header } from "#protocol/headers";
import type { History, Outcome, Violation } from "../../history/format.ts";
import { clientRuntime } from "../cluster/client-runtime.ts";
import type { Cluster } from "../cluster/cluster.ts";

/** The callers of one surface. The steps run in this order, and faults strike only during `run`. */
export interface Workload {
  setUp(): Promise<void>;
  run(): Promise<void>;
  /** Beside `run`, in some seeds. */
  dropAndReopen?(): Promise<void>;
  /** Makes one write with a new key, through a router, and answers whether it was accepted. */
  takesNewKey(): Promise<boolean>;
  /** Ends every doubt that can be ended, while late copies are still about. */
  resolve(): Promise<void>;
  /** Sends the writes that have a key once more, which must change nothing. */
  repeatAt(node: string): Promise<void>;
  /** Reads what every node holds, and checks all that was seen. */
  conclude(): Promise<{ history: History; violations: Violation[] }>;
}

export const logName = "simulated";

/** Longer than a healed cluster needs to forget its outages. */
export const patient: Partial<RetryPolicy> = { retryForMs: 10_000, attemptMsMax: 2000, backoffMsMax: 200 };

/** Short limits are what make a client give up in doubt. */
export function drawRetryPolicy({ world: { random } }: Cluster): Partial<RetryPolicy> {
  return {
    retryForMs: random.pick([0, 0, 100, 1000]),
    attemptMsMax: random.pick([15, 200, 700]),
    backoffMsMin: random.pick([2, 20]),
    backoffMsMax: 200,
  };
}

/** Mostly a router. A client that goes straight to a node makes the nodes race for the log. */
export function drawUrl({ world: { random }, nodes, routers }: Cluster): string {
  return random.pick(random.chance(0.3) ? nodes : routers);
}

/** Has `actors` take `steps` each, side by side, with pauses of the seed's choosing. */
export async function act(
  cluster: Cluster,
  actors: number,
  steps: number,
  step: (actor: number) => Promise<unknown>,
) {
  const { random } = cluster.world;
  const pauseMsMax = random.pick([4, 30, 200]);
  await Promise.all(
    Array.from({ length: actors }, async (_, actor) => {
      for (let left = steps; left > 0; left--) {
        if (random.chance(0.7)) await cluster.outside.sleep(random.between(0, pauseMsMax));
        await step(actor);
      }
    }),
  );
}

/** One request to a router, as curl would make it, taken at the word of its label. */
export async function sendOnce({ world, routers, outside }: Cluster, call: ApiRequest, unreachable: string) {
  const exchange = clientRuntime(outside).transport.send({ ...call, origin: world.random.pick(routers) });
  outside.after(700, () => exchange.cancel("no answer"));
  const reply = await exchange.delivery;
  if (reply.kind !== "reply") {
    const label = reply.kind === "unsent" ? "refused" : "uncertain";
    return { label, outcome: failed(label, unreachable) };
  }
  const label = reply.header(header.outcome);
  const { value, position = value?.seq, error, err = error?._tag } = JSON.parse(reply.text);
  return { label, outcome: err ? failed(label, err) : ({ outcome: "accepted", position } as Outcome) };
}

function failed(label: string | undefined, error: string): Outcome {
  return { outcome: label === "uncertain" ? "uncertain" : "rejected", error };
}
