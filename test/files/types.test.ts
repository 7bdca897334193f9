import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { DuckDb, sqlText } from "#files/duckdb";
import { scratchFolder } from "#harness/program";
import { read, readFile, valuesOf } from "./prepare.ts";

const csv = (cells: string[]) => `id,v\n${cells.map((cell, n) => `${n},"${cell}"\n`).join("")}`;
const long = "12345678901234567890.123456789012345678";

describe.each([
  ["by --type", (type) => [{ type: [`v=${type}`] }]],
  ["on the board", (type) => [{}, { columns: [{ name: "v", type }] }]],
])("a column that has its type %s", (why, given) => {
  test.each([
    [
      "decimal",
      ["19.90", "-0.10", long, "007", "1,250.50", "−5", ".5"],
      ["19.90", "-0.10", long, "007", "1250.50", "-5", "0.5"],
    ],
    ["decimal", ["1.250,50", "19,90", "3"], ["1250.50", "19.90", "3"]],
    [
      "decimal",
      ["1.5E+3", "1.50e-7", "12.345e1", "0e0", `0.5${"0".repeat(20)}`],
      ["1500", "0.000000150", "123.45", "0", `0.5${"0".repeat(17)}`],
    ],
    ["integer", ["3", "-4.0", "1,234,567", "9007199254740991"], [3, -4, 1234567, 2 ** 53 - 1]],
    ["float", ["3", "0.10000000000000001", "1e300", "-0.0"], [3, 0.1, 1e300, 0]],
    [
      "date",
      ["2024-02-29", "31/01/2024", "1 Feb 2024", "2024-03-01 00:00:00"],
      ["2024-02-29", "2024-01-31", "2024-02-01", "2024-03-01"],
    ],
  ])("reads %s from %j", async (type, cells, values) => {
    const { rows, declarations } = await read("t.csv", csv(cells), ...given(type));
    expect(rows.map(({ v }) => v)).toEqual(values);
    expect(declarations).toEqual(why === "by --type" ? [["v", type]] : []);
  });

  test.each([
    ["decimal", `${long}9`, "20 digits before the point and 18 after"],
    ["decimal", "1e20", "20 digits before the point"],
    ["decimal", "1e999999999", "20 digits before the point"],
    ["decimal", "$5", "--unit"],
    ["integer", "2.5", "a whole number"],
    ["integer", "9007199254740993", "a whole number"],
    ["float", "1e999", "correct it"],
    ["date", "45322", "a date such as"],
    ["date", "2024-02-30", "a date such as"],
    ["date", "2024-01-31 10:00", "a date such as"],
  ])("as %s stops at %s", async (type, cell, remedy) => {
    const reading = read("t.csv", csv([type === "date" ? "2024-01-31" : "1", cell]), ...given(type));
    await expect(reading).rejects.toThrow(`line 3: column "v" holds "${cell}", but is ${type} ${why}`);
    await expect(reading).rejects.toThrow(remedy);
  });

  test("stops where a decimal or a date could be two", async () => {
    await expect(read("t.csv", csv(["1,250"]), ...given("decimal"))).rejects.toThrow(
      "point for 1250, --decimal comma for 1.250",
    );
    await expect(read("t.csv", csv(["01/02/2024"]), ...given("date"))).rejects.toThrow(
      "--date-order dmy for 2024-02-01",
    );
  });

  test("takes a decimal from JSON's text and numbers, and from behind a unit", async () => {
    const json = await read(
      "t.json",
      `[{"v":"1.250"},{"v":0.1},{"v":${long}},{"v":1e-7}]`,
      ...given("decimal"),
    );
    expect(valuesOf(json.rows)).toEqual([{ v: "1.250" }, { v: "0.1" }, { v: long }, { v: "0.0000001" }]);
    expect(json.notes).toBe("");
    await expect(read("t.json", '[{"v":1},{"v":1.5}]', ...given("integer"))).rejects.toThrow(
      'record 2: column "v" holds 1.5',
    );
    await expect(read("t.json", '[{"v":1e-19}]', ...given("decimal"))).rejects.toThrow(
      'record 1: column "v" holds 1e-19',
    );
    const [flags, target] = given("decimal");
    expect((await read("t.csv", csv(["$1,250.50"]), { ...flags, unit: ["v=$"] }, target)).rows).toMatchObject(
      [{ v: "1250.50" }],
    );
  });

  test.each([
    ["decimal", `'${long}'::DECIMAL(38, 18)`, long],
    ["decimal", "0.50::DECIMAL(2, 2)", "0.50"],
    ["decimal", "1.250::DECIMAL(9, 3)", "1.250"],
    ["date", "DATE '0000-01-01'", "0000-01-01"],
    ["date", "TIMESTAMP '2024-01-31'", "2024-01-31"],
    ["integer", "7::UTINYINT", 7],
  ])("reads %s from Parquet's %s", async (type, value, v) => {
    const folder = scratchFolder();
    const file = join(folder, "t.parquet");
    await (await DuckDb.open(folder)).all(`COPY (SELECT ${value} AS v) TO ${sqlText(file)}`);
    expect(valuesOf((await readFile(file, ...given(type))).rows)).toEqual([{ v }]);
  });
});

describe("an entity with rules", () => {
  const columns = [
    { name: "title", type: "text", required: true },
    { name: "state", type: "text", required: true, default: "open" },
    { name: "size", type: "integer", default: 1 },
  ];
  const into = (content: string) => read("t.csv", content, {}, { columns, strict: true });

  test("an empty cell takes a default only where the column is required", async () => {
    expect((await into("id,title,state,size,spare\na,A,,,\n")).rows).toEqual([
      { id: "a", title: "A", size: null },
    ]);
  });

  test.each([
    ["id,title,sise\na,A,\nb,B,2\n", 'line 3: the entity is strict and has no column "sise"'],
    ["id,title\na,A\nb,\n", 'line 3: the row has no value for column "title", which is required'],
    ["id,size\na,1\n", 'line 2: the row has no value for column "title"'],
  ])("%j stops before anything is written", (content, message) =>
    expect(into(content)).rejects.toThrow(message),
  );
});
