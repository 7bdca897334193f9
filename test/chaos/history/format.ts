// What callers saw, as plain JSON. This file and the checkers import nothing of the product.

/** Instants are ticks of one counter, so they order events without a clock. */
export type Tick = number;

/** What `returning` gives back, by row and column. */
export type Returned = Record<string, Record<string, number>>;

export type Outcome =
  | { outcome: "accepted"; position: number; values?: Returned }
  | { outcome: "rejected"; error: string }
  | { outcome: "uncertain"; error: string };

export type Answer = Outcome & { at: Tick };

export interface Write<Action> {
  /** The write carries it, so that it can be recognised wherever it is applied. */
  id: number;
  action: Action;
  /** Without an identity, doubt cannot be resolved. */
  identified: boolean;
  call: Tick;
  /** The first, then those of each resend and resolve. */
  answers: Answer[];
}

export interface Read<Seen> {
  /** Who was asked, and how. */
  via: string;
  call: Tick;
  at: Tick;
  position: number;
  seen: Seen;
}

export interface Operations<Action, Seen> {
  writes: Write<Action>[];
  reads: Read<Seen>[];
}

/** Rows hold one number. `swap` sets it if the row is at the position `expect`; `transfer` moves some to `to`. */
export type BoardAction =
  | { kind: "insert" | "put" | "add"; row: string; value: number }
  | { kind: "swap"; row: string; value: number; expect: number }
  | { kind: "transfer"; row: string; value: number; to: string }
  | { kind: "delete"; row: string }
  | { kind: "drop"; row: string; to: string }; // Of a whole board that has no other rows.

export type Cell = { value: number; position: number };

export interface BoardSeen {
  /** Null if every row was asked for. */
  asked: string[] | null;
  rows: Record<string, Cell>;
}

export interface FeedEntry {
  position: number;
  write: number;
  /** Null for a row that was deleted. */
  rows: Record<string, number | null>;
}

/** Of rows that did not exist when it began. */
export interface BoardHistory extends Operations<BoardAction, BoardSeen> {
  version: 1;
  surface: "board";
  /** Read after everything else. */
  feed: FeedEntry[];
  /** What each watcher was sent while the faults ran. It must have been given time to catch up. */
  watched: Record<string, FeedEntry[]>;
}

/** A send of the write's id to a process. */
export type RealmAction = { process: string };

export interface RealmSeen {
  process: string;
  /** How many inputs it has ever been given. */
  received: number;
  /** How many it has consumed, by the realm's count and by a count in the state that its turns commit. */
  consumed?: { inputs: number; turns: number };
}

/** Of processes that did not exist when it began. */
export interface RealmHistory extends Operations<RealmAction, RealmSeen> {
  version: 1;
  surface: "realm";
  /** The writes that each process was given, in order: its inbox, or what its turns passed on. Read last. */
  inputs: Record<string, number[]>;
  /** Whether an inbox was small enough to be found full. */
  inboxesFill?: boolean;
  /** Effects that are not idempotent: the write that caused each run, and the results that the realm recorded. */
  effects?: { ran: number[]; results: { write: number; status: string }[]; expected: number[] };
}

export type Scalar = string | number | boolean | null;
/** A column that is null is left out of a stored row. */
export type Row = { id: string; _seq?: number; [column: string]: Scalar | undefined };
export type Where = Record<string, Scalar | { gte: string | number }>;

/** This and the next are the steps of the wire, as far as the model knows them. */
export type RowStep = { entity: string } & (
  | {
      kind: "insert";
      rows: Row[];
      onConflict?: "merge";
      next?: Record<string, Record<string, string>>;
      increment?: Returned;
    }
  | { kind: "update"; rows: Row[] }
  | { kind: "delete"; ids: string[] }
  | { kind: "updateWhere"; where: Where; set?: Record<string, Scalar>; increment?: Record<string, number> }
  | { kind: "deleteWhere"; where: Where }
  | { kind: "check"; where: Where; count?: { eq?: number; lte?: number }; unchangedSince?: number }
);

export interface Column {
  type: "text" | "integer" | "boolean";
  references?: { entity: string; onDelete: "restrict" | "cascade" | "setNull" };
}

