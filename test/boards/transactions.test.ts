import fc from "fast-check";
import { beforeAll, expect, test } from "vitest";
import { type Board, type Client, connect, type Transaction, undiciTransport } from "#client/node";
import { type Cluster, startCluster } from "#harness/cluster";

let cluster: Cluster;
let client: Client;
/** One for each node, so that their appends race. */
let direct: Client[];
beforeAll(async () => {
  cluster = await startCluster();
  client = connect({ url: cluster.url, retry: { backoffMsMin: 1 } });
  direct = cluster.nodes.map(({ url }) => connect({ url, retry: { backoffMsMin: 2, backoffMsMax: 100 } }));
});

const accepted = async (write) => {
  const result = await write;
  expect(result).toMatchObject({ outcome: "accepted" });
  return result;
};
const patient = { attemptsMax: 1000 };
const ids = ({ rows }) => rows.map(({ id }) => id);

test("transfers on three nodes keep a bank's total, and no audit sees another", async () => {
  const names = ["a", "b", "c", "d", "e"];
  await accepted(client.board("bank").insert(names.map((id) => ({ id, balance: 100 }))));
  const expected = Object.fromEntries(names.map((id) => [id, 100]));
  let reruns = 0;
  const teller = async (board: Board<{ id: string; balance: number }>, seed: number) => {
    for (let turn = 0; turn < 8; turn++) {
      const [from, to] = [names[(seed + turn) % 5], names[(seed + turn + 1 + (turn % 4)) % 5]];
      const transfer = board.transaction(async (tx) => {
        const [payer] = (await tx.get([from])).rows;
        const [payee] = (await tx.get([to])).rows;
        const amount = Math.min(payer.balance, 30 + seed);
        tx.update([
          { id: from, balance: payer.balance - amount },
          { id: to, balance: payee.balance + amount },
        ]);
        return amount;
      }, patient);
      const { result: amount, attempts } = await accepted(transfer);
      expected[from] -= amount;
      expected[to] += amount;
      reruns += attempts - 1;
    }
  };
  const auditor = async (board: Board<{ id: string; balance: number }>) => {
    for (let turn = 0; turn < 3; turn++) {
      const audit = board.transaction(async (tx) => {
        const halves = [await tx.get(names.slice(0, 2)), await tx.find({ where: { id: { gte: "c" } } })];
        const total = halves.flatMap(({ rows }) => rows).reduce((sum, { balance }) => sum + balance, 0);
        if (total !== 500) throw new Error(`the total is ${total}`);
      }, patient);
      await accepted(audit);
    }
  };
  await Promise.all(
    direct.flatMap((own, n) => [
      teller(own.board("bank"), n),
      teller(own.board("bank"), n + 3),
      auditor(own.board("bank")),
    ]),
  );
  const { rows } = await client.board("bank").find();
  expect(Object.fromEntries(rows.map(({ id, balance }) => [id, balance]))).toEqual(expected);
  expect(reruns).toBeGreaterThan(0);
});

/** Runs one transaction on each node. None writes before all have read, so each first run is on the same rows. */
function together(board: string, read, write) {
  let waiting = direct.length;
  let release: () => void;
  const allHaveRead = new Promise<void>((resolve) => (release = resolve));
  const run = (own: Client, n: number) =>
    own.board(board).transaction(async (tx) => {
      const found = await read(tx);
      if (--waiting === 0) release();
      await allHaveRead;
      write(tx, found, n);
    }, patient);
  return Promise.all(direct.map((own, n) => accepted(run(own, n))));
}

test("there is no write skew: over rows that leave a range, rows that enter one, counts or absent ids", async () => {
  const board = client.board("skew");
  await accepted(board.insert([0, 1, 2].map((n) => ({ id: `doctor${n}`, onCall: true }))));
  const onCall = { where: { onCall: true } };
  await together(
    "skew",
    (tx) => tx.find(onCall),
    (tx, { rows }, n) => rows.length > 1 && tx.update([{ id: `doctor${n}`, onCall: false }]),
  );
  expect((await board.find(onCall)).rows).toHaveLength(1);

  const booked = { where: { hour: { gte: 9, lt: 12 } } };
  await together(
    "skew",
    (tx) => tx.find(booked),
    (tx, { rows }, n) => rows.length === 0 && tx.insert([{ id: `booking${n}`, hour: 9 + n }]),
  );
  expect((await board.find(booked)).rows).toHaveLength(1);

  const seats = { where: { seat: true }, limit: 0, count: true };
  await together(
    "skew",
    (tx) => tx.find(seats),
    (tx, { count }, n) => count < 2 && tx.insert([{ id: `seat${n}`, seat: true }]),
  );
  expect((await board.find(seats)).count).toBe(2);

  const locks = ["lock0", "lock1", "lock2"];
  await together(
    "skew",
    (tx) => tx.get(locks),
    (tx, { rows }, n) => rows.length === 0 && tx.insert([{ id: locks[n] }]),
  );
  expect((await board.get(locks)).rows).toHaveLength(1);
});

