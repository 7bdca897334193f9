import { randomBytes } from "node:crypto";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createCallbacks, createGateway, startBridge, startWorker } from "lakefront/worker";
import { defineAgent } from "./agent.mjs";
import { defineExpense } from "./approval.mjs";
import { defineInvoice } from "./billing.mjs";
import { defineTrip } from "./saga.mjs";
import { startServices } from "./services.mjs";

/** Runs the four workflows with all that they need. In production each part can be a program of its own. */
export async function startApp(realm, boards) {
  const folder = await mkdtemp(join(tmpdir(), "lakefront-example-"));
  const secretFile = join(folder, "secret");
  await writeFile(secretFile, randomBytes(32).toString("hex"));
  const gateway = await createGateway(realm, { callbackSecretFile: secretFile });
  const { url } = await gateway.listen({ port: 0 });
  const callbacks = createCallbacks({ url, secretFile });
  await rm(folder, { recursive: true });

  const services = await startServices();
  const { call } = services;
  const workflows = [
    defineTrip(call),
    defineExpense(call, callbacks),
    defineInvoice(call),
    defineAgent(call),
  ];
  const worker = await startWorker(realm, { workflows });
  const bridge = await startBridge(realm, { boards, subscriptions: [] });
  const stop = () => Promise.all([gateway.stop(), worker.stop(), bridge.stop()]).finally(services.close);
  return { services, stop };
}
