import {
  type BoardError,
  type BoardErrorTag,
  boardErrors,
  type Envelope,
  failure,
  ok,
} from "#protocol/board/errors";
import { type Draft, type State, table } from "../state/state.ts";
import type { Identity, Verdict } from "./record.ts";
import { factsOf, noteFacts } from "./tables.ts";

export interface Receipt {
  seq: number;
  affected?: number;
}

/** What a board remembers of a key or a cursor. */
export interface Remembered {
  /** For a key, its place in the order of expiry. For a cursor, the source's position. */
  position: number;
  at: number;
  sentAt: number;
  digest: string | null;
  result: Receipt | BoardErrorTag;
}

export interface KeyWindow {
  keysMax: number;
  keyMsMax: number;
}

/** As packed text, since a board holds up to a million. */
const keys = table<string, string>("keys");
const keysByAge = table<number, string>("keysByAge");
const cursors = table<string, string>("cursors");
/** Apart from the rest, because a message can name a row, and so must go when the board is dropped. */
const rejections = table<string, BoardError>("rejections");

/** Bounds the work that one write does for others, while still letting expiry outrun new keys. */
const forgetPerRecordMax = 256;

/** Words, with none for a missing digest or count. A rejection's tag stands where a receipt's `seq` would. */
function pack({ position, at, sentAt, digest, result }: Remembered): string {
  const rejected = typeof result === "string";
  return [position, at, sentAt, digest, rejected ? result : result.seq, rejected ? "" : result.affected].join(
    " ",
  );
}

function unpack(text: string): Remembered {
  const [position, at, sentAt, digest, seqOrTag, affected] = text.split(" ");
  const seq = Number(seqOrTag);
  const receipt = affected ? { seq, affected: Number(affected) } : { seq };
  return {
    position: Number(position),
    at: Number(at),
    sentAt: Number(sentAt),
    digest: digest || null,
    result: Number.isNaN(seq) ? (seqOrTag as BoardErrorTag) : receipt,
  };
}

type Name = { key: string } | { source: string };

function rejectionKey(name: Name): string {
  return "key" in name ? `key:${name.key}` : `cursor:${name.source}`;
}

export function recall(state: State, name: Name): Remembered | undefined {
  const text = "key" in name ? state.get(keys, name.key) : state.get(cursors, name.source);
  return text === undefined ? undefined : unpack(text);
}

export function recordedReply(state: State, name: Name, { result }: Remembered): Envelope<Receipt> {
  if (typeof result !== "string") return ok(result);
  const error = state.get(rejections, rejectionKey(name));
  return error ? { status: "error", error } : failure(result, boardErrors[result].meaning);
}

export function receiptOf(verdict: Verdict, seq: number): Receipt {
  return verdict.kind === "rows" ? { seq, affected: verdict.affected } : { seq };
}

export function keyCount(state: State): number {
  return state.size(keys);
}

/** How many keys should expire with a record that is written now. */
export function expiredKeyCount(state: State, now: number, window: KeyWindow, addsKey: boolean): number {
  const surplus = keyCount(state) + Number(addsKey) - window.keysMax;
  let count = 0;
  for (const [, key] of state.entries(keysByAge)) {
    if (count === forgetPerRecordMax) break;
    if (count >= surplus && now - (recall(state, { key }) as Remembered).at <= window.keyMsMax) break;
    count++;
  }
  return count;
}

export function forgetOldestKeys(state: Draft, count: number): void {
  let { horizon } = factsOf(state);
  for (let left = count; left > 0; left--) {
    const [oldest] = state.entries(keysByAge);
    if (!oldest) throw new Error("it forgets more keys than the board has");
    const [position, key] = oldest;
    horizon = Math.max(horizon, (recall(state, { key }) as Remembered).sentAt);
    state.delete(keysByAge, position);
    state.delete(keys, key);
    state.delete(rejections, rejectionKey({ key }));
  }
  noteFacts(state, { horizon });
}

export function remember(
  state: Draft,
  identity: Identity,
  verdict: Verdict,
  position: number,
  at: number,
): void {
  const result = verdict.kind === "rejected" ? verdict.error._tag : receiptOf(verdict, position);
  if (verdict.kind === "rejected") state.set(rejections, rejectionKey(identity), verdict.error);

  if ("source" in identity) {
    if (verdict.kind !== "rejected") state.delete(rejections, rejectionKey(identity));
    const { source, position, digest } = identity;
    state.set(cursors, source, pack({ position, at, sentAt: 0, digest, result }));
    return;
  }
  const { key, sentAt, digest = null } = identity;
  const known = recall(state, identity);
  if (Boolean(known) !== (verdict.kind === "repeated"))
    throw new Error("it does not fit what is known of its key");
  if (known) state.delete(keysByAge, known.position);
  const kept = known
    ? { ...known, position, at, sentAt: Math.max(known.sentAt, sentAt) }
    : { position, at, sentAt, digest, result };
  state.set(keys, key, pack(kept));
  state.set(keysByAge, position, key);
}

export function forgetRejectionMessages(state: Draft): void {
  state.clear(rejections);
}
