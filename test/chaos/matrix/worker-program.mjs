// A worker on the built product. Its kinds leave a trace of every turn and effect in inboxes that nothing reads.
import { randomUUID } from "node:crypto";
import { appendFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";

const { dist, url, realm, key, effectsFile, attemptsFile, sagaTerms, heartbeatMs } = JSON.parse(
  process.env.CHAOS_WORKER,
);
const { connectRealm } = await import(join(dist, "client-node.js"));
const { defineEffect, defineKind, defineWorkflow, EffectFailed, startWorker } = await import(
  join(dist, "worker.js")
);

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

let stopsWithin;
process.on("message", (step) => (stopsWithin = step));

/** The work of a step, which notes each attempt before and after. */
function noted({ write, soldOut, isBusy }, step) {
  return async ({ attempt: number, idempotencyKey: key }) => {
    const id = randomUUID();
    const note = (fields) => appendFileSync(attemptsFile, `${JSON.stringify({ id, write, ...fields })}\n`);
    note({ step, number, key });
    if (step === stopsWithin) {
      stopsWithin = undefined;
      writeSync(1, "stopping\n");
      process.kill(process.pid, "SIGSTOP");
    }
    await pause(10);
    const fails = step === "flight" ? soldOut : step === "hotel" && isBusy && number === 1;
    note({ succeeded: !fails });
    if (fails) throw step === "flight" ? new EffectFailed("sold out") : new Error("busy");
  };
}

const patiently = { idempotent: true, retry: { initialMs: 20, maxMs: 200, forMs: 3_600_000 } };

const saga = defineWorkflow({
  name: "saga",
  async run(ctx, trip) {
    const begun = [];
    try {
      for (const [part, { idempotent, concurrency }] of Object.entries(sagaTerms)) {
        begun.unshift(part);
        const limit = concurrency && { key: part, concurrency };
        await ctx.run(part, noted(trip, part), { ...(idempotent && patiently), limit });
      }
      return { write: trip.write, ending: "booked" };
    } catch {
      for (const undo of begun.map((part) => `undo ${part}`))
        await ctx.run(undo, noted(trip, undo), { ...patiently, cancellable: false });
      return { write: trip.write, ending: "compensated" };
    }
  },
});

process.on("disconnect", () => process.exit());
const root = connectRealm({ url, realm, key, retry: { backoffMsMax: 100 } });
const workflows = attemptsFile ? [saga] : [];
await startWorker(root, { kinds: [relay, actor], workflows, deliverTo: ["sink"], heartbeatMs });
process.send("ready");
