import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { chmod, mkdir, mkdtemp, rename, rm, writeFile } from "node:fs/promises";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { catalog } from "./catalog.mjs";
import { sources } from "./sources.mjs";

const toolsFolder =
  process.env.LAKEFRONT_TEST_TOOLS ?? fileURLToPath(new URL("../../.tools", import.meta.url));
const launchers = join(toolsFolder, "bin");

/** No source could give the program. The message says why, and what to do. */
class ToolUnavailable extends Error {}

function copiesOf(name, folders = process.env.PATH.split(delimiter)) {
  return folders.map((folder) => join(folder, name)).filter((path) => existsSync(path));
}

function isRecentEnough(path, version) {
  if (!version) return true;
  const { status, stdout, stderr } = spawnSync(path, version.args, { encoding: "utf8" });
  if (status !== 0) return false;
  const [major, minor] = /(\d+)\.(\d+)/.exec(`${stdout}${stderr}`)?.slice(1).map(Number) ?? [];
  return major > version.least[0] || (major === version.least[0] && minor >= version.least[1]);
}

function launcherScript({ program, variables = {} }) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const exports = Object.entries(variables).map(
    ([name, value]) => `export ${name}=${quoted(value)}"\${${name}:+:$${name}}"\n`,
  );
  return `#!/bin/sh\n${exports.join("")}exec ${quoted(program)} "$@"\n`;
}

/**
 * Each attempt has a folder of its own, and shows only when its launcher is renamed into place. So runs that
 * overlap or are interrupted need no lock, and never see half a program.
 */
async function installFrom(source, spec, name) {
  await mkdir(launchers, { recursive: true });
  const folder = await mkdtemp(join(toolsFolder, `${name}-`));
  try {
    // PostgreSQL refuses to run as root, so root's tests run it as another user.
    await chmod(folder, 0o755);
    const launcher = join(folder, "launcher");
    const installed = await source.install(spec, { name, folder, provide });
    await writeFile(launcher, launcherScript(installed), { mode: 0o755 });
    if (!existsSync(installed.program) || !isRecentEnough(launcher, catalog[name].version)) {
      throw new Error("its copy is too old or does not run");
    }
    await rename(launcher, join(launchers, name));
    return join(launchers, name);
  } catch (error) {
    await rm(folder, { recursive: true, force: true });
    throw error;
  }
}

async function findOrInstall(name) {
  if (!Object.hasOwn(catalog, name)) throw new Error(`infra/tools/catalog.mjs does not list ${name}`);
  const { version, offPath = [], from, remedy } = catalog[name];
  const copies = [...copiesOf(name), ...copiesOf(name, [launchers, ...offPath])];
  const found = copies.find((path) => isRecentEnough(path, version));
  if (found) return found;

  const failures = [];
  for (const [kind, spec] of Object.entries(from)) {
    const source = sources[kind];
    if (source.needs && copiesOf(source.needs).length === 0) {
      failures.push(`no ${source.needs}`);
      continue;
    }
    console.error(`Installing ${name} (${spec}) from ${source.label}, to be run from ${launchers}`);
    try {
      return await installFrom(source, spec, name);
    } catch (error) {
      failures.push(`${source.label}: ${error.message.trim().split("\n").at(-1)}`);
    }
  }
  throw new ToolUnavailable(`${name} is missing (${failures.join("; ")}): ${remedy}, and put it on PATH`);
}

const provided = new Map();

/** The path of a program in the catalog: from PATH, from an earlier install, or installed now. */
export function provide(name) {
  if (!provided.has(name)) provided.set(name, findOrInstall(name));
  return provided.get(name);
}

/** What is wrong, if a program cannot be had. Under CI that is a failure, so it is thrown. */
export async function shortfallOf(names) {
  try {
    for (const name of names) await provide(name);
    return undefined;
  } catch (error) {
    if (error instanceof ToolUnavailable && process.env.CI !== "true") return error.message;
    throw error;
  }
}
