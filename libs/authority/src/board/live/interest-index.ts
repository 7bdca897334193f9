import type { Task } from "#protocol/task";
import type { Change } from "./changes.ts";
import { keysIn, type Shape } from "./index-keys.ts";
import type { Interest } from "./interests.ts";

interface Shelf<Owner> {
  shape: Shape;
  byKey: Map<string, Map<Interest, Owner>>;
}

/** Finds the interests that a change may concern. That costs one look for each shape of key, however many have it. */
export class InterestIndex<Owner> {
  /** By entity, and then by shape. */
  readonly #shelves = new Map<string, Map<string, Shelf<Owner>>>();

  add(interest: Interest, owner: Owner): void {
    for (const { shape, key } of interest.keys) {
      const shelves = entryOf(this.#shelves, interest.entity, () => new Map<string, Shelf<Owner>>());
      const { byKey } = entryOf(shelves, JSON.stringify(shape), () => ({ shape, byKey: new Map() }));
      entryOf(byKey, key, () => new Map()).set(interest, owner);
    }
  }

  delete(interest: Interest): void {
    const shelves = this.#shelves.get(interest.entity);
    for (const { shape, key } of interest.keys) {
      const name = JSON.stringify(shape);
      const byKey = shelves?.get(name)?.byKey;
      byKey?.get(key)?.delete(interest);
      if (byKey?.get(key)?.size === 0) byKey.delete(key);
      if (byKey?.size === 0) shelves?.delete(name);
    }
    if (shelves?.size === 0) this.#shelves.delete(interest.entity);
  }

  has(entity: string): boolean {
    return this.#shelves.has(entity);
  }

  /** Calls `take` once for each. Interests may be deleted meanwhile. */
  *find(entity: string, { before, after }: Change, take: (interest: Interest, owner: Owner) => void): Task {
    const taken = new Set<Interest>();
    for (const { shape, byKey } of this.#shelves.get(entity)?.values() ?? []) {
      for (const row of [before, after]) {
        for (const key of row ? (keysIn(row, shape) ?? byKey.keys()) : []) {
          for (const [interest, owner] of byKey.get(key) ?? []) {
            if (!taken.has(interest)) take(interest, owner);
            taken.add(interest);
            yield;
          }
        }
      }
      yield;
    }
  }
}

function entryOf<Value>(map: Map<string, Value>, key: string, make: () => Value): Value {
  const value = map.get(key) ?? make();
  map.set(key, value);
  return value;
}
