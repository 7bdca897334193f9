import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { succeed } from "#harness/succeed";
import { provide } from "../../infra/tools/provide.mjs";
import { root } from "../../scripts/project.mjs";

/** A page's blocks of code in one language, aimed at the cluster under test. */
export function examplesOf(page: string, language: string, url: string): string[] {
  const text = readFileSync(join(root, page), "utf8").replaceAll("http://127.0.0.1:8080", url);
  const blocks = Array.from(
    text.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\`$`, "gms")),
    ([, code]) => code,
  );
  expect(blocks.length).toBeGreaterThan(0);
  return blocks;
}

/** The lines that a program must print: the comment after each `console.log`. */
export function promisedBy(code: string): string[] {
  return Array.from(code.matchAll(/^ *console\.log\(.*\); \/\/ (.*)$/gm), ([, line]) => line);
}

/** Runs commands in a built clone, and returns what they printed. Fails at the first that fails. */
export async function runScript(script: string, clone: string, url: string): Promise<string> {
  const [curl, node, program] = [
    await provide("curl"),
    process.execPath,
    join(clone, "dist/lakefront.js"),
  ].map((path) => JSON.stringify(path));
  const functions = `curl() { command ${curl} --fail-with-body "$@"; }\nlakefront() { ${node} ${program} "$@"; }`;
  const printed = await succeed("bash", ["-ec", `${functions}\n${script}`], {
    cwd: clone,
    env: { ...process.env, LAKEFRONT_URL: url },
  });
  const errorsIn = (text: string) => text.match(/"status":"error"/g)?.length ?? 0;
  expect(errorsIn(printed), `only the errors that the page shows, in ${printed}`).toBe(errorsIn(script));
  return printed;
}