export type SchemaStep = { entity: string } & (
  | { kind: "declare"; columns: Record<string, Column> }
  | { kind: "createIndex"; name: string; columns: string[]; unique?: boolean }
  | { kind: "dropIndex"; name: string }
  | { kind: "retypeColumn"; column: string; to: "text" | "integer" }
);

/** `create` is the first migration, which `batch` asks for, and whose entities `change` names. */
export type RulesAction =
  | { kind: "batch"; steps: RowStep[] }
  | { kind: "create" | "change"; steps: SchemaStep[] }
  | { kind: "drop" | "reopen" };

/** A `rows.find`. It has either the rows, or only their count. */
export interface RulesSeen {
  entity: string;
  where: Where;
  rows?: Row[];
  count?: number;
}

export interface RulesEntry {
  position: number;
  write: number;
  /** Each row that it wrote, in order, or the id of one that it deleted. */
  rows: [entity: string, row: Row | string][];
}

/** What only the callers' transactions keep true, from when it first is until the board is dropped. */
export interface Invariant {
  lie: "wrong total" | "write skew";
  entity: string;
  where: Where;
  /** Without a column to add up, the rows are counted. */
  sum?: string;
  min: number;
  max: number;
}

/** Of a whole board that has a schema. */
export interface RulesHistory extends Operations<RulesAction, RulesSeen> {
  version: 1;
  surface: "rules";
  feed: RulesEntry[];
  invariants: Invariant[];
  /** Whether the board retains so few records that a check may come too late for them. */
  trimsHistory?: boolean;
}

/** The start of a saga that books several parts. If it is `soldOut`, the last part fails. */
export type SagaAction = { soldOut: boolean };

/** By step, the attempts that the realm has recorded and that have not ended. */
export type SagaSeen = Record<string, number>;

/** What the realm has of a run. A part is compensated by the step `undo PART`. */
export interface SagaRun {
  write: number;
  ending: string;
  wasCancelled: boolean;
  /** The numbers of the attempts that ended with the step's own error, and with any other. */
  steps: Record<string, { status: string; attempts: number; threw: number[]; lost: number[] }>;
}

/** What a worker really did. All workers note it in one file, whose lines give the ticks. */
export interface SagaAttempt {
  write: number;
  step: string;
  number: number;
  key: string;
  began: Tick;
  ended?: Tick;
  succeeded: boolean;
}

export interface SagaHistory extends Operations<SagaAction, SagaSeen> {
  version: 1;
  surface: "sagas";
  /** By part, in their order. */
  terms: Record<string, { idempotent: boolean; concurrency?: number }>;
  /** By write, the ending that its caller was told while the faults ran. */
  told: Record<number, string>;
  runs: SagaRun[];
  attempts: SagaAttempt[];
}

export type History = BoardHistory | RulesHistory | RealmHistory | SagaHistory;

export type Lie =
  | "lost" // Accepted, and not applied.
  | "doubled"
  | "falsely rejected" // Rejected, and applied.
  | "groundless rejection" // No state that it can have met gives this error.
  | "phantom" // Applied, and never sent.
  | "changed answer"
  | "unresolved"
  | "wrong position"
  | "wrong change"
  | "wrong read"
  | "out of time" // Positions contradict the order in which things happened, as a stale read's does.
  | "broken watch"
  | "wrong effect"
  | "broken saga" // Neither booked nor compensated.
  | "over the limit"
  | "duplicate" // In a unique index.
  | "orphan"
  | "stale range" // Applied, though its check did not hold.
  | "wrong values" // Of `returning`.
  | "wrong total"
  | "write skew"
  | "not linearizable";

export interface Violation {
  lie: Lie;
  detail: string;
}

/** The first answer that is not uncertain. */
export function verdictOf({ answers }: Write<unknown>) {
  return answers.find((answer) => answer.outcome !== "uncertain");
}

export function isForgotten(answer: Answer | undefined): boolean {
  return answer?.outcome === "uncertain" && answer.error === "HistoryReclaimed";
}

/** Whether it has no verdict, though asking again could give it one. */
export function isInDoubt(write: Write<unknown>): boolean {
  return !verdictOf(write) && !isForgotten(write.answers.at(-1));
}
