import type { Figure } from "../figures.ts";
import type { Effort } from "../load/contest.ts";
import { noteVersion } from "../peers/programs.ts";
import { restateServer } from "../peers/restate.ts";
import { withOnlyLoopback } from "./loopback.ts";

export function processes(effort: Effort): Promise<Figure[]> {
  noteVersion("Restate", restateServer);
  return withOnlyLoopback("turns.ts", effort);
}
