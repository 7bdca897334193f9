import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { Arguments } from "../invocation.ts";
import { part } from "../keys.ts";
import { workers } from "../tables.ts";
import { done, type RealmTransaction } from "../transaction.ts";

export function notePresence(
  tx: RealmTransaction,
  { group, member, present }: Arguments<"presence">,
): Result {
  const key = part(group) + member;
  if (present) tx.set(workers, key, tx.position);
  else tx.delete(workers, key);
  if (tx.size(workers) > realmLimits.workersMax) {
    const [silentLongest] = [...tx.entries(workers)].reduce((a, b) => (b[1] < a[1] ? b : a));
    tx.delete(workers, silentLongest);
  }
  return done;
}
