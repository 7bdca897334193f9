import type { Task } from "#protocol/task";
import type { State } from "#state/state";
import type { Need } from "#state/stored-table";
import type { Hold } from "#storage/hold";
import type { Work } from "../machine.ts";
import type { WriteResult } from "./result.ts";

/** What a request is likely to read, so that a first miss loads it all at once. */
export type LikelyNeeds = (state: State) => Iterable<Need | undefined>;

export interface WriteOptions {
  likely?: LikelyNeeds;
  /** Writes of one lane are decided in the order in which they came, even if one must wait for a load. */
  lane?: string;
}

/** A request that waits on a log. */
export interface QueuedWrite<Rec> extends WriteOptions {
  /** In the order of arrival. */
  number: number;
  work: Work<Rec, Task<unknown>>;
  finish(result: WriteResult<unknown>): void;
  /** What has been loaded for it. */
  hold?: Hold;
}

/** A write that is waiting for something, and the later ones of its lane that are waiting for it. */
interface Postponed<Rec> {
  write: QueuedWrite<Rec>;
  hasEnded: boolean;
  followers: QueuedWrite<Rec>[];
}

/** The writes that wait for a log's next round, and those that are set aside so that others can go on. */
export class WriteQueue<Rec> {
  #next: QueuedWrite<Rec>[] = [];
  #resumed: Postponed<Rec>[] = [];
  readonly #lanes = new Map<string, Postponed<Rec>>();
  #asideCount = 0;

  get length(): number {
    return this.#next.length + this.#asideCount;
  }

  get hasWork(): boolean {
    return this.#next.length + this.#resumed.length > 0;
  }

  push(write: QueuedWrite<Rec>): void {
    this.#next.push(write);
  }

  putBack(writes: QueuedWrite<Rec>[]): void {
    if (writes.length > 0) this.#next = writes.concat(this.#next);
  }

  /** For a round. A lane opens only here, so that none of its later writes is under way. */
  take(): QueuedWrite<Rec>[] {
    const writes = this.#next;
    this.#next = [];
    if (this.#resumed.length === 0) return writes;
    for (const postponed of this.#resumed.splice(0)) {
      const { write, hasEnded, followers } = postponed;
      if (write.lane !== undefined && this.#lanes.get(write.lane) === postponed)
        this.#lanes.delete(write.lane);
      this.#asideCount -= 1 + followers.length;
      writes.push(...(hasEnded ? followers : [write, ...followers]));
    }
    return writes.sort((a, b) => a.number - b.number);
  }

  /** Sets a write aside. The returned function takes it back into the queue, or with a result ends it. */
  postpone(write: QueuedWrite<Rec>): (result?: WriteResult<never>) => void {
    const postponed: Postponed<Rec> = { write, hasEnded: false, followers: [] };
    if (write.lane !== undefined) this.#lanes.set(write.lane, postponed);
    this.#asideCount++;
    return (result) => {
      postponed.hasEnded = result !== undefined;
      if (result) write.finish(result);
      this.#resumed.push(postponed);
    };
  }

  /** Sets a write aside if an earlier one of its lane is, and answers whether it did. */
  holdsBack(write: QueuedWrite<Rec>): boolean {
    const ahead = write.lane === undefined ? undefined : this.#lanes.get(write.lane);
    if (!ahead || ahead.write.number > write.number) return false;
    ahead.followers.push(write);
    this.#asideCount++;
    return true;
  }
}
