import { boardErrors, type Envelope, type Failure, failure } from "#protocol/board/errors";
import { type Cursor, type Mutation, processSource } from "#protocol/board/mutations";
import type { ParsedInput } from "#protocol/board/procedures";
import { quote } from "#protocol/board/rejection";
import { conditions } from "#protocol/conditions";
import type { JsonObject } from "#protocol/json";
import type { Task } from "#protocol/task";
import type { State } from "#state/state";
import type { Need } from "#state/stored-table";
import { closedSpanAt, type Mended, type Mending, mendHorizon } from "../key-window.ts";
import type { Overlay, Snapshot } from "../machine.ts";
import type { Past } from "./checks.ts";
import { cursorHorizons, horizonOver, widened } from "./collected-cursors.ts";
import { continueHistoryJob, type Report } from "./history-jobs.ts";
import {
  boardKeys,
  isShareFull,
  type KeyLimits,
  needsOfIdentity,
  pack,
  type Receipt,
  recall,
  receiptOf,
  recordedReply,
  withValues,
} from "./identities.ts";
import { continueJob, describeJob, hasJob, type Running, runningJob } from "./job.ts";
import { checkRoom, judge, needsOfSteps } from "./judge.ts";
import { dueExpiry, type Times } from "./key-expiry.ts";
import {
  type Ahead,
  type BoardRecord,
  type Identity,
  type Judgement,
  type KeyIdentity,
  type Verdict,
  versionNeeded,
} from "./record.ts";
import { factsOf } from "./tables.ts";
import { needsOfKey, placeOfKey, Quotas, type Sender } from "./user-keys.ts";
import { type RowLimits, type User, Workspace } from "./workspace.ts";

export interface Context extends Times {
  actor?: string;
  claims?: JsonObject | undefined;
  user?: User | undefined;
  limits: RowLimits & KeyLimits;
}

export interface MutationRequest {
  mutation: Mutation;
  /** Of the content. Needed if the mutation has a key or a cursor. */
  digest?: string;
  sentAt: number;
}

/** `reply` holds once `record`, if there is one, is durable. */
export interface Decision {
  reply: Envelope<Receipt>;
  record?: BoardRecord;
  /** The size of the stored rows that were read for it, whether it was accepted or not. */
  storedBytes?: number;
}

/** A key as its sender gave it. */
type SentKey = Pick<KeyIdentity, "key" | "sentAt" | "digest">;

/**
 * A drop shuts out the writes sent before it was, which needs no two clocks to agree. But one that was long on its
 * way must also shut out those sent meanwhile, so it counts as sent at most this long before it is applied.
 */
const dropLagMsMax = 1000;

/** A board has one job at a time. */
const jobProcedures = ["schema.change", "board.restore", "history.erase"];

/** 128 bits tell contents apart, and a board keeps a million of them. */
function shorten(digest: string): string {
  return digest.slice(0, 32);
}

export function cursorOf({ input }: Mutation): Cursor | undefined {
  return "cursor" in input ? input.cursor : undefined;
}

/** What deciding a mutation reads, as far as the request tells. */
export function* needsOf(state: State, mutation: Mutation, sender: Sender): Iterable<Need | undefined> {
  const { idempotencyKey: key } = mutation.input;
  yield* key === undefined ? needsOfIdentity(state, cursorOf(mutation)) : needsOfKey(state, key, sender);
  yield* needsOfSteps(state, mutation);
}

/** The request's identity, if it has one, and the decision if that is not new. */
export function lookUp(
  state: State,
  { mutation, sentAt, digest: fullDigest = "" }: MutationRequest,
  context: Context,
): { identity?: Identity; known?: Decision } {
  const { procedure, input } = mutation;
  const digest = shorten(fullDigest);
  if (input.idempotencyKey !== undefined)
    return lookUpKey(state, procedure, { key: input.idempotencyKey, sentAt, digest }, context);
  const cursor = cursorOf(mutation);
  if (!cursor) return {};
  const identity = { source: cursor.source, position: cursor.position, digest };
  return {
    identity,
    known: answerJobUnderWay(state, identity) ?? answerKnownCursor(state, cursor, digest, sentAt),
  };
}

/**
 * The identity is looked up before anything is validated, so that a retry never collides with its own success.
 * `hold` is told of the memory that the decision takes, and may throw.
 */
