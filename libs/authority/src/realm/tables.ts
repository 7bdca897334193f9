import type { Proposal, Role } from "#protocol/transit/authorization";
import type { BoardCursor, BridgeStop, Subscription } from "#protocol/transit/bridges";
import type { RecordedOutcome } from "#protocol/transit/commands";
import type { FlowLimit } from "#protocol/transit/effects";
import type { TransitErrorCode } from "#protocol/transit/errors";
import type { OutputInfo } from "#protocol/transit/outputs";
import type { Origin, Phase } from "#protocol/transit/processes";
import type { BlockDescriptor } from "#protocol/transit/resources";
import type { HistoryEntry, Label } from "#protocol/transit/runs";
import type { Address, RunEnding, Variant } from "#protocol/transit/values";
import { table } from "#state/table";
import type { Span } from "../key-window.ts";

// Records name these tables and hold these rows, so a change here is a change of `recordVersion`.
// In the comments, `a b` is a key made by joining parts as keys.ts does.

export interface Realm {
  name: string;
  policyRevision: number;
  clockErrorMsMax: number | null;
  maintenance: boolean;
  /** A time that is known to have passed, because something expired by it. A clock before it is wrong. */
  timeFloor: number;
  /** Snapshots of cuts below this can no longer be read. */
  reclaimedBelow: number;
  /** The latest `sent_at` among the deduplication keys that were forgotten, or -1. */
  deduplicationHorizon: number;
  deduplicationClosed?: readonly Span[];
  /** The revision at which a new resource starts: above any that a deleted one had. */
  firstRevision: number;
  /** The output up to which `oldBoardWrites` is complete. */
  writesIndexedThrough?: number;
}
export const realms = table<"realm", Realm>("realm");

/**
 * What earlier histories leave. A deleted realm: where it was deleted, and a sequence that its root never reached.
 * A lost history: a position above all of its own, a time after it, and the positions of the incarnation that it ended.
 */
export const tombstone = table<
  "deletedAt" | "rootSequence" | "lostBelow" | "lostAt" | "survivedFrom" | "survivedThrough",
  number
>("remains");

export interface BoundKey {
  key: string;
  expiresAt: number | null;
  /** Tells this binding from a later one of the same key. */
  boundAt: number;
}

export interface Principal {
  id: number;
  name: string | null;
  /** Empty once the principal is removed. The row stays for as long as its outcomes do. */
  keys: BoundKey[];
  roles: string[];
  removed: boolean;
  session: { parent: number; key: string; boundAt: number; actions: number; resourceActions: number } | null;
}
export const principals = table<string, Principal>("principals");
export const principalNames = table<string, number>("principalNames");
/** `parent session` */
export const sessions = table<string, number>("sessions");

export interface Sequences {
  last: number;
  /** How many outcomes are kept. */
  kept: number;
  usedAt: number;
  /** When a session or a removed principal is next considered for collection. */
  collectAt?: number;
}
export const sequences = table<number, Sequences>("sequences");
/** `principal sequence` */
export const outcomes = table<string, RecordedOutcome>("outcomes");
export const roles = table<string, Role>("roles");
/** How many principals and roles hold each role directly. */
export const roleHolders = table<string, number>("roleHolders");
export const proposals = table<string, Proposal>("proposals");
export const stagedProposals = table<string, true>("stagedProposals");
/** `position id` */
export const endedProposals = table<string, string>("endedProposals");

/** What a scope is matched against: a process, or with no PID the name that a new one would take. */
export interface Place {
  pid: number | null;
  kind: string;
  key: string | null;
}
export type Source = Place & { pid: number };

export interface Process extends Source {
  phase: Phase;
  revision: number;
  owner: number | null;
  generation: number;
  /** The inbox holds the inputs from `next` up to, and without, `end`. */
  next: number;
  end: number;
  outputs: number;
  timers: number;
  expiresAt: number | null;
  failure: string | null;
  /** The principal and sequence of the latest turn. */
  turnedBy: [number, number] | null;
  /** Of the worker that took its latest turn. Absent while it is 1. */
  version?: number;
  /** Since when its next input has waited for a worker. */
  runnableAt?: number;
  cancellation?: Cancellation;
  /** An operator retired it. Its effects still get their first attempt, and no other. */
  isAbandoned?: true;
  /** The length of its history. Only a run has one. */
  history?: number;
}

