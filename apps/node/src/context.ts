import type { Logger } from "pino";
import type { ReplicaCache } from "#authority/replica/cache";
import type { Runtime } from "#authority/replica/runtime";
import type { Store } from "#journal/store";
import type { InFlight } from "./admission.ts";
import type { NodeClock, Timers } from "./clock.ts";
import type { Conditions } from "./conditions.ts";
import type { InstallationLimits } from "./limits.ts";
import type { Metrics } from "./metrics.ts";
import type { NodeSettings } from "./settings.ts";

/** What both surfaces stand on. */
export interface NodeContext {
  settings: NodeSettings;
  /** These, and not the settings of the same names, decide writes. */
  limits: InstallationLimits;
  clock: NodeClock;
  timers: Timers;
  store: Store;
  replicas: ReplicaCache;
  /** Work whose cost a caller can choose goes through its `run`. */
  runtime: Runtime;
  inFlight: InFlight;
  metrics: Metrics;
  log: Logger;
  conditions: Conditions;
  /** Aborted when the node begins to stop: new work is refused, and streams and waits end. */
  draining: AbortSignal;
}

/** An error's other fields can hold a command's arguments, which are rows, so only its stack may be logged. */
export function loggable(cause: unknown): string | undefined {
  return cause instanceof Error ? cause.stack : undefined;
}
