// A worker that kills or freezes itself within a step. Usage: node worker-program.mjs ACCESS_AS_JSON [STEP SIGNAL]
import { writeSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";

const built = (file) => import(join(process.env.LAKEFRONT_TEST_DIST, file));
const { connect, connectRealm } = await built("client-node.js");
const { defineWorkflow, startBridge, startWorker } = await built("worker.js");
const access = JSON.parse(process.argv[2]);
let [fatalStep, fatalSignal] = process.argv.slice(3);

/** Each attempt is on standard output before it has any other consequence. */
function logged(ctx, step, value) {
  return async ({ idempotencyKey }) => {
    writeSync(1, `${JSON.stringify({ run: ctx.id, step, idempotencyKey })}\n`);
    if (step === fatalStep) {
      fatalStep = undefined;
      process.kill(process.pid, fatalSignal);
    }
    await pause(30);
    return value;
  };
}

const child = defineWorkflow({
  name: "child",
  run: (ctx) => ctx.run("child's", logged(ctx, "child's", "from the child"), { idempotent: true }),
});

/** It has every type of step. */
const saga = defineWorkflow({
  name: "saga",
  async run(ctx) {
    const rows = ctx.board(access.realm);
    try {
      const drawn = ctx.random();
      const limit = { key: "api", concurrency: 8 };
      const echoed = await ctx.run("repeatable", logged(ctx, "repeatable", drawn), {
        idempotent: true,
        limit,
      });
      await ctx.run("once", logged(ctx, "once"));
      const large = await ctx.run("large", logged(ctx, "large", "x".repeat(10_000)), { idempotent: true });
      await ctx.sleep(20);
      const [said, signal] = await Promise.all([ctx.child(child), ctx.waitFor("go")]);
      const { outcome } = await rows.insert([{ id: ctx.id }]);
      return [echoed === drawn, large.length, said, signal === ctx.id, outcome];
    } catch (error) {
      await ctx.run("undo", logged(ctx, "undo"), { idempotent: true, cancellable: false });
      throw error;
    }
  },
});

const realm = connectRealm(access);
await startWorker(realm, { workflows: [saga, child], heartbeatMs: 150, effectsMax: 16 });
await startBridge(realm, { boards: connect({ url: access.url }) });
writeSync(1, "started\n");
