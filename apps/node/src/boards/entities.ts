import { type Entity, entities } from "#authority/board/tables";
import type { State } from "#state/state";
import type { Loader } from "#storage/loader";
import { scanTable } from "#storage/scan";

const known = new WeakMap<object, ReadonlyMap<string, Entity>>();

/** All of a board's entities, by folded name. */
export async function loadEntities(loader: Loader, state: State): Promise<ReadonlyMap<string, Entity>> {
  const identity = state.identityOf(entities);
  const found = known.get(identity);
  if (found) return found;
  const all = new Map<string, Entity>();
  for await (const batch of scanTable(loader, state, entities))
    for (const [fold, entity] of batch) all.set(fold, entity);
  known.set(identity, all);
  return all;
}
