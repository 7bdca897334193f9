import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";

const root = join(import.meta.dirname, "../..");
const guides = readdirSync(join(root, "docs")).filter((file) => file.endsWith(".md"));
const prose = (path: string) => readFileSync(path, "utf8").replace(/^```.*?^```$/gms, "");

function anchorsOf(path: string) {
  return Array.from(prose(path).matchAll(/^#+ (.*)$/gm), ([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
}

test.each(["README.md", ...guides.map((file) => `docs/${file}`)])(
  "every link in %s leads somewhere",
  (page) => {
    const from = join(root, page);
    const broken = [...prose(from).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].filter(
      ([, file, anchor]) => {
        const target = file ? join(dirname(from), file) : from;
        return !existsSync(target) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
      },
    );
    expect(broken.map(([link]) => link)).toEqual([]);
  },
);

test("the index leads to every page of the manual", () => {
  const index = prose(join(root, "docs/README.md"));
  expect(guides.filter((file) => file !== "README.md" && !index.includes(`(${file})`))).toEqual([]);
});

test("every source file that the architecture names is there", () => {
  const named = [...readFileSync(join(root, "docs/architecture.md"), "utf8").matchAll(/`([\w/-]+\.ts)`/g)];
  const placesOf = (name) => [
    name,
    ...["apps", "libs"].map((group) => join(group, name.replace("/", "/src/"))),
  ];
  expect(named.length).toBeGreaterThan(40);
  expect(
    named
      .map(([, name]) => name)
      .filter((name) => !placesOf(name).some((path) => existsSync(join(root, path)))),
  ).toEqual([]);
});
