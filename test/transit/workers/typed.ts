// Only compiled, never run. Each line that expects an error must have one.
import type { Board, Realm } from "#client/node";
import type { Json } from "#protocol/json";
import {
  defineEffect,
  defineKind,
  defineWorkflow,
  type StepWork,
  startWorker,
  type WorkflowContext,
} from "#worker/index";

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

interface Trip {
  readonly id: string & { brand: "trip" };
  note?: string;
  hotel: { name: string; stars: number | undefined } | null;
  legs: readonly Trip[];
  place: [number, number];
  extra: Record<string, unknown>;
}

class Money {
  cents = 0;
  format(): string {
    return `${this.cents}`;
  }
}

function repeatable<Value>(ctx: WorkflowContext, work: StepWork<Value>): Promise<Value> {
  return ctx.run("again", work, { idempotent: true });
}

export async function storable(
  ctx: WorkflowContext,
  trip: Trip,
  json: Json,
  board: Board,
): Promise<unknown[]> {
  const same: Trip = await ctx.run("interface", async () => trip);
  const perhaps: Trip | undefined = await ctx.run("optional", ({ attempt }) =>
    attempt > 1 ? trip : undefined,
  );
  const nested: Json = await ctx.run("recursive", () => json);
  const chosen: "a" | "b" = await ctx.run("literal", () => (json ? "a" : "b"));
  const passed: number = await repeatable(ctx, async ({ attempt }) => attempt);
  await ctx.run("void", () => {});
  await ctx.run("async void", async (): Promise<void> => {});
  await ctx.run("never", () => Promise.reject(new Error()));
  await ctx.run("any", () => JSON.parse("1"));
  await ctx.run("unknown", ({ signal }) => fetch("", { signal }).then((reply) => reply.json()));
  await ctx.run("rows", () => board.get(["a"]));
  await ctx.run("write", () => board.insert([{ id: "a" }]));
  await ctx.run<Trip[]>("named", () => []);
  return [same, perhaps, nested, chosen, passed];
}

export async function unstorable(ctx: WorkflowContext, trip: Trip): Promise<void> {
  // @ts-expect-error: a Date
  await ctx.run("date", () => new Date());
  // @ts-expect-error: a Date, however deep or seldom
  await ctx.run("deep", async () => ({ trips: [{ ...trip, at: trip.note ? new Date() : null }] }));
  // @ts-expect-error: a Map
  await ctx.run("map", () => new Map<string, number>());
  // @ts-expect-error: a bigint
  await ctx.run("bigint", () => ({ cents: 1n }));
  // @ts-expect-error: it would come back without its method
  await ctx.run("instance", () => new Money());
  // @ts-expect-error: a reply, and not its body
  await ctx.run("reply", () => fetch(""));
  // @ts-expect-error: undefined in a list
  await ctx.run("list", () => [trip.note]);
  // @ts-expect-error: through generic code too
  await repeatable(ctx, () => new Date());
}
