import { join } from "node:path";

const built = (file) => import(join(process.env.LAKEFRONT_TEST_DIST, file));
const { connectRealm } = await built("client-node.js");
const { defineKind, startWorker } = await built("worker.js");

const counter = defineKind({
  name: "counter",
  initial: () => ({ total: 0 }),
  onMessage({ state }, amount) {
    state.total += amount;
    return state.total;
  },
});

await startWorker(connectRealm(JSON.parse(process.argv[2])), { kinds: [counter] });
console.log("started");
