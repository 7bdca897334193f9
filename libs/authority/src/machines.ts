import { boardMachine } from "./board/machine.ts";
import type { Machine } from "./machine.ts";
import { realmMachine } from "./realm/machine.ts";

/** By the kind of log that each runs. */
export const machines: Record<"board" | "realm", Machine<unknown>> = {
  board: boardMachine,
  realm: realmMachine,
};
