import fc from "fast-check";
import * as tables from "#authority/realm/tables";
import { describeBlock } from "#protocol/transit/blocks";
import { referenceTo } from "#protocol/transit/large-values";
import {
  type Actor,
  day,
  hex,
  hour,
  keyOf,
  LocalRealm,
  minute,
  named,
  on,
  onKind,
  onResources,
} from "./local-realm.ts";

/** Each step is a list of choices, which `Play` reads in the light of the realm's state, so most commands apply. */
export const histories = fc.array(fc.array(fc.noBias(fc.nat(999)), { minLength: 12, maxLength: 12 }), {
  minLength: 150,
  maxLength: 250,
});

class Play {
  readonly realm = new LocalRealm();
  readonly actors: Actor[];
  private choices: number[] = [];
  private made = 0;

  constructor() {
    const { root } = this.realm;
    const narrow = this.realm.enroll("narrow", onKind(255, "thing", "a"), onResources(7, { name: "r" }));
    this.actors = [root, root, root, root, narrow];
    for (const resource of ["r", "s"]) root.do({ create_resource: { resource } });
    root.do({ subscribe: { name: "feed", prefix: "", kind: "thing" } });
    root.spawn("a");
  }

  private pick<Item>(...items: Item[]): Item {
    const choice = this.choices.shift() as number;
    this.choices.push((choice * 31 + 7) % 997);
    return items[choice % items.length];
  }

  private rows(table) {
    return [...this.realm.state.entries(table)].map(([, row]) => row);
  }

  private key = () => this.pick("a", "a b", "b", "名");
  private resource = () => this.pick("r", "s");
  private process = () => this.pick(...this.rows(tables.processes)) ?? { pid: 1, generation: 0 };
  private address = () => this.pick(named(this.key()), named(this.key()), { pid: this.process().pid });
  private due = () => ({ after_ms: this.pick(1, minute, hour) });
  private expires = () => this.pick(null, null, this.due());
  private value = () => hex(`v${this.made++}`);
  /** Now and then a reference, whose blocks may or may not be staged. */
  private payload = () => {
    const staged = [...this.realm.state.entries(tables.valueBlocks)].map(([digest]) => digest);
    return staged.length > 0 && this.pick(true, false)
      ? referenceTo([this.pick(...staged), staged[0]])
      : this.value();
  };
  private limit = () => ({
    key: this.pick("k", "l"),
    concurrency: 1,
    rate: this.pick(null, { count: 2, per_ms: minute }),
  });
  private run = () => ({
    kind: "flow",
    key: `r${this.made++ % 40}`,
    value: this.payload(),
    labels: [{ name: "l", value: this.key() }],
  });
  private writes = () =>
    Array.from({ length: this.pick(0, 1, 3) }, () => ({
      resource: this.resource(),
      key: this.key(),
      value: this.pick(null, this.value(), this.value()),
    }));

  private output = () =>
    this.pick(
      { send: { to: this.address(), value: this.payload() } },
      { limited_effect: { name: "e", value: this.payload(), idempotent: true, limit: this.limit() } },
      { effect: { name: "e", value: "", idempotent: this.pick(true, false) } },
      { board: { board: "b", mutation: "" } },
      { timer: { name: this.key(), due: this.due(), value: "", to: this.pick(null, this.address()) } },
      { cancel_timer: { name: this.key() } },
    );

  private basis() {
    const pid = this.pick(
      ...this.rows(tables.runnable).filter((pid) => !this.realm.root.ask({ run: { pid } }).run),
    );
    return pid ? this.realm.root.basis(pid) : { pid: this.process().pid, revision: 0, input: 1 };
  }

  private turn = () => ({
    ...this.basis(),
    state: this.payload(),
    reply: this.pick(null, "01"),
    outputs: Array.from({ length: this.pick(0, 1, 4) }, this.output),
    writes: this.writes(),
    retire: this.pick(0, 1, 2, 3, 4, 5, 6, 7) === 0,
  });

  private resolve = () => {
    const { id: output = 1, attempts, class: sort } = this.pick(...this.rows(tables.outputs)) ?? {};
    if (sort === "board")
      return {
        acknowledge: { output, result: this.pick({ applied: { seq: output } }, { rejected: { error: "" } }) },
      };
    if (sort !== "effect") return { deliver: output };
    const attempt = { attempt: { output, attempt: attempts + 1 } };
    return attempts === 0
      ? attempt
      : this.pick(attempt, { complete: { output, attempt: attempts, result: { ok: "" } } });
  };

  private operation = () =>
    this.pick(
      ...Array(3).fill(() => ({ turn: this.turn() })),
      ...Array(4).fill(this.resolve),
      () => ({ send: { to: this.address(), value: this.value() } }),
      () => ({
        send: { to: this.address(), value: "", deduplication: { key: this.key(), sent_at: this.realm.now } },
      }),
      () => ({
        spawn: {
          kind: "thing",
          key: this.pick(null, this.key()),
          state: this.pick(null, ""),
          expires: this.expires(),
        },
      }),
      () => ({ initialize: { pid: this.process().pid, state: "" } }),
      () => ({ fail: { ...this.basis(), reason: "boom" } }),
      () => ({ [this.pick("retry", "skip")]: { pid: this.pick(...this.rows(tables.blocked)) ?? 1 } }),
      () => ({ [this.pick("suspend", "resume", "resume", "retire")]: { pid: this.process().pid } }),
      () => ({ set_timer: { to: this.address(), name: this.key(), due: this.due(), value: "" } }),
      () => ({ write: { writes: this.writes() } }),
      () => ({
        [this.pick("create_resource", "create_resource", "delete_resource")]: { resource: this.resource() },
      }),
      () => ({
        associate: {
          resource: this.resource(),
          pid: this.process().pid,
          linked: this.pick(true, true, false),
        },
      }),
      () => ({ retain: { resource: this.resource(), view: this.pick("v", "w"), expires: this.expires() } }),
      () => ({ release: { resource: this.resource(), view: this.pick("v", "w") } }),
      () => {
        const previous = this.rows(tables.cursors)[0]?.seq ?? 0;
        return { feed: { subscription: "feed", board: "b", previous, seq: previous + 1, value: "01" } };
      },
    )();

