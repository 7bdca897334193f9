// Which of a board's keys are forgotten, and when. The node that decides a write chooses, and its record says how many.
import { pad, unpad } from "#state/padding";
import type { Draft, State } from "#state/state";
import { type Key, type Table, weighRow } from "#state/table";
import { keysAheadMax } from "../key-window.ts";
import {
  boardKeys,
  isShareFull,
  type KeyLimits,
  keys,
  keysAhead,
  keysByAge,
  type Queued,
  queued,
  recall,
  replyKey,
  users,
} from "./identities.ts";
import type { Ahead, Share } from "./record.ts";
import { factsOf } from "./tables.ts";

/** A user's key that the board forgets. */
export interface Expired {
  key: string;
  share: Share;
}

export interface Times {
  /** The cluster's time. */
  now: number;
  /** `now`, less any jump ahead that may yet be taken back. */
  steady: number;
}

interface KeyExpiry {
  /** How many keys leave the front of the order. */
  oldest: number;
  ahead: Pick<Ahead, "keepAfter" | "forget">;
}

/** Bounds the work that one write does for others, while still letting expiry outrun new keys. */
const forgetPerRecordMax = 256;
/** This many of the shortest keys take more memory than one of the longest. */
const forgetWhenFull = 8;

/** Which keys should expire with a record that is written now. */
export function dueExpiry(
  state: State,
  times: Times,
  limits: KeyLimits,
  addsKey: boolean,
): KeyExpiry & { ofUsers: Expired[] } {
  const { now, steady } = times;
  const { horizon } = factsOf(state);
  const latestSentAt = now + limits.sentAtAheadMsMax;
  const surplus = Math.max(
    state.size(keysByAge) + Number(addsKey) - limits.keysMax,
    isShareFull(state, "keys", limits) || isShareFull(state, "returned", limits) ? forgetWhenFull : 0,
  );
  // To forget a key that was sent later than this could take the horizon past the true time.
  const keepAfter = Math.max(horizon, steady + limits.sentAtAheadMsMax);
  const hasRoom = state.size(keysAhead) < keysAheadMax;
  const expiry: KeyExpiry = { oldest: 0, ahead: {} };
  const ofUsers: Expired[] = [];
  const isDue = ({ at, sentAt }: Queued): boolean => {
    // A key that is dated in the future must not hold up those behind it.
    const since = at > latestSentAt ? sentAt : at;
    return expiry.oldest < surplus || since > latestSentAt || steady - since > limits.keyMsMax;
  };
  const [position, front] = state.first(keysByAge) ?? [];
  // Most writes expire nothing, which the first word tells.
  const frontAt = Number.parseInt(front ?? "", 10);
  const mayExpire = surplus > 0 || frontAt > latestSentAt || steady - frontAt > limits.keyMsMax;
  for (const [, text] of mayExpire ? state.entries(keysByAge, position) : []) {
    const oldest = queued(text);
    if (expiry.oldest === forgetPerRecordMax || !isDue(oldest)) break;
    expiry.oldest++;
    if (oldest.sentAt > keepAfter && hasRoom) expiry.ahead.keepAfter = keepAfter;
    else if (oldest.share) ofUsers.push({ key: oldest.key, share: oldest.share });
  }
  for (const [place, key] of state.entries(keysAhead)) {
    const count = expiry.ahead.forget ?? 0;
    if (count === forgetPerRecordMax || unpad(place) > Math.max(horizon, steady - limits.keyMsMax)) break;
    expiry.ahead.forget = count + 1;
    const share = state.size(users) > 0 ? recall(state, { key })?.share : undefined;
    if (share) ofUsers.push({ key, share });
  }
  return { oldest: expiry.oldest, ahead: expiry.ahead, ofUsers };
}

export function expireKeys(
  state: Draft,
  { oldest, ahead: { keepAfter = Infinity, forget = 0 } }: KeyExpiry,
): void {
  for (let left = forget; left > 0; left--) boardKeys.forget(state, takeFirst(state, keysAhead));
  for (let left = oldest; left > 0; left--) {
    const { key, sentAt, weight, rest } = queued(takeFirst(state, keysByAge));
    if (sentAt > keepAfter) {
      state.set(keysAhead, pad(sentAt) + key, key);
      continue;
    }
    boardKeys.raiseHorizon(state, sentAt);
    state.delete(keys, key, weight);
    if (rest) state.delete(rest, replyKey({ key }));
  }
}

function takeFirst<K extends Key>(state: Draft, queue: Table<K, string>): string {
  const first = state.first(queue);
  if (!first) throw new Error("it forgets more keys than the board has");
  state.delete(queue, first[0], weighRow(...first));
  return first[1];
}
