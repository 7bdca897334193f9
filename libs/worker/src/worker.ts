import { checkOptions } from "#client/options";
import type { Realm } from "#client/transit/realm";
import { checkNames, checkWhole } from "./checks.ts";
import { deliveries } from "./courier.ts";
import { Executor } from "./effects/executor.ts";
import { groupFor } from "./groups.ts";
import { Intake, intakeLimits } from "./intake.ts";
import type { Kind } from "./kind.ts";
import { Membership } from "./membership.ts";
import { Shift, type ShiftOptions } from "./shift.ts";
import { turns } from "./turns/run.ts";

export interface WorkerOptions extends ShiftOptions {
  kinds: readonly Kind[];
  /** Processes of each kind that are in a turn at once. 256 by default. */
  processesMax?: number;
  /** Effects of each kind that run at once. 64 by default. */
  effectsMax?: number;
  /** A worker delivers the messages to its own kinds. Name here any kind whose workers do not. */
  deliverTo?: readonly string[];
}

export interface Worker {
  /** Takes no more work, finishes the turns and effects in hand, and leaves its share to the others. */
  stop(): Promise<void>;
}

/** Resolves once the worker has its share. From then on it outlasts any outage, until it is stopped. */
export async function startWorker(realm: Realm, options: WorkerOptions): Promise<Worker> {
  checkOptions("startWorker", options, [
    "kinds",
    "processesMax",
    "effectsMax",
    "deliverTo",
    "heartbeatMs",
    "session",
    "onProblem",
  ]);
  const { kinds, processesMax = 256, effectsMax = 64, deliverTo = [] } = options;
  checkKinds(kinds);
  checkNames("deliverTo", deliverTo);
  checkWhole("processesMax", processesMax, intakeLimits.tasksMax);
  checkWhole("effectsMax", effectsMax, intakeLimits.tasksMax);

  const shift = await Shift.begin(realm, options);
  const groups: { kind: Kind; membership: Membership }[] = [];
  const loops: Promise<void>[] = [];
  const stop = async (): Promise<void> => {
    shift.stop();
    await Promise.all(loops);
    await Promise.all(groups.map(({ membership }) => membership.leave()));
    await shift.end();
  };

  const joined = await Promise.allSettled(
    kinds.map(async (kind) => {
      const membership = new Membership(shift, await groupFor(shift, realm, kind));
      groups.push({ kind, membership });
      await membership.join();
    }),
  );
  const refused = joined.find((result) => result.status === "rejected");
  if (refused) {
    await stop();
    throw refused.reason;
  }
  for (const { kind, membership } of groups) {
    loops.push(new Intake(shift, membership, turns(shift, kind, processesMax)).run());
    loops.push(new Intake(shift, membership, deliveries(shift, kind.name)).run());
    if (kind.effects.length === 0) continue;
    loops.push(new Intake(shift, membership, new Executor(shift, membership, kind, effectsMax)).run());
  }
  for (const kind of deliverTo) loops.push(new Intake(shift, undefined, deliveries(shift, kind)).run());

  let stopped: Promise<void> | undefined;
  return { stop: () => (stopped ??= stop()) };
}

function checkKinds(kinds: readonly Kind[]): void {
  const isDefined = (kind: Kind): boolean => Boolean(kind?.effects && kind.tries && kind.timeoutMs);
  if (!Array.isArray(kinds) || !kinds.every(isDefined)) {
    throw new TypeError("kinds must be a list of what defineKind returns");
  }
  if (new Set(kinds.map(({ name }) => name)).size < kinds.length) {
    throw new TypeError("two of the worker's kinds have the same name");
  }
}
