import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import fc from "fast-check";
import { expect, test } from "vitest";
import { boardMachine } from "#authority/board/machine";
import { Workspace } from "#authority/board/workspace";
import { replicaSettings } from "#authority/replica/environment";
import { Replica } from "#authority/replica/replica";
import { systemRuntime } from "#authority/replica/runtime";
import { memoryStore } from "#journal/embedded/memory-store";
import { InFlight } from "#node/admission";
import { bytesOf } from "#node/answer";
import { check, parseInput } from "#node/boards/input";
import { procedures } from "#node/boards/procedures";
import { RecentPages } from "#node/boards/recent-pages";
import { BoardRequest } from "#node/boards/request";
import { boardSettings } from "#node/boards/settings";
import { defaultsOf } from "#operator/settings";
import { procedureInputs } from "#protocol/board/procedures";
import { pieceBytes } from "#protocol/large-json";
import { finish } from "#protocol/task";
import { Draft, State } from "#state/state";
import { Resources } from "#storage/resources";

const KiB = 1024;
const limits = {
  ...defaultsOf(boardSettings),
  boardBytesMax: 2 ** 30,
  changeBytesMax: 1024 * KiB,
  resultBytesMax: 4096 * KiB,
  queryMsMax: Number.POSITIVE_INFINITY,
};

/** Counts the work of tasks: a unit for each character that is parsed or searched, and for each access to a table. */
class Meter {
  total = 0;
  parsed = 0;
  longestStep = 0;
  /** Those whose stored rows were charged to the request. */
  decisions = new Set();

  async run(task) {
    const spied = [
      [JSON, "parse", (text) => text.length],
      [Workspace.prototype, "charge", (_bytes, space) => this.decisions.add(space) && 0],
      [String.prototype, "includes", (_part, text) => text.length],
      [State.prototype, "get", () => 1],
      [Draft.prototype, "set", () => 1],
    ].map(([owner, name, cost]) => {
      const real = owner[name];
      const meter = this;
      owner[name] = function (...args) {
        meter.total += cost(args[0], this);
        if (owner === JSON) meter.parsed += args[0].length;
        return real.apply(this, args);
      };
      return () => (owner[name] = real);
    });
    try {
      for (;;) {
        const before = this.total;
        const step = task.next();
        this.longestStep = Math.max(this.longestStep, this.total - before);
        if (step.done) return step.value;
      }
    } finally {
      for (const restore of spied) restore();
    }
  }
}

/** A board on two nodes, from the body's bytes to the other node's replay. */
function board(now = systemRuntime.now, queryMsMax = limits.queryMsMax) {
  const store = memoryStore();
  let meter = new Meter();
  const runtime = { ...systemRuntime, run: (_queue, task) => meter.run(task) };
  const settings = { ...defaultsOf(replicaSettings), checkpointBytesMin: Number.POSITIVE_INFINITY };
  const [writer, follower] = [0, 1].map(
    () =>
      new Replica(
        { store, resources: new Resources({}), runtime, settings, observe() {} },
        { kind: "board", name: "b" },
        boardMachine,
      ),
  );
  return async (procedure, input, user = undefined) => {
    meter = new Meter();
    const { bytesSinceCheckpoint: bytesBefore } = await store.journal.read(writer.log, 0, 0);
    const body = Buffer.from(typeof input === "string" ? input : JSON.stringify(input));
    const charge = new InFlight(2 ** 40).open("b");
    const parsed = await meter.run(parseInput(procedure, body, limits, (bytes) => charge.add(bytes)));
    const clock = { now: Date.now, steady: Date.now };
    const node = {
      runtime: { ...runtime, now },
      replicas: { get: () => writer },
      settings: { ...limits, queryMsMax },
      limits: { current: limits },
      clock,
      pages: new RecentPages(KiB),
    };
    const admitted = new BoardRequest(node, { board: "b", user }, { headers: {}, reply: {} }, charge);
    const write = () => procedures[procedure](admitted, parsed, procedure);
    const replyText = "error" in parsed ? JSON.stringify(parsed) : String(bytesOf(await write()));
    const reply = JSON.parse(replyText);
    expect((await follower.read()).reply.position).toBe(writer.cached.position);
    const appendedBytes = (await store.journal.read(writer.log, 0, 0)).bytesSinceCheckpoint - bytesBefore;
    const storedBytes = [...meter.decisions].reduce((sum, space) => sum + space.storedBytes, 0);
    const replyBytes = Buffer.byteLength(replyText);
    return {
      reply,
      replyBytes,
      meter,
      bodyBytes: body.length,
      heldBytes: charge.bytes,
      appendedBytes,
      storedBytes,
    };
  };
}

