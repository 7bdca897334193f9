import { randomUUID } from "node:crypto";
import { setImmediate, setTimeout } from "node:timers/promises";
import type { LogId } from "#journal/journal";
import type { Task } from "#protocol/task";

/** Time and chance, handed in so that a simulation can replay them. */
export interface Runtime {
  /** For deadlines and pauses, on a clock that never jumps. */
  now(): number;
  sleep(ms: number): Promise<void>;
  /** Resolves once the requests that have already arrived have had their turn. */
  nextTurn(): Promise<void>;
  /** Runs a task in turns with those of other queues. One queue's tasks end in order. */
  run<Result>(queue: string, task: Task<Result>): Promise<Result>;
  /** Never repeats, on any node. */
  uniqueId(): string;
}

/** The queue on which a log's work waits for the thread, and whose time it counts as. */
export function queueOf({ kind, name }: LogId): string {
  return `${kind}:${name}`;
}

/** How long tasks may run before the event loop gets to its sockets and timers again. */
export const turnMs = 5;
/** Node accepts one connection in a turn, so while more may be waiting, turns are this short and busy logs sit out. */
const hurriedTurnMs = 0.5;
/** After so many in a row comes an ordinary one, or whoever kept connecting would stop the busy logs. */
export const hurriedTurnsMax = 32;
/** A busy log that fills a turn rests, so that another's request can go to the journal and back meanwhile. */
const busyMsMin = 100;
/** It rests for the turn, and this many times any overrun. */
const overrunRestFactor = 3;
const restMsMax = 250;
/** There is no rest unless another log has had work as lately as this. */
const neighbourMs = 1000;
/** Time that a log has used counts half after this long. */
const halfLifeMs = 1000;
const negligibleMs = 0.1;

type Loop = Pick<Runtime, "now" | "nextTurn" | "sleep">;

interface Waiting {
  task: Task<unknown>;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/**
 * Shares a node's one thread between logs. A task runs at once while the present turn of the event loop has time
 * left. After that it waits, and the log that has lately used the least time goes first. One log's tasks end in
 * the order in which they came. Admission bounds how many can wait.
 */
export class Scheduler {
  readonly #loop: Loop;
  readonly #queues = new Map<string, Waiting[]>();
  readonly #resting = new Set<string>();
  readonly #usedMs = new Map<string, number>();
  #leftMs = turnMs;
  #hasAccepted = false;
  #hurriedTurns = 0;
  #turnEnding = false;
  #halvedAt = 0;
  #lastLog: string | undefined;
  #switchedAt = Number.NEGATIVE_INFINITY;

  constructor(loop: Loop) {
    this.#loop = loop;
  }

  run<Result>(log: string, task: Task<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      const waiting = { task, resolve, reject } as Waiting;
      const queue = this.#queues.get(log);
      if (queue) queue.push(waiting);
      // The task may itself have begun others of its log, which are then waiting already.
      else if (!this.#advance(log, waiting))
        this.#queues.set(log, [waiting, ...(this.#queues.get(log) ?? [])]);
      void this.#endTurns();
    });
  }

  /** Says that a connection was accepted in this turn. */
  hurry(): void {
    this.#hasAccepted = true;
  }

  #isBusy(log: string): boolean {
    return (this.#usedMs.get(log) ?? 0) > busyMsMin;
  }

  /** Runs a task while the turn has time left, and returns whether it ended. */
  #advance(log: string, { task, resolve, reject }: Waiting): boolean {
    if (this.#leftMs <= 0 || this.#resting.has(log)) return false;
    if (this.#hurriedTurns > 0 && this.#isBusy(log)) return false;
    const start = this.#loop.now();
    try {
      do {
        const step = task.next();
        if (!step.done) continue;
        resolve(step.value);
        return true;
      } while (this.#loop.now() - start < this.#leftMs);
      return false;
    } catch (error) {
      reject(error);
      return true;
    } finally {
      this.#charge(log, start, this.#loop.now() - start);
    }
  }

  #charge(log: string, start: number, ms: number): void {
    this.#leftMs -= ms;
    this.#usedMs.set(log, (this.#usedMs.get(log) ?? 0) + ms);
    if (log !== (this.#lastLog ?? log)) this.#switchedAt = start;
    this.#lastLog = log;
    // A short task can take a turn's time too, if the process was paused in it.
    const isHeavy = ms >= turnMs && this.#isBusy(log);
    if (!isHeavy || start - this.#switchedAt >= neighbourMs) return;
    void this.#rest(log, Math.min(turnMs + overrunRestFactor * (ms - turnMs), restMsMax));
  }

  async #rest(log: string, ms: number): Promise<void> {
    this.#resting.add(log);
    await this.#loop.sleep(ms);
    this.#resting.delete(log);
    await this.#endTurns();
  }

  async #endTurns(): Promise<void> {
    if (this.#turnEnding) return;
    this.#turnEnding = true;
    let mustGoOn: boolean;
    do {
      await this.#loop.nextTurn();
      this.#halveUsedTime();
      const isHurried = this.#hasAccepted && this.#hurriedTurns < hurriedTurnsMax;
      this.#hasAccepted = false;
      this.#hurriedTurns = isHurried ? this.#hurriedTurns + 1 : 0;
      this.#leftMs = isHurried ? hurriedTurnMs : turnMs;
      mustGoOn = this.#serveQueues() || isHurried;
      this.#leftMs = turnMs;
    } while (mustGoOn);
    this.#turnEnding = false;
  }

  /** Returns whether the turn ended before all that can run had run. */
  #serveQueues(): boolean {
    const used = (log: string): number => this.#usedMs.get(log) ?? 0;
    for (const [log, queue] of [...this.#queues].sort(([a], [b]) => used(a) - used(b))) {
      let ended = 0;
      while (ended < queue.length && this.#advance(log, queue[ended] as Waiting)) ended++;
      queue.splice(0, ended);
      if (queue.length === 0) this.#queues.delete(log);
      if (this.#leftMs <= 0) return true;
    }
    return [...this.#queues.keys()].some((log) => !this.#resting.has(log));
  }

  #halveUsedTime(): void {
    const halvings = Math.floor((this.#loop.now() - this.#halvedAt) / halfLifeMs);
    if (halvings === 0) return;
    this.#halvedAt = this.#loop.now();
    for (const [log, ms] of this.#usedMs) {
      const left = ms / 2 ** halvings;
      if (left < negligibleMs) this.#usedMs.delete(log);
      else this.#usedMs.set(log, left);
    }
  }
}

const eventLoop: Loop = { now: () => performance.now(), nextTurn: setImmediate, sleep: setTimeout };

/** A process has one thread, and so one of these. */
export const scheduler = new Scheduler(eventLoop);

let comingTurn: Promise<void> | undefined;

export const systemRuntime: Runtime = {
  ...eventLoop,
  // Each log's round waits for this, so they share it.
  nextTurn() {
    comingTurn ??= setImmediate().then(() => {
      comingTurn = undefined;
    });
    return comingTurn;
  },
  run: (queue, task) => scheduler.run(queue, task),
  uniqueId: randomUUID,
};
