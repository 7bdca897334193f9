// A marker is a copy of a checkpoint, among the log's objects. It is written only after the journal has confirmed that
// checkpoint, so it tells a root that counts from one that was merely uploaded. It is all that `recover` goes by.
import { brotliDecompressSync, crc32 } from "node:zlib";
import { type Checkpoint, decodeCheckpoint, encodeCheckpoint } from "#journal/journal";
import type { ObjectStore, Owner } from "#objects/object-store";
import { compress } from "#state/block";
import { pointerOf } from "./checkpoint.ts";
import { type LogStorage, ObjectDamaged } from "./log-objects.ts";

export function isMarker(name: string): boolean {
  return name.endsWith(".marker");
}

/** Does nothing where the objects would be lost along with the journal. It may be repeated, by any node. */
export async function writeMarker(
  { store, log }: Pick<LogStorage, "store" | "log">,
  checkpoint: Checkpoint | undefined,
): Promise<void> {
  const pointer = pointerOf(checkpoint);
  if (!checkpoint || !pointer || !store.installation.objects) return;
  const name = `${pointer.epoch}-${checkpoint.id.toLowerCase()}.marker`;
  const text = encodeCheckpoint(checkpoint);
  const bytes = compress(Buffer.from(JSON.stringify([crc32(text), text])));
  const isStored = async (): Promise<boolean> => !!(await store.objects.get(log, name))?.equals(bytes);
  if (await isStored()) return;
  await store.objects.put(log, name, bytes, { mayUseReserve: true });
  if (!(await isStored())) throw new ObjectDamaged(name, "read back other than it was written");
}

/** Undefined if it is gone or damaged. */
export async function readMarker(
  objects: ObjectStore,
  log: Owner,
  name: string,
): Promise<Checkpoint | undefined> {
  const bytes = await objects.get(log, name);
  try {
    const [crc, text] = JSON.parse(String(brotliDecompressSync(bytes as Buffer)));
    return crc === crc32(text) ? decodeCheckpoint(text) : undefined;
  } catch {
    return undefined;
  }
}
