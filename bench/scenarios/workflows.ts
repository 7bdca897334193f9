import { provide } from "../../infra/tools/provide.mjs";
import type { Figure } from "../figures.ts";
import type { Effort } from "../load/contest.ts";
import { noteVersion } from "../peers/programs.ts";
import { restateServer } from "../peers/restate.ts";
import { withOnlyLoopback } from "./loopback.ts";

export async function workflows(effort: Effort): Promise<Figure[]> {
  noteVersion("Restate", restateServer);
  // The namespace could not download it.
  noteVersion("PostgreSQL", await provide("postgres"));
  return withOnlyLoopback("runs.ts", effort);
}
