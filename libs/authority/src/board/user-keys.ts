// A user's idempotency keys are stored under its subject, so that it can neither read nor close another's. They have
// a quota, past which its own oldest are forgotten, behind a horizon of its own, so that it pushes out nobody else's.
import { hash } from "node:crypto";
import { pad } from "#state/padding";
import type { State } from "#state/state";
import type { Need } from "#state/stored-table";
import type { Write } from "#state/transaction";
import {
  type Account,
  forgetting,
  type KeyLimits,
  needsOfIdentity,
  type Remembered,
  recall,
  userKeys,
  users,
} from "./identities.ts";
import type { Expired, Times } from "./key-expiry.ts";
import type { KeyIdentity, Share, Verdict } from "./record.ts";

export interface Sender {
  /** The subject of its token. */
  actor?: string | undefined;
  user?: object | undefined;
}

/** 72 bits of a hash, so that a key is no longer for a long subject. */
const ownerChars = 12;
/** Of the board's limits. A floor leaves a small board's users room for their writes in flight. */
const quota = { keys: 1 / 100, keysMin: 16, bytes: 1 / 256, bytesMin: 16 * 1024 };
/** About what a key takes besides its name, which three tables hold. */
const keyBytes = 256;
/** Enough to outrun the largest reply that a user's key can hold. */
const forgetPerRecordMax = 256;

/** Writes mostly come in runs from one subject. */
let latest: { subject: string; owner: string } | undefined;

function ownerOf(subject: string): string {
  if (latest?.subject !== subject)
    latest = { subject, owner: hash("sha256", JSON.stringify(subject), "base64url").slice(0, ownerChars) };
  return latest.owner;
}

function scoped(owner: string, key: string): string {
  return `\t${owner}${key}`;
}

function ownerIn(scopedKey: string): string {
  return scopedKey.slice(1, 1 + ownerChars);
}

/** Where a key is stored, or is to be. */
export interface KeyPlace {
  key: string;
  /** For a key among the board's own: the subject that sent it. */
  owner?: string;
  /** The subject's unknown keys that were sent by this time may have been forgotten. */
  horizon?: number | undefined;
}

/** A subject finds its own keys whichever verb wrote them, since a copy of a write may come with another token. */
export function placeOfKey(state: State, key: string, { actor, user }: Sender): KeyPlace {
  if (actor === undefined) return { key };
  const owner = ownerOf(actor);
  const account = state.get(users, owner);
  const own = scoped(owner, key);
  const isOwn =
    (!!account && !!recall(state, { key: own })) || (!!user && recall(state, { key })?.owner !== owner);
  return isOwn ? { key: own, horizon: account?.horizon } : { key, owner, horizon: account?.horizon };
}

/** What `placeOfKey` and a new key's record read. */
export function needsOfKey(state: State, key: string, { actor }: Sender): (Need | undefined)[] {
  const needs = needsOfIdentity(state, { key });
  if (actor === undefined || state.size(users) === 0) return needs;
  const owner = ownerOf(actor);
  return [...needs, state.needForRow(users, owner), ...needsOfIdentity(state, { key: scoped(owner, key) })];
}

/** Works out what one record does to users' quotas, as writes, so that its replay reads nothing. */
export class Quotas {
  readonly #state: State;
  readonly #writes: Write[] = [];
  readonly #accounts = new Map<string, Account>();
  readonly #expired: Set<string>;

  /** `expired` are the users' keys that the board forgets with this record. */
  constructor(state: State, expired: Expired[]) {
    this.#state = state;
    this.#expired = new Set(expired.map(({ key }) => key));
    for (const { key, share } of expired) this.#release(ownerIn(key), share);
  }

  /** Answers the identity to record for a user's new key. */
  add(identity: KeyIdentity, verdict: Verdict, context: Times & { limits: KeyLimits }): KeyIdentity {
    const { key } = identity;
    const { limits, steady } = context;
    const owner = ownerIn(key);
    const account = this.#account(owner);
    const reply =
      verdict.kind === "rejected" ? JSON.stringify(verdict.error) : verdict.kind === "rows" && verdict.values;
    const share: Share = [account.next++, keyBytes + 3 * key.length + (reply || "").length];
    account.keys++;
    account.bytes += share[1];
    this.#writes.push([userKeys.name, owner + pad(share[0]), key]);

    const keysMax = Math.max(limits.keysMax * quota.keys, quota.keysMin);
    const bytesMax = Math.max(limits.boardBytesMax * quota.bytes, quota.bytesMin);
    const isOver = (): boolean => account.keys > keysMax || account.bytes > bytesMax;
    const range = [owner + pad(account.first), owner + pad(share[0])] as const;
    let left = forgetPerRecordMax;
    for (const [, oldest] of isOver() ? this.#state.entries(userKeys, ...range) : []) {
      if (!isOver() || left-- === 0) break;
      if (this.#expired.has(oldest)) continue;
      const known = recall(this.#state, { key: oldest }) as Remembered & { share: Share };
      // Only wrong clocks date a key so late, and the horizon must not follow them.
      if (known.sentAt > steady + limits.sentAtAheadMsMax) break;
      this.#release(owner, known.share);
      this.#writes.push(...forgetting(oldest, known));
      account.first = known.share[0] + 1;
      account.horizon = Math.max(account.horizon, known.sentAt);
    }
    // An account goes with its last key, so that key must take the board's horizon past the account's.
    return { ...identity, sentAt: Math.max(identity.sentAt, account.horizon), share };
  }

  get writes(): Write[] {
    const accounts = [...this.#accounts].map(
      ([owner, account]): Write => (account.keys > 0 ? [users.name, owner, account] : [users.name, owner]),
    );
    return [...this.#writes, ...accounts];
  }

  #release(owner: string, [number, bytes]: Share): void {
    const account = this.#account(owner);
    account.keys--;
    account.bytes -= bytes;
    if (account.first === number) account.first++;
    this.#writes.push([userKeys.name, owner + pad(number)]);
  }

  #account(owner: string): Account {
    const account = this.#accounts.get(owner) ?? { ...newAccount, ...this.#state.get(users, owner) };
    this.#accounts.set(owner, account);
    return account;
  }
}

const newAccount: Account = { keys: 0, bytes: 0, first: 0, next: 0, horizon: -1 };
