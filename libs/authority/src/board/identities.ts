import {
  type BoardError,
  type BoardErrorTag,
  boardErrors,
  type Envelope,
  failure,
  ok,
} from "#protocol/board/errors";
import { processSource } from "#protocol/board/mutations";
import type { Returned } from "#protocol/board/procedures";
import type { Task } from "#protocol/task";
import { pad } from "#state/padding";
import type { Draft, Reader, State } from "#state/state";
import { forEachLoaded, type Need } from "#state/stored-table";
import { type Table, table, weighRow } from "#state/table";
import type { Write } from "#state/transaction";
import { KeyWindow } from "../key-window.ts";
import { cursorHorizons } from "./collected-cursors.ts";
import type { Identity, Share, Verdict } from "./record.ts";
import { factsOf, noteFacts } from "./tables.ts";

export interface Receipt {
  seq: number;
  affected?: number;
  values?: Returned;
}

/** What a board remembers of a key or a cursor. */
export interface Remembered {
  /** For a key, its place in the order of expiry. For a cursor, the source's position. */
  position: number;
  at: number;
  sentAt: number;
  digest: string | null;
  result: Receipt | BoardErrorTag;
  /** Whether the receipt has `values`, which lie apart. */
  hasValues?: boolean;
  owner?: string | undefined;
  share?: Share | undefined;
}

/** What one user's keys take. Its own are numbered from `first` up to `next`, with gaps. */
export interface Account {
  keys: number;
  bytes: number;
  first: number;
  next: number;
  /** The latest time of sending among those that its quota has pushed out. */
  horizon: number;
}

export interface KeyLimits {
  keysMax: number;
  keyMsMax: number;
  sentAtAheadMsMax: number;
  boardBytesMax: number;
}

/** As packed text, since a board holds up to a million. */
export const keys = table<string, string>("keys");
/** By position, with all that expiry needs to know, so that it reads this table from the front and no other. */
export const keysByAge = table<number, string>("keyQueue");
/** By time of sending: the keys that have left `keysByAge` but cannot be forgotten yet. */
export const keysAhead = table<string, string>("keysAhead");
/** These two are kept by user-keys.ts: the accounts by subject, and the keys by subject and number. */
export const users = table<string, Account>("users");
export const userKeys = table<string, string>("userKeys");
const cursors = table<string, string>("cursors");
/** Apart from the rest, because a message can name a row, and so must go when the board is dropped. */
const rejections = table<string, BoardError>("rejections");
/** The same for what `returning` gave back, as JSON text. */
const returned = table<string, string>("returned");

/** Words, with none for a missing digest or count. A rejection's tag stands where a receipt's `seq` would. */
export function pack({ position, at, sentAt, digest, result, hasValues, owner, share }: Remembered): string {
  const [seqOrTag, affected] = typeof result === "string" ? [result, ""] : [result.seq, result.affected];
  const sender = share ? ` #${share}` : owner ? ` @${owner}` : "";
  return [position, at, sentAt, digest, seqOrTag, affected].join(" ") + (hasValues ? " v" : "") + sender;
}

function unpack(text: string): Remembered {
  const [position, at, sentAt, digest, seqOrTag, affected, ...marks] = text.split(" ");
  const sender = marks.at(-1) ?? "";
  const seq = Number(seqOrTag);
  const receipt = affected ? { seq, affected: Number(affected) } : { seq };
  return {
    position: Number(position),
    at: Number(at),
    sentAt: Number(sentAt),
    digest: digest || null,
    result: Number.isNaN(seq) ? (seqOrTag as BoardErrorTag) : receipt,
    hasValues: marks[0] === "v",
    owner: sender[0] === "@" ? sender.slice(1) : undefined,
    share: shareIn(sender),
  };
}

function shareIn(word: string): Share | undefined {
  return word.split("#")[1]?.split(",").map(Number) as Share | undefined;
}

export interface Queued {
  key: string;
  at: number;
  sentAt: number;
  /** Of its row in `keys`. */
  weight: number;
  /** The table that has the rest of its reply, if one has. */
  rest: Table<string, unknown> | undefined;
  share: Share | undefined;
}

