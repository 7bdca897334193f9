import type { Marker } from "./marker.ts";
import type { RestorableJournal } from "./restorable.ts";

/** A place that may hold an installation. Opening one changes nothing in it. */
export interface Store {
  /** Undefined in an empty store. Throws if the format is unknown or a part of the store has been lost. */
  readMarker(): Promise<Marker | undefined>;
  /** Marks an empty store, or finishes marking it. Of several callers at once, one's marker wins. */
  install(marker: Marker): Promise<void>;
  /**
   * Replaces the marker if it is `from`, and answers whether the store now bears `to`. It can be repeated after
   * an interruption. Of two different changes from one marker, at most one succeeds.
   */
  changeMarker(from: Marker, to: Marker): Promise<boolean>;
  /** The journal, for as long as the store bears `marker`. Closing it closes the store. */
  journal(marker: Marker): RestorableJournal;
  close(): Promise<void>;
}
