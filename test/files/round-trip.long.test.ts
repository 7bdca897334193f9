import { join } from "node:path";
import fc from "fast-check";
import { beforeAll, expect, test } from "vitest";
import { findJsonLoss } from "#client/exact-json";
import { type Client, connect } from "#client/node";
import { isNeverInferred } from "#files/cells";
import { exportFiles } from "#files/export/download";
import { exportFormats } from "#files/formats";
import { startCluster } from "#harness/cluster";
import { scratchFolder } from "#harness/program";
import { decimalPattern, unitsOf } from "#protocol/board/decimal";
import { foldName, name as nameRule } from "#protocol/board/rows";
import { readFile } from "./prepare.ts";

let client: Client;
let boards = 0;

beforeAll(async () => {
  client = connect({ url: (await startCluster({ nodes: 1 })).url });
});

/** Whatever a reader of files might take for something else. */
const awkward = [
  ...[..." \t\r\n\0\"',;|#=+-@\\é😀\ufeff\u00a0\u2028\u202e"],
  ...[
    "",
    "total",
    "Sum:",
    "```",
    "sep=;",
    "# a",
    " pad ",
    "column2",
    "__proto__",
    "null",
    "NaN",
    "TRUE",
    "kg",
  ],
  ...[
    "1",
    "1.10",
    "007",
    "12E3",
    "1,234",
    "2024",
    "$9",
    "99999999999999.99",
    "[1]",
    "{}",
    "1/2/2024",
    "18/10/2022",
    "2024-01-31",
  ],
];
const text = fc.oneof(
  fc.constantFrom(...awkward),
  fc.array(fc.constantFrom(...awkward), { maxLength: 3 }).map((parts) => parts.join("")),
  fc.string({ unit: "binary", maxLength: 4 }),
);
const number = fc
  .oneof(fc.integer(), fc.maxSafeInteger(), fc.double(), fc.constantFrom(1.234, 2024, 1e21))
  .filter((value) => !findJsonLoss(value) && !Object.is(value, -0));
const scalar = fc.oneof(text, number, fc.boolean());
const values = {
  text,
  number,
  integer: fc.oneof(fc.integer(), fc.maxSafeInteger()),
  float: number,
  decimal: fc.oneof(fc.stringMatching(decimalPattern), fc.constantFrom("1.234", "-19.90", "2024")),
  date: fc
    .date({ min: new Date("0000-01-01"), max: new Date("9999-12-31"), noInvalidDate: true })
    .map((date) => date.toISOString().slice(0, 10)),
  boolean: fc.boolean(),
  json: fc.oneof(
    scalar,
    fc.array(fc.option(scalar), { maxLength: 2 }),
    fc.dictionary(text, scalar, { maxKeys: 2, noNullPrototype: true }),
  ),
  timestamp: fc
    .tuple(
      fc.date({ min: new Date("0001-01-02"), max: new Date("9999-12-30"), noInvalidDate: true }),
      fc.constantFrom("Z", "+05:30", "-00:00"),
    )
    .map(([date, zone]) => date.toISOString().replace(".000", "").replace("Z", zone)),
};
const name = text.filter((one) => nameRule.safeParse(one).success && !["id", "_seq"].includes(foldName(one)));
const entities = fc
  .uniqueArray(fc.tuple(name, fc.constantFrom(...Object.keys(values))), {
    selector: ([one]) => foldName(one),
    maxLength: 5,
  })
  .chain((columns) => {
    const cells = columns.map(([, type]) => fc.option(values[type], { freq: 4 }));
    const row = fc
      .tuple(
        text.filter((id) => id !== ""),
        ...cells,
      )
      .map(([id, ...rest]) =>
        Object.fromEntries([
          ["id", id],
          ...columns.map(([one], n) => [one, rest[n]]).filter(([, value]) => value !== null),
        ]),
      );
    return fc.tuple(
      fc.constant(columns),
      fc.uniqueArray(row, { selector: ({ id }) => id, minLength: 1, maxLength: 4 }),
    );
  });

async function expectSameRows(format, columns, rows) {
  const board = client.board(`b${boards++}`);
  if (columns.length > 0) {
    const declared = await board.changeSchema([{ kind: "declare", columns: Object.fromEntries(columns) }]);
    expect(declared).toMatchObject({ outcome: "accepted" });
  }
  expect(await board.insert(rows)).toMatchObject({ outcome: "accepted" });
  const file = join(scratchFolder(), `out.${format}`);
  const [{ types }] = await exportFiles(board, { file, format, entity: "items", all: false }, () =>
    scratchFolder(),
  );
  const imported = await readFile(file, { type: types });

  // Parquet keeps a timestamp's instant and a decimal's value, and not how either was written.
  const meanings = format === "parquet" ? { timestamp: Date.parse, decimal: unitsOf } : {};
  const meaningOf = (one, value) => meanings[new Map(columns).get(one)]?.(value) ?? value;
  const comparable = (some) =>
    new Map(
      some.map((row) => [
        row.id,
        new Map(Object.entries(row).map(([one, value]) => [one, meaningOf(one, value)])),
      ]),
    );
  const isFilled = ([one]) => rows.some((row) => Object.hasOwn(row, one));
  const declared = columns.filter(([, type]) => isNeverInferred(type)).filter(isFilled);
  expect(imported.declarations).toEqual(expect.arrayContaining(declared));
  expect(imported.rows).toHaveLength(rows.length);
  expect(comparable(imported.rows)).toEqual(comparable(rows));
}

// For a longer search: SEED=2 RUNS=1000 npx vitest run test/files/round-trip
test.each(exportFormats)("an export as %s imports as the same rows, for any names and values", (format) =>
  fc.assert(
    fc.asyncProperty(entities, ([columns, rows]) => expectSameRows(format, columns, rows)),
    { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 25) },
  ),
);

test.each(["csv", "tsv"])("a padded name, a last id `total` and a blank id survive %s", (format) =>
  expectSameRows(
    format,
    [[" pad ", "number"]],
    [{ id: " " }, { id: "# a", " pad ": 1 }, { id: "total", " pad ": 2 }],
  ),
);
