import { randomUUID } from "node:crypto";
import { factsOf } from "#authority/board/tables";
import { machines } from "#authority/machines";
import { realmExists } from "#authority/realm/operator";
import { incarnationEntry, positionBeyond } from "#authority/replica/incarnation";
import { Damage } from "#authority/replica/replay";
import type { Entry, Head } from "#journal/entry";
import type { LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { OperatorError } from "#operator/messages";
import { pointerOf } from "#storage/checkpoint";
import { epochOf, Upload } from "#storage/log-objects";
import { commandStorage, firstCheckpoint } from "./log-storage.ts";
import { describeDamage, labelOf, withRemedy } from "./problems.ts";
import { incarnationTime, operatorReplica } from "./repair.ts";
import { StateBuilder } from "./state-builder.ts";
import { verifyOrThrow } from "./verify.ts";

export interface Discarded {
  damage: string;
  /** Writes that were sent by this time are of unknown outcome for good. */
  sentThrough: number;
}

/** Each is lost only to a node that still has the log in memory, and writes it. */
const attemptsMax = 32;

/**
 * Drops a board, or deletes a realm, that is too damaged for that, without reading any of it. Its keys, cursors and
 * sequences go too, so it begins a new incarnation. Undefined if it is sound, and was dropped or deleted before.
 * `boardLeadMs` stands for the installation's `sentAtAheadMsMax` until a node has recorded one.
 */
export async function discard(store: Store, log: LogId, boardLeadMs: number): Promise<Discarded | undefined> {
  const damage = await damageOf(store, log);
  if (damage === undefined) await requireGone(store, log);
  try {
    const discarded =
      damage === undefined ? undefined : { damage, sentThrough: await beginEmpty(store, log, boardLeadMs) };
    await erase(store, log);
    return discarded;
  } catch (error) {
    throw withRemedy(error, "repeat");
  }
}

/** A store that is down, or a record of a later release, is no damage. */
async function damageOf(store: Store, log: LogId): Promise<string | undefined> {
  const { head, quarantine, damage } = await store.journal.read(log, 0, 0);
  const refuse = (why: string): Error => new OperatorError(`${labelOf(log)} cannot be discarded: ${why}`);
  if (quarantine) throw refuse("it is quarantined; run `lakefront accept-loss` first");
  if (damage) throw refuse(`it takes no append, since ${damage}`);
  if (head.position === 0) throw new OperatorError(`there is no ${labelOf(log)}`);
  try {
    await verifyOrThrow(store, log);
    return undefined;
  } catch (error) {
    if (!(error instanceof Damage)) throw error;
    if (error.reason === "unsupported") throw refuse(error.message);
    return describeDamage(error);
  }
}

async function requireGone(store: Store, log: LogId): Promise<void> {
  const head = await operatorReplica(store, log, machines[log.kind]).read();
  if (head.kind === "refused") throw new OperatorError(`${labelOf(log)} cannot be read: ${head.message}`);
  const { state } = head.reply;
  if (log.kind === "board" ? factsOf(state).dropped : !realmExists(state)) return;
  const usual = log.kind === "board" ? "board.drop" : "`lakefront realm delete`";
  throw new OperatorError(`${labelOf(log)} is not damaged, and is left as it is; use ${usual}`);
}

/** Answers the time through which it has forgotten. */
async function beginEmpty(store: Store, log: LogId, boardLeadMs: number): Promise<number> {
  const { sentAtAheadMsMax: leadMs = boardLeadMs } = await store.limits({});
  for (let attempt = 0; attempt < attemptsMax; attempt++) {
    const { head } = await store.journal.read(log, 0, 0);
    // Read after the head, so that it is later than every record before it.
    const at = await incarnationTime(store);
    const highest = Math.max(head.position, store.installation.restored?.position ?? 0);
    const start = { position: positionBeyond(highest, at), at, discardsThrough: at + leadMs };
    const entry = incarnationEntry(head, randomUUID(), start);
    const options = { writer: "discard", claim: true, reserve: "drop", clearsBlobs: true } as const;
    const outcome = await store.journal.append(log, head, entry, options);
    if ("cause" in outcome) throw outcome.cause;
    if (outcome.kind !== "accepted") continue;
    await commitEmpty(store, log, head, entry);
    return start.discardsThrough;
  }
  throw new OperatorError(`${labelOf(log)} kept being written`);
}

/** So that nothing before `entry` need be read again. A node that has the log in memory may flush it first. */
async function commitEmpty(store: Store, log: LogId, before: Head, entry: Entry): Promise<void> {
  const storage = commandStorage(store, log);
  for (let attempt = 0; attempt < attemptsMax; attempt++) {
    const { checkpoint: old, checkpointPosition } = await store.journal.read(log, 0, 0);
    if (checkpointPosition >= entry.head.position) return;
    const epochs = (await store.objects.list(log)).map((name) => epochOf(name) || 0);
    const epoch = epochs.reduce((a, b) => Math.max(a, b), pointerOf(old)?.epoch ?? 0) + 1;
    const upload = new Upload(storage, epoch, true);
    const builder = new StateBuilder(upload, { id: "", head: before, manifest: "" });
    await builder.apply(entry);
    const checkpoint = await firstCheckpoint(upload, entry.head, {
      ...(await builder.finish()),
      history: [],
    });
    if (await store.journal.commitCheckpoint(log, checkpoint, old?.id)) return;
    await upload.abandon();
  }
  throw new OperatorError(`the checkpoint of ${labelOf(log)} kept changing`);
}

async function erase(store: Store, log: LogId): Promise<void> {
  const replica = operatorReplica(store, log, machines[log.kind]);
  const head = await replica.read();
  if (head.kind === "refused") throw new OperatorError(`${labelOf(log)} cannot be read: ${head.message}`);
  if (!(await replica.erase()))
    throw new OperatorError(`${labelOf(log)} is not yet erased: ${replica.erasureObstacle}`);
}
