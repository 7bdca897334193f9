import { type Entry, type Head, sameHead } from "../entry.ts";
import { lostHead, lostLog } from "../failures.ts";
import {
  type AppendOptions,
  type AppendOutcome,
  appendedBytes,
  type Checkpoint,
  claimMs,
  type ListedLog,
  type LogId,
  type LogKind,
  type LogPage,
  type LogRead,
  readEntriesMax,
} from "../journal.ts";
import { reserveBytesFor, reserveShare } from "../reserve.ts";
import { oldestLeasedPosition } from "./leases.ts";
import {
  type Context,
  type Extent,
  hasLostHead,
  keyOf,
  type LogState,
  removeLeftovers,
  saveState,
  stateOf,
  takeRoom,
} from "./log-state.ts";
import { removeUnder, rowsUnder, type View } from "./table.ts";

export function append(
  context: Context,
  expected: Head,
  entry: Entry,
  options: AppendOptions,
): AppendOutcome {
  const { transaction, log, now } = context;
  const state = stateOf(transaction, log);
  const { quarantine, claim, reserveUsed = 0, ...lasting } = state;
  const { writer, reclaimBelow = 0 } = options;
  if (quarantine && !(options.liftQuarantine && entry.first > quarantine.position)) {
    return { kind: "quarantined", reason: quarantine.reason };
  }
  const isNew = state.head.position === 0;
  if (isNew && !options.liftQuarantine && hasLostHead(transaction, log))
    return { kind: "quarantined", reason: lostHead };
  // A claim that ends too far ahead was made before the clock was set back.
  const claimant = claim && now < claim.until && claim.until <= now + claimMs ? claim.writer : undefined;
  if (!sameHead(state.head, expected)) {
    if (options.claim && claimant === undefined && state.head.position > 0) {
      saveState(transaction, log, { ...state, claim: { writer, until: now + claimMs } });
    }
    return { kind: "conflict" };
  }
  if (claimant !== undefined && claimant !== writer) return { kind: "deferred" };
  if (reclaimBelow > 0 && (oldestLeasedPosition(transaction, log, now) ?? Infinity) < reclaimBelow) {
    return { kind: "pinned" };
  }

  const reserveAfter = reserveUsed + entry.payload.length + reserveShare.entryOverheadBytes;
  const fromReserve = takeRoom(
    context,
    !isNew && !!options.reserve && reserveAfter <= reserveBytesFor(options.reserve, state.bytes, reserveUsed),
  );
  if (isNew && options.liftQuarantine) removeLeftovers(transaction, log);
  if (options.clearsBlobs) removeUnder(transaction, keyOf("blob", log));
  for (const key of options.deleteBlobs ?? []) transaction.remove(keyOf("blob", log, key));
  for (const { key, bytes } of options.putBlobs ?? []) transaction.put(keyOf("blob", log, key), bytes);
  const extent: Extent = { head: entry.head, bytes: state.bytes + appendedBytes(entry, options) };
  transaction.put(keyOf("entry", log, entry.head.position), entry);
  transaction.put(keyOf("extent", log, entry.head.position), extent);
  const reclaimedBelow = Math.max(state.reclaimedBelow, reclaimBelow);
  saveState(transaction, log, {
    ...lasting,
    ...extent,
    reclaimedBelow,
    ...(fromReserve && { reserveUsed: reserveAfter }),
  });
  return fromReserve ? { kind: "accepted", fromReserve } : { kind: "accepted" };
}

export function releaseClaim({ transaction, log }: Context, writer: string): void {
  const { claim, ...unclaimed } = stateOf(transaction, log);
  if (claim?.writer === writer) saveState(transaction, log, unclaimed);
}

export function read(view: View, log: LogId, after: number, bytesMax: number): LogRead {
  const { head, trimmedThrough, checkpointPosition, bytes, checkpointBytes, quarantine } = stateOf(view, log);
  if (head.position === 0 && hasLostHead(view, log)) return lostLog;
  const entries: Entry[] = [];
  if (bytesMax > 0 && after >= trimmedThrough && after < head.position) {
    let taken = 0;
    for (const { value } of rowsUnder<Entry>(view, keyOf("entry", log), after + 1)) {
      entries.push(value);
      taken += value.payload.length;
      if (taken >= bytesMax || entries.length === readEntriesMax) break;
    }
  }
  const bytesSinceCheckpoint = bytes - checkpointBytes;
  const checkpoint = view.get<Checkpoint>(keyOf("checkpoint", log));
  return { head, trimmedThrough, checkpointPosition, checkpoint, bytesSinceCheckpoint, quarantine, entries };
}

export function quarantine({ transaction, log }: Context, confirmed: Head, reason: string): void {
  const state = stateOf(transaction, log);
  if (state.head.incarnation > confirmed.incarnation) return;
  const first = state.quarantine ?? { reason, position: 0 };
  const position = Math.max(first.position, confirmed.position);
  saveState(transaction, log, { ...state, quarantine: { reason: first.reason, position } });
}

export function listLogs(view: View, kind: LogKind, { prefix, after, limit }: LogPage): ListedLog[] {
  const logs: ListedLog[] = [];
  for (const { key, value } of rowsUnder<LogState>(view, ["log", kind], after > prefix ? after : prefix)) {
    const name = key[2] as string;
    if (logs.length === limit || !name.startsWith(prefix)) break;
    if (name === after) continue;
    const checkpoint = view.get<Checkpoint>(keyOf("checkpoint", { kind, name }));
    logs.push({ name, position: value.head.position, trimmedThrough: value.trimmedThrough, checkpoint });
  }
  return logs;
}
