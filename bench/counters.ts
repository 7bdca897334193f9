import type { Parts } from "./load/usage.ts";
import { WorkedRealm } from "./realm.ts";
import { expectEqual } from "./store.ts";

/** A system of durable counters: Lakefront or a peer. */
export interface Counters {
  readonly parts: Parts;
  /** Answers the new total, once the turn that made it is committed. */
  add(key: string, amount: number): Promise<number>;
}

/** Counters as processes, whose turns a separate worker takes. */
export class ProcessCounters implements Counters {
  private constructor(private readonly worked: WorkedRealm) {}

  static async start(): Promise<ProcessCounters> {
    return new ProcessCounters(await WorkedRealm.start("counter-worker.mjs"));
  }

  get parts(): Parts {
    return this.worked.parts;
  }

  async add(key: string, amount: number): Promise<number> {
    const called = await this.worked.realm.process("counter", key).call(amount);
    if (called.outcome !== "replied") throw new Error(`a call ended as ${JSON.stringify(called)}`);
    return called.reply as number;
  }

  stop(): Promise<void> {
    return this.worked.stop();
  }
}

/** Adds 1 to some counters in turn, and checks afterwards that their totals have every call. */
export class Counting {
  #made = 0;

  constructor(
    private readonly counters: Counters,
    private readonly prefix: string,
    private readonly keys: number,
  ) {}

  get parts(): Parts {
    return this.counters.parts;
  }

  readonly call = (): Promise<number> => this.counters.add(`${this.prefix}_${this.#made++ % this.keys}`, 1);

  /** Of many counters, it reads the first 64. */
  async check(): Promise<void> {
    for (let n = 0; n < Math.min(this.keys, 64); n++) {
      const key = `${this.prefix}_${n}`;
      expectEqual(`counter ${key}`, await this.counters.add(key, 0), Math.ceil((this.#made - n) / this.keys));
    }
  }
}