test("a page conflicts with what changes its answer, and with nothing else", async () => {
  const firstTwo = { where: { n: { gte: 0 } }, orderBy: [{ n: "asc" }], limit: 2 };
  const tagged = { where: { $exists: { entity: "tags", where: { id: { $row: "id" } } } } };
  const cases = [
    [firstTwo, 1, (board) => board.update([{ id: "r30", n: 31 }])],
    [firstTwo, 1, (board) => board.insert([{ id: "new", n: 25 }])],
    [firstTwo, 2, (board) => board.insert([{ id: "new", n: 15 }])],
    [firstTwo, 2, (board) => board.update([{ id: "r20", note: "x" }])],
    [firstTwo, 2, (board) => board.delete(["r10"])],
    [firstTwo, 2, (board) => board.delete(["r30"])],
    [firstTwo, 2, (board) => board.changeSchema([{ kind: "retypeColumn", column: "n", to: "float" }])],
    [tagged, 1, (board) => board.update([{ id: "r20", n: 0 }])],
    [
      tagged,
      2,
      (board) =>
        board.batch([
          { kind: "delete", entity: "tags", ids: ["r10"] },
          { kind: "insert", entity: "tags", rows: [{ id: "r20" }] },
        ]),
    ],
  ];
  for (const [at, [search, attempts, meanwhile]] of cases.entries()) {
    const board = client.board(`page${at}`);
    await accepted(board.insert([10, 20, 30].map((n) => ({ id: `r${n}`, n }))));
    await accepted(board.entity("tags").insert([{ id: "r10" }]));
    let runs = 0;
    const result = await board.transaction(async (tx) => {
      await tx.find(search);
      if (runs++ === 0) await accepted(meanwhile(board));
      tx.entity("log").insert([{ id: "done" }]);
    });
    expect(result, `case ${at}`).toMatchObject({ outcome: "accepted", attempts });
  }
});

test("an exception escapes only if the reads that led to it were true together, and then nothing is written", async () => {
  const board = client.board("thrown");
  await accepted(
    board.insert([
      { id: "a", n: 1 },
      { id: "b", n: 1 },
    ]),
  );
  let runs = 0;
  const torn = await board.transaction(async (tx) => {
    const [a] = (await tx.get(["a"])).rows;
    if (runs++ === 0) await board.updateWhere({}, { increment: { n: 1 } });
    const [b] = (await tx.get(["b"])).rows;
    if (a.n !== b.n) throw new Error("torn");
    return a.n;
  });
  expect(torn).toMatchObject({ outcome: "accepted", result: 2, attempts: 2 });

  const refusing = board.transaction(async (tx) => {
    await tx.get(["a"]);
    await board.insert([{ id: "unrelated" }]);
    await tx.get(["b"]);
    tx.delete(["a"]);
    throw new Error("no funds");
  });
  await expect(refusing).rejects.toThrow("no funds");
  expect(ids(await board.get(["a"]))).toEqual(["a"]);
});

test("only a conflict runs the function again, and only so often", async () => {
  const board = client.board("bounded");
  await accepted(board.insert([{ id: "a", n: 0 }]));
  const duplicate = { outcome: "rejected", error: { _tag: "DuplicateId" }, attempts: 1 };
  expect(await board.transaction((tx) => tx.insert([{ id: "a" }]))).toMatchObject(duplicate);
  const readBack = await board.transaction(async (tx) => {
    tx.insert([{ id: "b" }, { id: "a" }]);
    await tx.get(["b"]).catch(() => {});
  });
  expect(readBack).toMatchObject(duplicate);

  const starved = await board.transaction(
    async (tx) => {
      await tx.get(["a"]);
      await board.update([], { increment: { a: { n: 1 } } });
      tx.insert([{ id: "b" }]);
    },
    { attemptsMax: 3 },
  );
  expect(starved).toMatchObject({ outcome: "rejected", error: { _tag: "CheckFailed" }, attempts: 3 });
  expect((await board.find()).rows).toMatchObject([{ id: "a", n: 3 }]);
});

test("a commit whose reply is lost is uncertain, is not run again, and can be settled", async () => {
  const real = undiciTransport();
  const send = (request) => {
    const exchange = real.send(request);
    if (!request.path.endsWith("mutate.batch")) return exchange;
    return { ...exchange, delivery: exchange.delivery.then(() => ({ kind: "lost", cause: "cut" })) };
  };
  const deaf = connect({
    url: cluster.url,
    retry: { retryForMs: 0 },
    runtime: { transport: { ...real, send } },
  });
  const board = client.board("doubt");
  await accepted(board.insert([{ id: "a", n: 0 }]));
  const saved = [];
  const result = await deaf.board("doubt").transaction(
    async (tx) => {
      const [{ n }] = (await tx.get(["a"])).rows;
      tx.update([{ id: "a", n: n + 1 }]);
      return n + 1;
    },
    { save: (write) => void saved.push(write) },
  );
  expect(result).toMatchObject({ outcome: "uncertain", attempts: 1, result: 1 });
  expect(saved).toEqual([result.write]);
  await accepted(board.resolve(result.write));
  expect((await board.get(["a"])).rows).toMatchObject([{ n: 1 }]);
});

