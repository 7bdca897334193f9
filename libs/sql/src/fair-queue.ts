import type { SqlSettings } from "./settings.ts";

type WaitBound = "queryWaitingMax" | "queryBoardWaitingMax" | "queryWaitMsMax";
type QueueBounds = Pick<SqlSettings, WaitBound | "queryRunningMax" | "queryBoardRunningMax">;

export interface Place {
  kind: "admitted";
  /** Asks to count as cold from now on. If that is denied, the query must leave, and enter again as a cold one. */
  mayLoad(): boolean;
  leave(): void;
}

export type Admission = Place | { kind: "refused"; bound: WaitBound } | { kind: "abandoned" };

interface Waiter {
  isCold: boolean;
  answer(admission: Admission): void;
}

/** A cold query keeps its place while its rows load, which takes a whole time-out if the object store hangs. */
const coldShareMax = 3 / 4;

/** Shares a fixed number of places between boards, so that no board's backlog delays another board. */
export class FairQueue {
  readonly #bounds: QueueBounds;
  readonly #runningByBoard = new Map<string, number>();
  /** In the order of the boards' next turns. No queue in it is empty. */
  readonly #queues = new Map<string, Waiter[]>();
  #runningCold = 0;
  running = 0;
  waiting = 0;

  constructor(bounds: QueueBounds) {
    this.#bounds = bounds;
  }

  enter(board: string, signal: AbortSignal | undefined, isCold = false): Admission | Promise<Admission> {
    if (signal?.aborted) return { kind: "abandoned" };
    if (this.#hasPlaceFor(board, isCold)) return this.#admit(board, isCold);
    const queued = this.#queues.get(board)?.length ?? 0;
    if (queued >= this.#bounds.queryBoardWaitingMax)
      return { kind: "refused", bound: "queryBoardWaitingMax" };
    if (this.waiting >= this.#bounds.queryWaitingMax) {
      const refusal = { kind: "refused", bound: "queryWaitingMax" } as const;
      const longest = [...this.#queues.values()].reduce((a, b) => (b.length > a.length ? b : a));
      if (longest.length <= queued + 1) return refusal;
      longest.at(-1)?.answer(refusal);
    }
    return this.#wait(board, signal, isCold);
  }

  abandonAll(): void {
    for (const waiter of [...this.#queues.values()].flat()) waiter.answer({ kind: "abandoned" });
  }

  #wait(board: string, signal: AbortSignal | undefined, isCold: boolean): Promise<Admission> {
    const queue = this.#queues.get(board) ?? [];
    this.#queues.set(board, queue);
    return new Promise((resolve) => {
      const answer = (admission: Admission): void => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", abandon);
        queue.splice(queue.indexOf(waiter), 1);
        if (queue.length === 0) this.#queues.delete(board);
        this.waiting--;
        resolve(admission);
      };
      const waiter = { isCold, answer };
      const abandon = (): void => answer({ kind: "abandoned" });
      const timer = setTimeout(
        () => answer({ kind: "refused", bound: "queryWaitMsMax" }),
        this.#bounds.queryWaitMsMax,
      );
      signal?.addEventListener("abort", abandon);
      queue.push(waiter);
      this.waiting++;
    });
  }

  get #hasColdPlace(): boolean {
    return this.#runningCold < this.#bounds.queryRunningMax * coldShareMax;
  }

  #hasPlaceFor(board: string, isCold: boolean): boolean {
    if (isCold && !this.#hasColdPlace) return false;
    const { queryRunningMax, queryBoardRunningMax } = this.#bounds;
    const own = this.#runningByBoard.get(board) ?? 0;
    return own < queryBoardRunningMax && this.running < (own === 0 ? queryRunningMax : queryRunningMax / 2);
  }

  #admit(board: string, entersCold: boolean): Place {
    let isCold = false;
    const mayLoad = (): boolean => {
      if (!isCold && this.#hasColdPlace) {
        isCold = true;
        this.#runningCold++;
      }
      return isCold;
    };
    if (entersCold) mayLoad();
    this.#count(board, 1);
    return {
      kind: "admitted",
      mayLoad,
      leave: () => {
        if (isCold) this.#runningCold--;
        this.#count(board, -1);
        this.#admitWaiting();
      },
    };
  }

  #count(board: string, change: 1 | -1): void {
    this.running += change;
    const own = (this.#runningByBoard.get(board) ?? 0) + change;
    if (own === 0) this.#runningByBoard.delete(board);
    else this.#runningByBoard.set(board, own);
  }

  /** A board that is served moves to the back, where this same pass reaches it again. */
  #admitWaiting(): void {
    for (const [board, queue] of this.#queues) {
      if (this.running >= this.#bounds.queryRunningMax) return;
      const { isCold, answer } = queue[0] as Waiter;
      if (!this.#hasPlaceFor(board, isCold)) continue;
      this.#queues.delete(board);
      this.#queues.set(board, queue);
      answer(this.#admit(board, isCold));
    }
  }
}
