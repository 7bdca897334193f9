import type { LogId } from "#journal/journal";
import type { Resources } from "#storage/resources";
import type { Machine } from "../machine.ts";
import type { Environment } from "./environment.ts";
import { Replica } from "./replica.ts";
import { queueOf } from "./runtime.ts";

interface Slot {
  replica: Replica<unknown>;
  bytes: number;
}

/** What a replica of an empty log takes, so that requests for logs that do not exist are bounded too. */
const replicaOverheadBytes = 4096;

/**
 * A node's replicas, within a byte budget. An evicted one loses nothing: it is loaded again when asked for. If
 * those in use alone pass the budget, the largest is unloaded, so that no log can crowd out a smaller one.
 */
export class ReplicaCache {
  readonly #environment: Environment;
  /** From the least recently used to the most. */
  readonly #slots = new Map<string, Slot>();
  #newest: Slot | undefined;
  #bytes = 0;
  #evictions = 0;

  constructor(environment: Environment) {
    this.#environment = environment;
  }

  get resources(): Resources {
    return this.#environment.resources;
  }

  get stats(): { logs: number; bytes: number; evictions: number } {
    return { logs: this.#slots.size, bytes: this.#bytes, evictions: this.#evictions };
  }

  /** Ask again for each request: a replica that is kept across a wait may have been evicted. */
  get<Rec>(log: LogId, machine: Machine<Rec>): Replica<Rec> {
    const key = queueOf(log);
    const slot = this.#slots.get(key) ?? this.#create(key, log, machine);
    if (slot !== this.#newest) {
      this.#slots.delete(key);
      this.#slots.set(key, slot);
      this.#newest = slot;
    }
    return slot.replica as Replica<Rec>;
  }

  /** Only if it is cached. That does not count as a use. */
  peek(log: LogId): Replica<unknown> | undefined {
    return this.#slots.get(queueOf(log))?.replica;
  }

  *replicas(): Iterable<Replica<unknown>> {
    for (const { replica } of this.#slots.values()) yield replica;
  }

  #create<Rec>(key: string, log: LogId, machine: Machine<Rec>): Slot {
    const replica = new Replica(this.#environment, log, machine, (stateBytes) => {
      if (this.#slots.get(key) === slot) this.#reweigh(slot, stateBytes);
    });
    const slot: Slot = { replica: replica as Replica<unknown>, bytes: 0 };
    return slot;
  }

  #reweigh(changed: Slot, stateBytes: number): void {
    const { logsBytesMax = Number.POSITIVE_INFINITY, cacheBytesMax = logsBytesMax } =
      this.#environment.settings;
    this.#resize(changed, stateBytes + replicaOverheadBytes);
    this.#evictDownTo(Math.min(cacheBytesMax, logsBytesMax));
    while (this.#bytes > logsBytesMax) {
      const largest = [...this.#slots.values()].reduce((a, b) => (b.bytes > a.bytes ? b : a));
      // Admission bounds the number of logs in use.
      if (largest.bytes <= replicaOverheadBytes) return;
      this.#resize(largest, replicaOverheadBytes);
      largest.replica.unload();
    }
  }

  #evictDownTo(bytesMax: number): void {
    for (const [key, slot] of this.#slots) {
      if (this.#bytes <= bytesMax) return;
      if (slot === this.#newest || slot.replica.inUse) continue;
      this.#slots.delete(key);
      this.#bytes -= slot.bytes;
      this.#evictions++;
    }
  }

  #resize(slot: Slot, bytes: number): void {
    this.#bytes += bytes - slot.bytes;
    slot.bytes = bytes;
  }
}
