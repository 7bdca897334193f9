import fc from "fast-check";
import { expect, test } from "vitest";
import { parseStrictJson } from "../src/json.ts";
import { JsonText } from "../src/json-text.ts";
import { layoutOf, parseLargeJson, pieceBytes } from "../src/large-json.ts";
import { stringify } from "../src/stringify.ts";
import { finish } from "../src/task.ts";

const scrutiny = {
  parse(piece, depth) {
    const parsed = parseStrictJson(piece, { depthMax: 20 - depth });
    if (parsed.ok) return parsed.value;
    throw new SyntaxError(parsed.problem);
  },
  count() {},
  hold() {},
};
const layout = { fields: { rows: { items: { fields: {}, others: "text" } } }, others: "text" } as const;
const parse = (text: string | Buffer) => finish(parseLargeJson(Buffer.from(text), layout, scrutiny));
const gap = " ".repeat(pieceBytes);

function sorted(value): string {
  if (Array.isArray(value)) return `[${value.map(sorted)}]`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const names = Object.keys(value).sort();
  return `{${names.map((name) => `${JSON.stringify(name)}:${sorted(value[name])}`)}}`;
}

const name = fc.oneof(
  fc.constantFrom("__proto__", "1", "10", "2", '"', "\\", "]", ","),
  fc.string({ unit: "grapheme" }),
);
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.oneof(fc.integer(), fc.boolean(), fc.constant(null), name),
    name.map((text) => `${text}語`.repeat(3000)),
    fc.array(tie("value"), { maxLength: 5 }),
    fc.array(fc.tuple(name, tie("value")), { maxLength: 5 }).map(Object.fromEntries),
  ),
}));
const row = fc.array(fc.tuple(name, value), { maxLength: 4 }).map(Object.fromEntries);
const document = fc.record({ rows: fc.array(row, { maxLength: 4 }), meta: value });

test("wherever it is cut into pieces, a document has the value and the sorted text that it has whole", () => {
  const property = fc.property(document, fc.constantFrom("", "\t"), (given, indent) => {
    const parsed = parse(JSON.stringify(given, null, indent));
    expect(finish(stringify(parsed, true))).toBe(sorted(given));
    const stored = finish(stringify(parsed));
    expect(sorted(JSON.parse(stored))).toBe(sorted(given));
    const readBack = finish(parseLargeJson(Buffer.from(stored), layout));
    expect(sorted(JSON.parse(finish(stringify(readBack))))).toBe(sorted(given));
  });
  fc.assert(property, { seed: 1207, numRuns: 150 });
});

test("damage is refused in pieces exactly when it is refused whole", () => {
  const intact = `{"rows":[{"id":"a","j":[1,{"b":[]},"c"]},{}],"meta":{"k":{"x":1},"l":null}}`;
  const damage = fc.tuple(fc.nat(intact.length), fc.nat(1), fc.constantFrom(...'{}[],:"\\1 '.split(""), ""));
  const property = fc.property(damage, fc.nat(intact.length), ([at, removed, put], spaceAt) => {
    const damaged = intact.slice(0, at) + put + intact.slice(at + removed);
    const text = damaged.slice(0, spaceAt) + gap + damaged.slice(spaceAt);
    if (parseStrictJson(text, { depthMax: 20 }).ok) parse(text);
    else expect(() => parse(text)).toThrow(SyntaxError);
  });
  fc.assert(property, { seed: 1208, numRuns: 1500 });
});

test.each([
  ["a key that comes again in another piece", `{"meta":{"a":1,${gap}"b":2,"a":3}}`, /"a" appears twice/],
  [
    "nesting that only the pieces together reach",
    `{"meta":${`[${gap}`.repeat(20)}${"]".repeat(20)}}`,
    /nested/,
  ],
  ["bytes that are not UTF-8", Buffer.from(`{"meta":[${gap}"\xff"]}`, "latin1"), /UTF-8/],
  ["a byte order mark after the start", `{"meta":[${gap}\ufeff1]}`, /not valid JSON/],
])("%s is refused", (_what, text, problem) => {
  expect(() => parse(text)).toThrow(problem);
});

test("a byte order mark at the start is passed over", () => {
  expect(parse(`\ufeff{"meta":${gap}1}`)).toEqual({ meta: 1 });
});

test("the keys of an object of many pieces are sorted as one", () => {
  const meta = Object.fromEntries(Array.from({ length: 20_000 }, (_, n) => [`k${(n * 7919) % 20_000}`, n]));
  const parsed = parse(JSON.stringify({ meta }));
  expect(parsed.meta).toBeInstanceOf(JsonText);
  expect(parsed.meta.sorted).toBe(sorted(meta));
  expect(parsed.meta.text).toBe(JSON.stringify(meta));
});

test("a union that would make text of one option's structure has no layout", () => {
  const option = (field) => ({ type: "object", properties: { field }, additionalProperties: false });
  expect(() => layoutOf({ oneOf: [option({}), option({ type: "array", items: {} })] })).toThrow(/union/);
});

test.each([
  ["99999999999999.99", false],
  ["0.1234567890123456789", false],
  ["1.00000000000000001", false],
  ["123456789012345678901234e5", false],
  ["1.2345e-323", false],
  ["99999999999999.98", true],
  ["0.10000000000000001", true],
  ["0.1000000000000000055511151231257827", true],
  ["0.10000000000000000000", true],
  ["0.30000000000000004", true],
  ["5.684341886080802e-14", true],
  ["2.9802322387695312e-8", true],
  ["5e-324", true],
  ["1.7976931348623157e308", true],
])("whether %s has only digits that its double gives back: %s", (literal, isKept) => {
  expect(parseStrictJson(literal, { depthMax: 1 })).toMatchObject(
    isKept ? { ok: true } : { ok: false, problem: expect.stringContaining("would be rounded") },
  );
});

test("any double is taken as JavaScript and as C would print it", () => {
  const property = fc.property(fc.double({ min: -1e15, max: 1e15, noNaN: true }), (number) =>
    [String(number), number.toPrecision(17)].every((text) => parseStrictJson(text, { depthMax: 1 }).ok),
  );
  fc.assert(property, { seed: 1209, numRuns: 3000 });
});

test("a value has the same text whether it is written in one step or in many", () => {
  for (let length = 0; length < 80; length++) {
    const given = { z: Array.from({ length }, (_, n) => (n % 9 ? n : { b: [n], a: '"' })), a: null };
    expect(finish(stringify({ ...given, absent: undefined }))).toBe(JSON.stringify(given));
    expect(finish(stringify({ ...given, absent: undefined }, true))).toBe(sorted(given));
  }
  const stepsOf = (length) => [...stringify(Array.from({ length }, () => ({})))].length;
  expect([stepsOf(10), stepsOf(1000)]).toEqual([0, 1000]);
});

test("what JSON has no word for is written as JSON.stringify writes it", () => {
  const value = {
    gone: undefined,
    list: [undefined, Number.NaN, -0, [], {}],
    max: Infinity,
    '"': null,
    "": true,
  };
  expect(finish(stringify(value))).toBe(JSON.stringify(value));
});
