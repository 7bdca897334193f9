import { hexToBytes } from "@noble/hashes/utils.js";
import { action } from "#protocol/transit/authorization";
import { describeBlock } from "#protocol/transit/blocks";
import type { Result } from "#protocol/transit/commands";
import { digestsIn, referenceTo } from "#protocol/transit/large-values";
import { realmLimits } from "#protocol/transit/limits";
import type { Advance, Label } from "#protocol/transit/runs";
import type { Tables } from "#state/state";
import { closedSpanAt } from "../../key-window.ts";
import { may } from "../access/rights.ts";
import type { Arguments, Invocation } from "../invocation.ts";
import { pad, part } from "../keys.ts";
import { cancelPending, hasPending } from "../processes/cancellation.ts";
import {
  createProcess,
  findProcess,
  isFree,
  isRun,
  queuedCount,
  updateProcess,
} from "../processes/directory.ts";
import { enqueue, notify } from "../processes/inbox.ts";
import { forgottenSends, hashOf, sendKeys } from "../processes/sends.ts";
import { dropTimersOf } from "../processes/timers.ts";
import { scopes } from "../records.ts";
import { scheduleCleanup } from "../schedule.ts";
import { children, processes, type Run, runIndex, runs } from "../tables.ts";
import { type RealmTransaction, reject, required } from "../transaction.ts";

type RunTerms = Pick<Arguments<"start">, "kind" | "key" | "value" | "labels">;

/** Sorts the newest first. */
export function runKey(pid: number): string {
  return pad(Number.MAX_SAFE_INTEGER - pid);
}

export function runOf(state: Tables, pid: number): Run {
  return required(state, runs, runKey(pid));
}

export function labelPrefix({ name, value }: Label): string {
  return part(name) + part(value);
}

/** Most runs complete, so `runs` itself serves as the index of those. */
export function statusPrefix(status: "open" | "failed" | "cancelled"): string {
  return labelPrefix({ name: "", value: status });
}

export function mayStart({ caller }: Invocation, { kind, key }: RunTerms): boolean {
  return may(caller.rights, action.send, { pid: null, kind, key });
}

/** The same whether the input came inline or staged, since workers stage shorter values than clients do. */
function inputHash(value: string): string {
  return hashOf(digestsIn(value).length > 0 ? value : referenceTo([describeBlock(hexToBytes(value)).digest]));
}

export function startRun(tx: RealmTransaction, terms: Arguments<"start">): Result {
  const { kind, key, sent_at: sentAt, traceparent } = terms;
  const known = findProcess(tx, { named: { kind, key } });
  if (known && isRun(known)) {
    if (runOf(tx, known.pid).hash !== inputHash(terms.value)) return reject("DeduplicationKeyReused");
    return { queued: { pid: known.pid, number: 1, duplicate: true } };
  }
  const forgotten = forgottenSends(tx);
  if (sentAt <= forgotten.horizon || closedSpanAt(forgotten, sentAt)) return reject("HistoryReclaimed");
  if (!isFree(tx, terms)) return reject("ProcessExists");
  if (sentAt > tx.now + realmLimits.sentAtLeadMsMax) return reject("InvalidSentAt");
  const pid = createRun(tx, terms, { sentAt, traceparent, parent: null });
  return { queued: { pid, number: 1, duplicate: false } };
}

/** The name must be free. Answers the PID. */
export function createRun(
  tx: RealmTransaction,
  { kind, key, value, labels }: RunTerms,
  about: Pick<Run, "sentAt" | "traceparent" | "parent" | "isShielded">,
): number {
  const { pid } = createProcess(tx, { kind, key, history: 0 });
  const { traceparent } = about;
  tx.set(runs, runKey(pid), { pid, startedAt: tx.now, hash: inputHash(value), labels, ...about });
  for (const prefix of [statusPrefix("open"), ...labels.map(labelPrefix)])
    tx.set(runIndex, prefix + runKey(pid), pid);
  enqueue(tx, pid, { origin: { start: { traceparent } }, value });
  return pid;
}

export function endRun(
  tx: RealmTransaction,
  pid: number,
  revision: number,
  { status, value, keep_ms }: NonNullable<Advance["finish"]>,
): void {
  const run = runOf(tx, pid);
  const keptUntil = tx.now + keep_ms;
  const process = required(tx, processes, pid);
  if (queuedCount(process) >= realmLimits.inboxDeliveriesMax) tx.wake(scopes.outputs("message"));
  if (process.timers > 0) dropTimersOf(tx, pid);
  if (hasPending(tx, pid)) cancelPending(tx, pid);
  updateProcess(tx, pid, () => ({ phase: "retired", revision, failure: null }));
  tx.set(runs, runKey(pid), { ...run, ended: { status, at: tx.now, keptUntil }, value });
  tx.delete(runIndex, statusPrefix("open") + runKey(pid));
  if (status !== "completed") tx.set(runIndex, statusPrefix(status) + runKey(pid), pid);
  scheduleCleanup(tx, keptUntil, { kind: "process", key: pad(pid) });

  const { parent } = run;
  if (!parent?.step) return;
  tx.delete(children, pad(parent.pid) + pad(pid));
  const step = { step: parent.step, status: status === "completed" ? "ok" : status, attempts: 0 } as const;
  if (tx.get(processes, parent.pid)) notify(tx, parent.pid, { origin: { step }, value });
}

/**
 * From now on a start that may be a copy of this run's is `HistoryReclaimed`. That is any which was sent while it was
 * kept, except in the last day: the horizon is that of deduplication keys too, which must stay usable for so long.
 */
export function forgetRun(tx: RealmTransaction, { pid, sentAt, labels, ended }: Run): void {
  if (!ended) throw new Error(`run ${pid} is collected but has not ended`);
  sendKeys.raiseHorizon(tx, Math.max(sentAt, ended.keptUntil - realmLimits.deduplicationMsKept));
  for (const label of labels) tx.delete(runIndex, labelPrefix(label) + runKey(pid));
  if (ended.status !== "completed") tx.delete(runIndex, statusPrefix(ended.status) + runKey(pid));
  tx.delete(runs, runKey(pid));
}
