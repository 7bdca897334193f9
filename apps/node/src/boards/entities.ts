import { type Entity, entities, policies } from "#authority/board/tables";
import type { Policy } from "#protocol/board/policy";
import type { State } from "#state/state";
import type { Table } from "#state/table";
import type { Loader } from "#storage/loader";
import { scanTable } from "#storage/scan";

const known = new WeakMap<object, ReadonlyMap<string, unknown>>();

/** All of a board's entities, by folded name. */
export function loadEntities(loader: Loader, state: State): Promise<ReadonlyMap<string, Entity>> {
  return loadAll(loader, state, entities);
}

/** By their entities' names. */
export function loadPolicies(loader: Loader, state: State): Promise<ReadonlyMap<string, Policy>> {
  return loadAll(loader, state, policies);
}

async function loadAll<Value>(
  loader: Loader,
  state: State,
  table: Table<string, Value>,
): Promise<ReadonlyMap<string, Value>> {
  const identity = state.identityOf(table);
  const found = known.get(identity);
  if (found) return found as ReadonlyMap<string, Value>;
  const all = new Map<string, Value>();
  for await (const batch of scanTable(loader, state, table))
    for (const [key, value] of batch) all.set(key, value);
  known.set(identity, all);
  return all;
}