  private publish(actor: Actor) {
    const contents = [this.pick("x", "y", ""), this.pick("x", "z", null)];
    const blocks = contents.map((words) => ({
      resource: this.resource(),
      key: this.key(),
      descriptor: words === null ? null : describeBlock(Buffer.from(words)),
    }));
    actor.try({ turn: { ...this.turn(), blocks } }, { body: Buffer.from(contents.join("")) });
  }

  private advance = () => {
    const open = this.rows(tables.processes).filter(
      ({ history, phase }) => history >= 0 && phase === "ready",
    );
    const process = this.pick(...open);
    if (!process) return { start: { ...this.run(), sent_at: this.realm.now } };
    const { pid, revision, generation, next, end } = process;
    const running = this.rows(tables.outputs).filter(
      ({ source, attemptedBy }) => source.pid === pid && attemptedBy === 0,
    );
    const effect = { idempotent: true, timeout_ms: 1000, shielded: false };
    const action = () =>
      this.pick(
        { effect: { ...effect, attempt: true } },
        { effect: { ...effect, attempt: false, limit: this.limit() } },
        { child: { ...this.run(), detached: false } },
        { board: { board: "b", mutation: "" } },
      );
    return {
      advance: {
        ...{ pid, revision, generation, at: this.realm.now, inputs: Math.min(end - next, this.pick(1, 2)) },
        ends: running
          .slice(0, this.pick(0, 1))
          .map(({ step, attempts }) => ({ step, attempt: attempts, status: "ok", value: this.payload() })),
        begins: Array.from({ length: this.pick(1, 3) }, () => ({
          step: `s${this.made++}`,
          note: "",
          action: action(),
        })),
        alarm: this.pick(null, 0, this.realm.now + minute),
        finish: this.pick(null, null, null, {
          status: this.pick("completed", "failed"),
          value: this.payload(),
          keep_ms: day,
        }),
      },
    };
  };

  private runOperation = () => {
    const effects = this.rows(tables.outputs).filter((output) => output.class === "effect");
    const { id: output = 1, attempts = 0, source = { pid: 1 } } = this.pick(...effects) ?? {};
    const after_ms = this.pick(0, minute, hour);
    return this.pick(
      ...Array(3).fill(this.advance),
      () => ({ start: { ...this.run(), sent_at: this.realm.now } }),
      () => ({ cancel: { run: { pid: source.pid } } }),
      () => ({ [this.pick("cancel_effects", "expedite")]: { pid: source.pid } }),
      () => ({ defer: { effect: { output }, attempt: attempts || 1, after_ms, error: "no" } }),
      () => ({ decline: { output, attempts, after_ms, stuck: "unknown" } }),
      () => ({ attempt: { output, attempt: attempts + 1 } }),
      () => ({
        conclude: { effect: { output }, attempt: attempts, status: "failed", value: this.payload() },
      }),
    )();
  };

  private stage(actor: Actor) {
    const body = Buffer.from(this.pick("x", "large", "larger"));
    actor.try({ stage_blocks: { blocks: [describeBlock(body)] } }, { body });
  }

  private govern() {
    const role = this.pick("x", "y");
    const { id: principal } = this.pick(...this.rows(tables.principals));
    const name = `p${this.made++}`;
    this.realm.root.change(
      this.pick(
        { define_role: { role, roles: this.pick([], ["narrow"], ["x"]), grants: [on(4)] } },
        { remove_role: { role } },
        { enroll: { name, key: keyOf(name), roles: this.pick([], [role]) } },
        { [this.pick("assign", "unassign")]: { principal, role } },
        { remove_principal: { principal } },
      ),
    );
  }

  step(choices: number[]) {
    this.choices = [...choices];
    const actor = this.pick(...this.actors);
    this.pick(
      ...Array(8).fill(() => actor.try(this.operation())),
      ...Array(3).fill(() => actor.try({ batch: { items: Array.from({ length: 4 }, this.operation) } })),
      ...Array(2).fill(() => this.publish(actor)),
      ...Array(2).fill(() =>
        this.realm.pass(this.pick(1000, 1000, 2 * minute, 2 * minute, 2 * hour, 2 * day)),
      ),
      ...Array(4).fill(() => actor.try(this.runOperation())),
      () => actor.try({ batch: { items: Array.from({ length: 4 }, this.runOperation) } }),
      () => this.stage(actor),
      () => this.govern(),
      () => this.actors.splice(5, 1, this.realm.root.session(`s${this.made++}`)),
    )();
  }
}

export function play(history: number[][], afterStep: (realm: LocalRealm) => void = () => {}) {
  const game = new Play();
  for (const choices of history) {
    game.step(choices);
    afterStep(game.realm);
  }
  return game.realm;
}
