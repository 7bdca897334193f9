// Reads a checkpoint of format 1: the whole state, in chunks that lie in the journal. A chunk is the JSON array
// `[table, key, value, key, value, …]`. The next flush stores the state as format 2.
import { createHash } from "node:crypto";
import type { Checkpoint, LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import type { Draft } from "#state/state";
import { type Key, table } from "#state/table";
import { Damage } from "./replay.ts";

interface Description {
  version: number;
  definition: string;
  /** Of the head and then of every chunk. */
  sha256: string;
}

/** Hands over the chunks, which are sound only if this then answers true. False means that it has been replaced. */
export async function readChunks(
  store: Store,
  log: LogId,
  checkpoint: Checkpoint,
  definition: string,
  take: (chunk: Buffer) => unknown,
): Promise<boolean> {
  const { sha256 } = descriptionOf(checkpoint, definition);
  const { incarnation, position, hash } = checkpoint.head;
  const digest = createHash("sha256").update(
    `lakefront.checkpoint.v1\n${incarnation}\n${position}\n${hash}\n`,
  );
  for (let index = 0; index < (checkpoint.chunkCount ?? 0); index++) {
    const chunk = await store.readChunk(log, checkpoint.id, index);
    if (!chunk) {
      if ((await store.journal.read(log, 0, 0)).checkpoint?.id !== checkpoint.id) return false;
      throw damaged(checkpoint, "lacks a chunk", `the checkpoint lacks chunk ${index}`);
    }
    digest.update(chunk);
    await take(chunk);
  }
  if (digest.digest("hex") === sha256) return true;
  throw damaged(checkpoint, "does not match its digest", "the checkpoint does not match its digest");
}

function descriptionOf(checkpoint: Checkpoint, definition: string): Description {
  const found = readable(checkpoint, (): Description => ({ ...JSON.parse(checkpoint.manifest) }));
  if ((found.version === 1 || found.version === 2) && found.definition === definition) return found;
  throw unsupportedCheckpoint(checkpoint, `${found.version}, ${found.definition}`);
}

export function unsupportedCheckpoint({ head: { position } }: Checkpoint, format: string): Damage {
  const message = `the checkpoint at position ${position} is of format ${format}, which this build cannot read`;
  return new Damage(position, message, message, "unsupported");
}

/** Once all are applied, the machine must `convert` the state. */
export function applyChunk(state: Draft, checkpoint: Checkpoint, chunk: Buffer): void {
  state.at = checkpoint.head.position;
  readable(checkpoint, () => {
    const items: unknown[] = JSON.parse(chunk.toString());
    const into = table(items[0] as string);
    for (let at = 1; at < items.length; at += 2) state.set(into, items[at] as Key, items[at + 1]);
  });
}

/** A parser's message quotes what it read, which may be a row, so it goes no further. */
function readable<Result>(checkpoint: Checkpoint, parse: () => Result): Result {
  try {
    return parse();
  } catch {
    throw damaged(checkpoint, "cannot be parsed");
  }
}

function damaged({ head }: Checkpoint, how: string, fault?: string): Damage {
  return new Damage(head.position, `the checkpoint at position ${head.position} ${how}`, fault);
}
