import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import type { Figure } from "../figures.ts";
import type { Effort } from "../load/contest.ts";

/** It takes root to bring loopback up, and PostgreSQL refuses to run as root. */
const script = 'ip link set lo up && exec unshare --map-user=65534 --map-group=65534 "$@"';

/** Runs a program of this folder, and so both Lakefront and its peers, in a network namespace that has only loopback. */
export async function withOnlyLoopback(file: string, effort: Effort): Promise<Figure[]> {
  const isolated = ["--map-root-user", "--net", "sh", "-c", script, "sh"];
  const program = [process.execPath, "--import", "tsx", join(import.meta.dirname, file)];
  const { stdout } = await promisify(execFile)("unshare", [...isolated, ...program, JSON.stringify(effort)]);
  return JSON.parse(stdout);
}
