import { beforeAll, describe, expect, test } from "vitest";
import { Board, idOf } from "./sql-board.ts";

const declare = (columns, entity = "items") => ({ kind: "declare", entity, columns });
const long = "12345678901234567890.12";
const columns = { price: "decimal", quantity: "integer", weight: "float", due: "date", data: "json" };
const rows = [
  { id: "a", price: "0.1", quantity: 3, weight: 3, due: "2024-02-29", data: { price: "0.104" } },
  { id: "b", price: "19.90", quantity: 2, weight: 0.1, due: "0001-01-01", data: { price: 19.9 } },
  { id: "c", price: long, quantity: -(2 ** 53 - 1), weight: 1e300, due: "9999-12-31" },
  { id: "d" },
];

describe.each(["dense", "sparse"])("in a %s table", (layout) => {
  const board = new Board();
  const query = async (sql, params?) => (await board.query(sql, undefined, params)).rows;
  const ids = async (where, params?) =>
    (await query(`SELECT string_agg(id, '' ORDER BY id) AS ids FROM items WHERE ${where}`, params))[0]?.ids;

  // Past its first few, a list tries the statement and not the table.
  const cases = (all) => (layout === "dense" ? all : all.slice(0, 2));

  beforeAll(async () => {
    await board.migrate(declare(columns));
    await board.change("mutate.insert", { rows });
    if (layout === "dense") return;
    await board.migrate(
      declare(Object.fromEntries(Array.from({ length: 130 }, (_, n) => [`c${n}`, "text"]))),
    );
    await board.change("mutate.insert", { rows: Array.from({ length: 8000 }, (_, n) => ({ id: idOf(n) })) });
  });

  test("each type reads back as it was written, a decimal with its column's scale", async () => {
    const plan = await query("EXPLAIN SELECT price FROM items");
    expect(JSON.stringify(plan).includes("fields")).toBe(layout === "sparse");
    expect(await query("SELECT price, quantity, weight, due FROM items ORDER BY id LIMIT 4")).toEqual([
      { price: "0.10", quantity: 3, weight: 3, due: "2024-02-29" },
      { price: "19.90", quantity: 2, weight: 0.1, due: "0001-01-01" },
      { price: long, quantity: -(2 ** 53 - 1), weight: 1e300, due: "9999-12-31" },
      { price: null, quantity: null, weight: null, due: null },
    ]);
    expect(await query("SELECT * FROM items WHERE id = 'b'")).toMatchObject([{ price: "19.90" }]);
  });

  test.each(
    cases([
      ["sum(price)", [], "20.00"],
      ["sum(price * quantity)", [], "40.10"],
      ["sum(price * price)", [], "396.0200"],
      ["sum(price * 1.1)", [], "22.000"],
      ["sum(price * $1)", [1.1], "22.000"],
      ["sum(price * $1)", ["1.1"], "22.000"],
      ["sum(price * $1)", ["3"], "60.00"],
      ["sum(price + $1)", ["0.005"], "20.010"],
      ["sum(price - $1)", ["1"], "18.00"],
      ["sum(price + $1::DOUBLE)", ["0.5"], 21],
      ["max(coalesce(price, $1))", ["0.005"], "19.900"],
      ["list({p: price} ORDER BY id)", [], [{ p: "0.10" }, { p: "19.90" }]],
      ["map(['p'], [max(price)])", [], [{ key: "p", value: "19.90" }]],
      ["avg(price)", [], 10],
      ["max(due) + 1", [], "2024-03-01"],
      ["sum(quantity * 0.1)", [], 0.5],
      ["count(*) * 0.5", [], 1],
      ["sum(quantity * $1)", [0.5], 2.5],
    ]),
  )("%s with %j is %j", async (expression, params, value) => {
    expect(await query(`SELECT ${expression} AS value FROM items WHERE id < 'c'`, params)).toEqual([
      { value },
    ]);
  });

  test.each(
    cases([
      ["price = $1", ["19.9"], "b"],
      ["price = $1", [19.9], "b"],
      ["price = $1", ["19.904"], null],
      ["price < $1", ["19.904"], "ab"],
      ["price < $1", [`${long}1`], "abc"],
      [`price = '${long}1'`, [], null],
      ["price BETWEEN $1 AND $2", ["0.104", `${long}1`], "bc"],
      ["price IN $1", [["19.900", `${long}1`]], "b"],
      ["price IN $1", [[19.9, 0.104, null]], "b"],
      ["price IN ($1, $2)", ["0.1", "19.904"], "a"],
      ["(price, id) > ($1, $2) AND id < 'd'", ["9.5", "a"], "bc"],
      ["(price, id) > ($1, $2) AND id < 'd'", [19.896, "z"], "bc"],
      ["(price, id) >= ($1, $2) AND id < 'd'", [`${long}1`, "a"], null],
      ["price = data.price", [], "b"],
      ["weight = $1 AND price > 0", [0.1], "b"],
      ["weight < $1 AND price > 0", [0.10000000000000002], "b"],
      ["weight > $1 AND price > 0", [0.5], "ac"],
      ["quantity > $1", ["2.5"], "a"],
      ["due = $1", ["2024-02-29"], "a"],
      ["due < $1", ["2024-02-29T00:00:01Z"], "ab"],
      ["due IN $1", [["2024-02-29", "9999-12-31"]], "ac"],
      ["(due, id) > ($1, $2) AND id < 'd'", ["2024-02-29", "a"], "c"],
    ]),
  )("%s with %j finds %s", async (where, params, found) => {
    expect(await ids(where, params)).toBe(found);
  });

  test("a scale grows in place, and a query that was overtaken has the scale of its own watermark", async () => {
    const sql = "SELECT sum(price) AS sum FROM items";
    const earlier = await board.head();
    await query(sql);
    await board.change("mutate.update", { rows: [{ id: "d", price: "-0.000000000000000001" }] });
    const sum = "12345678901234567910.119999999999999999";
    expect(await board.query(sql)).toEqual({ rows: [{ sum }], loads: 0, updates: 1 });
    expect((await board.query(sql, earlier)).rows).toEqual([{ sum: "12345678901234567910.12" }]);
  });
});

