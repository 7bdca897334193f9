// A worker on the built product. Its kinds leave a trace of every turn and effect in inboxes that nothing reads.
import { appendFileSync } from "node:fs";
import { join } from "node:path";

const { dist, url, realm, key, effectsFile, heartbeatMs } = JSON.parse(process.env.CHAOS_WORKER);
const { connectRealm } = await import(join(dist, "client-node.js"));
const { defineEffect, defineKind, startWorker } = await import(join(dist, "worker.js"));

const mark = defineEffect({ name: "mark", run: (write) => appendFileSync(effectsFile, `${write}\n`) });

const relay = defineKind({
  name: "relay",
  initial: () => ({ turns: 0 }),
  onMessage(turn, write) {
    turn.state.turns++;
    turn.send("sink", turn.key, write);
    if (write % 4 === 0) turn.send("actor", turn.key, write);
  },
});

const actor = defineKind({
  name: "actor",
  effects: [mark],
  onMessage: (turn, write) => turn.effect(mark, write, { tag: `${write}` }),
  onEffect: (turn, { tag, status }) =>
    turn.send("sink", `${turn.key}/effects`, { write: Number(tag), status }),
});

process.on("disconnect", () => process.exit());
const root = connectRealm({ url, realm, key, retry: { backoffMsMax: 100 } });
await startWorker(root, { kinds: [relay, actor], deliverTo: ["sink"], heartbeatMs });
process.send("ready");
