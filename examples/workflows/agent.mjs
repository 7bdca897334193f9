import { defineWorkflow } from "lakefront/worker";

const turnsMax = 50;

/** Lets a model use tools until it has an answer. Each message becomes a row, which a page can follow on the board's feed. */
export const defineAgent = (call) =>
  defineWorkflow({
    name: "agent",
    limit: ({ board }) => ({ key: `model/${board}`, concurrency: 4 }),
    async run(ctx, { board, question }) {
      const messages = [];
      const add = async (message) => {
        const turn = messages.push(message);
        const row = { id: `${ctx.id}/${turn}`, run: ctx.id, turn, ...message };
        const written = await ctx.board(board).entity("messages").insert([row]);
        if (written.outcome === "rejected") throw new Error(written.error.message);
      };
      await add({ role: "user", text: question });
      for (let turns = 0; turns < turnsMax; turns++) {
        // A replay gets the recorded reply, so the model is not asked, or paid, again.
        const reply = await ctx.run("think", (step) => call("model", { messages }, step), {
          idempotent: true,
        });
        await add({ role: "model", ...reply });
        if (!reply.tool) return reply.text;
        const found = await ctx.run("tool", (step) => call("tool", reply, step), { idempotent: true });
        await add({ role: "tool", text: found.text });
      }
      throw new Error(`no answer in ${turnsMax} turns`);
    },
  });
