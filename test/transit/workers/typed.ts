// Only compiled, never run. Each line that expects an error must have one.
import type { Realm } from "#client/node";
import { defineEffect, defineKind, defineWorkflow, startWorker } from "#worker/index";

const charge = defineEffect({
  name: "charge",
  run: async (input: { cents: number }) => ({ id: `${input.cents}` }),
});
const mail = defineEffect({ name: "mail", run: (to: string) => to.length });

const counter = defineKind({
  name: "counter",
  initial: () => ({ count: 0 }),
  onMessage(turn, by: number) {
    turn.state.count += by;
    turn.send(counter, "total", by);
    turn.setTimer("again", { afterMs: 1 }, by);
    // @ts-expect-error: not the kind's own message
    turn.setTimer("again", { afterMs: 1 }, "one");
    return turn.state.count;
  },
});

const order = defineKind({
  name: "order",
  initial: (key) => ({ key, receipt: "" }),
  effects: [charge, mail],
  async onMessage(turn, message: { cents: number }) {
    turn.effect(charge, message);
    // @ts-expect-error: not the effect's input
    turn.effect(mail, message);
    // @ts-expect-error: not the kind's message
    turn.send(counter, "k", "one");
    turn.setTimer("count", { afterMs: 1 }, 1, { kind: counter, key: "k" });
    // @ts-expect-error: not the receiver's message
    turn.setTimer("count", { afterMs: 1 }, message, { kind: counter, key: "k" });
    // @ts-expect-error: not in the state
    turn.state.missing = 1;
  },
  onEffect(turn, outcome) {
    if (outcome.name === "charge" && outcome.status === "ok") turn.state.receipt = outcome.value.id;
    // @ts-expect-error: only an effect that is ok has a value
    turn.state.receipt = outcome.value;
  },
});

export async function use(realm: Realm): Promise<number | undefined> {
  await startWorker(realm, { kinds: [counter, order] });
  // @ts-expect-error: not the kind's message
  await realm.process(order, "k").send(1);
  const called = await realm.process(counter, "k").call(1);
  return called.outcome === "replied" ? called.reply : (await realm.process(counter, "k").state())?.count;
}

const length = defineWorkflow({
  name: "length",
  run: (ctx, text: string) => ctx.run("count", () => text.length),
});
const twice = defineWorkflow({
  name: "twice",
  async run(ctx, text: string) {
    // @ts-expect-error: not the child's input
    await ctx.child(length, 1);
    // @ts-expect-error: a wait that can time out may give nothing
    (await ctx.waitFor<string>("go", { timeoutMs: 1 })).length;
    return 2 * (await ctx.child(length, text));
  },
});

export async function useWorkflows(realm: Realm): Promise<number | undefined> {
  await startWorker(realm, { workflows: [length, twice] });
  // @ts-expect-error: not the workflow's input
  await realm.workflow(twice, "a").start(1);
  const result = await realm.workflow(twice, "a").result();
  return result.outcome === "completed" ? result.value : undefined;
}
