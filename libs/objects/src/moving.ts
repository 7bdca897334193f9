import { type ObjectStore, ObjectsUnavailable, type Owner } from "./object-store.ts";

/** The store while objects are on their way from one place to another. New ones go straight to the second. */
export function movingObjects(from: ObjectStore, to: ObjectStore): ObjectStore {
  // An object is put in `to` before it leaves `from`, so whoever looks in that order cannot miss it.
  return {
    put: (...args) => to.put(...args),
    get: async (...args) => (await from.get(...args)) ?? to.get(...args),
    list: async (owner) => [...new Set([...(await from.list(owner)), ...(await to.list(owner))])],
    async delete(owner, names) {
      await from.delete(owner, names);
      await to.delete(owner, names);
    },
  };
}

export interface Moved {
  count: number;
  /**
   * Whether one left `from` while it was being copied. Either another mover took it, or it was deleted and the copy has
   * brought it back. Only the owner can tell.
   */
  mayHaveRevived: boolean;
}

/** Moves an owner's objects. Nothing may be put in `from` any more. It can be repeated, and run twice at once. */
export async function moveObjects(from: ObjectStore, to: ObjectStore, owner: Owner): Promise<Moved> {
  const moved = { count: 0, mayHaveRevived: false };
  for (const name of await from.list(owner)) {
    const bytes = await from.get(owner, name);
    if (bytes) {
      await to.put(owner, name, bytes);
      const copy = await to.get(owner, name);
      // A delete that has yet to reach `from` will remove the copy too.
      if (!(await from.get(owner, name, { offset: 0, length: 1 }))) moved.mayHaveRevived = true;
      else if (!copy?.equals(bytes))
        throw new ObjectsUnavailable(
          `${name} of ${owner.kind} ${owner.name} did not read back as it was written`,
        );
      moved.count++;
    }
    await from.delete(owner, [name]);
  }
  return moved;
}
