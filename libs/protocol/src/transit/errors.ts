import { z } from "zod";
import type { Label } from "../outcome.ts";

type ErrorEntry = {
  status: 400 | 403 | 404 | 409 | 422 | 503;
  label: Label;
  meaning: string;
};

const entry =
  (label: Label) =>
  (status: ErrorEntry["status"], meaning: string): ErrorEntry => ({ status, label, meaning });
const refused = entry("refused");
const settled = entry("settled");
const uncertain = entry("uncertain");

/**
 * Every `{err}` of the Transit surface. A command's settled error is in the journal and has used its
 * sequence. After a refused one the sequence is still open: send the same bytes again, or `fence` it.
 */
export const transitErrors = {
  MalformedRequest: refused(400, "The body is not strict JSON of the right shape."),
  UnsupportedVersion: refused(400, "The version is not 1."),
  UnsupportedDefinition: refused(400, "The request was built for another definition."),
  RequestTooLarge: refused(400, "The body, or the canonical request, is past its size limit."),
  InvalidBlocks: refused(400, "`blocks` is not canonical base64 of exactly the described bytes."),
  InvalidHint: refused(400, "A wait or control hint is malformed, repeated or not allowed here."),
  AccessDenied: refused(403, "The realm, principal or key is unknown, or a permission is missing."),
  UnknownRoute: refused(404, "There is no such route."),

  SequenceGap: refused(409, "An earlier sequence is still open. Send the same bytes again."),
  Conflict: refused(409, "Another write won the race. Send the same bytes again."),
  HistoryReclaimed: uncertain(409, "The outcome of this sequence or deduplication key may be forgotten."),
  CutExpired: settled(409, "The cut, revision or snapshot that the query names can no longer be read."),
  StaleRevision: settled(409, "The process is not at the expected revision and input."),
  StaleOwner: settled(409, "The process has another owner or generation."),
  StaleResource: settled(409, "A resource is not at the expected revision."),
  StalePolicy: settled(409, "The policy is not at the revision that the proposal was staged against."),
  StaleAttempt: settled(409, "The effect is not at the expected attempt."),
  StaleCursor: settled(409, "The subscription's cursor for this board is elsewhere."),
  OutOfOrder: settled(409, "An earlier output of this source and destination is pending."),
  InboxFull: settled(409, "The process has too many queued inputs. A new command may succeed later."),
  OutputsFull: settled(409, "The process has too many pending outputs. A new command may succeed later."),

  ConflictingRetry: settled(422, "Other content has used this sequence."),
  ProcessNotFound: settled(422, "There is no such process."),
  ProcessExists: settled(422, "A process that is not retired has this kind and key."),
  ProcessRetired: settled(422, "The process is retired, or its lifetime is over."),
  WrongPhase: settled(422, "The process's phase does not allow this."),
  DeduplicationKeyReused: settled(422, "The deduplication key was used with another value."),
  InvalidSentAt: settled(422, "`sent_at` is well in the future."),
  OutputNotFound: settled(422, "No pending output of this class has this id. It may be resolved already."),
  EffectNotRepeatable: settled(422, "The effect was attempted, and is not declared idempotent."),
  EffectCancelled: settled(422, "The effect, or its run, is cancelled, and gets no further attempt."),
  ValueNotFound: settled(422, "A value refers to a block that was not staged, or is no longer kept."),
  ResourceNotFound: settled(422, "There is no such resource, or the snapshot does not cover it."),
  ResourceExists: settled(422, "A resource has this name."),
  ResourceInUse: settled(422, "The resource has retained views."),
  ViewNotFound: settled(422, "The resource has no such view, or its lifetime is over."),
  ViewExists: settled(422, "The resource has a view of this name."),
  SubscriptionNotFound: settled(422, "No subscription of this name covers this board."),
  SubscriptionExists: settled(422, "A subscription of this name has other terms."),
  BridgeStopped: settled(422, "The bridge is stopped until an operator resumes it."),
  ProposalNotFound: settled(422, "No staged proposal has this id."),
  ProposalExists: settled(422, "A proposal has this id."),
  PrincipalNotFound: settled(422, "There is no such principal, or it is a session."),
  PrincipalExists: settled(422, "A principal has this name."),
  RoleNotFound: settled(422, "There is no such role."),
  RoleCycle: settled(422, "The role would hold itself."),
  RoleInUse: settled(422, "A principal or a role holds this role."),
  RoleIsPersonal: settled(422, "Only the principal NAME can hold the role `own/NAME`."),
  RightsExceeded: settled(422, "The change touches rights that its author does not hold."),
  LastRootKey: settled(422, "The root must keep a key that does not expire."),
  InvalidKey: settled(422, "The key is not a valid Ed25519 point of full order."),
  ClockNotEnabled: settled(422, "The realm has not opted in to a clock."),
  LimitExceeded: settled(422, "The command would take the realm past one of its limits."),

  TimeUncertain: refused(503, "The clock is outside its bound, or too near a deadline to tell."),
  Overloaded: refused(503, "Admission is exhausted, or the node is draining."),
  SnapshotsExhausted: refused(503, "The principal holds too many snapshots."),
  BlockUnavailable: refused(503, "A stored block is missing or corrupt."),
  LogQuarantined: refused(503, "The journal lost acknowledged writes of this realm. An operator must act."),
  LogCorrupt: refused(503, "The realm's history is damaged, or of another definition."),
  AuthorityUnavailable: uncertain(503, "The journal or the node failed. The command may have been applied."),
} satisfies Record<string, ErrorEntry>;

export type TransitErrorCode = keyof typeof transitErrors;

export const errorCode = z
  .enum(Object.keys(transitErrors) as [TransitErrorCode, ...TransitErrorCode[]])
  .meta({ id: "ErrorCode" });

export const errorBody = z.strictObject({ err: errorCode }).meta({ id: "Error" });
