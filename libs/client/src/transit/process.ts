import type { OperationInput } from "#protocol/transit/commands";
import { transitLimits } from "#protocol/transit/limits";
import type { ProcessInfo, SendReference } from "#protocol/transit/processes";
import type { Address, Deadline } from "#protocol/transit/values";
import { checkOptions } from "../options.ts";
import type { RealmApi } from "./api.ts";
import { encodeLarge, encodeOrReject } from "./json-values.ts";
import { type SendOutcome, submitKeyed, type Unaccepted } from "./keyed.ts";
import type { Operations } from "./operations.ts";
import {
  type Accepted,
  type CommandOutcome,
  failureOf,
  RealmError,
  type RealmFailure,
  rejection,
} from "./outcomes.ts";
import type { ReplyWatcher } from "./reply-watcher.ts";

/** All that a sender needs of a kind. A kind from `defineKind` is one. */
export interface KindContract<State = unknown, Message = unknown, Reply = unknown> {
  readonly name: string;
  /** Never set. It carries the types. */
  readonly types?: { state: State; message: Message; reply: Reply };
}

export interface SendOptions {
  /** Sends with the same key and message queue one input and share its reply, whoever makes them. */
  deduplicationKey?: string;
  /** When the key was first sent, from `realm.time()`. Store it with a key that may be reused a day later. */
  sentAt?: number;
  /** Rejects the send, rather than make a process, if none lives under this key. */
  ifExists?: boolean;
}

/** By the realm's clock: a delay, or an instant in epoch milliseconds. */
export type When = { afterMs: number } | { at: number };

export interface AwaitOptions {
  /** 30 seconds by default. Running out takes nothing back. */
  timeoutMs?: number;
  /** Asked before a large value is fetched. If it answers false, the outcome is `waiting`. */
  hasRoom?: ((bytes: number) => boolean) | undefined;
}

/** What came of a send that was accepted. Pass `sent` to `result` to go on waiting. */
export type SendResult<Reply> =
  | { outcome: "replied"; reply: Reply }
  | { outcome: "waiting"; sent: SendReference; error?: RealmFailure | undefined } // No reply was seen in time.
  | { outcome: "blocked"; sent: SendReference; reason: string } // Still queued, until an operator acts.
  | { outcome: "discarded" } // Skipped by an operator, or the process retired first.
  | { outcome: "forgotten" }; // The realm cannot tell any more. A turn may well have consumed it.

export type CallOutcome<Reply> = SendResult<Reply> | Unaccepted;

const sendOptions = ["deduplicationKey", "sentAt", "ifExists"] as const;
export const awaitMsDefault = 30 * transitLimits.waitMsMax;

export function addressOf(kind: string | KindContract, key: string): Address {
  return { named: { kind: typeof kind === "string" ? kind : kind.name, key } };
}

export function deadlineOf(when: When): Deadline {
  const { at, afterMs }: { at?: number; afterMs?: number } = when ?? {};
  if (at !== undefined && afterMs === undefined) return { at: wholeMs("at", at) };
  if (afterMs !== undefined && at === undefined) return { after_ms: wholeMs("afterMs", afterMs) };
  throw new TypeError("a time is either { afterMs } or { at }");
}

/** Rounds up, so that nothing is due early. A time in the past is due at once. */
function wholeMs(name: string, ms: number): number {
  if (!Number.isFinite(ms)) throw new TypeError(`${name} must be a finite number of milliseconds, not ${ms}`);
  return Math.max(0, Math.ceil(ms));
}

/** A process by kind and key, with JSON for its messages, replies and state. The first send creates it. */
export class Process<State = unknown, Message = unknown, Reply = unknown> {
  readonly address: Address;
  readonly #api: RealmApi;
  readonly #operations: Operations;
  readonly #replies: ReplyWatcher;

  constructor(api: RealmApi, operations: Operations, replies: ReplyWatcher, address: Address) {
    this.#api = api;
    this.#operations = operations;
    this.#replies = replies;
    this.address = address;
  }

