import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import type { Figure } from "../figures.ts";
import type { Effort } from "../load/contest.ts";
import { noteVersion } from "../peers/programs.ts";
import { restateServer } from "../peers/restate.ts";

/** Runs turns.ts, and so both Restate and Lakefront, in a network namespace that has only loopback. */
export async function processes(effort: Effort): Promise<Figure[]> {
  noteVersion("Restate", restateServer);
  const isolated = ["--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"];
  const turns = [process.execPath, "--import", "tsx", join(import.meta.dirname, "turns.ts")];
  const { stdout } = await promisify(execFile)("unshare", [...isolated, ...turns, JSON.stringify(effort)]);
  return JSON.parse(stdout);
}
