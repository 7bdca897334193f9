import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Program, scratchFolder } from "#harness/program";

const installer = join(import.meta.dirname, "../../infra/tools/install.mjs");

/** A machine whose PATH holds only these shell scripts. */
function machineWith(scripts: Record<string, string>) {
  const path = scratchFolder();
  const tools = join(scratchFolder(), "it's tools");
  mkdirSync(tools);
  for (const [name, body] of Object.entries(scripts)) {
    writeFileSync(join(path, name), `#!/bin/sh\n${body}\n`, { mode: 0o755 });
  }
  async function install(env = {}) {
    const options = { env: { PATH: path, LAKEFRONT_TEST_TOOLS: tools, ...env } };
    const program = new Program(process.execPath, [installer, "redis-server"], options);
    return { code: await program.exited, output: program.output };
  }
  return { install, launcher: join(tools, "bin/redis-server") };
}

const micromamba = `/bin/mkdir -p "$5/bin"
printf '#!/bin/sh\\necho v=8.0.0\\n' > "$5/bin/redis-server"
/bin/chmod +x "$5/bin/redis-server"`;

test("a program on PATH is used as it is", async () => {
  const { install, launcher } = machineWith({ "redis-server": "echo v=7.0.15", micromamba });
  expect(await install()).toEqual({ code: 0, output: "" });
  expect(existsSync(launcher)).toBe(false);
});

test.each([
  ["too old", "echo v=6.2.0"],
  ["broken", "echo error in 9.9; exit 1"],
])("in place of one that is %s another is installed, aloud, also by runs that overlap", async (_, body) => {
  const { install, launcher } = machineWith({ "redis-server": body, micromamba });
  const runs = await Promise.all([install(), install()]);
  expect(runs.map(({ code }) => code)).toEqual([0, 0]);
  expect(runs.map(({ output }) => output).join()).toMatch(/Installing redis-server .* from conda-forge/);
  expect(await new Program(launcher, []).exited).toBe(0);
  expect(await install()).toEqual({ code: 0, output: "" });
});

test("a program that cannot be had is reported with its remedy, and fails under CI", async () => {
  const { install, launcher } = machineWith({ micromamba: "echo no network >&2; exit 1" });
  const output = expect.stringMatching(/no network.*install Redis 7\.0 or later/);
  expect(await install()).toEqual({ code: 0, output });
  expect(await install({ CI: "true" })).toEqual({ code: 1, output });
  expect(existsSync(launcher)).toBe(false);
});
