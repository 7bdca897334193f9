import type { Client } from "#client/board/client";
import { checkOptions } from "#client/options";
import type { Realm } from "#client/transit/realm";
import { checkNames, checkWhole } from "../checks.ts";
import { type ContextOptions, WorkerContext } from "../context.ts";
import { Poller } from "../poller.ts";
import { bridgeLimits } from "./limits.ts";
import { type Relay, reportStop } from "./relay.ts";
import { collectRetiredCursors } from "./retired-cursors.ts";
import { stoppedWrites } from "./stops.ts";
import { Subscriptions } from "./subscriptions.ts";
import { WriteRelay } from "./write-relay.ts";

export interface BridgeOptions extends Pick<ContextOptions, "session" | "onProblem"> {
  /** Its token bounds the boards that are read and written. */
  boards: Client;
  /** Whether to carry the writes of processes to boards. True by default. */
  writes?: boolean | undefined;
  /** The subscriptions to feed. By default all, those made later included. */
  subscriptions?: readonly string[] | undefined;
  /** The least pause between two looks for changed boards. 500 by default. */
  pollMs?: number | undefined;
}

export interface RunningBridge {
  /** Resolves once nothing is in flight. Killing the program instead loses nothing. */
  stop(): Promise<void>;
}

/** Throws if the realm does not know the key. From then on it outlasts any outage, until it is stopped. */
export async function startBridge(realm: Realm, options: BridgeOptions): Promise<RunningBridge> {
  checkOptions("startBridge", options, [
    "boards",
    "writes",
    "subscriptions",
    "pollMs",
    "session",
    "onProblem",
  ]);
  const { boards, writes = true, subscriptions: names, pollMs = bridgeLimits.pollMs } = options;
  if (typeof boards?.board !== "function") throw new TypeError("boards must be what connect returns");
  checkNames("subscriptions", names ?? []);
  checkWhole("pollMs", pollMs);

  const context = await WorkerContext.open(realm, options);
  // The first release also took an object that wraps a client.
  const board = boards.boardsRetriedFor?.(bridgeLimits.retryForMsMax) ?? ((id: string) => boards.board(id));
  const relay: Relay = { context, boards, board, pollMs };
  const subscriptions = new Subscriptions(relay, names);
  const { loops } = context;
  if (names?.length !== 0)
    loops.push(repeat(context, "subscriptions", pollMs, () => subscriptions.refresh()));
  if (writes) {
    loops.push(new Poller(context, undefined, new WriteRelay(relay)).run());
    loops.push(
      repeat(context, "stopped writes", bridgeLimits.stopCheckMs, () => reportStoppedWrites(context)),
      repeat(context, "retired cursors", pollMs * bridgeLimits.pollsPerCollection, () =>
        collectRetiredCursors(relay),
      ),
    );
  }
  return { stop: () => context.stop(() => subscriptions.finished()) };
}

/** These reads are also how a bridge learns that its session is gone, as an idle one is after a day. */
async function repeat(
  context: WorkerContext,
  what: string,
  everyMs: number,
  read: () => Promise<void>,
): Promise<void> {
  while (!context.isStopping) {
    await read().catch((error: unknown) => context.recover(`cannot look for ${what}`, error));
    await context.rest(everyMs);
  }
}

/** The realm hides stopped writes from a relay, which would otherwise be silent about them. */
async function reportStoppedWrites(context: WorkerContext): Promise<void> {
  for await (const { bridge, stop } of stoppedWrites(context.realm)) reportStop(context, bridge, stop);
}
