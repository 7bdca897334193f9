import { randomUUID } from "node:crypto";
import { z } from "zod";
import { OperatorError } from "#operator/messages";

export const storageFormat = 1;

const markerSchema = z.object({
  format: z.literal(storageFormat),
  id: z.string(),
  status: z.enum(["creating", "open", "restoring", "sealed"]),
  restored: z.object({ at: z.number(), position: z.number() }).optional(),
  /** What the store was filled from: a backup's digest, or a move's id. Only that can resume the filling. */
  origin: z.string().optional(),
  /** The id of the move that sealed the store. */
  move: z.string().optional(),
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

export function markerText({ format, id, status, restored, origin, move }: Marker): string {
  return JSON.stringify({ format, id, status, restored, origin, move });
}

export function parseMarker(text: string): Marker {
  try {
    return markerSchema.parse(JSON.parse(text));
  } catch {
    throw new OperatorError(
      `its format is not ${storageFormat}, the one that this version of Lakefront reads`,
    );
  }
}

export function installationOf({ id, restored }: Marker): Installation {
  return restored ? { id, restored } : { id };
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

/** Why a journal must stop, now that it finds `text` in place of the marker that it was opened with. */
export function explainChangedMarker(opened: Marker, text: string | undefined): string {
  try {
    requireServing(text ? parseMarker(text) : undefined, opened.id);
    return "the store's marker has changed since it was opened";
  } catch (error) {
    return `the store is not the one that was opened: ${(error as Error).message}`;
  }
}
