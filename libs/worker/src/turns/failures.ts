import { type CommandOutcome, RealmError, type RealmErrorCode } from "#client/transit/outcomes";
import type { Realm } from "#client/transit/realm";
import { transitErrors } from "#protocol/transit/errors";
import type { ProcessInfo } from "#protocol/transit/processes";
import type { WorkerContext } from "../context.ts";
import { reasonOf } from "../user-code.ts";

/** The longest random pause after another process wrote a resource first. */
const contentionMsMax = 20;

/** The process has moved on, by another worker's hand or an operator's. */
const overtaken = new Set<RealmErrorCode>([
  "StaleRevision",
  "StaleOwner",
  "WrongPhase",
  "ProcessRetired",
  "ProcessNotFound",
  "EffectCancelled",
]);

/** The realm turns down what the handler asked for, which counts as the handler's failure. */
const unacceptable = new Set<RealmErrorCode>([
  "ResourceNotFound",
  "LimitExceeded",
  "InboxFull", // Its own inbox, which no wait would shorten.
  "ClockNotEnabled",
  "AccessDenied",
  "MalformedRequest",
  "RequestTooLarge",
]);

/** Ends a run that is no longer worth going on with. It is no fault of the input, and the process is read anew. */
export class Interrupted extends Error {
  override readonly name = "Interrupted";
  /** How long to leave the process alone first. */
  readonly restMs: number;

  constructor(restMs = 0) {
    super("the turn was given up, and its handler will run again if need be");
    this.restMs = restMs;
  }
}

/** The realm cannot take the turn now, through no fault of the input. */
class Postponed extends Error {}

/** A read that failed for want of a cluster says nothing against the input either. */
export function isOutage(error: unknown): boolean {
  if (error instanceof Postponed) return true;
  if (!(error instanceof RealmError)) return false;
  const { code } = error;
  if (code === "Unreachable" || code === "InvalidResponse" || code === "StoreFailed") return true;
  return code === "Conflict" || transitErrors[code].status === 503;
}

export function expectCommitted(
  { metrics, runtime }: WorkerContext,
  kind: string,
  outcome: CommandOutcome,
): void {
  if (outcome.outcome === "accepted") {
    metrics.turns.inc({ kind, outcome: "committed" });
    return;
  }
  const { code } = outcome.error;
  if (code === "StaleResource" || overtaken.has(code)) {
    metrics.turns.inc({ kind, outcome: "overtaken" });
    throw new Interrupted(code === "StaleResource" ? runtime.random() * contentionMsMax : 0);
  }
  const error = new RealmError(outcome.error);
  throw outcome.outcome === "rejected" && unacceptable.has(code) ? error : new Postponed(error.message);
}

export interface Tried {
  process: ProcessInfo;
  /** Fixed for all the tries, so that turns which a lost session was denied cannot get the process blocked. */
  realm: Realm;
  tries: number;
  /** Whatever it throws is about the input at `committed`. */
  advance(): Promise<void>;
  committed(): { revision: number; input: number };
}

/** Takes turns until none is left, and blocks the process on an input that fails too often. */
export async function withTries(context: WorkerContext, tried: Tried): Promise<void> {
  const { process, realm } = tried;
  const { pid, generation, kind } = process;
  const { metrics, runtime } = context;
  const since = runtime.clock.now();
  let failing = { input: 0, tries: 0 };
  while (!context.isStopping) {
    try {
      await tried.advance();
      return metrics.turnSeconds.observe({ kind }, (runtime.clock.now() - since) / 1000);
    } catch (error) {
      if (error instanceof Interrupted) return error.restMs > 0 ? context.rest(error.restMs) : undefined;
      if (isOutage(error)) throw error;
      metrics.turns.inc({ kind, outcome: "failed" });
      const name = `${kind} ${JSON.stringify(process.key ?? pid)}`;
      const { revision, input } = tried.committed();
      failing = { input, tries: failing.input === input ? failing.tries + 1 : 1 };
      if (failing.tries >= tried.tries) {
        const blocked = await realm.operate({
          fail: { pid, generation, revision, input, reason: reasonOf(error) },
        });
        if (blocked.outcome === "accepted") context.report(`${name} is blocked on input ${input}`, error);
        else if (!overtaken.has(blocked.error.code)) throw new RealmError(blocked.error);
        return;
      }
      context.report(`${name} failed on input ${input} (try ${failing.tries})`, error);
      await context.backOff(failing.tries);
    }
  }
}
