import { expect } from "vitest";
import { commandStorage, firstCheckpoint } from "#archive/log-storage";
import { LmdbTable } from "#journal/embedded/lmdb-table";
import type { LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { pointerOf, type Root, readRoot, type Summary } from "#storage/checkpoint";
import { Upload } from "#storage/log-objects";
import { withStore } from "./sample.ts";

/** Replaces a value in a folder's journal, or removes it if `change` answers nothing. */
export async function alter(url: string, key, change: (value) => unknown) {
  const table = new LmdbTable(url.slice("file:".length), 60_000);
  await table.write((transaction) => {
    expect(transaction.get(key)).toBeDefined();
    const value = change(transaction.get(key));
    if (value === undefined) transaction.remove(key);
    else transaction.put(key, value);
  });
  await table.close();
}

export const remove = () => undefined;
export const misspell = (bytes: Buffer) => Buffer.from(bytes.toString().replace(/[a-z]/, "Z"));
export const flip = (at: number) => (bytes: Buffer) =>
  Buffer.from(bytes.map((byte, index) => (index === at ? byte ^ 1 : byte)));

export async function rootOf(store: Store, log: LogId) {
  const { checkpoint } = await store.journal.read(log, 0, 0);
  const pointer = pointerOf(checkpoint);
  const root = await readRoot(commandStorage(store, log), pointer.root, checkpoint.head.position);
  return { checkpoint, pointer, root };
}

/** Commits the root as `change` leaves it, with every checksum in order, as a faulty flush would. */
export function forgeRoot(
  url: string,
  log: LogId,
  change: (root: Root, upload: Upload, summary: Summary) => unknown,
) {
  return withStore(url, async (store) => {
    const { checkpoint, pointer, root } = await rootOf(store, log);
    const { version, root: address, epoch, floor, mark, ...summary } = pointer;
    const upload = new Upload(commandStorage(store, log), epoch);
    await change(root, upload, summary);
    const forged = await firstCheckpoint(upload, checkpoint.head, { ...root, summary });
    expect(await store.journal.commitCheckpoint(log, forged, checkpoint.id)).toBe(true);
  });
}
