import { machines } from "#authority/machines";
import { Checkpoints } from "#authority/replica/checkpoints";
import type { LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { moveObjects } from "#objects/moving";
import type { ObjectStore } from "#objects/object-store";
import { OperatorError } from "#operator/messages";
import { collectNow } from "#storage/collector";
import { Committer } from "#storage/committer";
import { writeMarker } from "#storage/markers";
import { labelOf } from "./problems.ts";
import { operatorReplica } from "./repair.ts";

/** Takes one log's objects out of the journal, beside nodes that go on deleting them. Answers how many. */
export async function moveLogOut(store: Store, target: ObjectStore, log: LogId): Promise<number> {
  const { trimmedThrough } = await store.journal.read(log, 0, 0);
  const { count, mayHaveRevived } = await moveObjects(store.ownObjects, target, log);
  if (mayHaveRevived) await collectAgain(store, log, trimmedThrough);
  await writeMarker({ store, log }, (await store.journal.read(log, 0, 0)).checkpoint);
  return count;
}

/** If an erasure has ended since the log was trimmed through `trimmedBefore`, that cannot wait. Other garbage must. */
async function collectAgain(store: Store, log: LogId, trimmedBefore: number): Promise<void> {
  const machine = machines[log.kind];
  const replica = operatorReplica(store, log, machine);
  const head = await replica.read();
  const failure = (why: string): Error =>
    new OperatorError(
      `deleted objects of ${labelOf(log)} may have come back, until its next collection: ${why}`,
    );
  if (head.kind === "refused") throw failure(head.message);

  const { storage } = replica.loader;
  const checkpoints = new Checkpoints(storage, machine.definition, () => {});
  await checkpoints.refresh();
  const committer = new Committer(storage, checkpoints);
  // A mark is lost only to commits, and each of those leaves one itself.
  if (machine.eraseThrough(head.reply.state) <= trimmedBefore)
    await committer.repoint((pointer, at) => committer.marked(pointer, at));
  else if (!(await collectNow(committer))) throw failure("its checkpoint kept changing");
}