const list = (length, item) => Array.from({ length }, (_, n) => item(n));
const keysOf = (length, value) => Object.fromEntries(list(length, (n) => [`k${n}`, value]));
const large = list(9, (n) => `large${n}`);

async function withLargeRows() {
  const send = board();
  for (const id of large) await send("mutate.insert", { rows: [{ id, j: list(42_000, () => ({})) }] });
  return send;
}

const size = fc.constantFrom(1, 9, 900, 9000, 30_000);
const value = fc
  .tuple(size, fc.constantFrom({}, [], [[[1]]], "語", 1.5), fc.boolean())
  .map(([length, item, asList]) => (asList ? list(length, () => item) : keysOf(length, item)));
const ids = fc
  .tuple(
    size,
    fc.constantFrom(
      (n) => `r${n}`,
      (n) => large[n % 9],
      () => "r0",
      () => "",
      () => 1,
    ),
  )
  .map(([length, id]) => list(length, id));
const rows = fc.oneof(
  ids.map((all) => all.map((id) => ({ id, n: 1 }))),
  value.map((j) => [{ id: "r0", j }]),
  size.map((length) => [{ ...keysOf(length, 1), id: "wide" }]),
  value,
);
const where = fc.oneof(
  fc.constantFrom(
    {},
    { n: 1 },
    { j: { contains: 1.5 } },
    { $exists: { entity: "items", where: { n: { $row: "n" } } } },
  ),
  ids.map((all) => ({ id: { in: all } })),
  size.map((length) => ({ $or: list(length, (n) => ({ n })) })),
  value,
);
const step = fc.oneof(
  fc.record({ kind: fc.constant("updateWhere"), where, set: value.map((j) => ({ j })) }),
  fc.record({ kind: fc.constant("check"), where, count: fc.constant({ lte: 100_000 }) }),
  fc.record({ kind: fc.constant("insert"), rows, onConflict: fc.constant("replace") }),
  fc.record({ kind: fc.constant("update"), rows }),
  fc.record({ kind: fc.constant("delete"), ids }),
  fc.record({ kind: fc.constant("check"), absent: ids }),
  fc.record({ kind: fc.constant("check"), expect: fc.oneof(fc.constant({ large0: 1, large1: 2 }), value) }),
);
const request = fc
  .tuple(
    step,
    fc.constantFrom(1, 3, 200),
    fc.constantFrom(0, 2, 200),
    fc.option(value, { nil: undefined, freq: 2 }),
  )
  .filter(
    ([step, steps, mutations, meta]) =>
      JSON.stringify([step, meta]).length * steps * (mutations || 1) < 600 * KiB,
  );

test("whatever a request holds, its work is in short steps and within what it is charged", async () => {
  const send = await withLargeRows();
  const endings = new Set();
  let keys = 0;
  const property = fc.asyncProperty(request, async ([step, steps, mutations, meta]) => {
    const batch = () => ({ steps: list(steps, () => step), meta, idempotencyKey: `${keys++}` });
    const { reply, meter, bodyBytes, heldBytes, appendedBytes, storedBytes } = await (mutations
      ? send("mutate.many", {
          mutations: list(mutations, () => ({ procedure: "mutate.batch", input: batch() })),
        })
      : send("mutate.batch", batch()));
    for (const { error } of reply.value?.outcomes ?? [reply]) endings.add(error?._tag ?? "ok");
    // The last mutation of several may begin just below the limit, and is rejected at the row that passes it.
    expect(storedBytes).toBeLessThanOrEqual(2 * limits.changeBytesMax + 128 * KiB);
    // Each byte is read here, and again in the replay, which also reads the fields that every record has.
    expect(meter.total).toBeLessThanOrEqual(4 * (bodyBytes + storedBytes) + 256 * (mutations || 1));
    expect(appendedBytes).toBeLessThanOrEqual(heldBytes);
    expect(meter.longestStep).toBeLessThanOrEqual(2 * pieceBytes);
  });
  await fc.assert(property, { seed: 4127, numRuns: 200, endOnFailure: true });
  expect([...endings]).toEqual(
    expect.arrayContaining(["ok", "InvalidInput", "DuplicateId", "LimitExceeded"]),
  );
});

