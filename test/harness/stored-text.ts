import { brotliDecompressSync } from "node:zlib";
import type { LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { filterBytes } from "#state/filter";

/**
 * Expands an object of any kind with no manifest to go by, so that garbage and the dead parts of a shared object
 * show too. It throws unless every byte is accounted for.
 */
export function decodeObject(bytes: Buffer) {
  const parts: Buffer[] = [];
  for (let at = 0; at < bytes.length; ) {
    const length = indexLengthAt(bytes, at);
    if (length) {
      parts.push(bytes.subarray(at, at + length));
      at += length;
      continue;
    }
    const { buffer, engine } = brotliDecompressSync(bytes.subarray(at), { info: true });
    parts.push(buffer);
    at += engine.bytesWritten;
  }
  return Buffer.concat(parts).toString();
}

/** A segment's index is the one part that is not compressed. */
function indexLengthAt(bytes: Buffer, at: number) {
  if (bytes.toString("latin1", at + 4, at + 6) !== "[[") return undefined;
  try {
    const listEnd = 4 + bytes.readUInt32LE(at);
    const blocks = JSON.parse(bytes.toString("utf8", at + 4, at + listEnd));
    return listEnd + filterBytes(blocks.reduce((rows, block) => rows + block[4], 0));
  } catch {
    return undefined;
  }
}

/** The text of every object that a log has, named by its root or not, and of every entry in its journal. */
export async function storedText(store: Store, log: LogId) {
  const texts = new Map<string, string>();
  for (const name of await store.objects.list(log)) {
    const bytes = await store.objects.get(log, name);
    if (bytes) texts.set(name, decodeObject(bytes));
  }
  for (let after = 0; ; ) {
    const { entries, trimmedThrough } = await store.journal.read(log, after, 1 << 20);
    for (const { head, payload } of entries) texts.set(`${head.position}.entry`, payload.toString());
    if (entries.length === 0 && trimmedThrough <= after) return texts;
    after = entries.at(-1)?.head.position ?? trimmedThrough;
  }
}

/** The kinds of place that hold `value`, in order: `entry`, `history`, `root` and `segments`. */
export async function placesHolding(store: Store, log: LogId, value: string) {
  const names = [...(await storedText(store, log))].filter(([, text]) => text.includes(value));
  return [...new Set(names.map(([name]) => name.split(".").at(-1)))].sort();
}
