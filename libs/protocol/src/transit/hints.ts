import { transitLimits } from "./limits.ts";
import type { QueryKind } from "./queries.ts";

export interface Wait {
  position: number;
  ms: number;
}

/** The admission class that a request's headers ask for. */
export type Hint = { class: "ordinary" } | { class: "control" } | ({ class: "wait" } & Wait);

export const controlHint = "snapshot";

export function formatWait({ position, ms }: Wait): string {
  return `${position}:${ms}`;
}

/** Takes every value that was sent of each header. Undefined means `InvalidHint`. */
export function parseHint(waits: readonly string[] = [], controls: readonly string[] = []): Hint | undefined {
  if (waits.length + controls.length === 0) return { class: "ordinary" };
  if (waits.length + controls.length > 1) return undefined;
  if (controls.length === 1) return controls[0] === controlHint ? { class: "control" } : undefined;
  const match = /^(0|[1-9]\d*):([1-9]\d*)$/.exec(waits[0] as string);
  if (!match) return undefined;
  const position = Number(match[1]);
  const ms = Number(match[2]);
  const inRange = Number.isSafeInteger(position) && ms <= transitLimits.waitMsMax;
  return inRange ? { class: "wait", position, ms } : undefined;
}

const waitingKinds = [
  "process",
  "delivery",
  "outputs",
  "runnable",
  "runnable_at",
  "effects",
  "effects_at",
  "replies",
];

/** For `/v1/query`. The other routes take no hint, and a wait's position must not be ahead of the realm's. */
export function allowsHint(kind: QueryKind, hint: Hint): boolean {
  switch (hint.class) {
    case "ordinary":
      return true;
    case "wait":
      return waitingKinds.some((tag) => tag in kind);
    case "control":
      return "close_snapshot" in kind || ("snapshot_read" in kind && kind.snapshot_read.finish);
  }
}

/** Whether `/v1/blocks` serves this kind. Any other is `MalformedRequest` there. */
export function selectsBlocks(kind: QueryKind): boolean {
  return "block_entries" in kind || "snapshot_read" in kind || "value_blocks" in kind;
}
