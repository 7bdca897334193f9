import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { ask, entity, snapshotOf, startEngine } from "./fixtures.ts";

const MiB = 2 ** 20;

test("13 MB of rows over a thousand columns take little more in the engine", async () => {
  const engine = startEngine({ sqlBoardBytesMax: 32 * MiB, queryMemoryBytesMax: 128 * MiB });
  const rows = Array.from({ length: 300_000 }, (_, n) => ({ id: `row-${n}`, [`c${n % 1000}`]: n }));
  const wide = entity(rows);
  expect(wide.bytes).toBeGreaterThan(11e6);
  const answer = async (sql) => {
    const value = await ask(engine, "wide", snapshotOf({ t: wide }), sql);
    return value.rows ?? value;
  };
  expect(await answer("SELECT count(c7) AS n, max(c998) AS top FROM t")).toEqual([{ n: 300, top: 299_998 }]);
  const [row] = await answer("FROM t WHERE id = 'row-1005'");
  expect(Object.keys(row)).toHaveLength(1002);
  expect(Object.entries(row).filter(([, value]) => value !== null)).toEqual([
    ["id", "row-1005"],
    ["c5", 1005],
    ["_seq", 1],
  ]);
  expect(engine.stats()).toMatchObject({ sqlLoads: 1, sqlReruns: 0 });
  if (process.platform !== "linux") return;
  const peak = /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${engine.childPids()[0]}/status`, "latin1"))[1];
  expect(Number(peak) * 1024).toBeLessThan(400 * MiB);
});

const declared = [
  { name: "at", type: "timestamp" as const },
  { name: "data", type: "json" as const },
  ...Array.from({ length: 300 }, (_, n) => ({ name: `empty${n}`, type: "text" as const })),
];
const rows = [
  {
    id: "a",
    price: 9,
    fields: 'é"\\\n',
    ok: true,
    at: "2024-02-29T10:20+02:00",
    data: { k: 9.4, l: [null] },
  },
  { id: "b", price: 10, fields: "10", ok: false, at: "2024-03-01T00:00:00.123456Z", data: "text" },
  { id: "c", price: Number.MAX_SAFE_INTEGER, fields: "", "it's/~": 1e21, data: 7, value: 0.1 + 0.2 },
];
const filler = Array.from({ length: 4000 }, (_, n) => ({ id: `z${n}` }));
const questions = [
  ["FROM few ORDER BY id"],
  ["DESCRIBE FROM few"],
  ["SELECT id FROM few WHERE price > '9.5' AND data IS NOT NULL ORDER BY id"],
  ["SELECT id FROM few WHERE (price, id) > ($1, 'a') ORDER BY id", ["8.5"]],
  ["SELECT id, data.k > 9, data->>'$.l', price::VARCHAR, price // 2, ghost FROM few ORDER BY id"],
  ['SELECT id FROM few WHERE "at" > $1 AND NOT ok', ["2024-02-29"]],
  ["SELECT a.id, b.id FROM few a JOIN few b ON a.price < b.price - 0.25 ORDER BY ALL"],
  ["SELECT price, sum(value), count(fields) FROM t WHERE price IS NOT NULL GROUP BY ALL ORDER BY ALL"],
] as const;

test("a query cannot tell a sparse table from a dense one, as its rows and columns change", async () => {
  const engine = startEngine();
  const fractional = { name: "price", type: "number" as const, fractional: true as const };
  const versions = [
    [rows, { name: "price", type: "number" as const }],
    [[...rows.slice(1), { ...rows[0], price: 9.5, added: "x" }], fractional],
    [[...rows.slice(1), { ...rows[0], added: "y" }], fractional],
  ] as const;
  const known = entity(rows).columns.filter(({ name }) => !["at", "data", "price"].includes(name));
  for (const [held, price] of versions) {
    const columns = [price, ...known, ...declared];
    const dense = snapshotOf({ t: entity([...held], columns) });
    const sparse = snapshotOf({ t: entity([...held, ...filler], columns) });
    for (const [question, params] of questions) {
      const sql = question.replaceAll("few", "(FROM t WHERE id < 'z')");
      const expected = await ask(engine, "dense", dense, sql, { params });
      expect(expected.rows?.length ?? expected, sql).toBeGreaterThan(0);
      expect(await ask(engine, "sparse", sparse, sql, { params }), sql).toEqual(expected);
    }
    const plan = await ask(engine, "sparse", sparse, "EXPLAIN (FORMAT JSON) SELECT max(ok) FROM t");
    expect(JSON.stringify(plan.rows)).toContain("fields");
  }
  expect(engine.stats()).toMatchObject({ sqlLoads: 2, sqlReruns: 0 });
});