test("whatever a read asks for, its work is in short steps and its reply within what it is charged", async () => {
  const send = await withLargeRows();
  await send("mutate.insert", { rows: list(9000, (n) => ({ id: `r${n}`, t: "語" })) });
  await send("mutate.insert", { entity: "wide", rows: [{ ...keysOf(999, 1), id: "a" }] });
  const read = fc.oneof(
    fc.tuple(fc.constant("rows.get"), fc.record({ ids: fc.oneof({ arbitrary: ids, weight: 4 }, value) })),
    fc.tuple(fc.constant("rows.find"), fc.record({ where, limit: size, count: fc.boolean() })),
    fc.tuple(fc.constant("changes.read"), fc.record({ after: fc.nat(12), limit: size })),
    fc.constant(["schema.read", {}]),
  );
  const gaveMuch = new Set();
  const property = fc.asyncProperty(fc.noBias(read), async ([procedure, input]) => {
    const { meter, replyBytes, heldBytes } = await send(procedure, input);
    if (replyBytes > 8 * KiB) gaveMuch.add(procedure);
    // An envelope or an error is not charged.
    expect(replyBytes).toBeLessThanOrEqual(heldBytes + KiB);
    expect(meter.longestStep).toBeLessThanOrEqual(2 * pieceBytes);
  });
  await fc.assert(property, { seed: 4127, numRuns: 60, endOnFailure: true });
  expect(gaveMuch).toEqual(new Set(["rows.get", "changes.read", "schema.read"]));
});

test("a long text is searched in short steps, and a match across two of them is found", async () => {
  const send = board();
  const at = (offset) => `${"a".repeat(offset)}needle`.padEnd(300 * KiB, "a");
  const rows = [at(64 * KiB - 3), at(300 * KiB - 6), "a".repeat(300 * KiB)].map((t, n) => ({
    id: `${n}`,
    t,
  }));
  for (const row of rows) await send("mutate.insert", { rows: [row] });
  const where = { $or: list(20, (n) => ({ t: { contains: n === 19 ? "needle" : `a${n}` } })) };
  const { reply, meter } = await send("rows.find", { where, select: [] });
  expect(reply.value.rows.map(({ id }) => id)).toEqual(["0", "1"]);
  expect(meter.longestStep).toBeLessThan(2 * 300 * KiB);
});

test("an `$exists` is charged for each value that it lists and each index that it weighs", async () => {
  const send = board();
  const indexes = list(32, (n) => ({ kind: "createIndex", entity: "inner", name: `i${n}`, columns: ["n"] }));
  const declare = { kind: "declare", entity: "inner", columns: { n: "integer" } };
  await send("schema.change", { steps: [declare, ...indexes] });
  await send("mutate.insert", { rows: list(200, (n) => ({ id: `${n}` })) });
  const find = async (where) =>
    (await send("rows.find", { where: { $exists: { entity: "inner", where } } })).reply;
  expect((await find({ n: 1 })).value.rows).toEqual([]);
  for (const where of [{ n: { in: list(1000, () => 1) } }, { $or: list(16, (n) => ({ n })) }])
    expect((await find(where)).error.details.limit).toBe("changeBytesMax");
});

test("a search that outlasts its time is ended at its next step", async () => {
  let steps = 0;
  const send = board(() => steps++, 100);
  await send("mutate.insert", { rows: list(5000, (n) => ({ id: `${n}`, n })) });
  expect((await send("rows.find", { where: { id: "7" } })).reply.value.rows).toHaveLength(1);
  const { reply, meter } = await send("rows.find", { where: { n: -1 } });
  expect(reply.error).toMatchObject({ _tag: "QueryTimeout", details: { limit: "queryMsMax", max: 100 } });
  expect(meter.total).toBeLessThan(5000);
});

test("rejected mutations are charged for the rows that they read, so a request has room for few", async () => {
  const send = await withLargeRows();
  const mutations = list(1024, (n) => ({
    procedure: "mutate.delete",
    input: { ids: large, idempotencyKey: `${n}` },
  }));
  const { reply } = await send("mutate.many", { mutations });
  const tags = reply.value.outcomes.map(({ outcome, error }) => `${outcome} ${error._tag}`);
  expect(tags).toEqual(["rejected LimitExceeded", ...list(1023, () => "uncertain Overloaded")]);
});

