import { on } from "node:events";
import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Member } from "./cluster.ts";
import { scratchFolder } from "./program.ts";
import { until } from "./until.ts";

let skewFolder: string;
let orders = 0;

/** The environment for nodes whose wall clock and whose waits a test controls. */
export function withControlledTime(): NodeJS.ProcessEnv {
  skewFolder ??= scratchFolder();
  const preload = join(import.meta.dirname, "transit-time.cjs");
  return { NODE_OPTIONS: `--require ${JSON.stringify(preload)}`, TEST_SKEW_FOLDER: skewFolder };
}

/** Puts a node's wall clock this far ahead. It holds at once, and across restarts. */
export function skewClock({ id }: Member, ms: number) {
  const file = join(skewFolder, id);
  writeFileSync(`${file}.next`, String(ms));
  renameSync(`${file}.next`, file);
}

interface Order {
  /** Waits that park from now on have no timeout, so one that returns was woken or cancelled. */
  endless?: boolean;
  /** Fires the timeout of each endless wait. */
  timeOut?: boolean;
}

/** Answers how many endless waits are parked, once the node has obeyed. */
export async function orderWaits({ program: { child } }: Member, order: Order): Promise<number> {
  const id = ++orders;
  const messages = on(child, "message", { close: ["disconnect"] });
  child.send({ id, ...order });
  for await (const [message] of messages) if (message.id === id) return message.parked;
  throw new Error("the node ended before it obeyed");
}

export const countParked = (node: Member) => orderWaits(node, {});

export function untilParked(node: Member, count: number) {
  return until(`${count} waits are parked on ${node.id}`, async () => (await countParked(node)) === count);
}