function enqueue(state: Draft, key: string, remembered: Remembered, packed: string): void {
  const { position, at, sentAt, result, hasValues, share } = remembered;
  const rest = `${typeof result === "string" ? 1 : hasValues ? 2 : 0}${share ? `#${share}` : ""}`;
  state.set(keysByAge, position, `${at} ${sentAt} ${weighRow(key, packed)} ${rest} ${key}`);
}

export function queued(text: string): Queued {
  const words = text.split(" ", 4);
  const [at, sentAt, weight, rest] = words.map((word) => Number.parseInt(word, 10)) as [
    number,
    number,
    number,
    number,
  ];
  return {
    key: text.slice(words.join().length + 1),
    at,
    sentAt,
    weight,
    rest: [undefined, rejections, returned][rest],
    share: shareIn(words[3] as string),
  };
}

/** Format 1 had only the keys themselves in the order of expiry. */
export function* convertKeys(state: Draft): Task {
  const old = table<number, string>("keysByAge");
  for (const [, key] of state.entries(old)) {
    const packed = state.get(keys, key) as string;
    yield enqueue(state, key, unpack(packed), packed);
  }
  state.clear(old);
}

type Name = { key: string } | { source: string };

export function replyKey(name: Name): string {
  return "key" in name ? `key:${name.key}` : `cursor:${name.source}`;
}

export function recall(state: Reader, name: Name): Remembered | undefined {
  const text = "key" in name ? state.get(keys, name.key) : state.get(cursors, name.source);
  return text === undefined ? undefined : unpack(text);
}

/** What deciding a write with this identity reads, besides rows. */
export function needsOfIdentity(state: State, name: Name | undefined): (Need | undefined)[] {
  const own =
    name && ("key" in name ? state.needForRow(keys, name.key) : state.needForRow(cursors, name.source));
  return [own, state.needForFirst(keysByAge)];
}

export const boardKeys = new KeyWindow<Remembered, Draft>({
  recall: (state, key) => recall(state, { key }),
  remove(state: Draft, key: string): void {
    state.delete(keys, key);
    forgetReplyText(state, { key });
  },
  forgotten: factsOf,
  setHorizon: (state, horizon) => noteFacts(state, { horizon }),
});

/** Parsing and sending a receipt's values costs this many times their size. */
const returnedBytesFactor = 16;

export function recordedReply(
  state: State,
  name: Name,
  { result, hasValues }: Remembered,
): { reply: Envelope<Receipt>; storedBytes?: number } {
  if (typeof result === "string") {
    const error = state.get(rejections, replyKey(name));
    return { reply: error ? { status: "error", error } : failure(result, boardErrors[result].meaning) };
  }
  return withValues(result, hasValues ? state.get(returned, replyKey(name)) : undefined);
}

export function withValues(
  receipt: Receipt,
  text: string | undefined,
): { reply: Envelope<Receipt>; storedBytes: number } {
  if (text === undefined) return { reply: ok(receipt), storedBytes: 0 };
  return {
    reply: ok({ ...receipt, values: JSON.parse(text) }),
    storedBytes: returnedBytesFactor * text.length,
  };
}

/** Without its values. */
export function receiptOf(verdict: Verdict, seq: number): Receipt {
  return verdict.kind === "rows" ? { seq, affected: verdict.affected } : { seq };
}

export function keyCount(state: State): number {
  return state.size(keys);
}

/**
 * What identities may take of a board's limit. They outlive a drop, and a rejection adds to them, so without
 * bounds of their own they could fill the board for good.
 */
const shares = { keys: 1 / 2, cursors: 1 / 8, rejections: 1 / 8, returned: 1 / 16 };
/** However small a board's limit, it remembers enough keys for the writes in flight. */
const sharedBytesMin = 512 * 1024;

function bytesOf(state: State, part: keyof typeof shares): number {
  if (part === "keys")
    return [keys, keysByAge, userKeys, users].reduce((sum, each) => sum + state.bytes(each), 0);
  if (part === "cursors") return state.bytes(cursors) + state.bytes(cursorHorizons);
  return state.bytes(part === "rejections" ? rejections : returned);
}

export function isShareFull(state: State, part: keyof typeof shares, limits: KeyLimits, times = 1): boolean {
  return bytesOf(state, part) >= Math.max(limits.boardBytesMax, sharedBytesMin) * shares[part] * times;
}

