import { strToU8, zipSync } from "fflate";
import { expect, onTestFinished, test, vi } from "vitest";
import { workbookBytesMax } from "#files/read/workbook";
import { read, valuesOf } from "./prepare.ts";

const relations = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
const links = (...targets: string[][]) =>
  `<Relationships>${targets.map(([type, target], n) => `<Relationship Id="r${n}" Type="${relations}/${type}" Target="${target}"/>`).join("")}</Relationships>`;

/** Number formats, as a built-in id or a pattern. A cell's style is its format's index. */
const formats = {
  general: 0,
  date: 14,
  dateTime: 22,
  time: 21,
  duration: 46,
  percent: 9,
  zip: "00000",
  own: "d\\ mmm\\ yyyy",
};
const styled = (format: keyof typeof formats, value: number) => ({
  xml: `s="${Object.keys(formats).indexOf(format)}"><v>${value}</v>`,
});

/** A sheet's `rows` hold plain values, or the `xml` of a cell from its attributes on. */
function workbook(
  sheets: { name?: string; state?: string; rows: unknown[][]; after?: string }[],
  properties = "",
) {
  const strings: string[] = [];
  const content = (cell) => {
    if (typeof cell === "string") return `t="s"><v>${strings.push(cell) - 1}</v>`;
    return cell.xml ?? `t="${typeof cell === "boolean" ? "b" : "n"}"><v>${Number(cell)}</v>`;
  };
  const rowXml = (cells: unknown[], row: number) =>
    `<row r="${row + 1}">${cells.map((cell, n) => (cell === null ? "" : `<c r="${"ABCDEFGHIJ"[n]}${row + 1}" ${content(cell)}</c>`)).join("")}</row>`;
  const all = Object.values(formats);
  const parts = {
    ...Object.fromEntries(
      sheets.map(({ rows, after = "" }, n) => [
        `xl/sheet${n}.xml`,
        `<worksheet><sheetData>${rows.map(rowXml).join("")}</sheetData>${after}</worksheet>`,
      ]),
    ),
    "_rels/.rels": links(["officeDocument", "xl/workbook.xml"]),
    "xl/_rels/workbook.xml.rels": links(
      ...sheets.map((_, n) => ["worksheet", `sheet${n}.xml`]),
      ["styles", "styles.xml"],
      ["sharedStrings", "strings.xml"],
    ),
    "xl/workbook.xml": `<workbook xmlns:r="${relations}"><workbookPr ${properties}/><sheets>${sheets.map(({ name = "Data", state = "visible" }, n) => `<sheet name="${name}" state="${state}" sheetId="${n + 1}" r:id="r${n}"/>`).join("")}</sheets></workbook>`,
    "xl/strings.xml": `<sst>${strings.map((text) => `<si><t xml:space="preserve">${text}</t></si>`).join("")}</sst>`,
    "xl/styles.xml": `<styleSheet><numFmts>${all.map((code, n) => (typeof code === "string" ? `<numFmt numFmtId="${200 + n}" formatCode="${code}"/>` : "")).join("")}</numFmts><cellXfs>${all.map((code, n) => `<xf numFmtId="${typeof code === "string" ? 200 + n : code}" applyNumberFormat="1"/>`).join("")}</cellXfs></styleSheet>`,
  };
  return zipSync(Object.fromEntries(Object.entries(parts).map(([name, xml]) => [name, strToU8(xml)])), {
    level: 1,
  });
}

const column = (cells: unknown[], properties?: string) =>
  workbook([{ rows: [["id", "v"], ...cells.map((cell, n) => [n + 1, cell])] }], properties);

test("a sheet's cells keep their types, under a title and beside an empty column", async () => {
  const rows = [
    [null, "Orders"],
    [],
    [null, "id", "customer", "amount", "day", "paid"],
    [null, "A1", " Zoë &amp; '=Bo ", 1250.5, styled("date", 45322), true],
    [null, 7, "Cy", 1.234, null, false],
  ];
  expect(await read("t.xlsx", workbook([{ rows }]))).toMatchObject({
    rows: [
      { id: "A1", customer: " Zoë & '=Bo ", amount: 1250.5, day: "2024-01-31", paid: true },
      { id: "7", customer: "Cy", amount: 1.234, paid: false },
    ],
    notes: expect.stringMatching(/^row 3 is taken as the header.*$/),
  });
});

test.each([
  ["a date in a format of its own", styled("own", 45322), "2024-01-31"],
  ["a date and time", styled("dateTime", 45322.5625), "2024-01-31T13:30:00"],
  ["a time that the format hides", styled("date", 45322.25), "2024-01-31T06:00:00"],
  ["a time just short of midnight", styled("dateTime", 45322.9999999999), "2024-02-01T00:00:00"],
  ["milliseconds", styled("dateTime", 45322 + 1.25 / 86400), "2024-01-31T00:00:01.250"],
  ["a day before the leap day that 1900 never had", styled("date", 59), "1900-02-28"],
  ["a time of day", styled("time", 0.75), "18:00:00"],
  ["a duration", styled("duration", 1.5), "36:00:00"],
  ["a percentage", styled("percent", 0.15), 0.15],
  ["a date in ISO 8601", { xml: 't="d" s="1"><v>2024-01-31</v>' }, "2024-01-31"],
  ["text in several styles", { xml: 't="inlineStr"><is><r><t>a</t></r><r><t>b_x000D_</t></r></is>' }, "ab\r"],
  ["a date of the 1904 epoch", styled("date", 43860), "2024-01-31", 'date1904="1"'],
  [
    "a date of the 1904 epoch as LibreOffice marks it",
    styled("date", 43860),
    "2024-01-31",
    'date1904="true"',
  ],
])("%s is read in any time zone", async (_, cell, v, properties = "") => {
  vi.stubEnv("TZ", "America/New_York");
  onTestFinished(() => void vi.unstubAllEnvs());
  expect(await read("t.xlsx", column([cell], properties))).toMatchObject({
    rows: [{ id: "1", v }],
    notes: "",
  });
});

