import { defineWorkflow } from "lakefront/worker";

const day = 86_400_000;

/** Asks an outside service for an approval, which comes back by webhook. It reminds daily, and gives up after three days. */
export const defineExpense = (call, callbacks) =>
  defineWorkflow({
    name: "expense",
    async run(ctx, { cents }) {
      const callback = callbacks.create(ctx, "approval");
      for (let days = 0; days < 3; days++) {
        const request = { expense: ctx.id, cents, webhook: callback.url };
        await ctx.run("ask", (step) => call("ask", request, step), { idempotent: true });
        const webhook = await callback.wait({ timeoutMs: day });
        if (!webhook) continue;
        const form = new URLSearchParams(webhook.text);
        if (form.get("decision") !== "approve") return `declined by ${form.get("by")}`;
        await ctx.run("refund", (step) => call("refund", { cents }, step), { idempotent: true });
        return `approved by ${form.get("by")}`;
      }
      return "expired";
    },
  });
