import type { SqlSettings } from "./settings.ts";

type WaitBound = "queryWaitingMax" | "queryBoardWaitingMax" | "queryWaitMsMax";
type QueueBounds = Pick<SqlSettings, WaitBound | "queryRunningMax" | "queryBoardRunningMax">;

export type Admission =
  { kind: "admitted"; leave(): void } | { kind: "refused"; bound: WaitBound } | { kind: "abandoned" };

type Waiter = (admission: Admission) => void;

/** A query keeps its place while its rows load, which takes a whole time-out if the object store hangs. */
const coldShareMax = 3 / 4;

/** Shares a fixed number of places between boards, so that no board's backlog delays another board. */
export class FairQueue {
  readonly #bounds: QueueBounds;
  readonly #isCold: (board: string) => boolean;
  readonly #runningByBoard = new Map<string, number>();
  /** In the order of the boards' next turns. No queue in it is empty. */
  readonly #queues = new Map<string, Waiter[]>();
  #runningCold = 0;
  running = 0;
  waiting = 0;

  constructor(bounds: QueueBounds, isCold: (board: string) => boolean = () => false) {
    this.#bounds = bounds;
    this.#isCold = isCold;
  }

  enter(board: string, signal: AbortSignal | undefined): Admission | Promise<Admission> {
    if (signal?.aborted) return { kind: "abandoned" };
    if (this.#hasPlaceFor(board)) return this.#admit(board);
    const queued = this.#queues.get(board)?.length ?? 0;
    if (queued >= this.#bounds.queryBoardWaitingMax)
      return { kind: "refused", bound: "queryBoardWaitingMax" };
    if (this.waiting >= this.#bounds.queryWaitingMax) {
      const refusal = { kind: "refused", bound: "queryWaitingMax" } as const;
      const longest = [...this.#queues.values()].reduce((a, b) => (b.length > a.length ? b : a));
      if (longest.length <= queued + 1) return refusal;
      longest.at(-1)?.(refusal);
    }
    return this.#wait(board, signal);
  }

  abandonAll(): void {
    for (const waiter of [...this.#queues.values()].flat()) waiter({ kind: "abandoned" });
  }

  #wait(board: string, signal: AbortSignal | undefined): Promise<Admission> {
    const queue = this.#queues.get(board) ?? [];
    this.#queues.set(board, queue);
    return new Promise((resolve) => {
      const waiter: Waiter = (admission) => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", abandon);
        queue.splice(queue.indexOf(waiter), 1);
        if (queue.length === 0) this.#queues.delete(board);
        this.waiting--;
        resolve(admission);
      };
      const abandon = (): void => waiter({ kind: "abandoned" });
      const timer = setTimeout(
        () => waiter({ kind: "refused", bound: "queryWaitMsMax" }),
        this.#bounds.queryWaitMsMax,
      );
      signal?.addEventListener("abort", abandon);
      queue.push(waiter);
      this.waiting++;
    });
  }

  #hasPlaceFor(board: string): boolean {
    const { queryRunningMax, queryBoardRunningMax } = this.#bounds;
    if (this.#runningCold >= queryRunningMax * coldShareMax && this.#isCold(board)) return false;
    const own = this.#runningByBoard.get(board) ?? 0;
    return own < queryBoardRunningMax && this.running < (own === 0 ? queryRunningMax : queryRunningMax / 2);
  }

  #admit(board: string): Admission {
    const isCold = this.#isCold(board);
    this.#count(board, isCold, 1);
    return {
      kind: "admitted",
      leave: () => {
        this.#count(board, isCold, -1);
        this.#admitWaiting();
      },
    };
  }

  #count(board: string, isCold: boolean, change: 1 | -1): void {
    this.running += change;
    if (isCold) this.#runningCold += change;
    const own = (this.#runningByBoard.get(board) ?? 0) + change;
    if (own === 0) this.#runningByBoard.delete(board);
    else this.#runningByBoard.set(board, own);
  }

  /** A board that is served moves to the back, where this same pass reaches it again. */
  #admitWaiting(): void {
    for (const [board, queue] of this.#queues) {
      if (this.running >= this.#bounds.queryRunningMax) return;
      if (!this.#hasPlaceFor(board)) continue;
      this.#queues.delete(board);
      this.#queues.set(board, queue);
      queue[0]?.(this.#admit(board));
    }
  }
}
