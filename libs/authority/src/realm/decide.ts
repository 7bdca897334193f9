import { type Task, taskOf } from "#protocol/task";
import { descriptorsOf } from "#protocol/transit/blocks";
import type { Command, Operation, RecordedOutcome, Result } from "#protocol/transit/commands";
import type { Request } from "#protocol/transit/envelopes";
import { transitErrors } from "#protocol/transit/errors";
import { realmLimits } from "#protocol/transit/limits";
import type { Tables } from "#state/state";
import { ifLoaded, Missing } from "#state/stored-table";
import type { Attachments, Overlay } from "../machine.ts";
import { authenticate, type Caller } from "./access/credentials.ts";
import { permits } from "./access/permissions.ts";
import { closeSession, openSession } from "./access/principals.ts";
import { decideAuthorization } from "./access/proposals.ts";
import { findOutcome, lastSequence, noteUse, recordOutcome } from "./access/sequences.ts";
import { type CommandContext, type CommandReply, failed } from "./context.ts";
import type { Invocation } from "./invocation.ts";
import { countReferences, stageBlocks } from "./large-values.ts";
import { maintain, reclamation } from "./maintenance.ts";
import { runOperation } from "./operations.ts";
import type { RealmRecord } from "./records.ts";
import { blobs } from "./tables.ts";
import { done, isRejection, RealmTransaction, reject } from "./transaction.ts";

/**
 * Decides one command. It emits records exactly when the command takes its sequence, whether it is applied or
 * rejected. Every other reply leaves the journal alone.
 */
export function* decideCommand(
  overlay: Overlay<RealmRecord>,
  { request, signature }: { request: Request; signature: string },
  context: CommandContext,
): Task<CommandReply> {
  const { state } = overlay;
  const { principal, sequence, command } = request;
  const tx = new RealmTransaction(overlay, context);
  const caller = authenticate(state, request, context.signedBy, tx.interval);
  if (isRejection(caller)) return failed(caller.rejected);
  yield;
  if (!permits(state, caller, command)) return failed("AccessDenied");

  const recorded = findOutcome(state, principal, sequence);
  if (recorded === "forgotten") return failed("HistoryReclaimed");
  if (recorded !== "open") {
    if (recorded.digest !== context.digest) return failed("ConflictingRetry");
    return mayRepeat(state, caller, command, recorded) ? replyFor(command, recorded) : failed("AccessDenied");
  }
  if (sequence !== lastSequence(state, principal) + 1) return failed("SequenceGap");
  if (!context.blocks) return failed("InvalidBlocks");

  const call = { tx, caller, sequence, item: 0 };
  const results =
    "batch" in command
      ? yield* runBatch(call, command.batch.items)
      : [yield* tx.atomically(run(call, command, context))];
  const outcome = { position: tx.lastPosition, digest: context.digest, results };
  const reply = replyFor(command, outcome);
  if (reply.kind === "error" && transitErrors[reply.err].label === "refused") return reply;

  recordOutcome(tx, principal, outcome);
  countReferences(tx, state);
  const stored = reply.kind === "receipt" ? blobsToStore(tx, command, context.blocks) : {};
  const cause = { kind: "command", request, signature, key: caller.key.key } as const;
  yield* tx.emitting(overlay, cause, { ...stored, ...reclamation(state, tx) });
  return reply;
}

function* run(
  call: Invocation,
  command: Exclude<Command, { batch: unknown }>,
  context: CommandContext,
): Task<Result> {
  if ("fence" in command) return done;
  if ("authorization" in command)
    return yield* decideAuthorization(call, command.authorization, context.isValidKey);
  if ("stage_blocks" in command) return stageBlocks(call.tx, command.stage_blocks);
  if ("close_session" in command) return closeSession(call);
  if ("open_session" in command) {
    const terms = command.open_session;
    return context.isValidKey(terms.key) ? openSession(call, terms) : reject("InvalidKey");
  }
  if ("maintain" in command) {
    noteUse(call.tx, call.caller.principal.id);
    yield* maintain(call.tx, context.oldestLease);
    return done;
  }
  return runOperation(call, command);
}

function* runBatch(call: Invocation, items: readonly Operation[]): Task<Result[]> {
  const { tx, caller } = call;
  // A worker's later turns build on its earlier ones, so they must not land on a rival's turn instead.
  const derailed = new Set<number>();
  const results: Result[] = [];
  let missed: Missing | undefined;
  for (const [item, operation] of items.entries()) {
    const pid = turnOf(operation)?.pid;
    const step = taskOf(() => {
      if (!permits(tx, caller, operation)) return reject("AccessDenied");
      if (pid !== undefined && derailed.has(pid)) return reject("StaleRevision");
      if (
        tx.writeCount >= realmLimits.batchWritesMax ||
        tx.copiedChars >= 2 * realmLimits.batchHistoryBytesMax
      )
        return reject("Overloaded");
      return runOperation({ ...call, item }, operation);
    });
    const rollBack = tx.savepoint();
    try {
      const result = yield* tx.atomically(step);
      if (pid !== undefined && isRejection(result)) derailed.add(pid);
      results.push(result);
    } catch (error) {
      if (!(error instanceof Missing)) throw missed ?? error;
      // The batch will run again. It goes on only to find what else it misses, or it would run once for each item.
      if (missed) missed.further.push(error.need);
      missed ??= error;
      if (!ifLoaded(() => [rollBack()])) break;
    }
    yield;
  }
  if (missed) throw missed;
  return results;
}

function turnOf(operation: Operation): { pid: number } | undefined {
  if ("turn" in operation) return operation.turn;
  return "advance" in operation ? operation.advance : "fail" in operation ? operation.fail : undefined;
}

/** A batch's receipt tells of each item, so each that was permitted then must be permitted still. */
function mayRepeat(state: Tables, caller: Caller, command: Command, { results }: RecordedOutcome): boolean {
  if (!("batch" in command)) return true;
  return command.batch.items.every((operation, item) => {
    const result = results[item] as Result;
    return (isRejection(result) && result.rejected === "AccessDenied") || permits(state, caller, operation);
  });
}

function replyFor(command: Command, { position, results }: RecordedOutcome): CommandReply {
  const rejected = results.flatMap((result, item) =>
    isRejection(result) ? { item, err: result.rejected } : [],
  );
  const [only] = rejected;
  if (!only) return { kind: "receipt", receipt: { position } };
  return "batch" in command ? { kind: "receipt", receipt: { position, rejected } } : failed(only.err);
}

/** A block that is already stored is stored again, which mends a copy that was lost or damaged. */
function blobsToStore(state: Tables, command: Command, blocks: readonly Uint8Array[]): Attachments {
  const described = descriptorsOf(command);
  if (described.length === 0) return {};
  const byDigest = new Map(described.map(({ digest }, index) => [digest, blocks[index] as Uint8Array]));
  return { putBlobs: [...byDigest].flatMap(([key, bytes]) => (state.get(blobs, key) ? { key, bytes } : [])) };
}
