import { randomUUID } from "node:crypto";
import { z } from "zod";
import { OperatorError } from "#operator/messages";
import { Declined } from "./failures.ts";

export const storageFormat = 2;

const markerSchema = z.object({
  format: z.literal([1, storageFormat]),
  id: z.string(),
  status: z.enum(["creating", "open", "restoring", "sealed"]),
  restored: z.object({ at: z.number(), position: z.number() }).optional(),
  /** What the store was filled from: a backup's digest, or a move's id. Only that can resume the filling. */
  origin: z.string().optional(),
  /** The id of the move that sealed the store. */
  move: z.string().optional(),
  /** The URL of the prefix that holds the objects. No other journal that serves has it. */
  objects: z.string().optional(),
  /** Some objects may still lie in the journal's own store, from which `upgrade` is moving them. */
  movingObjects: z.literal(true).optional(),
});

/**
 * Says whose a store is. Every call compares the stored text with the text that its journal was opened with,
 * so a wipe, another installation or a new status stops every journal that was opened before.
 */
export type Marker = z.infer<typeof markerSchema>;

export interface Installation {
  id: string;
  /** The URL of the bucket or folder that holds the objects. Without one, they lie in the journal's own store. */
  objects?: string;
  /**
   * Set when the store was filled from a backup that may lack later writes. A log whose head is below
   * `position`, an empty one included, must begin a new incarnation there before it serves anything.
   */
  restored?: { at: number; position: number };
  isSealed?: true;
}

const notServing = {
  creating: "its init did not finish: run `lakefront init` again",
  restoring: "a restore or a move into it has not finished: run that again",
  sealed: "it is sealed, because its data has moved to another store",
};

const cancelledMove = "it holds part of a move that was cancelled: empty it before using it again";

const noMarker = "it holds no installation: it was wiped, or `lakefront init` has not been run";

export function newMarker(status: Marker["status"]): Marker {
  return { format: storageFormat, id: randomUUID(), status };
}

/** The order of the fields is fixed, since stored texts of every format are compared with this. */
export function markerText(marker: Marker): string {
  const { format, id, status, restored, origin, move, objects, movingObjects } = marker;
  return JSON.stringify({ format, id, status, restored, origin, move, objects, movingObjects });
}

export function parseMarker(text: string): Marker {
  try {
    return markerSchema.parse(JSON.parse(text));
  } catch {
    throw new OperatorError(
      `its format is not 1 or ${storageFormat}, the ones that this version of Lakefront reads`,
    );
  }
}

export function installationOf({ id, objects, restored, status }: Marker): Installation {
  return {
    id,
    ...(objects && { objects }),
    ...(restored && { restored }),
    ...(status === "sealed" && { isSealed: true }),
  };
}

export function needsUpgrade({ format }: Marker): string | undefined {
  return format < storageFormat ? `its format is ${format}: run \`lakefront upgrade\`` : undefined;
}

/** `upgrade` only ever takes a marker to a later stage. */
function stageOf({ format, objects, movingObjects }: Marker): number {
  if (format < storageFormat) return 0;
  if (objects === undefined) return 1;
  return movingObjects ? 2 : 3;
}

/** Whether `upgrade` can have made `later` of `earlier`. It changes no log's history, so a node may go on. */
export function isUpgradeOf(earlier: Marker, later: Marker): boolean {
  const { format, movingObjects } = later;
  const upgraded = { ...earlier, format, objects: earlier.objects ?? later.objects, movingObjects };
  return stageOf(later) > stageOf(earlier) && markerText(upgraded) === markerText(later);
}

/** Returns the marker if nodes may serve from its store. */
export function requireServing(marker: Marker | undefined, expectedId: string | undefined): Marker {
  if (!marker) throw new OperatorError(noMarker);
  if (expectedId !== undefined && marker.id !== expectedId) {
    throw new OperatorError(`it holds installation ${marker.id}, not ${expectedId}`);
  }
  if (marker.status === "open") return marker;
  if (marker.origin === undefined || marker.move !== undefined)
    throw new OperatorError(notServing[marker.status]);
  throw new OperatorError(marker.status === "sealed" ? cancelledMove : notServing.restoring);
}

/** The marker that a store had before a move sealed it. Any other is returned as it is. */
export function beforeSealing(marker: Marker | undefined): Marker | undefined {
  return marker?.move === undefined ? marker : { ...marker, status: "open", move: undefined };
}

/** `upgrade` has changed the marker. The call can be made again on a store that is opened with the new one. */
export class Upgraded extends Declined {}

/** Why a call is declined that finds `text` in place of the marker that its store was opened with. */
export function changedMarker(opened: Marker, text: string | undefined, where = ""): Declined {
  const fault = "journal_replaced";
  try {
    const found = requireServing(text ? parseMarker(text) : undefined, opened.id);
    const message = `the store's marker has changed since it was opened${where}`;
    if (isUpgradeOf(opened, found)) return new Upgraded(message, { fault });
    const waiting = needsUpgrade(found);
    if (waiting) return new Declined(`${waiting}${where}`, { fault: "journal_needs_upgrade" });
    return new Declined(message, { fault });
  } catch (error) {
    const message = `the store is not the one that was opened: ${(error as Error).message}${where}`;
    return new Declined(message, { fault });
  }
}
