// A copy gets its markers log by log, so one that was stopped would pass for a whole installation with fewer logs.
import type { ObjectStore, Owner } from "#objects/object-store";

/** No log has this kind. */
const owner: Owner = { kind: "copy", name: "copy" };
const name = "0-unfinished";

/** Flags the objects until `copy` has succeeded. */
export async function flaggedUnfinished(objects: ObjectStore, copy: () => Promise<void>): Promise<void> {
  await objects.put(
    owner,
    name,
    Buffer.from("A restore, recovery or move into this prefix has not finished.\n"),
  );
  await copy();
  await objects.delete(owner, [name]);
}

export async function isUnfinishedCopy(objects: ObjectStore): Promise<boolean> {
  return (await objects.get(owner, name)) !== undefined;
}
