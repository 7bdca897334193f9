import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Program, scratchFolder } from "#harness/program";
import { root } from "../../scripts/project.mjs";
import { examplesOf } from "./pages.ts";

/** Each item lists the pages whose TypeScript, in order, is one whole program. */
const programs = [
  ["alerts"],
  ["choosing-a-journal"],
  ["erasure"],
  ["modelling"],
  ["new-code"],
  ["permissions"],
  ["testing"],
  ["upgrading"],
  ["workflows", "workflow-reference"],
];

test("the programs of the guides pass a strict type check", async () => {
  const project = scratchFolder();
  const files = programs.map((pages) => {
    const file = join(project, `${pages[0]}.mts`);
    writeFileSync(file, pages.flatMap((page) => examplesOf(`docs/${page}.md`, "ts", "")).join(""));
    return file;
  });
  const compilerOptions = {
    typeRoots: [join(root, "node_modules/@types")],
    paths: {
      "lakefront/client": [join(root, "libs/client/src/node.ts")],
      "lakefront/worker": [join(root, "libs/worker/src/index.ts")],
      "lakefront/testing": [join(root, "apps/testing/src/api.ts")],
    },
  };
  const config = { extends: join(root, "tsconfig.json"), compilerOptions, include: [], files };
  writeFileSync(join(project, "tsconfig.json"), JSON.stringify(config));
  const check = new Program(join(root, "node_modules/.bin/tsc"), ["-p", project]);
  const status = await check.exited;
  expect(check.output).toBe("");
  expect(status).toBe(0);
}, 120_000);
