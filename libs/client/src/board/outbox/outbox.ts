import type { BoardError } from "#protocol/board/errors";
import { defaultEntity } from "#protocol/board/limits";
import type { Row } from "#protocol/board/rows";
import type { Json, JsonObject } from "#protocol/json";
import { checkOptions } from "../../options.ts";
import type { BoardLink } from "../link.ts";
import { ReadError } from "../replies.ts";
import type { AnyStep, BatchStep } from "../steps.ts";
import { add, dismiss, type Entry, giveUp, type OutboxOutcome, type RowProcedure } from "./contents.ts";
import { OutboxEntity, type Queued, type QueueOptions } from "./entity.ts";
import { Overlay } from "./overlay.ts";
import { problemOf, Queue, type TextStore } from "./queue.ts";
import { Sender } from "./sender.ts";

export interface OutboxOptions {
  /** The `sub` of the user's tokens. Without it, the outbox cannot open until the client has a token. */
  subject?: string | undefined;
}

export interface PendingWrite {
  key: string;
  /** The write, as `batch` would take it. */
  steps: BatchStep[];
  meta?: Json | undefined;
}

export type FailedWrite = PendingWrite & Exclude<OutboxOutcome, { outcome: "accepted" }>;

/** Its lists are oldest first, and the same in every tab. */
export interface OutboxStatus {
  pending: readonly PendingWrite[];
  /** Rejected, or uncertain for good. Each stays until it is dismissed. */
  failed: readonly FailedWrite[];
  /** Why this tab's last try at the pending writes got nowhere. It keeps trying. */
  problem?: BoardError | undefined;
}

const cancelled: BoardError = { _tag: "KeyClosed", message: "The write was cancelled." };

/** Keeps a user's writes until the board has them, in order. As on a board, its own methods are those of `items`. */
export class Outbox<Item extends { id: string } = Row> extends OutboxEntity<Item> {
  readonly #link: BoardLink;
  readonly #queue: Queue;
  readonly #overlay: Overlay;
  readonly #closing = new AbortController();
  readonly #listeners = new Set<() => void>();
  /** Made in this tab, and on their way to the storage. */
  readonly #unsaved = new Map<string, Entry>();
  /** For each write of this tab that has no outcome yet, how to give its caller one. */
  readonly #settlers = new Map<string, (outcome: OutboxOutcome) => void>();
  #status: OutboxStatus = { pending: [], failed: [] };
  #subject: string | undefined;
  #isSyncDue = false;

