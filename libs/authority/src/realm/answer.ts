import { definition, type Query, type Response, version } from "#protocol/transit/envelopes";
import type { QueryKind, QueryTag } from "#protocol/transit/queries";
import { untag } from "#protocol/transit/values";
import type { Snapshot } from "../machine.ts";
import { authenticate } from "./access/credentials.ts";
import { lastSequence } from "./access/sequences.ts";
import { failed, type LeaseNeeded, type QueryContext, type QueryReply, trustedInterval } from "./context.ts";
import { readAuthorization, readOutcome } from "./queries/authorization.ts";
import { readCursors, readRetiredCursors, readStoppedWrites, readSubscriptions } from "./queries/bridges.ts";
import { readBlockEntries, readEntries, readValueBlocks } from "./queries/contents.ts";
import { readInspection } from "./queries/inspection.ts";
import {
  readAttempts,
  readDelivery,
  readEffects,
  readOutputs,
  readPendingEffects,
} from "./queries/outputs.ts";
import { readInputs, readProcess, readRunnable, readRunnableAt, readWorkers } from "./queries/processes.ts";
import type { Found, Reading } from "./queries/reading.ts";
import { readReplies } from "./queries/replies.ts";
import { readAssociations, readResource, readResources, readViews } from "./queries/resources.ts";
import { readHistory, readRun, readRuns } from "./queries/runs.ts";
import { leaseId, openSnapshot, readSnapshot } from "./queries/snapshots.ts";
import { isRejection } from "./transaction.ts";

/** Answers a query at one snapshot, under that snapshot's keys and grants. */
export function answerQuery({ state, position }: Snapshot, query: Query, context: QueryContext): QueryReply {
  const { realm, principal, kind } = query;
  const interval = trustedInterval(state, context);
  const caller = authenticate(state, query, context.signedBy, interval);
  if (isRejection(caller)) return failed(caller.rejected);
  const reading = { state, position, now: context.now, interval, ...caller };
  const found = read(reading, kind, context);
  if ("kind" in found) return found;
  if (isRejection(found)) return failed(found.rejected);
  const { body, blocks = [], scopes = [], idle = false } = found;
  const principal_sequence = lastSequence(state, principal);
  const response: Response = { version, definition, realm, position, principal_sequence, body };
  if ("close_snapshot" in kind) {
    return { kind: "lease", lease: leaseId(reading, kind.close_snapshot.id), step: "close", response };
  }
  return { kind: "answer", response, blocks, scopes, idle };
}

function read(reading: Reading, kind: QueryKind, { lease }: QueryContext): Found<QueryTag> | LeaseNeeded {
  const { tag, body } = untag(kind);
  switch (tag) {
    case "outcome":
      return readOutcome(reading, body);
    case "process":
      return readProcess(reading, body);
    case "inputs":
      return readInputs(reading, body);
    case "runnable":
      return readRunnable(reading, body);
    case "runnable_at":
      return readRunnableAt(reading, body);
    case "effects":
    case "effects_at":
      return readEffects(reading, body);
    case "pending_effects":
      return readPendingEffects(reading, body);
    case "attempts":
      return readAttempts(reading, body);
    case "run":
      return readRun(reading, body);
    case "runs":
      return readRuns(reading, body);
    case "history":
      return readHistory(reading, body);
    case "value_blocks":
      return readValueBlocks(reading, body);
    case "replies":
      return readReplies(reading, body);
    case "workers":
      return readWorkers(reading, body);
    case "delivery":
      return readDelivery(reading);
    case "outputs":
      return readOutputs(reading, body);
    case "inspection":
      return readInspection(reading, body);
    case "authorization":
      return readAuthorization(reading, body);
    case "resources":
      return readResources(reading, body);
    case "resource":
      return readResource(reading, body);
    case "views":
      return readViews(reading, body);
    case "associations":
      return readAssociations(reading, body);
    case "entries":
      return readEntries(reading, body);
    case "block_entries":
      return readBlockEntries(reading, body);
    case "open_snapshot":
      return openSnapshot(reading, body, lease);
    case "snapshot_read":
      return readSnapshot(reading, body, lease);
    case "close_snapshot":
      return { body: {} };
    case "subscriptions":
      return readSubscriptions(reading, body);
    case "cursors":
      return readCursors(reading, body);
    case "retired_cursors":
      return readRetiredCursors(reading, body);
    case "stopped_writes":
      return readStoppedWrites(reading, body);
  }
}