export function* decideMutation(
  { state, position }: Snapshot,
  request: MutationRequest,
  context: Context,
  hold: (bytes: number) => void,
  past?: Past,
): Task<Decision> {
  const { identity, known } = lookUp(state, request, context);
  if (known) return known;
  if (
    identity &&
    "source" in identity &&
    !recall(state, identity) &&
    isShareFull(state, "cursors", context.limits)
  ) {
    return { reply: noRoomForCursor };
  }

  const { mutation, sentAt } = request;
  const { procedure, input } = mutation;
  if (jobProcedures.includes(procedure) && hasJob(state)) return { reply: anotherJob(state) };

  const { actor, claims, user, limits } = context;
  const space = new Workspace(state, position + 1, { limits, claims, user, hold });
  const dropSentAt = redatedDrop(state, sentAt, context);
  const judgement =
    judgeByDrops(state, request, context, dropSentAt) ??
    (yield* judge(space, mutation, { identity, actor, limits, past }));
  const asked = { procedure, identity, meta: "meta" in input ? input.meta : undefined };
  const decision = conclude(space, asked, judgement, context, dropSentAt);
  decision.storedBytes = (decision.storedBytes ?? 0) + space.storedBytes;
  return decision;
}

/** The record of a job's next step. Its last records the outcome under the job's identity. */
export function* decideJobStep(
  { state, position }: Snapshot,
  running: Running,
  context: Context,
  hold: (bytes: number) => void,
  report?: Report,
): Task<BoardRecord | undefined> {
  const { limits, now } = context;
  const { identity: own, actor, change, task } = running.job;
  const space = new Workspace(state, position + 1, { limits, hold });
  const judgement = yield* task
    ? continueHistoryJob(space, running, task, report)
    : continueJob(space, running, () => checkRoom(state, limits));
  // Copies that came meanwhile were not recorded, and this answer must outlive them too.
  const identity = own && "key" in own ? { ...own, sentAt: Math.max(own.sentAt, now) } : own;
  const asked = { procedure: task?.procedure ?? ("schema.change" as const), identity, meta: change.meta };
  return conclude(space, asked, judgement, { ...context, actor }).record;
}

function conclude(
  { base: state, seq }: Workspace,
  { procedure, identity, meta }: Pick<BoardRecord, "procedure" | "identity" | "meta">,
  judgement: Judgement,
  context: Context,
  dropSentAt?: number,
): Decision {
  const { verdict, effect } = judgement;
  // The job keeps its identity until it ends.
  if (verdict.kind === "job")
    return {
      reply: jobUnderWay(state, identity),
      record: recordOf(state, procedure, undefined, judgement, context, dropSentAt),
    };
  if (verdict.kind === "rejected") {
    const { _tag } = verdict.error;
    if (identity && isShareFull(state, "rejections", context.limits)) {
      verdict.error = { _tag, message: boardErrors[_tag].meaning };
    }
    // With an identity the rejection is journaled, or a delayed copy could succeed after the caller was told "no".
    const record =
      (identity || effect) && recordOf(state, procedure, identity, judgement, context, dropSentAt);
    return { reply: { status: "error", error: verdict.error }, record, storedBytes: 0 };
  }
  const record = recordOf(state, procedure, identity, judgement, context, dropSentAt);
  if (meta !== undefined) record.meta = meta;
  const { reply, storedBytes } = withValues(
    receiptOf(verdict, seq),
    verdict.kind === "rows" ? verdict.values : undefined,
  );
  return { reply, record, storedBytes };
}

function anotherJob(state: State): Failure {
  const details = { limit: "jobsMax", job: describeJob(state) ?? {} };
  return failure(
    "Overloaded",
    "another schema change, restore or erasure is going through this board's rows",
    details,
  );
}

function jobUnderWay(state: State, identity: Identity | undefined): Failure {
  const message =
    "the change is going through the board's rows; send it again, or resolve it, for its outcome";
  const named = identity && "key" in identity ? { idempotencyKey: identity.key } : undefined;
  return failure("OutcomeUncertain", message, { job: describeJob(state) ?? {}, ...named });
}

/** Until a job ends, nothing can be said under its identity, and nothing else may take that. */
function answerJobUnderWay(state: State, identity: Identity): Decision | undefined {
  const own = runningJob(state)?.job.identity;
  const nameOf = (each: Identity): string => ("key" in each ? `key ${each.key}` : `cursor ${each.source}`);
  return own && nameOf(own) === nameOf(identity) ? { reply: jobUnderWay(state, own) } : undefined;
}

/** It is no rejection, since recording one would take the very room that is lacking. */
const noRoomForCursor = failure(
  "BoardFull",
  "the board has no room for another cursor; write with a source that it knows, or with a key",
  { limit: "boardBytesMax" },
);

