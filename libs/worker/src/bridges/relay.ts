import type { Board } from "#client/board/board";
import type { Client } from "#client/board/client";
import { ReadError } from "#client/board/replies";
import { type CommandOutcome, RealmError, type RealmErrorCode } from "#client/transit/outcomes";
import type { Bridge, BridgeStop } from "#protocol/transit/bridges";
import type { OperationInput } from "#protocol/transit/commands";
import type { Variant } from "#protocol/transit/values";
import type { WorkerContext } from "../context.ts";
import { BridgeStopped, describeBridge } from "./stops.ts";

/** What the parts of a running bridge share. No part keeps anything that must outlive a kill. */
export interface Relay {
  context: WorkerContext;
  boards: Client;
  /** Its calls give up soon. */
  board(id: string): Board;
  pollMs: number;
}

/** Another relay or an operator got there first, so the realm must be read again. */
const overtaken = new Set<RealmErrorCode>([
  "StaleCursor",
  "OutputNotFound",
  "BridgeStopped",
  "SubscriptionNotFound",
]);

/** False if the command was overtaken. Any other failure, doubt included, is thrown. */
export function tookEffect(outcome: CommandOutcome): boolean {
  if (outcome.outcome === "accepted") return true;
  if (outcome.outcome === "rejected" && overtaken.has(outcome.error.code)) return false;
  throw new RealmError(outcome.error);
}

/** Records a stop in the realm, for every relay, unless what was `seen` no longer holds. */
export async function stopAt(
  context: WorkerContext,
  bridge: Bridge,
  stop: BridgeStop,
  seen: Variant<OperationInput, "stop_bridge">["seen"],
): Promise<void> {
  if (tookEffect(await context.realm.operate({ stop_bridge: { bridge, stop, seen } })))
    reportStop(context, bridge, stop);
}

export function reportStop(context: WorkerContext, bridge: Bridge, stop: BridgeStop): void {
  context.report(`${describeBridge(bridge)}: stopped for an operator`, new BridgeStopped(bridge, stop));
}

export function reportDelay(context: WorkerContext, bridge: Bridge, cause: unknown): void {
  const tag = cause instanceof ReadError ? ` (${cause._tag})` : "";
  context.report(`${describeBridge(bridge)}: delayed${tag}`, cause);
}
