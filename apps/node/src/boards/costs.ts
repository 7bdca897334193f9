import type { BoardCost } from "#protocol/board/procedures";
import type { Task } from "#protocol/task";

const periodMs = 60_000;
/** In one period. Boards that come after so many others wait for the next. */
const boardsMax = 10_000;
const listedMax = 20;
const boardsPerStep = 256;

type Tallies = Map<string, Omit<BoardCost, "board">>;

/** The time that each board's requests took on this node, in the present minute and the one before. */
export class BoardCosts {
  #current: Tallies = new Map();
  #previous: Tallies = new Map();
  #period = 0;

  add(board: string, began: number, now: number): void {
    this.#advance(now);
    const tally = this.#current.get(board);
    if (tally) {
      tally.requests++;
      tally.ms += now - began;
    } else if (this.#current.size < boardsMax) this.#current.set(board, { requests: 1, ms: now - began });
  }

  /** The costliest first. It filters before it ranks, so a hidden board does not even shorten the list. */
  *costliest(now: number, isShown: (board: string) => boolean): Task<BoardCost[]> {
    this.#advance(now);
    const periods = [this.#current, this.#previous];
    let top: BoardCost[] = [];
    let seen = 0;
    for (const board of new Set(periods.flatMap((tallies) => [...tallies.keys()]))) {
      if (++seen % boardsPerStep === 0) {
        top = ranked(top);
        yield;
      }
      if (!isShown(board)) continue;
      const sum = (field: "requests" | "ms"): number =>
        periods.reduce((total, tallies) => total + (tallies.get(board)?.[field] ?? 0), 0);
      top.push({ board, requests: sum("requests"), ms: Math.round(sum("ms")) });
    }
    return ranked(top);
  }

  #advance(now: number): void {
    const period = Math.floor(now / periodMs);
    if (period === this.#period) return;
    this.#previous = period === this.#period + 1 ? this.#current : new Map();
    this.#current = new Map();
    this.#period = period;
  }
}

function ranked(costs: BoardCost[]): BoardCost[] {
  return costs.sort((a, b) => b.ms - a.ms).slice(0, listedMax);
}