test("a row counts once towards a change, although its _seq is expected too", async () => {
  const send = await withLargeRows();
  const some = large.slice(0, 6);
  const expected = Object.fromEntries(some.map((id, n) => [id, n + 1]));
  const update = { rows: some.map((id) => ({ id, n: 1 })), expect: expected };
  const steps = [
    { kind: "check", expect: expected },
    { kind: "update", ...update },
  ];
  expect((await send("mutate.batch", { steps })).reply).toMatchObject({ value: { affected: 6 } });
  const again = list(9, () => ({ kind: "update", rows: [{ id: "large0", n: 2 }] }));
  expect((await send("mutate.batch", { steps: again })).reply.error.details.limit).toBe("changeBytesMax");
});

test.each([
  ["rows.get", { ids: list(2_000_000, () => 1) }, 256 * KiB],
  ["mutate.insert", { rows: list(1_000_000, () => ({})) }, 64 * KiB],
  ["mutate.insert", { rows: [keysOf(300_000, 1)] }, 128 * KiB],
  ["mutate.insert", `{"meta":${"[".repeat(4_000_000)}`, KiB],
])(
  "%s past a limit is refused after a bounded part of it has been parsed",
  async (procedure, input, parsedMax) => {
    const { reply, meter } = await board()(procedure, input);
    expect(reply.error).toMatchObject({ _tag: "InvalidInput", message: expect.stringContaining("limit") });
    expect(meter.parsed).toBeLessThanOrEqual(parsedMax);
  },
);

test.each([[1], [""], ["x".repeat(1025)]])("a list is checked no further than its first fault", (faulty) => {
  let read = 0;
  const ids = new Proxy(
    list(1000, () => faulty),
    {
      get(target, name) {
        if (/^\d+$/.test(String(name))) read++;
        return target[name];
      },
    },
  );
  expect(check(procedureInputs["rows.get"], { ids }, "the body").error.details.path).toBe("ids[0]");
  expect(read).toBe(1);
});

setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc");

function heapTakenBy(make: () => unknown) {
  collect();
  const before = process.memoryUsage().heapUsed;
  const made = make();
  collect();
  return { made, bytes: process.memoryUsage().heapUsed - before };
}

test.each([
  ["small objects", () => [{ id: "a", j: list(300_000, () => ({})) }]],
  ["an object of many keys", () => [{ id: "a", j: keysOf(100_000, "語") }]],
  ["columns that are arrays", () => list(2000, (n) => ({ id: `${n}`, ...keysOf(50, []) }))],
  ["wide rows", () => list(100, (n) => ({ id: `${n}`, ...keysOf(999, 0.5) }))],
])("a parsed body of %s takes no more heap than it is charged", (_what, rows) => {
  const body = Buffer.from(JSON.stringify({ rows: rows() }));
  let charged = 0;
  const { made, bytes } = heapTakenBy(() =>
    finish(parseInput("mutate.insert", body, limits, (more) => (charged += more))),
  );
  expect(made).toHaveProperty("input");
  expect(bytes).toBeLessThanOrEqual(charged);
});

test.each(["x", "é", "語"])("the size of rows with a %s in them is estimated to within a quarter", (char) => {
  const { made, bytes } = heapTakenBy(() => {
    const state = new State().fork();
    for (let n = 0; n < 20_000; n++)
      state.set({ name: "rows" }, `${n}`, JSON.stringify({ n, t: char.padEnd(500) }));
    return state;
  });
  expect(Math.abs(bytes / made.bytes() - 1)).toBeLessThan(0.25);
});

test("a user's request is charged for the hidden rows that its policy reads, and reads them in steps", async () => {
  const send = await withLargeRows();
  const read = {
    $exists: { entity: "items", where: { id: { $row: "id" }, j: { contains: { $claim: "sub" } } } },
  };
  await send("schema.change", { steps: [{ kind: "policy", read, delete: {} }] });
  const user = { subject: "ann", claims: { sub: "ann" } };
  const deletes = { procedure: "mutate.delete", input: { ids: large } };
  const mutations = list(1024, (n) => ({ ...deletes, input: { ...deletes.input, idempotencyKey: `${n}` } }));
  for (const [procedure, input] of [
    ["rows.get", { ids: large }],
    ["rows.find", { count: true }],
    ["mutate.batch", { steps: list(1000, () => ({ kind: "check", absent: ["large0"] })) }],
    ["mutate.many", { mutations }],
  ]) {
    const { reply, meter, bodyBytes } = await send(procedure, input, user);
    expect(reply.error ?? reply.value.outcomes[0].error).toMatchObject({
      details: { limit: "changeBytesMax" },
    });
    expect(meter.total, procedure).toBeLessThan(4 * (limits.changeBytesMax + bodyBytes));
    expect(meter.longestStep, procedure).toBeLessThan(4 * pieceBytes);
  }
});
