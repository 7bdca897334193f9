import type { LogId } from "#journal/journal";
import type { Machine } from "../state/machine.ts";
import type { Environment } from "./environment.ts";
import { Replica } from "./replica.ts";

interface Slot {
  replica: Replica<unknown>;
  bytes: number;
}

/** What a replica of an empty log takes, so that requests for logs that do not exist are bounded too. */
const replicaOverheadBytes = 4096;

/** A node's replicas, within a byte budget. An evicted one loses nothing: it is loaded again when asked for. */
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

  get stats(): { logs: number; bytes: number; evictions: number } {
    return { logs: this.#slots.size, bytes: this.#bytes, evictions: this.#evictions };
  }

  /** Ask again for each request: a replica that is kept across a wait may have been evicted. */
  get<Rec>(log: LogId, machine: Machine<Rec>): Replica<Rec> {
    const key = `${log.kind}:${log.name}`;
    const slot = this.#slots.get(key) ?? this.#create(key, log, machine);
    if (slot !== this.#newest) {
      this.#slots.delete(key);
      this.#slots.set(key, slot);
      this.#newest = slot;
    }
    return slot.replica as Replica<Rec>;
  }

  *replicas(): Iterable<Replica<unknown>> {
    for (const { replica } of this.#slots.values()) yield replica;
  }

  #create<Rec>(key: string, log: LogId, machine: Machine<Rec>): Slot {
    const replica = new Replica(this.#environment, log, machine, () => {
      if (this.#slots.get(key) === slot) this.#reweigh(slot);
    });
    const slot: Slot = { replica: replica as Replica<unknown>, bytes: 0 };
    return slot;
  }

  #reweigh(changed: Slot): void {
    const bytes = changed.replica.cached.state.bytes() + replicaOverheadBytes;
    this.#bytes += bytes - changed.bytes;
    changed.bytes = bytes;
    const { cacheBytesMax } = this.#environment.settings;
    if (this.#bytes <= cacheBytesMax) return;
    for (const [key, slot] of this.#slots) {
      if (slot === this.#newest || slot.replica.inUse) continue;
      this.#slots.delete(key);
      this.#bytes -= slot.bytes;
      this.#evictions++;
      if (this.#bytes <= cacheBytesMax) return;
    }
  }
}
