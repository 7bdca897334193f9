import type { Proposal, Role } from "#protocol/transit/authorization";
import type { BoardCursor, BridgeStop, Subscription } from "#protocol/transit/bridges";
import type { RecordedOutcome } from "#protocol/transit/commands";
import type { TransitErrorCode } from "#protocol/transit/errors";
import type { OutputInfo } from "#protocol/transit/outputs";
import type { Origin, Phase } from "#protocol/transit/processes";
import type { BlockDescriptor } from "#protocol/transit/resources";
import type { Address, Variant } from "#protocol/transit/values";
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

/** What outlives a deleted realm: where it was deleted, and a sequence that its root never reached. */
export const tombstone = table<"deletedAt" | "rootSequence", number>("remains");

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
}
export const processes = table<number, Process>("processes");
export const states = table<number, string>("states");
/** The latest process that had each slot. */
export const names = table<string, number>("names");
/** Each of these three is keyed `slot pid`. */
export const catalog = table<string, number>("catalog");
export const runnable = table<string, number>("runnable");
export const blocked = table<string, number>("blocked");

export interface QueuedInput {
  origin: Origin;
  value: string;
  /** The principals that may read its reply: its sender, and those that repeated its deduplication key. */
  senders?: number[];
}
/** `pid number` */
export const inputs = table<string, QueuedInput>("inputs");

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
}

export type OutputBody =
  | ({ class: "message" } & Route)
  | { class: "effect"; name: string; idempotent: boolean; attempts: number; attemptedBy: number | null }
  | { class: "board"; board: string };
export type Output = { id: number; source: Source; value: string } & OutputBody;

export const outputs = table<number, Output>("outputs");
/** `class slot id`, by a message's destination or another output's source. Board writes add `pid board`. */
export const pendingOutputs = table<string, number>("pendingOutputs");
/** Pending messages, keyed `source slot id`. */
export const messageOrder = table<string, number>("messageOrder");
/** Pending and resolved outputs, keyed `source id`. */
export const sourceOutputs = table<string, number>("sourceOutputs");
export const resolvedOutputs = table<number, OutputInfo>("resolvedOutputs");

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
/** How many versions describe each block. */
export const blobs = table<string, number>("blobs");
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

/** Collection that is due at a time by any node's clock. `position` is the first cut that does not need it. */
export type Cleanup =
  | { kind: "process" | "principal" | "subscription" | "view"; key: string }
  | { kind: "version" | "resource"; key: string; position: number };
/** `time kind key` */
export const cleanups = table<string, Cleanup>("chores");