/** It holds for the effects and children whose ids are below `before`. */
export interface Cancellation {
  before: number;
  /** The input that tells a run. Until that is consumed, whatever the run begins is cancelled too. */
  input?: number;
}
export const processes = table<number, Process>("processes");
export const states = table<number, string>("states");
/** The latest process that had each slot. */
export const names = table<string, number>("names");
/** Each of these three is keyed `slot pid`. */
export const catalog = table<string, number>("catalog");
export const runnable = table<string, number>("runnable");
export const blocked = table<string, number>("blocked");

/** By PID: an effect that a worker has declined, and why. */
export const stuck = table<string, { output: number; reason: string }>("stuck");

export interface Run {
  pid: number;
  startedAt: number;
  sentAt: number;
  /** Of its input. */
  hash: string;
  labels: Label[];
  traceparent: string | null;
  /** With no `step`, the parent does not wait for it. */
  parent: { pid: number; kind: string; key: string; step: string | null } | null;
  /** It is not cancellable by its parent, or is part of a compensation. */
  isShielded?: true;
  ended?: { status: RunEnding; at: number; keptUntil: number };
  /** Its result, once it has ended. */
  value?: string;
}
/** Newest first. */
export const runs = table<string, Run>("runs");
/** `label value run`, and `"" status run` for the runs that have not completed. */
export const runIndex = table<string, number>("runIndex");
/** `parent child`: those that a cancellation has still to reach. */
export const children = table<string, number>("children");
/** `pid number` */
export const history = table<string, Partial<HistoryEntry> & { at: number }>("history");

export interface QueuedInput {
  origin: Origin;
  value: string;
  /** The principals that may read its reply: its sender, and those that repeated its deduplication key. */
  senders?: number[];
}
/** `pid number` */
export const inputs = table<string, QueuedInput>("inputs");

/** By output: the inputs that came for a retired process, and told of a failure. */
export const deadLetters = table<string, QueuedInput & { source: Source; at: number }>("deadLetters");

export interface Reply {
  senders: number[];
  value: string | null;
  skipped?: true;
}
/** `pid number`, and in order of age `position pid number`. */
export const replies = table<string, Reply>("replies");
export const replyAges = table<string, string>("replyAges");

export type Deduplication = { sentAt: number; hash: string; pid: number; number: number };
/** `slot key`, and in order of age `time slot key`. */
export const deduplications = table<string, Deduplication>("deduplications");
export const deduplicationAges = table<string, string>("deduplicationAges");

/** `group member` */
export const workers = table<string, number>("workers");

/** A message's destination as its source saw it. `denial` is a verdict that was already plain then. */
export interface Route {
  to: Address;
  place: Place;
  denial: TransitErrorCode | null;
  /** It makes no process. */
  existing?: true;
}

export interface EffectBody {
  class: "effect";
  name: string;
  idempotent: boolean;
  attempts: number;
  /** Null unless an attempt is under way. */
  attemptedBy: number | null;
  firstAttemptAt?: number;
  /** Of the latest attempt that was deferred, and for a step the entry of the history that has it. */
  error?: string;
  errorEntry?: number;
  /** Why it is not in `pendingOutputs`: it is deferred until a time, or is in its limit's queue. */
  waits?: number | "limit";
  limit?: FlowLimit;
  /** It counts among the `admitted` of its limit. */
  isAdmitted?: boolean;
  /** When a worker should have begun its attempt, or ended it if that is known. */
  expectedAt?: number;
  /** These two are of a step. */
  timeoutMs?: number;
  shielded?: true;
}

export interface BoardWriteBody {
  class: "board";
  board: string;
  /** When a bridge should have delivered it. */
  expectedAt?: number;
}

export type OutputBody = ({ class: "message" } & Route) | EffectBody | BoardWriteBody;
export type Output = { id: number; source: Source; value: string; step?: string } & OutputBody;

