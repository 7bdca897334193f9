import type { Entry, Head } from "#journal/entry";
import type { AppendOptions, LogId, LogRead } from "#journal/journal";
import { type Environment, pageBytes } from "./environment.ts";
import { type Refusal, refusal, refusalFor, type Uncertain } from "./result.ts";

export type Committed =
  | { kind: "accepted"; fromReserve?: true }
  | { kind: "lost"; page: LogRead } // Another entry has the slot, so this one can never land.
  | Refusal
  | Uncertain;

const deferredPauseMs = 2;
const doubtPauseMsMax = 100;

/**
 * Appends an entry and finds out what became of it. Sending the same entry again is safe, since it fits only
 * one slot, and it ends doubt: either it lands, or the slot turns out to be filled, by it or by another.
 * Once in doubt, nothing but a filled slot may turn the answer into a "no".
 */
export async function commit(
  { store, runtime, settings, observe }: Environment,
  log: LogId,
  expected: Head,
  entry: Entry,
  options: AppendOptions,
  records = entry.head.position - expected.position,
): Promise<Committed> {
  let deadline = runtime.now() + settings.appendMsMax;
  let inDoubt = false;
  let obstacle = "";
  const uncertain = (why: string): Uncertain => ({
    kind: "uncertain",
    message: `the journal did not acknowledge the write, and ${why}`,
  });

  for (let doubtPauseMs = 1; ; doubtPauseMs = Math.min(doubtPauseMs * 2, doubtPauseMsMax)) {
    const sentAt = runtime.now();
    const outcome = await store.journal.append(log, expected, entry, options);
    observe(log, { kind: "append", outcome: outcome.kind, records, ms: runtime.now() - sentAt });

    let failure: Refusal | undefined;
    switch (outcome.kind) {
      case "accepted":
        return outcome;
      case "conflict":
        try {
          const page = await store.journal.read(log, expected.position, pageBytes);
          const occupant = page.entries[0];
          if (occupant?.id === entry.id) return { kind: "accepted" };
          if (!inDoubt || occupant?.previous === expected.hash) return { kind: "lost", page };
          return uncertain("its place in the history can no longer be read");
        } catch (error) {
          failure = refusalFor(error);
        }
        break;
      case "quarantined":
        return inDoubt ? uncertain("the log is now quarantined") : refusal("quarantined", outcome.reason);
      case "pinned":
        failure = refusal("pinned", "a snapshot still holds the history to be reclaimed");
        break;
      case "refused":
        failure = refusalFor(outcome.cause);
        break;
      case "uncertain":
        obstacle = refusalFor(outcome.cause).message;
        if (!inDoubt) deadline = runtime.now() + settings.appendMsMax;
        inDoubt = true;
        break;
      case "deferred":
        break;
    }
    if (failure && !inDoubt) return failure;
    obstacle = failure?.message ?? obstacle;
    if (runtime.now() >= deadline) {
      return inDoubt
        ? uncertain(`it could not be asked again: ${obstacle}`)
        : refusal("conflict", "other nodes held the log");
    }
    await runtime.sleep(outcome.kind === "deferred" ? deferredPauseMs : doubtPauseMs);
  }
}
