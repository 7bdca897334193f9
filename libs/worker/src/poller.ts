import type { ReadOptions } from "#client/transit/api";
import { transitLimits } from "#protocol/transit/limits";
import type { Page, Share } from "#protocol/transit/values";
import type { WorkerContext } from "./context.ts";
import type { Membership } from "./membership.ts";

export const pollerLimits = {
  /** As many ids as a query can leave out. */
  tasksMax: 512,
  /** How long the next poll waits for a page's tasks. It then finds more at once, and has less to leave out. */
  lingerMs: 25,
  /**
   * A poll is blind to the ids that it leaves out, even after their tasks end. So it waits only a quarter as long
   * as the youngest has run, within these bounds. Cutting it short instead could starve it on a slow network.
   */
  blindMsMin: 10,
  blindMsMax: 250,
  /** Between passes over several pages that held nothing, since the realm cannot wait on those. */
  emptyPassMs: 100,
} as const;

export interface Selection {
  share: Share | null;
  except: number[];
  after: string | null;
  limit: number;
}

export interface Work<Item> {
  /** Names the work in reports. */
  what: string;
  tasksMax: number;
  poll(selection: Selection, options: ReadOptions): Promise<Page<Item>>;
  idOf(item: Item): number;
  /** The item is not polled for again until this ends, so it rests here if it should not come straight back. */
  handle(item: Item): Promise<void>;
}

/** Long-polls for one sort of work, and runs a bounded number of tasks, one for each item. */
export class Poller<Item> {
  readonly #context: WorkerContext;
  readonly #membership: Membership | undefined;
  readonly #work: Work<Item>;
  readonly #tasks = new Map<number, { startedAt: number; ended: Promise<void> }>();
  #poll: AbortController | undefined;
  #onRoom: (() => void) | undefined;

  constructor(context: WorkerContext, membership: Membership | undefined, work: Work<Item>) {
    this.#context = context;
    this.#membership = membership;
    this.#work = work;
    membership?.onChange(() => this.#poll?.abort());
  }

  /** Ends when the worker is stopping and every task has ended. It never rejects. */
  async run(): Promise<void> {
    const context = this.#context;
    let after: string | null = null;
    let foundInPass = 0;
    let failures = 0;
    while (!context.isStopping) {
      if (this.#membership?.isOutranked) {
        await context.rest(context.heartbeatMs);
        continue;
      }
      if (this.#tasks.size >= this.#work.tasksMax) {
        await new Promise<void>((resolve) => {
          this.#onRoom = resolve;
        });
        continue;
      }
      try {
        const page: Page<Item> | undefined = await this.#read(after);
        failures = 0;
        if (!page || context.isStopping) continue;
        foundInPass += page.items.length;
        if (page.items.length > 0) await this.#linger(page.items.map((item) => this.#start(item)));
        if (page.next === null) {
          if (after !== null && foundInPass === 0) await context.rest(pollerLimits.emptyPassMs);
          foundInPass = 0;
        }
        after = page.next;
      } catch (error) {
        context.report(`cannot look for ${this.#work.what}`, error);
        await context.backOff(++failures);
      }
    }
    await Promise.all(Array.from(this.#tasks.values(), ({ ended }) => ended));
  }

  /** Undefined if the poll was cut short. */
  async #read(after: string | null): Promise<Page<Item> | undefined> {
    const poll = new AbortController();
    const abort = (): void => poll.abort();
    this.#poll = poll;
    const stopListening = this.#context.onStop(abort);
    const limit = Math.min(this.#work.tasksMax - this.#tasks.size, transitLimits.pageItemsMax);
    const share = this.#membership?.share ?? null;
    const selection = { share, except: [...this.#tasks.keys()], after, limit };
    // A later page must not wait, since earlier keys may have work. No realm is at position 0.
    const wait = after === null ? { position: 0, ms: this.#waitMs() } : undefined;
    try {
      return await this.#work.poll(selection, { wait, signal: poll.signal });
    } catch (error) {
      if (poll.signal.aborted) return undefined;
      throw error;
    } finally {
      stopListening();
      this.#poll = undefined;
    }
  }

  #start(item: Item): Promise<void> {
    const id = this.#work.idOf(item);
    const startedAt = this.#context.runtime.clock.now();
    const ended = this.#work
      .handle(item)
      .catch((error: unknown) => {
        this.#context.report(`${this.#work.what} must wait`, error);
        return this.#context.rest(transitLimits.waitMsMax);
      })
      .then(() => this.#release(id));
    this.#tasks.set(id, { startedAt, ended });
    this.#context.runtime.onTask?.(ended);
    return ended;
  }

  #release(id: number): void {
    this.#tasks.delete(id);
    this.#onRoom?.();
    this.#onRoom = undefined;
  }

  #waitMs(): number {
    if (this.#tasks.size === 0) return transitLimits.waitMsMax;
    const youngest = Math.max(...Array.from(this.#tasks.values(), ({ startedAt }) => startedAt));
    const ms = Math.round((this.#context.runtime.clock.now() - youngest) / 4);
    return Math.min(Math.max(ms, pollerLimits.blindMsMin), pollerLimits.blindMsMax);
  }

  #linger(tasks: Promise<void>[]): Promise<void> {
    return new Promise((resolve) => {
      const stopTimer = this.#context.runtime.clock.after(pollerLimits.lingerMs, resolve);
      Promise.all(tasks).then(stopTimer).then(resolve);
    });
  }
}
