import { boardMachine } from "#authority/board/machine";
import { Unsupported } from "#authority/machine";
import { queueForPage } from "#authority/replica/environment";
import { beginsIncarnation } from "#authority/replica/incarnation";
import { parseRecords } from "#authority/replica/replay";
import { systemRuntime } from "#authority/replica/runtime";
import type { Checkpoint, ListedLog, LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { pointerOf } from "#storage/checkpoint";

const pageBytes = 64 * 1024;

/**
 * Whether a board is dropped, without loading it. A drop is acknowledged only once a checkpoint says so, and until it
 * is reopened a dropped board journals only rejections.
 */
export async function isDropped(store: Store, listed: ListedLog): Promise<boolean> {
  const log: LogId = { kind: "board", name: listed.name };
  if (!pointerOf(listed.checkpoint)?.dropped) return false;
  try {
    for (let { position } = (listed.checkpoint as Checkpoint).head; position < listed.position; ) {
      const { entries, checkpoint } = await store.journal.read(log, position, pageBytes);
      if (entries.length === 0)
        return checkpoint?.id !== listed.checkpoint?.id && isDropped(store, { ...listed, checkpoint });
      for (const entry of entries) {
        position = entry.head.position;
        if (beginsIncarnation(entry)) continue;
        const records = await systemRuntime.run(
          queueForPage(log, [entry]),
          parseRecords(boardMachine, entry),
        );
        if (records.some(({ record }) => record.verdict.kind === "reopened")) return false;
      }
    }
    return true;
  } catch (error) {
    // One damaged board must not spoil the listing of all. Opening it names the damage.
    if (error instanceof Unsupported || error instanceof SyntaxError) return false;
    throw error;
  }
}
