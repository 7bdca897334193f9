import { randomUUID } from "node:crypto";
import { Damage } from "#authority/replica/replay";
import { everyStoredLog } from "#journal/every-log";
import { beforeSealing, type Marker, requireServing } from "#journal/marker";
import { type JournalSettings, openBackend } from "#journal/open";
import type { Backend, Store } from "#journal/store";
import { OperatorError } from "#operator/messages";
import { readLog } from "./log-reader.ts";
import { type TakePart, Tally } from "./parts.ts";
import { describeDamage, labelOf, withRemedy } from "./problems.ts";
import { isUnfinished, Target, type TargetSettings } from "./target.ts";

/**
 * A move keeps every position, so its history must go on in one store only. The target is claimed under the
 * move's id, the source is sealed under the same id, and only a store that bears that id can finish or cancel it.
 *
 * The two may share a prefix of objects, since at most one of them is ever open. A node of the source collects
 * nothing without first asking its journal. A sweep that it had begun goes by a mark that the target inherits.
 */
interface Sides {
  source: Backend;
  /** The source's marker without a seal. */
  serving: Marker;
  /** The move that has sealed the source, if one has. */
  sealedBy: string | undefined;
  target: Target;
}

export interface MoveSettings {
  from: JournalSettings;
  to: TargetSettings;
}

async function withSides<Result>(
  { from, to }: MoveSettings,
  use: (sides: Sides) => Promise<Result>,
): Promise<Result> {
  const servingOf = (found: Marker | undefined): Marker =>
    requireServing(beforeSealing(found), from.installation);
  const { backend: source, marker } = await openBackend(from, servingOf);
  try {
    return await Target.use(to, (target) => {
      const sealedBy = marker?.move;
      if (sealedBy === undefined || sealedBy === target.found?.origin) {
        return use({ source, serving: servingOf(marker), sealedBy, target });
      }
      throw new OperatorError(
        "the source was sealed by a move to another store; if that store is lost, back the source up and restore the file",
      );
    });
  } finally {
    await source.close();
  }
}

export interface Moved {
  installation: string;
  objects: string | undefined;
  /** None if the move had been finished before. */
  tally?: Tally;
}

export function move(settings: MoveSettings): Promise<Moved> {
  return withSides(settings, async ({ source, serving, sealedBy, target }) => {
    const { found } = target;
    if (sealedBy !== undefined && found?.status === "open")
      return { installation: found.id, objects: found.objects };
    if (found?.status === "open" && found.id === serving.id)
      throw target.refusal("it is the source's installation");
    if (serving.movingObjects)
      throw new OperatorError("the source's objects are being moved: finish `lakefront upgrade` first");

    const prefix = `move:${serving.id}:`;
    const origin =
      found?.origin?.startsWith(prefix) && isUnfinished(found) ? found.origin : prefix + randomUUID();
    const marker = await target.claim({ origin, restored: serving.restored }, serving.id, serving.objects);
    const leavesObjects = marker.objects !== undefined && marker.objects === serving.objects;
    const sealed: Marker = { ...serving, status: "sealed", move: origin };
    const tally = new Tally();
    try {
      if (!(await source.changeMarker(serving, sealed)))
        throw new OperatorError("the source could not be sealed");
      await target.fill(
        marker,
        (take) => copy(source.open(sealed), take, tally, leavesObjects),
        leavesObjects,
      );
    } catch (error) {
      throw withRemedy(error, "repeatOrCancel");
    }
    return { installation: marker.id, objects: marker.objects, tally };
  });
}

async function copy(store: Store, take: TakePart, tally: Tally, leavesObjects: boolean): Promise<void> {
  const counted: TakePart = (part) => {
    tally.take(part);
    return take(part);
  };
  for await (const log of everyStoredLog(store)) {
    await readLog(store, log, (reader) => reader.parts(counted, { leavesObjects })).catch((error) => {
      throw error instanceof Damage
        ? new OperatorError(`${labelOf(log)} is ${describeDamage(error)}`)
        : error;
    });
  }
}

/** The target is sealed for good before the source opens again, so that both can never serve. */
export function cancelMove(settings: MoveSettings): Promise<void> {
  return withSides(settings, async ({ source, serving, sealedBy, target: { backend, found } }) => {
    if (sealedBy === undefined || !found)
      throw new OperatorError("the source is not sealed: no move is under way");
    const filling: Marker = { ...found, status: "restoring", move: undefined };
    if (!(await backend.changeMarker(filling, { ...filling, status: "sealed" }))) {
      throw new OperatorError(
        "the target has been opened and may have taken writes; finish the move, then move back",
      );
    }
    if (!(await source.changeMarker({ ...serving, status: "sealed", move: sealedBy }, serving))) {
      throw new OperatorError("the source's marker changed meanwhile");
    }
  });
}
