import { defineWorkflow } from "lakefront/worker";

const safely = { idempotent: true, retry: { initialMs: 500, maxMs: 60_000, forMs: 6 * 3_600_000 } };

/** Books every part of a trip, or none. */
export const defineTrip = (call) =>
  defineWorkflow({
    name: "trip",
    async run(ctx, { city }) {
      const begun = [];
      try {
        for (const part of ["hotel", "car", "flight"]) {
          begun.unshift(part); // First, since a step that throws may have happened.
          await ctx.run(part, (step) => call("book", { trip: ctx.id, part, city }, step), safely);
        }
        return "booked";
      } catch (error) {
        const undo = { ...safely, cancellable: false };
        for (const part of begun)
          await ctx.run(`undo ${part}`, (step) => call("release", { trip: ctx.id, part }, step), undo);
        throw error;
      }
    },
  });
