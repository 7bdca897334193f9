// The example's processes, as a program that a test can kill. It is run inside a built clone.
import { connectWithKeyFile, startWorker } from "lakefront/worker";
import { defineOrder, stock } from "./examples/orders/shop.mjs";

const { LAKEFRONT_URL: url, LAKEFRONT_KEY_FILE: keyFile } = process.env;
const order = defineOrder({ paymentsUrl: process.argv[2], payWithinMs: 1500 });
const realm = await connectWithKeyFile({ url, keyFile });
// Slow cards hold their effects until they are cancelled, and must leave room for the cancelling.
await startWorker(realm, { kinds: [order, stock], heartbeatMs: 200, effectsMax: 256 });
console.log("Serving");
