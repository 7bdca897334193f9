import { join } from "node:path";
import { initRealm } from "#cli/realms/operator";
import { connectRealm, generateKey, type Realm } from "#client/node";
import { Program } from "#harness/program";
import { settingsFor } from "#harness/transit-realm";
import type { Parts } from "./load/usage.ts";
import { Product } from "./product.ts";

/** A realm on the product, and a separate worker for it. */
export class WorkedRealm {
  private constructor(
    private readonly product: Product,
    readonly realm: Realm,
    readonly worker: Program,
  ) {}

  static async start(workerFile: string): Promise<WorkedRealm> {
    const product = await Product.start();
    const { secretKey, publicKey } = generateKey();
    const access = { url: product.cluster.url, realm: "bench", key: secretKey };
    await initRealm(settingsFor(product.cluster.journal), {
      realm: access.realm,
      rootKey: publicKey,
      clockErrorMsMax: null,
    });
    const file = join(import.meta.dirname, workerFile);
    const worker = new Program(process.execPath, [file, JSON.stringify(access)]);
    await worker.ready("the worker has started", () => worker.stdout.includes("started"));
    return new WorkedRealm(product, connectRealm(access), worker);
  }

  get parts(): Parts {
    return { ...this.product.parts, worker: [this.worker.pid] };
  }

  async stop(): Promise<void> {
    await this.worker.kill();
    await this.product.stop();
  }
}
