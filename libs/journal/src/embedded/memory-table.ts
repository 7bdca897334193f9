import { BTreeEx } from "sorted-btree/extended/index.js";
import type { Key, Table, Transaction, View } from "./table.ts";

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
export class MemoryTable implements Table {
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