  constructor(link: BoardLink, storage: TextStore, options: OutboxOptions) {
    super(
      {
        write: (procedure, input) => this.#write(procedure, input),
        live: (input, given) => this.#overlay.live(input, given),
      },
      defaultEntity,
    );
    checkOptions("outbox", options, ["subject"]);
    const { credentials } = link.api;
    if (options.subject !== undefined) credentials.holdTo(options.subject);
    this.#subject = options.subject;
    this.#link = link;

    const { signal } = this.#closing;
    const queue = new Queue(storage, () => this.#name(), signal);
    const refresh = (): Promise<void> => queue.refresh().catch(() => {});
    const claims = (): JsonObject => ({ sub: this.#subject ?? null, ...credentials.claims });
    this.#queue = queue;
    this.#overlay = new Overlay({ link, signal, refresh, claims });
    queue.onChange(() => this.#sync());
    void new Sender({
      link: link.withoutRetries(),
      queue,
      signal,
      isOwn: (key) => this.#settlers.has(key),
      onProblem: (problem) => {
        if (problem?.message !== this.#status.problem?.message) this.#publish({ ...this.#status, problem });
      },
    }).run();
  }

  /** It is a new object after each change, and is never altered. */
  get status(): OutboxStatus {
    return this.#status;
  }

  /** Calls `listener` after each change of `status`, until the function that it returns is called. */
  subscribe(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  entity<Other extends { id: string } = Row>(name: string): OutboxEntity<Other> {
    return new OutboxEntity(this.calls, name);
  }

  batch(steps: readonly AnyStep[], options?: QueueOptions): Promise<Queued> {
    return this.queueSteps(steps, options);
  }

  /** Takes a pending write back if it can. It then ends as `KeyClosed`, unless the board already had it. */
  cancel(key: string): Promise<void> {
    return this.#queue.update((contents) => giveUp(contents, key, cancelled));
  }

  /** Takes a write off `status.failed`, in every tab. */
  dismiss(key: string): Promise<void> {
    return this.#queue.update((contents) => dismiss(contents, key));
  }

  /** Stops sending, and ends its live queries. Pending writes stay stored, for the subject's next outbox. */
  close(): void {
    this.#closing.abort();
    for (const key of this.#settlers.keys())
      this.#settle(key, unknown("The outbox was closed. The write stays stored, and another will send it."));
  }

  async #name(): Promise<string> {
    const { api, board } = this.#link;
    if (this.#subject === undefined) {
      const token = await api.credentials.current();
      if (!token.ok) {
        api.credentials.discard(token);
        const message = `${token.problem} With no \`subject\`, an outbox needs a token to open.`;
        throw new ReadError({ _tag: "Unauthenticated", message });
      }
      const subject = String(api.credentials.claims?.sub ?? "");
      api.credentials.holdTo(subject);
      this.#subject = subject;
    }
    return `${board}/${this.#subject}`;
  }

  async #write(procedure: RowProcedure, input: object): Promise<Queued> {
    if (this.#closing.signal.aborted) throw new TypeError("the outbox is closed");
    const made = this.#link.compose(procedure, input);
    if (made.outcome === "rejected") return made;
    const key = made.write.idempotencyKey as string;
    const entry = { key, write: made.write };
    const settled = new Promise<OutboxOutcome>((resolve) => this.#settlers.set(key, resolve));
    this.#unsaved.set(key, entry);
    this.#syncSoon();
    const error = await this.#queue.update((contents) => add(contents, entry)).catch(problemOf);
    this.#unsaved.delete(key);
    this.#syncSoon();
    if (!error) return { outcome: "queued", key, settled };
    this.#settlers.delete(key);
    return { outcome: "rejected", error };
  }

  /** Writes that are made together are shown together. */
  #syncSoon(): void {
    if (this.#isSyncDue) return;
    this.#isSyncDue = true;
    queueMicrotask(() => {
      this.#isSyncDue = false;
      this.#sync();
    });
  }

  /** Brings the overlay, the status and the callers' promises up to date with the queue. */
  #sync(): void {
    const { contents } = this.#queue;
    const stored = new Set(contents.pending.map(({ key }) => key));
    const outcomes = new Map<string, OutboxOutcome>(contents.outcomes);
    for (const { key, outcome, error } of contents.failed) outcomes.set(key, { outcome, error });
    const unsaved = [...this.#unsaved.values()].filter(({ key }) => !stored.has(key) && !outcomes.has(key));
    const entries = [...contents.pending, ...unsaved];

    const before = this.#status;
    const known = new Map([...before.pending, ...before.failed].map((write) => [write.key, write]));
    const pending = entries.map((entry) => known.get(entry.key) ?? described(entry));
    const failed = contents.failed.map((entry) => {
      const write = known.get(entry.key) ?? described(entry);
      return "error" in write
        ? (write as FailedWrite)
        : { ...write, outcome: entry.outcome, error: entry.error };
    });
    const accepted = before.pending.flatMap(({ key, steps }) => {
      const ended = outcomes.get(key);
      return ended?.outcome === "accepted" ? { steps, seq: ended.value.seq } : [];
    });
    this.#overlay.update(
      accepted,
      pending.map(({ steps }, at) => ({ steps, after: entries[at]?.after })),
    );
    if (!isSame(pending, before.pending) || !isSame(failed, before.failed))
      this.#publish({ ...before, pending, failed });

    for (const key of this.#settlers.keys()) {
      if (stored.has(key) || this.#unsaved.has(key)) continue;
      this.#settle(key, outcomes.get(key) ?? unknown("The storage no longer has the write or its outcome."));
    }
  }

  #settle(key: string, outcome: OutboxOutcome): void {
    this.#settlers.get(key)?.(outcome);
    this.#settlers.delete(key);
  }

  #publish(status: OutboxStatus): void {
    this.#status = status;
    // Each in a task of its own, so that one which throws stops nothing here.
    for (const listener of this.#listeners) queueMicrotask(() => this.#listeners.has(listener) && listener());
  }
}

function described({ key, write: { procedure, body } }: Entry): PendingWrite {
  const {
    steps,
    meta,
    idempotencyKey: _key,
    schemaVersion: _version,
    returning: _,
    ...fields
  } = JSON.parse(body);
  return { key, steps: steps ?? [{ kind: procedure.replace("mutate.", ""), ...fields }], meta };
}

function unknown(message: string): OutboxOutcome {
  return { outcome: "uncertain", error: { _tag: "OutcomeUncertain", message } };
}

function isSame(a: readonly object[], b: readonly object[]): boolean {
  return a.length === b.length && a.every((item, at) => item === b[at]);
}
