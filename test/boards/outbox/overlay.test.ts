import { isDeepStrictEqual } from "node:util";
import { expect, test } from "vitest";
import { connect, defineSchema } from "#client/node";
import { until } from "#harness/until";
import { Random } from "../../chaos/random.ts";
import { browser, cluster, isWrite, lost, outcomeOf, queued, record } from "./tabs.ts";

const columns = {
  owner: "text",
  rank: { type: "integer", default: 2 },
  price: "decimal",
  due: "timestamp",
} as const;
const schema = defineSchema({
  entities: { items: { columns } },
  migrations: { 1: [{ kind: "declare", entity: "items", columns }] },
});
const values = {
  owner: ["ann", "Bob", "é", "\u{1f600}", "\uffee"],
  rank: [-1, 0, 2, 10],
  // Neither of these is in the order of its text.
  price: ["9.5", "10", "10.00", "-1"],
  due: ["2030-01-01T12:00:00+05:00", "2030-01-01T08:00:00Z", "2030-01-01T07:00:00.000Z"],
};
const names = Object.keys(values);
const withoutSeq = (rows) => rows.map(({ _seq, ...row }) => row);

test.each([1, 2, 3, 4, 5, 6, 7, 8, 9, 10])(
  "seed %i: what random queries show of random offline writes is what the board then finds",
  async (seed) => {
    const random = new Random(seed);
    const some = (items: string[]) => items.filter(() => random.chance(0.5));
    const fields = () =>
      Object.fromEntries(some(names).map((name) => [name, random.pick([...values[name], null])]));
    const where = (depth = 0) => {
      if (depth < 2 && random.chance(0.3))
        return random.pick([{ $not: where(depth + 1) }, { $or: [where(depth + 1), where(depth + 1)] }]);
      const name = random.pick(names);
      const value = () => random.pick(values[name]);
      return {
        [name]: random.pick([null, value(), { ne: value() }, { gte: value() }, { in: [value(), value()] }]),
      };
    };
    const step = () => {
      const id = `r${random.whole(0, 15)}`;
      const increment = random.pick([{}, { rank: 3 }, { price: 0.25 }]);
      const onConflict = random.pick(["merge", "replace", "skip"]);
      return random.pick([
        { kind: "insert", rows: [{ id, ...fields() }], onConflict },
        { kind: "insert", rows: [{ id, ...fields() }], onConflict, increment: { [id]: increment } },
        { kind: "update", rows: [{ id, ...fields() }], increment: { [id]: increment } },
        { kind: "updateWhere", where: where(), set: fields(), increment },
        random.pick([
          { kind: "delete", ids: [id] },
          { kind: "deleteWhere", where: { $and: [where(), where()] } },
        ]),
      ]);
    };

    const { id, openTab, network, direct } = browser();
    await connect(cluster.connection).board(id, { schema }).migrate();
    await direct.insert(Array.from({ length: 12 }, (_, at) => ({ id: `r${at}`, ...fields() })));
    const queries = Array.from({ length: 12 }, () => ({
      where: where(),
      orderBy: some(names).map((name) => ({ [name]: random.pick(["asc", "desc"]) })),
      ...(random.chance(0.4) && { limit: random.whole(1, 4) }),
      ...(random.chance(0.3) && { select: some(names) }),
      count: true,
    }));
    // From this one, the others take the rows that a write brings into them.
    queries.push({});
    const outbox = openTab({ schema });
    const views = queries.map((query) => record(outbox.live(query)));
    await Promise.all(views.map(({ first }) => first));

    for (let round = 0; round < 3; round++) {
      network.cut();
      const writes = [];
      for (let left = 4; left > 0; left--) writes.push(await queued(outbox.batch([step()])));
      await until("it is offline", () => outbox.status.problem);
      const predicted = views.map(({ last }) => last());
      network.heal();
      await writes.at(-1).settled;

      for (const [at, query] of queries.entries()) {
        const { rows, count } = await direct.find(query);
        const shown = withoutSeq(predicted[at].rows);
        // A page that has lost rows cannot know which come next.
        const known = query.limit ? rows.slice(0, shown.length) : rows;
        expect({ query, rows: shown, count: predicted[at].count }).toEqual({
          query,
          rows: withoutSeq(known),
          count,
        });
        await views[at].shows("the board's own rows", (now) => isDeepStrictEqual(now, rows));
      }
    }
  },
);