/** Identities are past their shares after the limit has been lowered, and no delete could mend that. */
export function bytesPastShares(state: State, boardBytesMax: number): number {
  const parts = Object.keys(shares) as (keyof typeof shares)[];
  return Math.max(
    parts.reduce((past, part) => past + bytesOf(state, part) - boardBytesMax * shares[part], 0),
    0,
  );
}

/** The writes that forget a key out of its turn. The caller answers for the horizon. */
export function forgetting(key: string, { position, sentAt, result, hasValues }: Remembered): Write[] {
  const rest = typeof result === "string" ? [rejections] : hasValues ? [returned] : [];
  return [
    [keys.name, key],
    [keysByAge.name, position],
    [keysAhead.name, pad(sentAt) + key],
    ...rest.map(({ name }): Write => [name, replyKey({ key })]),
  ];
}

export function remember(
  state: Draft,
  identity: Identity,
  verdict: Verdict,
  position: number,
  at: number,
): void {
  const result = verdict.kind === "rejected" ? verdict.error._tag : receiptOf(verdict, position);
  const values = verdict.kind === "rows" ? verdict.values : undefined;
  const hasValues = values !== undefined;
  if ("source" in identity) forgetReplyText(state, identity);
  if (verdict.kind === "rejected") state.set(rejections, replyKey(identity), verdict.error);
  if (hasValues) state.set(returned, replyKey(identity), values);

  if ("source" in identity) {
    const { source, position, digest } = identity;
    state.set(cursors, source, pack({ position, at, sentAt: 0, digest, result, hasValues }));
    return;
  }
  const { key, sentAt, digest = null, owner, share } = identity;
  const isRepeated = verdict.kind === "repeated";
  // A replay takes the record's word. `verify` and the node that decided it have read the key.
  const was = isRepeated && verdict.was ? unpack(verdict.was) : undefined;
  const known = state.keepsTotals ? recall(state, identity) : was;
  if (Boolean(known) !== isRepeated) throw new Error("it does not fit what is known of its key");
  if (known) {
    state.delete(keysByAge, known.position);
    state.delete(keysAhead, pad(known.sentAt) + key);
  }
  const kept = known
    ? { ...known, position, at, sentAt: Math.max(known.sentAt, sentAt) }
    : { position, at, sentAt, digest, result, hasValues, owner, share };
  const packed = pack(kept);
  state.set(keys, key, packed);
  enqueue(state, key, kept, packed);
}

export function forgetCursors(state: Draft, { realm, pids, horizon }: Verdict & { kind: "collected" }): void {
  state.set(cursorHorizons, realm, horizon);
  for (const source of pids.map((pid) => processSource(realm, pid))) {
    state.delete(cursors, source);
    forgetReplyText(state, { source });
  }
}

/** What collecting a cursor reads. */
export function needsOfCollection(state: State, source: string): (Need | undefined)[] {
  const rest = [rejections, returned].map((each) => state.needForRow(each, replyKey({ source })));
  return [state.needForRow(cursors, source), ...rest];
}

function forgetReplyText(state: Draft, name: Name): void {
  state.delete(rejections, replyKey(name));
  state.delete(returned, replyKey(name));
}

export function forgetReplyTexts(state: Draft): void {
  forgetRejectionTexts(state);
  state.clear(returned);
}

/** Each keeps its tag. */
export function forgetRejectionTexts(state: Draft): void {
  state.clear(rejections);
}

const returnedPerStep = { receipts: 2048, chars: 1024 * 1024 };

/** The deletes of some of the values that receipts up to a `seq` have returned. `last` is where to go on, if need be. */
export function* forgettingReturned(
  state: State,
  through: number,
  after: string | undefined,
): Task<{ writes: Write[]; last: string | undefined }> {
  const names: string[] = [];
  let [chars, isFull] = [0, false];
  for (const [name, text] of state.entries(returned, after && `${after}\0`)) {
    chars += text.length;
    isFull = names.push(name) === returnedPerStep.receipts || chars >= returnedPerStep.chars;
    if (isFull) break;
    yield;
  }
  const writes: Write[] = [];
  yield* forEachLoaded(names, (name) => {
    const own = name.slice(name.indexOf(":") + 1);
    const { result } = recall(state, name === replyKey({ key: own }) ? { key: own } : { source: own }) ?? {};
    if (typeof result !== "object" || result.seq <= through) writes.push([returned.name, name]);
  });
  return { writes, last: isFull ? names.at(-1) : undefined };
}