test.each([
  ["a formula", [{ xml: "><f>1+2</f><v>3</v>" }], [3], "formulas, such as that of B2, give the result"],
  ["an error", [1, { xml: 't="e"><v>#DIV/0!</v>' }], ["1", "#DIV/0!"], "cell B3 holds the error #DIV/0!"],
  ["numbers stored as text", ["12", "13"], ["12", "13"], "add --type v=number"],
  ["one number stored as text", [12, "13"], ["12", "13"], "add --type v=number"],
  ["dates stored as text", ["31/01/2024"], ["2024-01-31"], 'which is read as "2024-01-31"'],
  ["a postal code", [styled("zip", 501)], ["00501"], "kept as text, digit for digit"],
  ["a negative date", [styled("date", -1)], [-1], "has the format of a date but is none"],
])("a column with %s has a note", async (_, cells, values, note) => {
  const { rows, notes } = await read("t.xlsx", column(cells));
  expect(rows.map(({ v }) => v)).toEqual(values);
  expect(notes).toContain(note);
});

test("a decimal has the digits that a sheet shows, and a date is its day", async () => {
  const prices = await read("t.xlsx", column([19.9, 0.1 + 0.2, "1250.50"]), { type: ["v=decimal"] });
  expect(prices.rows.map(({ v }) => v)).toEqual(["19.9", "0.3", "1250.50"]);
  expect(prices.notes).toContain('row 3: column "v" holds 0.30000000000000004, which is read as 0.3');
  const days = await read("t.xlsx", column([styled("date", 45322), styled("dateTime", 45323)]), {
    type: ["v=date"],
  });
  expect(days.rows.map(({ v }) => v)).toEqual(["2024-01-31", "2024-02-01"]);
});

test("flags read errors as no value, text as numbers, and dates as timestamps", async () => {
  const numbers = column([1, "2", { xml: 't="e"><v>#N/A</v>' }]);
  const { rows } = await read("t.xlsx", numbers, { null: ["#N/A"], type: ["v=number"] });
  expect(valuesOf(rows)).toEqual([{ v: 1 }, { v: 2 }, {}]);
  const times = await read("t.xlsx", column([styled("dateTime", 45322.5)]), { type: ["v=timestamp"] });
  expect(times.rows[0].v).toBe("2024-01-31T12:00:00Z");
});

test("merged and hidden cells are read as they are stored, with a note", async () => {
  const after =
    '<cols><col min="2" max="2" hidden="1"/></cols><mergeCells><mergeCell ref="B2:B3"/></mergeCells>';
  const { rows, notes } = await read("t.xlsx", workbook([{ rows: [["id", "v"], ["a", "x"], ["b"]], after }]));
  expect(rows).toEqual([{ id: "a", v: "x" }, { id: "b" }]);
  expect(notes).toMatch(/merged cells, such as B2:B3.*\n.*hidden rows and columns are imported/);
});

test("one visible sheet is read, and among several --sheet must choose", async () => {
  const sheet = (name: string, state?: string) => ({ name, state, rows: [["id"], [name]] });
  const one = workbook([sheet("Old", "hidden"), { name: "Empty", rows: [] }, sheet("New")]);
  expect(await read("t.xlsx", one)).toMatchObject({
    rows: [{ id: "New" }],
    notes: expect.stringContaining('hidden sheets are left out: "Old"'),
  });
  expect((await read("t.xlsx", one, { sheet: "old" })).rows).toEqual([{ id: "Old" }]);
  const two = workbook([sheet("A"), sheet("B")]);
  await expect(read("t.xlsx", two)).rejects.toThrow('it has the sheets "A", "B"; choose one with --sheet');
  await expect(read("t.xlsx", two, { sheet: "C" })).rejects.toThrow(
    '--sheet names "C", but the sheets are "A", "B"',
  );
});

test.each([
  [
    "a formula with no result",
    () => column([{ xml: "><f>1+2</f><v></v>" }]),
    "B2 has a formula whose result was never saved",
  ],
  ["a number too long for a sheet", () => column([{ xml: "><v>12345678901234567</v>" }]), "B2 holds about"],
  ["a row past the limit", () => column(["x".repeat(4_200_000)]), "row 2: the row is past the limit"],
  [
    "a total",
    () =>
      workbook([
        {
          rows: [
            ["id", "n"],
            ["a", 1],
            ["Total", 1],
          ],
        },
      ]),
    "--footer-rows 1",
  ],
  [
    "no header",
    () =>
      workbook([
        {
          rows: [
            ["a", 1],
            ["b", 2],
          ],
        },
      ]),
    "row 1 should be the header",
  ],
  ["CSV inside", () => "id,v\na,1\n", "cannot be read as a workbook"],
  ["its end cut off", () => column([1]).slice(0, -40), "cannot be read as a workbook"],
  ["nothing in it", () => "", "it is empty"],
])("a workbook with %s is refused", async (_, content, message) => {
  await expect(read("t.xlsx", content())).rejects.toThrow(message);
});

test("an archive is not unpacked past the limit, nor past the size that it states", async () => {
  const archive = Buffer.from(column(["x".repeat(workbookBytesMax)]));
  const sizeAt = archive.lastIndexOf("xl/strings.xml") - 22;
  await expect(read("t.xlsx", archive)).rejects.toThrow(`past the limit of ${workbookBytesMax} bytes`);
  archive.writeUInt32LE(1000, sizeAt);
  await expect(read("t.xlsx", archive)).rejects.toThrow("cannot be read as a workbook");
});