test.each([
  ["never arrived", false],
  ["was applied", true],
])(
  "an uncertain write that %s stays in view, is counted once, and hides no change by others",
  async (_, arrives) => {
    const { openTab, network, direct } = browser();
    await direct.insert([{ id: "a", title: "old", n: 0 }]);
    const outbox = openTab();
    const view = record(outbox.live());
    await view.first;
    network.route = async (request, deliver) => {
      if (!isWrite(request)) return deliver();
      if (arrives) await deliver();
      return lost;
    };
    const { settled } = await queued(
      outbox.update([{ id: "a", title: "mine" }], { increment: { a: { n: 1 } } }),
    );
    await until("it is in doubt", () => outbox.status.problem);
    await direct.insert([{ id: "b" }]);
    await view.shows("another's row", (rows) => rows.length === 2);
    expect(view.last().rows[0]).toEqual({ id: "a", title: "mine", n: 1, _seq: 0 });
    await direct.update([{ id: "a", owner: "bob" }]);
    await view.shows(
      "another's change to the same row",
      ([row]) => row.owner === "bob" && row.title === "mine",
    );
    expect(outbox.status.pending).toHaveLength(1);

    network.heal();
    await settled;
    await view.shows("the stored row", ([row]) => row._seq > 0 && row.n === 1);
    expect(Math.max(...view.results.map(({ rows }) => rows[0].n))).toBe(1);
  },
);

test("a write is shown before it is stored, in a result whose other rows are the same objects", async () => {
  const { openTab, storage, direct } = browser();
  await direct.insert([{ id: "a" }, { id: "b" }]);
  const outbox = openTab({ storage: { ...storage, update: () => new Promise(() => {}) } });
  const view = record(outbox.live());
  const [before] = (await view.first).rows;
  void outbox.entity("other").insert([{ id: "z" }]);
  void outbox.update([{ id: "b", n: 1 }]);
  await view.shows("the write", (rows) => rows[1].n === 1);
  expect(view.last().rows[0]).toBe(before);
  expect(view.results).toHaveLength(2);
});

test("an accepted write stays in view until the query's own result has it", async () => {
  const { openTab, network } = browser();
  const stream = network.stream.bind(network);
  let gate: Promise<void> | undefined;
  network.stream = async (...call) => {
    const reply = await stream(...call);
    async function* held() {
      for await (const chunk of reply.chunks) yield await Promise.resolve(gate).then(() => chunk);
    }
    return { ...reply, chunks: held() };
  };
  const outbox = openTab();
  const view = record(outbox.live());
  await view.first;
  let open: () => void;
  gate = new Promise((resolve) => (open = resolve));
  await outcomeOf(outbox.insert([{ id: "a" }]));
  await outcomeOf(outbox.insert([{ id: "b" }]));
  open();
  await view.shows("both are stored", (rows) => rows[1]._seq > 0);
  expect(view.results.map(({ rows }) => rows.length).join("")).toMatch(/^012+$/);
});

test("a wrong prediction ends, though the node has no difference to send", async () => {
  const { openTab, direct } = browser();
  await direct.changeSchema([{ kind: "declare", columns: { state: { type: "text", default: "open" } } }]);
  const outbox = openTab();
  const view = record(outbox.live({ where: { state: null } }));
  await view.first;
  await outcomeOf(outbox.insert([{ id: "a" }]));
  await view.shows("it has left", (rows) => rows.length === 0);
  expect(view.results.map(({ rows }) => rows.length)).toEqual([0, 1, 0]);
});

