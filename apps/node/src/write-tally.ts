import { isProcedure, procedureVerbs } from "#protocol/board/verbs";
import type { Answer } from "./respond.ts";

/** The three outcomes of a write, and `refused` for a copy that did nothing and so decides nothing. */
export const writeOutcomes = ["accepted", "rejected", "uncertain", "refused"] as const;
export type WriteTally = Partial<Record<(typeof writeOutcomes)[number], number>>;

export function tally(outcomes: readonly { outcome: keyof WriteTally }[]): WriteTally {
  const counts: WriteTally = {};
  for (const { outcome } of outcomes) counts[outcome] = (counts[outcome] ?? 0) + 1;
  return counts;
}

/** The kind of log that a route writes to. `mutate.resolve` asks about a write and is none itself. */
function logWritten(route: string): "board" | "realm" | undefined {
  if (route === "v1.command") return "realm";
  const writes = isProcedure(route) && procedureVerbs[route] !== "read" && route !== "mutate.resolve";
  return writes ? "board" : undefined;
}

/** What an answer says of the writes in its request. The label alone would merge accepted with rejected. */
export function writesIn(
  route: string,
  { label, error, writes }: Answer,
): { kind: "board" | "realm"; counts: WriteTally } | undefined {
  const kind = logWritten(route);
  if (kind === undefined) return undefined;
  const settledAs = error === undefined ? "accepted" : "rejected";
  return { kind, counts: writes ?? { [label === "settled" ? settledAs : label]: 1 } };
}
