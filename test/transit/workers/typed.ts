// Only compiled, never run. Each line that expects an error must have one.
import type { Realm } from "#client/node";
import { defineEffect, defineKind, startWorker } from "#worker/index";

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
