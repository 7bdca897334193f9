import { emptyHead, type Head } from "../entry.ts";
import { Declined } from "../failures.ts";
import type { LogId, LogRead } from "../journal.ts";
import {
  type Key,
  type KeyPart,
  removeUnder,
  rowsUnder,
  type Shortage,
  type Transaction,
  type View,
} from "./table.ts";

export interface LogState {
  head: Head;
  /** Payload bytes ever appended. */
  bytes: number;
  trimmedThrough: number;
  checkpointPosition: number;
  /** What `bytes` was at the checkpoint. */
  checkpointBytes: number;
  reclaimedBelow: number;
  /** What it has appended since the store became full. */
  reserveUsed?: number;
  quarantine?: LogRead["quarantine"];
  claim?: { writer: string; until: number };
}

/** Where an entry ends, kept apart from its payload so that trimming need not read that. */
export interface Extent {
  head: Head;
  /** What `LogState.bytes` was with the entry in the log. */
  bytes: number;
}

/** What every change to a log is given first. */
export interface Context {
  transaction: Transaction;
  log: LogId;
  now: number;
  shortage: Shortage | undefined;
}

/** Throws unless there is room, or a change that `mayUseReserve` can. Answers whether it is taken from there. */
export function takeRoom({ shortage }: Context, mayUseReserve = false): boolean {
  if (shortage && !(mayUseReserve && shortage.hasReserve)) throw new Declined(shortage.message, shortage);
  return shortage !== undefined;
}

type Section =
  "log" | "entry" | "extent" | "blob" | "checkpoint" | "object" | "piece" | "lease" | Format1Section;
type Format1Section = "staging" | "chunk";

const emptyLog: LogState = {
  head: emptyHead,
  bytes: 0,
  trimmedThrough: 0,
  checkpointPosition: 0,
  checkpointBytes: 0,
  reclaimedBelow: 0,
};

export function keyOf(section: Section, log: LogId, ...rest: KeyPart[]): Key {
  return [section, log.kind, log.name, ...rest];
}

export function stateOf(view: View, log: LogId): LogState {
  return view.get<LogState>(keyOf("log", log)) ?? emptyLog;
}

export function saveState(transaction: Transaction, log: LogId, state: LogState): void {
  transaction.put(keyOf("log", log), state);
}

/** The sections that have rows only for a log with a head. */
const sections = ["entry", "extent", "checkpoint", "blob"] as const;

/** Whether rows of the log are left, although its head is gone. */
export function hasLostHead(view: View, log: LogId): boolean {
  if (view.get(keyOf("log", log)) !== undefined) return false;
  return sections.some((section) => {
    const [first] = rowsUnder(view, keyOf(section, log));
    return first !== undefined;
  });
}

/** Clears the way for a log that has no head to begin again. */
export function removeLeftovers(transaction: Transaction, log: LogId): void {
  for (const section of sections) removeUnder(transaction, keyOf(section, log));
}

/** A log is listed by the row that holds its head. */
export function unlistedLogs(view: View): LogId[] {
  const found = new Map<string, LogId>();
  for (const section of sections) {
    for (let from: Key = [section]; ; ) {
      const [row] = view.from(from);
      if (row?.key[0] !== section) break;
      const log = { kind: row.key[1], name: row.key[2] } as LogId;
      if (hasLostHead(view, log)) found.set(`${log.kind} ${log.name}`, log);
      // A space sorts before every character of a name.
      from = keyOf(section, { ...log, name: `${log.name} ` });
    }
  }
  return [...found.values()];
}
