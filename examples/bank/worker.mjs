// Serves accounts until it is stopped. Run as many as you like, and kill any of them.
import { startWorker } from "lakefront/worker";
import { account } from "./account.mjs";
import { realm } from "./realm.mjs";

const worker = await startWorker(realm, { kinds: [account] });
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => worker.stop());
console.log(`Serving accounts in realm ${realm.name}`);
