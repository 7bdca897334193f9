import { movingObjects } from "#objects/moving";
import type { ObjectStore } from "#objects/object-store";
import { openObjects } from "#objects/open";
import type { Marker } from "./marker.ts";

/** The store of objects that a marker names. `own` is the journal's. */
export function objectsOf(marker: Marker, own: ObjectStore): ObjectStore {
  if (marker.objects === undefined) return own;
  const objects = openObjects(marker.objects);
  return marker.movingObjects ? movingObjects(own, objects) : objects;
}
