import { hash } from "node:crypto";
import {
  type Context,
  cursorOf,
  type Decision,
  decideCollection,
  decideMutation,
  decideResolve,
  fromTheFuture,
  isAheadOf,
  lookUp,
  type MutationRequest,
  needsOf,
} from "#authority/board/decide";
import { needsOfCollection, type Receipt } from "#authority/board/identities";
import { hasJob } from "#authority/board/job";
import type { BoardRecord } from "#authority/board/record";
import { needsOfKey } from "#authority/board/user-keys";
import type { Overlay } from "#authority/machine";
import type { WriteOptions } from "#authority/replica/write-queue";
import { mutationContent } from "#protocol/board/content";
import {
  type BoardError,
  boardErrors,
  type Envelope,
  type Failure,
  failure,
  ok,
} from "#protocol/board/errors";
import { type Mutation, processSource } from "#protocol/board/mutations";
import type { ParsedInput } from "#protocol/board/procedures";
import { header } from "#protocol/headers";
import type { Outcome } from "#protocol/outcome";
import type { Task } from "#protocol/task";
import type { State } from "#state/state";
import type { Need } from "#state/stored-table";
import type { Answer, WriteCounts } from "../answer.ts";
import { timeAheadLastsMs } from "../clock.ts";
import type { RequestHead } from "../routes.ts";
import { check, inMutation, pastLimit, screen, wholeNumberText } from "./input.ts";
import { runJob } from "./jobs.ts";
import { earliestBareCheck, RecentRecords } from "./recent-records.ts";
import { answer, answerRefusal, type BoardRequest, isFailure } from "./request.ts";

/** One write request. The clock is read once, when it begins. */
export interface WriteRequest {
  request: BoardRequest;
  /** The refusal for a number in the body that a double does not keep. */
  rounded: Failure | undefined;
  context: Context;
  sentAt: number;
}

type Outcomes = Outcome<Receipt, BoardError>[];
type Decide<Reply> = (
  overlay: Overlay<BoardRecord>,
  hold: (bytes: number) => void,
  recent?: RecentRecords,
) => Task<Reply>;

/** An error's details repeat its message, and the reply has both as text and as bytes. */
const errorBytesFactor = 8;
const cursorsFullLastsMs = 60_000;

export function beginWrite(request: BoardRequest, rounded: Failure | undefined): WriteRequest | Failure {
  const { clock, limits } = request.node;
  const now = clock.now();
  const given = request.head.headers[header.sentAt];
  const sentAt = given === undefined ? ok(now) : check(wholeNumberText, given, header.sentAt);
  if (sentAt.status === "error") return sentAt;
  const { sub: actor, payload: claims } = request.claims ?? {};
  const context = { now, steady: clock.steady(), actor, claims, user: request.user, limits: limits.current };
  return { request, rounded, context, sentAt: sentAt.value };
}

export async function mutate(
  write: WriteRequest,
  input: Mutation["input"],
  procedure: Mutation["procedure"],
): Promise<Answer> {
  const { request } = write;
  const prepared = await request.inTurns(prepare(write, { procedure, input } as Mutation, write.sentAt));
  if (isFailure(prepared)) return answer(prepared);
  if (prepared.digest === undefined && isMarkedIdempotent(request.head)) {
    const message = `${header.idempotent} needs an idempotencyKey in the body, or a hedge would apply the write twice`;
    return answer(failure("InvalidInput", message));
  }
  const decide: Decide<Envelope<Receipt>> = (overlay, hold, recent) =>
    decideOne(overlay, write, prepared, hold, recent);
  return submitMutations(write, [prepared], decide, (reply) => {
    noteFullCursors(write, [outcomeOf(reply)]);
    return answer(reply);
  });
}

function* decideOne(
  overlay: Overlay<BoardRecord>,
  write: WriteRequest,
  prepared: MutationRequest,
  hold: (bytes: number) => void,
  recent: RecentRecords | undefined,
): Task<Envelope<Receipt>> {
  const unfit = tooEarly(overlay, prepared, write.context) ?? newAndRounded(overlay, [prepared], write);
  return (
    unfit ?? (yield* carryOut(overlay, yield* decideWith(recent, overlay, prepared, write.context, hold)))
  );
}

/** With this header, the router may have sent the request to other nodes too. */
export function isMarkedIdempotent({ headers }: RequestHead): boolean {
  const mark = headers[header.idempotent];
  return mark !== undefined && mark !== "0" && mark !== "false";
}

