import type { Bridge, BridgeStop } from "#protocol/transit/bridges";
import type { Route } from "./route.ts";

export interface BridgeAtStop {
  bridge: Bridge;
  stop: BridgeStop;
}

/** Something that needs an operator, as the first page lists it. */
export interface Concern {
  label: string;
  tone: "warn" | "bad";
  subject: string;
  detail: string;
  to?: Route;
  /** What an operator may resume from the list. */
  stopped?: BridgeAtStop;
}

export function stoppedLog(
  error: "LogQuarantined" | "LogCorrupt",
  subject: string,
  message: string,
): Concern {
  const label = error === "LogQuarantined" ? "quarantined" : "corrupt";
  return { label, tone: "bad", subject, detail: `${message} · Run lakefront doctor for the remedy.` };
}
