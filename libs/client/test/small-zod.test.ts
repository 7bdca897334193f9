import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";
import fc from "fast-check";
import { beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { scratchFolder } from "#harness/program";
import { exportLine } from "#protocol/board/export";
import * as procedures from "#protocol/board/procedures";
import * as rows from "#protocol/board/rows";
import { fits } from "#protocol/board/values";
import { smallZod } from "../../../scripts/bundle.mjs";
import { root } from "../../../scripts/project.mjs";

/** The same modules, as the browser's build has them. */
let small: typeof procedures & typeof rows & { fits: typeof fits; exportLine: typeof exportLine };
beforeAll(async () => {
  const outfile = join(scratchFolder(), "schemas.mjs");
  const contents = ["export", "procedures", "rows", "values"]
    .map((file) => `export * from "#protocol/board/${file}";`)
    .join("");
  await build({
    stdin: { contents, resolveDir: root },
    bundle: true,
    format: "esm",
    outfile,
    plugins: [smallZod],
  });
  small = await import(pathToFileURL(outfile).href);
});

const odd = fc.constantFrom<unknown>(
  ...[undefined, null, true, 0, -1, 1.5, 2 ** 53, Number.NaN, "", "a\n", [], [null], {}, { id: "" }],
  ...[255, 256, 257].flatMap((count) => ["x".repeat(count), "🙂".repeat(count)]),
);

/** Mostly what `schema` takes, with a fault here and there. */
function near(schema: z.ZodType): fc.Arbitrary<unknown> {
  return fc.oneof({ arbitrary: odd, weight: 1 }, { arbitrary: fitting(schema), weight: 30 });
}

function fitting(schema: z.ZodType): fc.Arbitrary<unknown> {
  const few = (item: z.ZodType) => fc.array(near(item), { maxLength: 2 });
  if (schema instanceof z.ZodObject) {
    const fields = Object.entries(schema.shape).map(([key, field]) => [key, near(field)]);
    const requiredKeys = Object.keys(schema.shape).filter((key) => !z.validate(schema.shape[key], undefined));
    const extra = fc.constantFrom({ extra: 1 }, ...Array(20).fill({}));
    return fc
      .tuple(fc.record(Object.fromEntries(fields), { requiredKeys }), extra)
      .map(([a, b]) => ({ ...a, ...b }));
  }
  if (schema instanceof z.ZodOptional || schema instanceof z.ZodDefault || schema instanceof z.ZodNullable)
    return fitting(schema.unwrap());
  if (schema instanceof z.ZodArray) return few(schema.element);
  if (schema instanceof z.ZodUnion) return fc.oneof(...schema.options.map(fitting));
  if (schema instanceof z.ZodEnum) return fc.constantFrom(...schema.options);
  if (schema instanceof z.ZodLiteral) return fc.constant(schema.value);
  const samples = [
    1,
    2,
    "a",
    "0".repeat(64),
    "2026-01-01T00:00:00Z",
    true,
    {},
    { id: "a" },
    { a: 1 },
    { a: "asc" },
    { a: "text" },
  ];
  return fc.constantFrom(...samples.filter((sample) => z.validate(schema, sample)));
}

const named = ({
  procedureInputs,
  procedureValues,
  change,
  boardError,
  boardList,
  exportLine,
}: typeof small) => ({
  ...Object.fromEntries(Object.entries(procedureInputs).map(([name, schema]) => [`${name}'s input`, schema])),
  ...Object.fromEntries(Object.entries(procedureValues).map(([name, schema]) => [`${name}'s value`, schema])),
  ...{ change, boardError, boardList, exportLine },
});

test.each(Object.entries(named({ ...procedures, ...rows, fits, exportLine })))(
  "a browser reads %s as zod does",
  (name, schema: z.ZodType) => {
    const verdicts = new Set();
    const property = fc.property(fc.oneof(odd, near(schema), near(schema)), (value) => {
      const [expected, found] = [schema, named(small)[name]].map((each) => each.safeParse(value));
      verdicts.add(expected.success);
      expect(found.data).toEqual(expected.data);
      expect(found.success).toBe(expected.success);
      // Inside a plain union, zod may name a part where this names the whole.
      const [path, ...paths] = [found, expected].flatMap(
        ({ error }) => error?.issues.map(({ path }) => path.join()) ?? [],
      );
      if (path !== undefined) expect(paths.some((each) => each.startsWith(path))).toBe(true);
    });
    fc.assert(property, { seed: 18, numRuns: 150 });
    expect(verdicts).toEqual(new Set([true, false]));
  },
);

test("a browser takes the same dates and times as zod", () => {
  const days = [
    "2024-02-29",
    "2023-02-29",
    "1900-02-29",
    "0000-02-29",
    "2024-04-31",
    "2024-13-01",
    "2024-1-1",
    "2024",
  ];
  const times = [
    "",
    "T23:59:59Z",
    "T24:00:00Z",
    "T10:00Z",
    "T10:00:00",
    "T10:00:00.5+05:30",
    "T10:00:00+0530",
    "T10:00:60Z",
  ];
  for (const text of days.flatMap((day) => times.map((time) => day + time))) {
    for (const type of ["date", "timestamp"] as const)
      expect([text, type, small.fits(text, type)]).toEqual([text, type, fits(text, type)]);
  }
});