export const outputs = table<number, Output>("outputs");
/** `class slot id`, by a message's destination or another output's source. Board writes add `pid board`. */
export const pendingOutputs = table<string, number>("pendingOutputs");
/** Pending messages, keyed `source slot id`. */
export const messageOrder = table<string, number>("messageOrder");
/** Pending and resolved outputs, keyed `source id`. A step is keyed `source ~ step`, and only while it is pending. */
export const sourceOutputs = table<string, number>("sourceOutputs");
export const resolvedOutputs = table<number, OutputInfo>("resolvedOutputs");

/** The effects of one limit's key that are past its queue. */
export interface Flow {
  /** Those that may be attempted or are being attempted, and how many of them are the former. */
  admitted: number;
  unattempted: number;
  /** Attempts that count against the rate, oldest first. */
  recent: [until: number, attempts: number][];
}
export const flows = table<string, Flow>("flows");
/** `key id` */
export const flowQueues = table<string, number>("flowQueues");

export interface Timer {
  pid: number;
  name: string;
  principal: number | null;
  dueAt: number;
  value: string;
  route: Route | null;
}
/** `pid setter name` */
export const timers = table<string, Timer>("timers");

/** `pid board`: the last write that the board recorded, and when that was acknowledged. */
export const boardTails = table<string, { output: number; position: number }>("boardTails");
export interface RetiredCursor {
  source: Source;
  board: string;
}
/** By `output`, the last write of a collected process to a board, until the board has collected its cursor. */
export const retiredCursors = table<string, RetiredCursor>("retiredCursors");
/** `board id`: the pending writes that are older than some retired cursor. */
export const oldBoardWrites = table<string, number>("oldBoardWrites");
/** By board: the `seq` of a write that it applied, and when that was acknowledged. */
export const boardMarks = table<string, { seq: number; position: number }>("boardMarks");
/** By board, or "" for all: when an operator last resumed writes after a loss. Older tails are not checked. */
export const writesResumed = table<string, number>("writesResumed");
export const subscriptions = table<string, Omit<Subscription, "name" | "stop"> & { id: number }>(
  "subscriptions",
);
/** `subscription board`: the process that has some parts of a change, and the origin of the last that it lacks. */
export const openChanges = table<string, { pid: number; last: Variant<Origin, "board_change"> }>(
  "openChanges",
);
/** `subscription board` */
export const cursors = table<string, Pick<BoardCursor, "seq" | "partial">>("cursors");
/** `subscription board`. Board writes take the place of subscription 0, and the empty board is all boards. */
export const stops = table<string, BridgeStop>("stops");

export interface Resource {
  id: number;
  revision: number;
  entries: number;
  blocks: number;
}
export const resources = table<string, Resource>("resources");

/** An entry's value or a block's descriptor, and the revision that wrote it. */
export interface Version {
  from: number;
  value: string | BlockDescriptor;
}
/** `resource space key` */
export const contents = table<string, Version>("contents");
/** Replaced versions, keyed `resource space key until`. */
export const superseded = table<string, Version & { until: number }>("superseded");
/** How many versions describe each block, and 1 more if it is in `valueBlocks`. */
export const blobs = table<string, number>("blobs");
/** By digest: the blocks of large values, and how many rows refer to each. With none it stays until `keptUntil`. */
export const valueBlocks = table<string, { length: number; holders: number; keptUntil: number }>(
  "valueBlocks",
);
/** `resource name` */
export const views = table<string, { id: number; revision: number; expiresAt: number | null }>("views");
/** `view version`: the replaced versions that are kept for a view. */
export const pins = table<string, string>("pins");
/** `resource pid` and `pid resource` */
export const associatedProcesses = table<string, number>("associatedProcesses");
export const associatedResources = table<string, { id: number; name: string }>("associatedResources");

/** What happens at a time by the realm's clock. */
export interface Expiry {
  kind: "timer" | "process" | "view";
  key: string;
}
/** `time kind key` */
export const deadlines = table<string, Expiry>("deadlines");

/** Work that is due at a time by any node's clock. `position` is the first cut that does not need it. */
export type Cleanup =
  | { kind: "process" | "principal" | "subscription" | "view" | "block" | "letter"; key: string }
  | { kind: "effect" | "flow" | "cancellation" | "expedition"; key: string }
  | { kind: "version" | "resource"; key: string; position: number };
/** `time kind key` */
export const cleanups = table<string, Cleanup>("chores");