  /** Resolves once the message is in the inbox. Sends of one client arrive in the order of the calls. */
  async send(message: Message, options: SendOptions = {}): Promise<SendOutcome> {
    checkOptions("send", options, sendOptions);
    const { deduplicationKey: key, sentAt, ifExists } = options;
    const encoded = encodeOrReject(() => encodeLarge(message, "the message"));
    if (typeof encoded !== "string") return encoded;
    const value = this.#operations.carry(encoded);
    const sendWith = (deduplication?: { key: string; sent_at: number }): OperationInput => {
      const send = { to: this.address, value, deduplication };
      return ifExists ? { send_existing: send } : { send };
    };
    if (key === undefined) return this.#operations.submit(sendWith());
    const final = ["DeduplicationKeyReused"] as const;
    return submitKeyed(this.#operations, (time) => sendWith({ key, sent_at: time }), { sentAt, final });
  }

  /** Sends, and waits for the turn that consumes the message. */
  async call(message: Message, options: SendOptions & AwaitOptions = {}): Promise<CallOutcome<Reply>> {
    checkOptions("call", options, [...sendOptions, "timeoutMs", "hasRoom"]);
    const { timeoutMs, hasRoom, ...sending } = options;
    const sent = await this.send(message, sending);
    return sent.outcome === "accepted" ? this.result(sent.value, { timeoutMs, hasRoom }) : sent;
  }

  async result(send: Accepted | SendReference, options: AwaitOptions = {}): Promise<SendResult<Reply>> {
    checkOptions("result", options, ["timeoutMs", "hasRoom"]);
    const asked = "sequence" in send ? { sent: { sequence: send.sequence, item: send.item ?? 0 } } : send;
    const watched = await this.#replies.watch(asked, options.timeoutMs ?? awaitMsDefault);
    const { reference: sent, status, error } = watched;
    if (status === undefined) return { outcome: "waiting", sent, error };
    if ("done" in status) {
      try {
        return {
          outcome: "replied",
          reply: await this.#operations.values.decode(status.done.value ?? "", "the reply", options.hasRoom),
        };
      } catch (cause) {
        if (!(cause instanceof RealmError)) throw cause;
        return { outcome: "waiting", sent, error: { code: cause.code, message: cause.message } };
      }
    }
    if (!("queued" in status)) return { outcome: "discarded" in status ? "discarded" : "forgotten" };
    const reason = status.queued.failure;
    return reason === null ? { outcome: "waiting", sent, error } : { outcome: "blocked", sent, reason };
  }

  /** A send that the realm makes when it is due, and that has no reply. Using a `name` again moves it. */
  async sendLater(message: Message, when: When & { name?: string }): Promise<CommandOutcome> {
    checkOptions<Record<string, unknown>>("sendLater", when, ["afterMs", "at", "name"]);
    const encoded = encodeOrReject(() => encodeLarge(message, "the message"));
    if (typeof encoded !== "string") return encoded;
    const name = when.name ?? this.#api.runtime.uniqueId();
    const timer = { to: this.address, name, due: deadlineOf(when) };
    return this.#operations.submit({ set_timer: { ...timer, value: this.#operations.carry(encoded) } });
  }

  /** Takes back the `sendLater` of this name, unless it has been made. */
  cancel(name: string): Promise<CommandOutcome> {
    return this.#operations.submit({ cancel_timer: { to: this.address, name } });
  }

  /** Its pending effects get no further attempt, and those under way are aborted. Needs `inspect` and `admin`. */
  async cancelEffects(): Promise<CommandOutcome> {
    const info = await this.info();
    if (!info) return rejection(failureOf("ProcessNotFound"));
    return this.#operations.submit({ cancel_effects: { pid: info.pid } });
  }

  /** Undefined until a turn has stored one. Needs `inspect`. */
  async state(): Promise<State | undefined> {
    return this.#operations.values.decode((await this.#inspect())?.state ?? "", "the state");
  }

  /** Its PID, phase and queue. Needs `inspect`. */
  async info(): Promise<ProcessInfo | undefined> {
    return (await this.#inspect())?.process;
  }

  #inspect(): Promise<{ process: ProcessInfo; state: string } | null> {
    return this.#api.ask("inspection", "process", this.address);
  }
}