export async function dropBoard(write: WriteRequest, input: ParsedInput<"board.drop">): Promise<Answer> {
  const { request } = write;
  try {
    const answered = await mutate(write, input, "board.drop");
    if (answered.error || (await request.replica.erase())) return answered;
    const message = `the board is dropped, but its rows are not yet erased: ${request.replica.erasureObstacle}`;
    return answer(failure("OutcomeUncertain", `${message}; send this again`));
  } finally {
    request.node.sql.forget(request.board);
  }
}

export async function mutateMany(
  write: WriteRequest,
  { mutations }: ParsedInput<"mutate.many">,
): Promise<Answer> {
  const { request } = write;
  const { manyMax } = request.node.settings;
  if (mutations.length > manyMax) return answer(pastLimit("the number of mutations", "manyMax", manyMax));
  const prepared = await request.inTurns(prepareEach(write, mutations));
  if (!Array.isArray(prepared)) return answer(prepared);

  const decide: Decide<Outcomes | Failure> = (overlay, hold, recent) =>
    decideEach(overlay, write, prepared, hold, recent);
  return submitMutations(write, prepared, decide, (outcomes) => {
    if (!Array.isArray(outcomes)) return answer(outcomes);
    noteFullCursors(write, outcomes);
    const writes: WriteCounts = {};
    for (const { outcome } of outcomes) writes[outcome] = (writes[outcome] ?? 0) + 1;
    return { ...answer(ok({ outcomes })), label: writes.uncertain ? "uncertain" : "settled", writes };
  });
}

function* decideEach(
  overlay: Overlay<BoardRecord>,
  write: WriteRequest,
  prepared: MutationRequest[],
  hold: (bytes: number) => void,
  recent: RecentRecords | undefined,
): Task<Outcomes | Failure> {
  const { context } = write;
  for (const [index, each] of prepared.entries()) {
    const early = tooEarly(overlay, each, context);
    if (early) return inMutation(index, early);
  }
  const rounded = newAndRounded(overlay, prepared, write);
  if (rounded) return rounded;
  const outcomes: Outcomes = [];
  let storedBytes = 0;
  for (const each of prepared) {
    const hasRoom = storedBytes <= context.limits.changeBytesMax;
    const decision = hasRoom
      ? yield* decideWith(recent, overlay, each, context, hold)
      : { reply: noRoomLeft };
    storedBytes += decision.storedBytes ?? 0;
    const reply = yield* carryOut(overlay, decision);
    if (reply.status === "error") hold(errorBytesFactor * reply.error.message.length);
    outcomes.push(outcomeOf(reply));
    yield;
  }
  return outcomes;
}

function noteFullCursors({ request }: WriteRequest, outcomes: Outcomes): void {
  if (!outcomes.some((each) => "error" in each && each.error._tag === "BoardFull")) return;
  request.node.conditions.raise("cursors_full", `board ${request.board}`, cursorsFullLastsMs);
}

export async function resolve(write: WriteRequest, input: ParsedInput<"mutate.resolve">): Promise<Answer> {
  const { idempotencyKey: key, sentAt, digest } = input;
  const { context } = write;
  return submit(
    write,
    function* (overlay) {
      const early = fromTheFuture(overlay.state, { key, sentAt }, context);
      return (
        early ?? (yield* carryOut(overlay, decideResolve(overlay.state, { key, sentAt, digest }, context)))
      );
    },
    { likely: (state) => needsOfKey(state, key, context) },
    (recorded) => {
      const outcome = outcomeOf(recorded);
      return answer(outcome.outcome === "uncertain" ? recorded : ok(outcome));
    },
  );
}

export async function collectCursors(
  write: WriteRequest,
  input: ParsedInput<"cursors.collect">,
): Promise<Answer> {
  const sources = input.cursors.map(({ pid }) => processSource(input.realm, pid));
  return submit(
    write,
    function* (overlay) {
      const record = decideCollection(overlay.state, input, write.context);
      if (record) yield* overlay.emitting(record);
    },
    { likely: (state) => sources.flatMap((source) => needsOfCollection(state, source)) },
    () => answer(ok({})),
  );
}

const noRoomLeft = failure("Overloaded", "the mutations before this one filled the request; send it again", {
  limit: "changeBytesMax",
});

function* prepare(write: WriteRequest, mutation: Mutation, sentAt: number): Task<MutationRequest | Failure> {
  const fault = yield* screen(mutation, write.request.node.settings);
  if (fault) return fault;
  if (mutation.input.idempotencyKey === undefined && !cursorOf(mutation)) return { mutation, sentAt };
  const content = yield* mutationContent(mutation);
  yield;
  return { mutation, sentAt, digest: hash("sha256", content) };
}

