import { BTreeEx } from "sorted-btree/extended/index.js";
import { type Installation, type Marker, markerText, storageFormat } from "../marker.ts";
import type { Store } from "../store.ts";
import { embeddedStore } from "./store.ts";
import { type Key, markerKey, type Table, type Transaction, type View } from "./table.ts";

type Rows = BTreeEx<Key, unknown>;

/** The parts at one index of keys with a common prefix are all of one type. */
function compareKeys(a: Key, b: Key): number {
  for (const [index, part] of a.entries()) {
    const other = b[index];
    if (other === undefined) return 1;
    if (part !== other) return part < other ? -1 : 1;
  }
  return a.length - b.length;
}

function transactionOver(rows: Rows): Transaction {
  return {
    get: <Value>(key: Key) => rows.get(key) as Value | undefined,
    *from<Value>(start: Key) {
      for (const [key, value] of rows.entries(start)) yield { key, value: value as Value };
    },
    put: (key, value) => rows.set(key, value),
    remove: (key) => rows.delete(key),
  };
}

/** Each write takes effect within its call, and uses no timer. */
class MemoryTable implements Table {
  private rows: Rows = new BTreeEx<Key, unknown>([], compareKeys);

  read<Result>(look: (view: View) => Result): Result {
    return look(transactionOver(this.rows));
  }

  async write<Result>(change: (transaction: Transaction) => Result): Promise<Result> {
    const draft = this.rows.clone();
    const result = change(transactionOver(draft));
    this.rows = draft;
    return result;
  }

  async close(): Promise<void> {}

  savepoint(): () => void {
    const saved = this.rows;
    return () => {
      this.rows = saved;
    };
  }
}

/**
 * The embedded store without a disk. Any number of replicas can share one. `savepoint` returns a function that
 * loses every write made since, as a failover to a stale replica does.
 */
export function memoryStore({
  now = Date.now,
  installation = { id: "memory" },
}: {
  now?: () => number;
  installation?: Installation;
} = {}): Store & { savepoint(): () => void } {
  const table = new MemoryTable();
  const marker: Marker = { format: storageFormat, status: "open", ...installation };
  void table.write((transaction) => transaction.put(markerKey, markerText(marker)));
  return { ...embeddedStore(table, marker, now), savepoint: () => table.savepoint() };
}
