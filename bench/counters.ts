import { join } from "node:path";
import { initRealm } from "#cli/realms/operator";
import { connectRealm, generateKey, type Realm } from "#client/node";
import { Program } from "#harness/program";
import { settingsFor } from "#harness/transit-realm";
import type { Parts } from "./load/usage.ts";
import { Product } from "./product.ts";
import { expectEqual } from "./store.ts";

/** A system of durable counters: Lakefront or a peer. */
export interface Counters {
  readonly parts: Parts;
  /** Answers the new total, once the turn that made it is committed. */
  add(key: string, amount: number): Promise<number>;
}

/** Counters as processes, whose turns a separate worker takes. */
export class ProcessCounters implements Counters {
  private constructor(
    private readonly product: Product,
    private readonly realm: Realm,
    private readonly worker: Program,
  ) {}

  static async start(): Promise<ProcessCounters> {
    const product = await Product.start();
    const { secretKey, publicKey } = generateKey();
    const access = { url: product.cluster.url, realm: "bench", key: secretKey };
    await initRealm(settingsFor(product.cluster.journal), {
      realm: access.realm,
      rootKey: publicKey,
      clockErrorMsMax: null,
    });
    const file = join(import.meta.dirname, "counter-worker.mjs");
    const worker = new Program(process.execPath, [file, JSON.stringify(access)]);
    await worker.ready("the worker has started", () => worker.stdout.includes("started"));
    return new ProcessCounters(product, connectRealm(access), worker);
  }

  get parts(): Parts {
    return { ...this.product.parts, worker: [this.worker.pid] };
  }

  async add(key: string, amount: number): Promise<number> {
    const called = await this.realm.process("counter", key).call(amount);
    if (called.outcome !== "replied") throw new Error(`a call ended as ${JSON.stringify(called)}`);
    return called.reply as number;
  }

  async stop(): Promise<void> {
    await this.worker.kill();
    await this.product.stop();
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