describe.each([
  ["in memory", 5, false],
  ["in stored blocks", 400, true],
])("with rows %s", (_, count, flushes) => {
  const rename = (column, to) => ({ kind: "renameColumn", entity: "items", column, to });
  const move = (entity, to) => ({ kind: "renameEntity", entity, to });
  const retype = (column, to) => ({ kind: "retypeColumn", entity: "items", column, to });
  const changes = [
    [rename("a", `a much longer name, ${"é".repeat(200)}`)],
    [declare({ a: "text" })],
    [rename("b", "t"), rename("c", "b"), rename("t", "c")],
    [{ kind: "dropColumn", entity: "items", column: "b" }],
    [declare({ b: "text" })],
    [move("items", "t"), move("others", "items"), move("t", "others")],
    [declare({ price: { type: "decimal", default: "1.50" } })],
    [rename("a", "z"), retype("z", "text")],
    [retype("z", "integer")],
    [move("items", "t"), declare({ a: "integer" })],
    [{ kind: "dropEntity", entity: "items" }, move("others", "items")],
  ];

  test("SQL sees exactly the rows through renames, retypes and filled defaults, warm and cold", async () => {
    const board = new Board();
    const { model } = board;
    const expected = () => {
      const { columns } = model.entities.find(({ name }) => name === "items");
      return model
        .rows()
        .map((row) => ({ ...Object.fromEntries(columns.map(({ name }) => [name, null])), ...row }));
    };
    const seen = async (head?) => (await board.query("SELECT * FROM items ORDER BY id", head)).rows;
    for (const entity of ["items", "others"]) {
      const rowOf = (_, n) => ({ id: idOf(n), a: n, b: `b${n}`, c: `c of ${entity}`.repeat(20) });
      await board.change("mutate.insert", { entity, rows: Array.from({ length: count }, rowOf) });
    }
    for (const [turn, steps] of changes.entries()) {
      if (flushes) await board.flush();
      const earlier = { head: await board.head(), rows: expected() };
      expect(await seen()).toEqual(earlier.rows);
      await board.migrate(...steps);
      expect(await seen(), `after ${JSON.stringify(steps)}`).toEqual(expected());
      expect(await seen(earlier.head)).toEqual(earlier.rows);
      expect(await seen()).toEqual(expected());

      const { columns } = model.entities.find(({ name }) => name === "items");
      const valueFor = { text: `${turn}`, decimal: `${turn}.25`, number: turn, integer: turn };
      const row = Object.fromEntries(columns.map(({ name, type }) => [name, valueFor[type]]));
      await board.change("mutate.insert", { rows: [{ ...row, id: idOf(turn) }], onConflict: "replace" });
      const warm = await board.query("SELECT * FROM items ORDER BY id");
      expect(warm).toEqual({ rows: expected(), loads: 0, updates: 1 });
      if (flushes && turn % 2 === 0) await board.flush();
      board.engine.forget(board.log.name);
      expect(await seen()).toEqual(expected());
    }
    expect(board.seen.checkpoint > 0).toBe(flushes);
  });
});
