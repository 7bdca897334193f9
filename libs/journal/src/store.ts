import type { Journal } from "./journal.ts";
import type { Marker } from "./marker.ts";

/** A place that may hold an installation. Opening one changes nothing in it. */
export interface Store {
  /** Undefined in an empty store. Throws if the format is unknown or a part of the store has been lost. */
  readMarker(): Promise<Marker | undefined>;
  /** Marks an empty store, or finishes marking it. Of several callers at once, one's marker wins. */
  install(marker: Marker): Promise<void>;
  /** The journal, for as long as the store bears `marker`. Closing it closes the store. */
  journal(marker: Marker): Journal;
  close(): Promise<void>;
}