/** Finds a key's outcome, or closes the key so that it can never have another. */
export function decideResolve(state: State, asked: SentKey, context: Context): Decision {
  const sent = { ...asked, digest: asked.digest && shorten(asked.digest) };
  const { identity, known } = lookUpKey(state, "mutate.resolve", sent, context);
  if (known) return known;
  const reply = failure(
    "KeyClosed",
    `key ${quote(asked.key)} was closed by mutate.resolve before any write used it`,
  );
  const verdict: Verdict = { kind: "rejected", error: reply.error };
  // A caller that let the router fill in the time can only guess it, but every copy in flight was sent by now.
  const closed = { ...identity, digest: undefined, sentAt: Math.max(asked.sentAt, context.now) };
  return { reply, record: recordOf(state, "mutate.resolve", closed, { verdict }, context) };
}

/**
 * The record that forgets cursors, if there are any to forget. One that has moved past the given position stays. The
 * horizon covers whatever goes, so no caller and no late copy can make a write apply twice.
 */
export function decideCollection(
  state: State,
  { realm, cursors }: ParsedInput<"cursors.collect">,
  context: Context,
): BoardRecord | undefined {
  // A subscription stops for an operator at each record of a dropped board.
  if (factsOf(state).dropped) return undefined;
  let horizon = state.get(cursorHorizons, realm);
  const pids: number[] = [];
  for (const { pid, position } of cursors) {
    const known = recall(state, { source: processSource(realm, pid) });
    if (!known || known.position > position) continue;
    horizon = widened(horizon, pid, known.position);
    pids.push(pid);
  }
  if (!horizon || pids.length === 0) return undefined;
  return recordOf(
    state,
    "cursors.collect",
    undefined,
    { verdict: { kind: "collected", realm, pids, horizon } },
    context,
  );
}

/** There is no decision if the key is certainly new. */
function lookUpKey(
  state: State,
  procedure: BoardRecord["procedure"],
  sent: SentKey,
  context: Context,
): { identity: KeyIdentity; known?: Decision | undefined } {
  const { key, sentAt, digest } = sent;
  const { key: storedKey, owner, horizon = -1 } = placeOfKey(state, key, context);
  const identity = { key: storedKey, sentAt, digest, owner };
  const waiting = answerJobUnderWay(state, identity);
  if (waiting) return { identity, known: waiting };
  const known = boardKeys.lookUp(state, identity.key, sentAt);
  if (known === "new" && sentAt > horizon) return { identity };
  if (typeof known === "string")
    return { identity, known: { reply: reclaimed(state, sent, horizon, context) } };
  const reused = digest !== undefined && known.digest !== null && known.digest !== digest;
  const answer = reused
    ? { reply: reusedIdentity(`key ${quote(key)}`) }
    : recordedReply(state, identity, known);
  // This answer must outlive the key, so the horizon has to pass this copy's time when the key expires.
  if (!reused && sentAt <= known.sentAt) return { identity, known: answer };
  const verdict: Verdict = { kind: "repeated", was: pack(known) };
  return {
    identity,
    known: { ...answer, record: recordOf(state, procedure, identity, { verdict }, context) },
  };
}

function reclaimed(state: State, { key, sentAt }: SentKey, ownHorizon: number, context: Context): Failure {
  const facts = factsOf(state);
  const message = `key ${quote(key)} is unknown, but keys sent as late as this one have been forgotten`;
  if (!isAheadOf(state, context))
    return failure("HistoryReclaimed", message, { horizon: Math.max(facts.horizon, ownHorizon), sentAt });
  const horizon = Math.max(facts.horizon, closedSpanAt(facts, sentAt)?.through ?? -1);
  const cause = `${conditions.time_ahead.problem}, up to ${new Date(horizon).toISOString()}`;
  return failure("HistoryReclaimed", `${message}: ${cause}`, { horizon, sentAt, condition: "time_ahead" });
}

export function isAheadOf(state: State, { now, limits }: Context): boolean {
  return boardKeys.isAhead(state, now, limits.sentAtAheadMsMax);
}

/**
 * Refuses a time of sending that is too far ahead. The key is looked up first, so that a write which was accepted
 * while the clocks were ahead still gets its receipt.
 */
export function fromTheFuture(
  state: State,
  { key, sentAt }: { key: string | undefined; sentAt: number },
  context: Context,
): Failure | undefined {
  const { now, limits } = context;
  const max = limits.sentAtAheadMsMax;
  if (sentAt <= now + max) return undefined;
  if (key !== undefined && sentAt <= (recall(state, placeOfKey(state, key, context))?.sentAt ?? -1))
    return undefined;
  const message = `the time of sending is ${sentAt - now} ms ahead of the cluster's clock, past the limit of ${max}`;
  return failure("InvalidInput", message, { limit: "sentAtAheadMsMax", max, now });
}

