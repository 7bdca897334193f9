import type { BoardError } from "#protocol/board/errors";
import { causeOf } from "../../http/transport.ts";
import { errorOf, ReadError } from "../replies.ts";
import { type Contents, parseContents } from "./contents.ts";

/** Keeps one text for each name, where every tab of an application can reach it. */
export interface TextStore {
  read(name: string): Promise<string | undefined>;
  /**
   * Replaces the text with what `change` makes of it, with no other update in between. It resolves only once that is
   * durable, and rejects only if nothing was stored. It may call `change` more than once.
   */
  update(name: string, change: (text: string | undefined) => string): Promise<void>;
  /** Calls `onChange` after updates, until the function that it returns is called. */
  watch(name: string, onChange: () => void): () => void;
}

interface Waiting {
  change: ((contents: Contents) => unknown) | undefined;
  result?: unknown;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/**
 * One tab's way to the stored contents of an outbox. It has one call of the storage under way at a time, so its copy
 * never goes back, and the changes that wait meanwhile share the next call, in order.
 */
export class Queue {
  /** As last read or written. Nothing may alter it. */
  contents = parseContents(undefined);
  readonly #storage: TextStore;
  readonly #nameOf: () => Promise<string>;
  readonly #signal: AbortSignal;
  readonly #listeners = new Set<() => void>();
  #name: string | undefined;
  #text: string | undefined;
  #waiting: Waiting[] = [];
  #isBusy = false;

  constructor(storage: TextStore, nameOf: () => Promise<string>, signal: AbortSignal) {
    this.#storage = storage;
    this.#nameOf = nameOf;
    this.#signal = signal;
  }

  /** Throws only if nothing was stored. */
  update<Result>(change: (contents: Contents) => Result): Promise<Result> {
    return this.#submit(change) as Promise<Result>;
  }

  /** Afterwards `contents` has all that any tab stored before this call. */
  async refresh(): Promise<void> {
    await this.#submit(undefined);
  }

  onChange(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  #submit(change: Waiting["change"]): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.#waiting.push({ change, resolve, reject });
      if (!this.#isBusy) void this.#work();
    });
  }

  async #work(): Promise<void> {
    this.#isBusy = true;
    while (this.#waiting.length > 0) {
      const batch = this.#waiting.splice(0);
      const before = this.#text;
      try {
        await this.#carryOut(batch);
        for (const { resolve, result } of batch) resolve(result);
      } catch (error) {
        // That a change could not be stored is no reason to go without a read.
        const failed = batch.some(({ change }) => change) ? batch.filter(({ change }) => change) : batch;
        for (const { reject } of failed) reject(error);
        this.#waiting.unshift(...batch.filter((each) => !failed.includes(each)));
      }
      if (this.#text !== before) for (const listener of [...this.#listeners]) listener();
    }
    this.#isBusy = false;
  }

  async #carryOut(batch: Waiting[]): Promise<void> {
    this.#name ??= this.#watch(await this.#nameOf());
    let text: string | undefined;
    if (batch.some(({ change }) => change)) {
      await this.#storage.update(this.#name, (stored) => {
        const contents = parseContents(stored);
        for (const each of batch) each.result = each.change?.(contents);
        text = JSON.stringify(contents);
        return text;
      });
    } else text = await this.#storage.read(this.#name);
    if (text === this.#text) return;
    this.contents = parseContents(text);
    this.#text = text;
  }

  #watch(name: string): string {
    if (this.#signal.aborted) return name;
    // A read that fails here is made again before anything depends on it.
    const stop = this.#storage.watch(name, () => this.refresh().catch(() => {}));
    this.#signal.addEventListener("abort", stop);
    return name;
  }
}

/** What a call of the queue or a read of the board has thrown, as a write's error. */
export function problemOf(error: unknown): BoardError {
  if (error instanceof ReadError) return errorOf(error);
  const message = `The outbox's storage failed: ${causeOf(error)}`;
  return { _tag: "Overloaded", message, details: { reason: "storage" } };
}