test("what cannot be known before the commit is an error, not a guess", async () => {
  const board = client.board("unknown");
  let leaked: Transaction;
  const numbered = (read) =>
    board.transaction(
      async (tx) => {
        leaked = tx;
        tx.insert([{ id: "a", title: "t" }], { next: { a: { number: "issues" } } });
        return read(tx);
      },
      { returning: true },
    );
  await expect(numbered((tx) => tx.get(["a"]))).rejects.toThrow(/"number".*only at the commit/);
  await expect(numbered((tx) => tx.find({ where: { number: 1 }, select: [] }))).rejects.toThrow(
    /only at the commit/,
  );
  await expect(numbered((tx) => tx.find({ orderBy: [{ _seq: "asc" }], select: [] }))).rejects.toThrow(
    /"_seq"/,
  );
  await expect(numbered((tx) => tx.find({ where: { $exists: { entity: "items" } } }))).rejects.toThrow(
    /\$exists/,
  );
  expect(await numbered((tx) => tx.find({ select: ["title"] }))).toMatchObject({
    result: { rows: [{ id: "a", title: "t" }] },
    value: { values: { a: { number: 1 } } },
  });
  expect(() => leaked.delete(["a"])).toThrow("the transaction has ended");
});

test("reads after writes give what the board gives once those are committed", async () => {
  const id = fc.constantFrom("a", "b", "c", "d", "e", "\u{1f600}", "\uffee");
  const n = fc.option(fc.integer({ min: 0, max: 3 }));
  const parent = fc.constantFrom("p", "q", null);
  const row = fc.record(
    { id, n, cost: fc.constantFrom("1.50", "10", "9.9"), owner: parent, buddy: parent },
    { requiredKeys: ["id"] },
  );
  const where = fc.oneof(
    fc.constant({}),
    fc.record({ n }),
    fc.constantFrom({ cost: { gt: "2" } }, { $not: { n: { lt: 2 } } }, { buddy: null }, { state: "new" }),
  );
  const write = fc.oneof(
    fc
      .tuple(row, fc.constantFrom("merge", "skip", "replace"))
      .map(([own, onConflict]) => ["items", "insert", [own], { onConflict }]),
    id.map((own) => [
      "items",
      "insert",
      [],
      { onConflict: "merge", increment: { [own]: { n: 1, cost: 0.25 } } },
    ]),
    id.map((own) => ["items", "delete", [own]]),
    fc
      .tuple(where, n)
      .map(([own, value]) => ["items", "updateWhere", own, { set: { n: value }, increment: { cost: "1" } }]),
    where.map((own) => ["items", "deleteWhere", { $and: [own, { n: 1 }] }]),
    fc.constantFrom("p", "q").map((own) => ["parents", "delete", [own]]),
  );
  const orderBy = fc.constantFrom([], [{ n: "desc" }], [{ cost: "asc" }, { id: "desc" }]);
  const search = fc.record({
    where,
    orderBy,
    limit: fc.integer({ min: 1, max: 4 }),
    select: fc.constantFrom(undefined, ["n"]),
  });
  const readAll = async (from, input) => {
    const pages = [await from.find({ ...input, count: true })];
    while (pages.at(-1).cursor) pages.push(await from.find({ ...input, cursor: pages.at(-1).cursor }));
    pages.push(await from.get(["e", "a", "b", "a"]));
    return pages.map(({ rows, count, cursor }) => ({
      count,
      cursor,
      rows: rows.map(({ _seq, ...rest }) => rest),
    }));
  };
  const parents = [{ id: "p" }, { id: "q" }];
  const board = client.board("own_writes");
  const refers = (onDelete) => ({ type: "text", references: { entity: "parents", onDelete } });
  const columns = {
    n: "integer",
    cost: "decimal",
    state: { type: "text", default: "new" },
    owner: refers("cascade"),
    buddy: refers("setNull"),
  };
  await accepted(
    board.changeSchema([
      { kind: "declare", entity: "parents", columns: {} },
      { kind: "declare", columns },
    ]),
  );

  const stored = fc.uniqueArray(row, { selector: (own) => own.id, minLength: 3 });
  const property = fc.asyncProperty(
    stored,
    fc.array(write, { minLength: 1, maxLength: 4 }),
    search,
    async (rows, writes, input) => {
      const reset = [
        { kind: "deleteWhere", where: {} },
        { kind: "insert", entity: "parents", rows: parents, onConflict: "skip" },
        { kind: "insert", rows },
      ];
      await accepted(board.batch(reset));
      const transaction = board.transaction(async (tx) => {
        for (const [entity, method, ...given] of writes) tx.entity(entity)[method](...given);
        tx.entity("parents").insert(parents, { onConflict: "skip" });
        return readAll(tx, input);
      });
      const { result, attempts } = await accepted(transaction);
      expect(result).toEqual(await readAll(board, input));
      expect(attempts).toBe(1);
    },
  );
  await fc.assert(property, { seed: 16, numRuns: 60 });
});
