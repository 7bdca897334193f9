import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

// This file runs in a fresh clone, so it can import nothing from node_modules.

export const root = fileURLToPath(new URL("..", import.meta.url));

export function readJson(path) {
  return JSON.parse(readFileSync(path, "utf8"));
}

/** Runs a program in the project's folder. If it fails, this process ends with its status. */
export function runOrExit(command, args) {
  const { status, error } = spawnSync(command, args, { cwd: root, stdio: "inherit" });
  if (error) console.error(`cannot run ${command}: ${error.message}`);
  if (status !== 0) process.exit(status ?? 1);
}

/** Whether node_modules holds what the lock file names, by the record that npm keeps of its last install. */
export function isInstalled(folder) {
  const record = join(folder, "node_modules/.package-lock.json");
  if (!existsSync(record)) return false;
  const installed = readJson(record).packages;
  return Object.entries(readJson(join(folder, "package-lock.json")).packages).every(([path, locked]) =>
    path in installed ? installed[path].version === locked.version : path === "" || locked.optional,
  );
}

export function installDependencies() {
  if (isInstalled(root)) return;
  console.error("Installing the npm packages in package-lock.json");
  runOrExit("npm", ["ci", "--include=dev", "--no-audit", "--no-fund"]);
}