/** Undefined if the cursor may move on to this position. */
function answerKnownCursor(
  state: State,
  cursor: Cursor,
  digest: string,
  sentAt: number,
): Decision | undefined {
  const known = recall(state, cursor);
  const position = known?.position ?? 0;
  const name = `cursor ${quote(cursor.source)}`;
  if (known && cursor.position === position) {
    return known.digest === digest ? recordedReply(state, cursor, known) : { reply: reusedIdentity(name) };
  }
  if (cursor.position < position) {
    return { reply: failure("HistoryReclaimed", `${name} has moved on to ${position}`, { position }) };
  }
  const horizon = known ? undefined : horizonOver(state, cursor.source, cursor.position);
  if (horizon) {
    const message = `${name} is unknown, but cursors of its realm have been collected up to position ${horizon.position}`;
    return { reply: failure("HistoryReclaimed", message, { position: horizon.position }) };
  }
  const { incarnatedAt, cursorsLostThrough = -1 } = factsOf(state);
  if (cursor.since !== undefined && cursor.since < incarnatedAt) {
    const message = `the board was restored, or lost writes, after seq ${cursor.since}`;
    return { reply: failure("CursorGap", message, { position, incarnatedAt }) };
  }
  if (!known && sentAt <= cursorsLostThrough) {
    const message = `${name} is unknown, but the board's cursors were discarded after this was sent`;
    return { reply: failure("HistoryReclaimed", message, { horizon: cursorsLostThrough, sentAt }) };
  }
  if (cursor.previous === undefined || cursor.previous === position) return undefined;
  return {
    reply: failure("CursorGap", `${name} is at ${position}, not at ${cursor.previous}`, { position }),
  };
}

function reusedIdentity(name: string): Failure {
  return failure("IdempotencyKeyReused", `${name} was already used with other content`);
}

function dropTime(sentAt: number, now: number): number {
  return Math.min(Math.max(sentAt, now - dropLagMsMax), now);
}

/** A drop that is dated in the future has happened all the same, so it counts as sent along with this request. */
function redatedDrop(state: State, sentAt: number, { now, limits }: Context): number | undefined {
  return factsOf(state).lastDrop.sentAt > now + limits.sentAtAheadMsMax ? dropTime(sentAt, now) : undefined;
}

function judgeByDrops(
  state: State,
  { mutation: { procedure }, sentAt }: MutationRequest,
  { now }: Context,
  dropSentAt: number | undefined,
): Judgement | undefined {
  if (sentAt < (dropSentAt ?? factsOf(state).lastDrop.sentAt)) {
    const { error } = failure("BoardDeleted", "the board was dropped after this was sent");
    return { verdict: { kind: "rejected", error } };
  }
  if (procedure === "board.drop") return { verdict: { kind: "dropped", sentAt: dropTime(sentAt, now) } };
  return procedure === "board.reopen" ? { verdict: { kind: "reopened" } } : undefined;
}

function recordOf(
  state: State,
  procedure: BoardRecord["procedure"],
  identity: Identity | undefined,
  { verdict, effect }: Judgement,
  context: Context,
  dropSentAt?: number,
): BoardRecord {
  const record: BoardRecord = {
    v: 1,
    procedure,
    at: context.now,
    actor: context.actor,
    identity,
    forget: undefined,
    verdict,
    effect,
  };
  // A repeated key moves to the back of the order, so counting from the front would be off by one.
  if (verdict.kind !== "repeated") {
    const hasKey = !!identity && "key" in identity;
    const expiry = dueExpiry(state, context, context.limits, hasKey);
    record.forget = expiry.oldest || undefined;
    const ahead: Ahead = dropSentAt === undefined ? expiry.ahead : { ...expiry.ahead, dropSentAt };
    if (Object.keys(ahead).length > 0) record.ahead = ahead;
    const isUsers = hasKey && !!context.user;
    if (isUsers || expiry.ofUsers.length > 0) {
      const quotas = new Quotas(state, expiry.ofUsers);
      if (isUsers) record.identity = quotas.add(identity, verdict, context);
      record.effect = { ...effect, writes: [...(effect?.writes ?? []), ...quotas.writes] };
    }
  }
  record.v = versionNeeded(record);
  return record;
}

/** Brings back a horizon that wrong clocks left in the future. */
export function mendBoard(overlay: Overlay<BoardRecord>, mending: Mending): Mended {
  return mendHorizon(factsOf(overlay.state), mending, (forgotten) =>
    overlay.emit({
      v: 2,
      procedure: "mend-clock",
      at: mending.now,
      verdict: { kind: "mended", ...forgotten },
    }),
  );
}
