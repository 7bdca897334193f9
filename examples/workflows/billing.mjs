import { defineWorkflow, StepFailed } from "lakefront/worker";

const hour = 3_600_000;
const patiently = { idempotent: true, retry: { initialMs: 60_000, maxMs: hour, forMs: 12 * hour } };

/** Nine in the morning on the first of each month, where the customer lives. */
export const monthly = (timeZone, input) => ({ cron: "0 9 1 * *", timeZone, input });

/** One month's invoice. A card that is declined is tried twice more, three days apart. */
export const defineInvoice = (call) =>
  defineWorkflow({
    name: "invoice",
    schedules: true,
    keepMs: 400 * 24 * hour,
    async run(ctx, { board, card, cents }) {
      const invoices = ctx.board(board).entity("invoices");
      const mark = async (status) => {
        const written = await invoices.insert([{ id: ctx.id, cents, status }], { onConflict: "merge" });
        if (written.outcome === "rejected") throw new Error(written.error.message);
        return status;
      };
      for (let tries = 1; ; tries++) {
        try {
          await ctx.run("charge", (step) => call("charge", { card, cents }, step), patiently);
          return await mark("paid");
        } catch (error) {
          // After `StepUnknown` the card may have been charged, so a person must look. The run fails with that name.
          if (!(error instanceof StepFailed) || error.ran) throw error;
        }
        if (tries === 3) return mark("unpaid");
        await mark("overdue");
        await ctx.sleep("grace", 72 * hour);
      }
    },
  });
