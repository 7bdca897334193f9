import { isJsonObject } from "#protocol/json";
import type { Request } from "#protocol/transit/envelopes";
import type { Write } from "#state/transaction";
import type { Interval } from "./context.ts";

/** The version of the records and of the tables that they write. */
export const recordVersion = 1;

/** A mending closes times past the horizon, which a build that reads only version 1 would take for open. */
export function versionNeeded({ kind }: Pick<RealmRecord, "kind">): number {
  return kind === "mending" ? 2 : recordVersion;
}

export interface Signed {
  request: Request;
  signature: string;
  /** The public key that the signature was verified with. */
  key: string;
}

/** What a record was made for. All but a command are unsigned: an operator's or a node's own. */
export type Cause =
  ({ kind: "command" } & Signed) | { kind: "creation" | "deletion" | "maintenance" | "mending" };

/**
 * A command whose request has `{ $write: INDEX }` in place of each long value that one of its writes also holds.
 * The writes stay whole, and replay reads nothing else, so a build that knows no such kind applies it correctly.
 */
type CompactCommand = Omit<Signed, "request"> & { kind: "compact"; request: unknown };

/**
 * A decision, with its verdict spelled out as the rows that it wrote, a command's outcome among them. Replay
 * runs no rules, so neither a bug fix nor a changed limit can alter history.
 */
export type DecisionRecord = (Cause | CompactCommand) & {
  version: number;
  definition: string;
  /** The deciding node's clock, and the realm's if that could be trusted. */
  at: number;
  interval: Interval | null;
  writes: Write[];
  wakes: string[] | "all";
};

/** Takes up a position that the decision after it, in the same append, gave out as an id. */
export interface Reservation {
  version: number;
  kind: "reservation";
}

export type RealmRecord = DecisionRecord | Reservation;

/** The scopes whose waiters should look again. */
export function wakes(record: RealmRecord): readonly string[] | "all" {
  return record.kind === "reservation" ? [] : record.wakes;
}

/** A shorter value costs too little to repay the search for it. */
const sharedCharsMin = 256;

/** The value of an input, a reply, a state, an output, a timer or an entry. */
function valueIn([, , row]: Write): unknown {
  return isJsonObject(row) ? row.value : row;
}

/** The cause as a record holds it, which is without a second copy of any long value. */
export function compacted(cause: Cause, writes: readonly Write[]): Cause | CompactCommand {
  if (cause.kind !== "command") return cause;
  const indexes = new Map<unknown, number>();
  for (const [index, write] of writes.entries()) {
    const value = valueIn(write);
    if (typeof value === "string" && value.length >= sharedCharsMin) indexes.set(value, index);
  }
  if (indexes.size === 0) return cause;
  let isShorter = false;
  const request = replaced(cause.request, (part) => {
    if (!indexes.has(part)) return undefined;
    isShorter = true;
    return { $write: indexes.get(part) };
  });
  return isShorter ? { ...cause, kind: "compact", request } : cause;
}

/** The request exactly as it was signed, if the record is a command's. */
export function signedPart(record: RealmRecord): Signed | undefined {
  if (record.kind !== "command" && record.kind !== "compact") return undefined;
  const { signature, key, writes } = record;
  const request = replaced(record.request, (part) => {
    const write = isJsonObject(part) && typeof part.$write === "number" ? writes[part.$write] : undefined;
    return write && valueIn(write);
  });
  return { request: request as Request, signature, key };
}

/** A copy of `json`, in the same order, with each part for which `substitute` has another. */
function replaced(json: unknown, substitute: (part: unknown) => unknown): unknown {
  const other = substitute(json);
  if (other !== undefined) return other;
  if (Array.isArray(json)) return json.map((item) => replaced(item, substitute));
  if (!isJsonObject(json)) return json;
  return Object.fromEntries(Object.entries(json).map(([name, item]) => [name, replaced(item, substitute)]));
}

export const scopes = {
  process: (pid: number): string => `process:${pid}`,
  replies: (pid: number): string => `replies:${pid}`,
  run: (pid: number): string => `run:${pid}`,
  sequence: (principal: number): string => `sequence:${principal}`,
  /** The empty kind stands for any. */
  runnable: (kind: string): string => `runnable:${kind}`,
  outputs: (outputClass: string): string => `outputs:${outputClass}`,
};
