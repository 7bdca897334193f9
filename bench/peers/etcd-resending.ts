import { setTimeout as pause } from "node:timers/promises";
import type { Parts } from "../load/usage.ts";
import { type Item, itemOf, type Store } from "../store.ts";
import type { Etcd } from "./etcd.ts";

const lateMs = 100;
const probesMax = 200;

/** Says whether the write succeeded before it was late. */
async function isPrompt(write: Promise<unknown>): Promise<boolean> {
  const timer = new AbortController();
  const prompt = await Promise.any([write.then(() => true), pause(lateMs, false, timer)]);
  timer.abort();
  return prompt;
}

/**
 * A client that spares etcd all it can when its leader dies. etcd holds a write for 7 s that it has passed to a
 * dead leader, and resending every late write buries the new one. So once a write is late, all wait while one
 * probe at a time looks for a leader, and then the late ones are sent once more.
 */
export class ResendingClient implements Store {
  readonly parts: Parts;
  #outage: Promise<void> | undefined;

  constructor(private readonly etcd: Etcd) {
    this.parts = etcd.parts;
  }

  async insert(board: string, item: Item): Promise<unknown> {
    await this.#outage;
    const first = this.etcd.insert(board, item);
    if (await isPrompt(first)) return;
    this.#outage ??= this.#probe().finally(() => {
      this.#outage = undefined;
    });
    const outage = this.#outage;
    let done = false;
    const resent = outage.then(() => done || this.etcd.insert(board, item));
    return Promise.any([first.then(() => (done = true)), resent]);
  }

  count(board: string): Promise<number> {
    return this.etcd.count(board);
  }

  async #probe(): Promise<void> {
    for (let n = 0; n < probesMax; n++) if (await isPrompt(this.etcd.insert("probe", itemOf(n)))) return;
    throw new Error("etcd found no leader");
  }
}
