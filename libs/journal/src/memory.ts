import { EmbeddedJournal } from "./embedded/embedded-journal.ts";
import { MemoryTable } from "./embedded/memory-table.ts";
import { markerKey } from "./embedded/table.ts";
import type { Installation } from "./journal.ts";
import { type Marker, markerText, storageFormat } from "./marker.ts";

/** The embedded journal without a disk, for tests and the simulation. Any number of replicas can share one. */
export class MemoryJournal extends EmbeddedJournal {
  /** Returns a function that loses every write made since, as a failover to a stale replica does. */
  readonly savepoint: () => () => void;

  constructor({
    now = Date.now,
    installation = { id: "memory" },
  }: { now?: () => number; installation?: Installation } = {}) {
    const table = new MemoryTable();
    const marker: Marker = { format: storageFormat, status: "open", ...installation };
    void table.write((transaction) => transaction.put(markerKey, markerText(marker)));
    super(table, marker, now);
    this.savepoint = () => table.savepoint();
  }
}
