import type { Client } from "#client/board/client";
import { checkOptions } from "#client/options";
import { RealmError } from "#client/transit/outcomes";
import type { Realm } from "#client/transit/realm";
import { checkNames, checkWhole } from "../checks.ts";
import { Intake } from "../intake.ts";
import { Shift, type ShiftOptions } from "../shift.ts";
import { bridgeLimits } from "./limits.ts";
import { type Relay, reportStop } from "./relay.ts";
import { stoppedWrites } from "./stops.ts";
import { Subscriptions } from "./subscriptions.ts";
import { WriteRelay } from "./write-relay.ts";

export interface BridgeOptions extends Pick<ShiftOptions, "session" | "onProblem"> {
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

  const shift = await Shift.begin(realm, options);
  const relay: Relay = { shift, boards, pollMs };
  const subscriptions = new Subscriptions(relay, names);
  const loops: Promise<void>[] = [];
  if (names?.length !== 0) loops.push(repeat(shift, "subscriptions", pollMs, () => subscriptions.refresh()));
  if (writes) {
    loops.push(new Intake(shift, undefined, new WriteRelay(relay)).run());
    loops.push(repeat(shift, "stopped writes", bridgeLimits.stopCheckMs, () => reportStoppedWrites(shift)));
  }

  const stop = async (): Promise<void> => {
    shift.stop();
    await Promise.all(loops);
    await subscriptions.finished();
    await shift.end();
  };
  let stopped: Promise<void> | undefined;
  return { stop: () => (stopped ??= stop()) };
}

/** These reads are also how a bridge learns that its session is gone, as an idle one is after a day. */
async function repeat(shift: Shift, what: string, everyMs: number, read: () => Promise<void>): Promise<void> {
  while (!shift.isStopping) {
    try {
      await read();
    } catch (error) {
      shift.report(`cannot look for ${what}`, error);
      if (error instanceof RealmError && error.code === "AccessDenied") await shift.renew();
    }
    await shift.rest(everyMs);
  }
}

/** The realm hides stopped writes from a relay, which would otherwise be silent about them. */
async function reportStoppedWrites(shift: Shift): Promise<void> {
  for await (const { bridge, stop } of stoppedWrites(shift.realm)) reportStop(shift, bridge, stop);
}
