import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { Phase } from "#protocol/transit/processes";
import { findPrincipal, isRevoked } from "../access/credentials.ts";
import type { Arguments } from "../invocation.ts";
import { pad } from "../keys.ts";
import { endRun } from "../runs/lifecycle.ts";
import { clearDeadline, resolveLifetime, scheduleCleanup, setDeadline } from "../schedule.ts";
import { processes, states } from "../tables.ts";
import { done, isRejection, type RealmTransaction, reject, required } from "../transaction.ts";
import { abandon } from "./cancellation.ts";
import { createProcess, isFree, isRun, liveProcess, updateProcess } from "./directory.ts";
import { consume } from "./inbox.ts";
import { dropTimersOf } from "./timers.ts";

function canOwn(tx: RealmTransaction, owner: number | null): boolean {
  if (owner === null) return true;
  const principal = findPrincipal(tx, owner);
  return principal !== undefined && !isRevoked(tx, principal);
}

export function spawn(
  tx: RealmTransaction,
  { kind, key, state, owner, expires }: Arguments<"spawn">,
): Result {
  if (key !== null && !isFree(tx, { kind, key })) return reject("ProcessExists");
  if (!canOwn(tx, owner)) return reject("PrincipalNotFound");
  const end = resolveLifetime(tx, expires);
  if (isRejection(end)) return end;
  const phase = state === null ? "uninitialized" : "ready";
  const { pid } = createProcess(tx, { kind, key, phase, owner, expiresAt: end.at });
  if (state !== null) tx.set(states, pid, state);
  setDeadline(tx, end.at, { kind: "process", key: pad(pid) });
  return { spawned: { pid } };
}

export function own(tx: RealmTransaction, { pid, generation, owner }: Arguments<"own">): Result {
  const process = liveProcess(tx, { pid });
  if (isRejection(process)) return process;
  if (process.generation !== generation) return reject("StaleOwner");
  if (!canOwn(tx, owner)) return reject("PrincipalNotFound");
  updateProcess(tx, pid, () => ({ owner, generation: generation + 1 }));
  tx.wakeAll();
  return done;
}

const transitions = {
  initialize: { from: "uninitialized", to: "ready" },
  suspend: { from: "ready", to: "suspended" },
  resume: { from: "suspended", to: "ready" },
  retry: { from: "failed", to: "ready" },
  skip: { from: "failed", to: "ready" },
} satisfies Record<string, { from: Phase; to: Phase }>;

export function initialize(tx: RealmTransaction, { pid, state }: Arguments<"initialize">): Result {
  const result = control(tx, "initialize", { pid, revision: null });
  if (!isRejection(result)) tx.set(states, pid, state);
  return result;
}

export function control(
  tx: RealmTransaction,
  change: keyof typeof transitions | "retire",
  { pid, revision }: { pid: number; revision: number | null },
): Result {
  const process = liveProcess(tx, { pid });
  if (isRejection(process)) return process;
  if (revision !== null && revision !== process.revision) return reject("StaleRevision");
  // A run's inputs are its history, which must have no gap.
  if (change === "skip" && isRun(process)) return reject("WrongPhase");
  if (change === "retire") {
    if (process.outputs > 0) abandon(tx, pid);
    retire(tx, pid, process.revision + 1);
  } else {
    const { from, to } = transitions[change];
    if (process.phase !== from) return reject("WrongPhase");
    if (change === "skip") consume(tx, process, { value: null, skipped: true });
    const next = change === "skip" ? process.next + 1 : process.next;
    updateProcess(tx, pid, () => ({
      phase: to,
      revision: process.revision + 1,
      next,
      failure: null,
      turnedBy: null,
    }));
  }
  tx.wakeAll();
  return done;
}

/** The queued inputs can no longer be seen. They may be many, so they are left to collection. */
export function retire(tx: RealmTransaction, pid: number, revision: number): void {
  const process = required(tx, processes, pid);
  tx.wakeAll();
  if (isRun(process)) {
    endRun(tx, pid, revision, { status: "cancelled", value: "", keep_ms: realmLimits.runMsKept });
    return;
  }
  const subject = { kind: "process", key: pad(pid) } as const;
  clearDeadline(tx, process.expiresAt, subject);
  dropTimersOf(tx, pid);
  updateProcess(tx, pid, () => ({ phase: "retired", revision, failure: null }));
  scheduleCleanup(tx, tx.now + realmLimits.retiredMsKept, subject);
}