function* prepareEach(
  write: WriteRequest,
  mutations: ParsedInput<"mutate.many">["mutations"],
): Task<MutationRequest[] | Failure> {
  const prepared: MutationRequest[] = [];
  for (const { procedure, input, sentAt = write.sentAt } of mutations) {
    const index = prepared.length;
    const each = yield* prepare(write, { procedure, input } as Mutation, sentAt);
    if (isFailure(each)) return inMutation(index, each);
    if (each.digest === undefined) return inMutation(index, failure("InvalidInput", "it needs a key"));
    prepared.push(each);
  }
  return prepared;
}

/** The first release took such numbers, so a retry of a write that it accepted must still get its receipt. */
function newAndRounded(
  { state }: Overlay<BoardRecord>,
  prepared: MutationRequest[],
  { rounded, context }: WriteRequest,
): Failure | undefined {
  return rounded && prepared.some((each) => !lookUp(state, each, context).known) ? rounded : undefined;
}

function tooEarly(
  { state }: Overlay<BoardRecord>,
  { mutation, sentAt }: MutationRequest,
  context: Context,
): Failure | undefined {
  return fromTheFuture(state, { key: mutation.input.idempotencyKey, sentAt }, context);
}

function* needsOfEach(
  state: State,
  prepared: MutationRequest[],
  context: Context,
): Iterable<Need | undefined> {
  for (const { mutation } of prepared) yield* needsOf(state, mutation, context);
}

function submitMutations<Reply>(
  write: WriteRequest,
  prepared: MutationRequest[],
  decide: Decide<Reply>,
  present: (reply: Reply) => Answer,
): Promise<Answer> {
  const options: WriteOptions = { likely: (state) => needsOfEach(state, prepared, write.context) };
  const since = earliestBareCheck(prepared);
  if (since === undefined) return submit(write, decide, options, present);
  const recent = new RecentRecords(write.request, since);
  const withPast: Decide<Reply> = (overlay, hold) => decide(overlay, hold, recent);
  return recent
    .load()
    .then((refusal) => (refusal ? answerRefusal(refusal) : submit(write, withPast, options, present)))
    .finally(recent.close);
}

const historyNotAtHand = failure(
  "Overloaded",
  "the history that this mutation's checks need was not at hand; send it again",
);

function* decideWith(
  recent: RecentRecords | undefined,
  overlay: Overlay<BoardRecord>,
  request: MutationRequest,
  context: Context,
  hold: (bytes: number) => void,
): Task<Decision> {
  if (recent && !recent.canJudge(overlay, request))
    return lookUp(overlay.state, request, context).known ?? { reply: historyNotAtHand };
  return yield* decideMutation(overlay, request, context, hold, recent?.pastOf(overlay));
}

function* carryOut(overlay: Overlay<BoardRecord>, { record, reply }: Decision): Task<Envelope<Receipt>> {
  if (record) yield* overlay.emitting(record);
  return reply;
}

/** An error that is not settled says nothing of other copies, so it is no rejection. */
function outcomeOf(reply: Envelope<Receipt>): Outcome<Receipt, BoardError> {
  if (reply.status === "ok") return { outcome: "accepted", value: reply.value };
  return {
    outcome: boardErrors[reply.error._tag].label === "settled" ? "rejected" : "uncertain",
    error: reply.error,
  };
}

async function submit<Reply>(
  { request, context }: WriteRequest,
  decide: Decide<Reply>,
  options: WriteOptions,
  present: (reply: Reply) => Answer,
): Promise<Answer> {
  const { charge, replica } = request;
  const bytesBefore = charge.bytes;
  let ownPosition: number | undefined;
  // A decision that lost its race is dropped, so each attempt's memory takes the place of the last one's.
  const result = await replica.submitTask((overlay) => {
    let bytes = bytesBefore;
    ownPosition = overlay.position + 1;
    return decide(overlay, (more) => {
      bytes += more;
      charge.raiseTo(bytes);
    });
  }, options);
  switch (result.kind) {
    case "settled":
      if (isAheadOf(replica.cached.state, context)) {
        request.node.conditions.raise("time_ahead", `board ${request.board}`, timeAheadLastsMs);
      }
      if (hasJob(replica.cached.state)) void runJob(request.node, request.board, ownPosition);
      return present(result.reply);
    case "refused":
      return answerRefusal(result);
    case "uncertain":
      return answer(failure("OutcomeUncertain", result.message));
  }
}