test("where an $exists decides, a row stays as it was, and other conditions and claims still count", async () => {
  const { openTab, network, direct } = browser();
  await direct.entity("teams").insert([{ id: "t" }]);
  await direct.insert(["a", "b"].map((id) => ({ id, team: "t", owner: "bob", open: true })));
  const token = `e30.${Buffer.from('{"sub":"ann"}').toString("base64url")}.x`;
  const outbox = openTab({ token });
  const inTeam = { $exists: { entity: "teams", where: { id: { $row: "team" } } } };
  const view = record(outbox.live({ where: { open: true, $or: [inTeam, { owner: { $claim: "sub" } }] } }));
  await view.first;
  network.cut();
  await outbox.update([
    { id: "a", title: "stays" },
    { id: "b", open: false },
  ]);
  await outbox.insert([
    { id: "c", team: "t", open: true },
    { id: "d", owner: "ann", open: true },
  ]);
  await view.shows("the last write", (rows) => rows.some(({ id }) => id === "d"));
  expect(view.last().rows).toMatchObject([{ id: "a", title: "stays" }, { id: "d" }]);
});

test("a column that a query does not select is not taken for null", async () => {
  const { openTab, network, direct } = browser();
  await direct.insert([{ id: "a", title: "t", owner: "ann" }]);
  const outbox = openTab();
  const view = record(outbox.live({ select: ["title"] }));
  await view.first;
  network.cut();
  await outbox.deleteWhere({ owner: null });
  await outbox.updateWhere({ title: "t" }, { set: { title: "u", owner: "bob" } });
  await view.shows("the update", (rows) => rows[0].title === "u");
  expect(view.last().rows).toEqual([{ id: "a", title: "u", _seq: 0 }]);
});

test("a write whose condition does not suit its column hides no other pending write", async () => {
  const { openTab, network, direct } = browser();
  await direct.insert([{ id: "a", rank: 1 }]);
  const outbox = openTab();
  const view = record(outbox.live());
  await view.first;
  network.cut();
  await queued(outbox.deleteWhere({ rank: "high" }));
  await queued(outbox.insert([{ id: "b" }]));
  await view.shows("the insert", (rows) => rows.length === 2);
  expect(view.last().rows.map(({ id }) => id)).toEqual(["a", "b"]);
});

test("a value of the wrong type is never shown, and a name such as __proto__ is a name", async () => {
  const { id, openTab, network, direct } = browser();
  await direct.insert([{ id: "a", title: "text" }]);
  const outbox = openTab();
  const view = record(outbox.live({ orderBy: [{ title: "asc" }] }));
  await view.first;
  network.cut();
  await outbox.update([{ id: "a", title: { an: "object" } }]);
  await outbox.insert([JSON.parse(`{"id":"constructor","__proto__":"${id}"}`)]);
  await view.shows("the insert", (rows) => rows.length === 2);
  expect(view.last().rows.map(Object.entries)).toEqual([
    [
      ["id", "a"],
      ["title", "text"],
      ["_seq", 1],
    ],
    [
      ["id", "constructor"],
      ["__proto__", id],
      ["_seq", 0],
    ],
  ]);
});

test("a live query reaches a watermark, throws the node's error, and ends with its signal, return or outbox", async () => {
  const { openTab, direct } = browser();
  const outbox = openTab();
  const stop = new AbortController();
  const lives = [outbox.live({ signal: stop.signal }), outbox.live(), outbox.live()];
  const views = lives.map(record);
  await Promise.all(views.map(({ first }) => first));
  const { seq } = (await direct.entity("other").insert([{ id: "a" }])).value;
  lives[0].reach(seq);
  await until("it is reached", () => views[0].last().watermark >= seq);
  await expect(outbox.live({ where: { $or: 1 }, select: [] }).next()).rejects.toMatchObject({
    _tag: "InvalidInput",
  });

  for (const [at, end] of [() => stop.abort(), () => lives[1].return(), () => outbox.close()].entries()) {
    end();
    await views[at].ended;
  }
});
