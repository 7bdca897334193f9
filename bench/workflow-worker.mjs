import { join } from "node:path";

const built = (file) => import(join(process.env.LAKEFRONT_TEST_DIST, file));
const { connectRealm } = await built("client-node.js");
const { defineWorkflow, startWorker } = await built("worker.js");

const three = defineWorkflow({
  name: "three",
  async run(ctx, input) {
    let total = input;
    for (const step of ["first", "second", "third"]) total = await ctx.run(step, () => total + 1);
    return total;
  },
});

const long = defineWorkflow({
  name: "long",
  async run(ctx) {
    for (let total = 0; ; ) {
      const goal = total + (await ctx.waitFor("steps"));
      while (total < goal) total = await ctx.run("add", () => total + 1);
      await ctx.run("tell", () => console.log(`${ctx.id} has taken ${total}`));
    }
  },
});

await startWorker(connectRealm(JSON.parse(process.argv[2])), { workflows: [three, long] });
console.log("started");
