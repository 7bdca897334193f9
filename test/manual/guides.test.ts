import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { transform } from "esbuild";
import { expect, test } from "vitest";
import { succeed } from "#harness/succeed";
import { root } from "../../scripts/project.mjs";
import { examplesOf, promisedBy } from "./pages.ts";

test.each(["modelling", "new-code", "erasure", "alerts"])(
  "the program of docs/%s.md prints what it says",
  async (page) => {
    const [example] = examplesOf(`docs/${page}.md`, "ts", "");
    const promised = promisedBy(example);
    const file = join(process.env.LAKEFRONT_TEST_DIST, `guide-${page}.mjs`);
    const { code } = await transform(example.replace(/"lakefront\/(\w+)"/g, '"./$1.js"'), { loader: "ts" });
    writeFileSync(file, code);
    const printed = await succeed(process.execPath, [file], { env: { ...process.env, FORCE_COLOR: "0" } });
    expect(printed.trim().split("\n")).toEqual(promised);
  },
  60_000,
);

test("docs/alerts.md has a section for each alert rule, with its severity and its delay", () => {
  const read = (path: string) => readFileSync(join(root, path), "utf8");
  const rules = read("infra/prometheus/alerts.yaml")
    .split("- alert: ")
    .slice(1)
    .map((rule) => {
      const delay = /^ +for: (\w+)$/m.exec(rule)?.[1];
      return [
        rule.split("\n")[0],
        `${/severity: (\w+)/.exec(rule)[1]}, ${delay ? `after ${delay}` : "at once"}`,
      ];
    });
  const sections = read("docs/alerts.md")
    .split(/^## /m)
    .slice(1)
    .map((section) => [section.split("\n")[0], /^\*\*(.*?)\.\*\* \S/m.exec(section)?.[1].toLowerCase()]);
  expect(rules.length).toBeGreaterThan(0);
  expect(sections).toEqual(rules);
});
