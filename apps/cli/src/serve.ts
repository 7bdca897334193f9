import { availableParallelism } from "node:os";
import { setFlagsFromString } from "node:v8";

export interface Server {
  url: string;
  close(): Promise<void>;
}

/** Resolves on the first of `signals`. Later ones are ignored, because under npm one Ctrl-C arrives twice. */
export function firstSignal(signals: readonly NodeJS.Signals[]): Promise<void> {
  return new Promise((resolve) => {
    for (const signal of signals) process.on(signal, () => resolve());
  });
}

/** V8 collects garbage on this many threads besides the main one, however few cores there are. */
const v8HelperThreads = 4;

/** Runs a server until SIGTERM or SIGINT, then drains it. A parent with an IPC channel is sent `ready`. */
export async function serve(start: () => Promise<Server>): Promise<never> {
  // After a burst, V8 takes a request's objects for long-lived and makes them in its old space, where they keep
  // the rest of each request alive. The router's minor collections then take 8 ms, and not 1.
  setFlagsFromString("--no-allocation-site-pretenuring");
  // With too few cores, a minor collection lasts until each helper has had one, which can be ten times its work.
  if (availableParallelism() < v8HelperThreads) setFlagsFromString("--no-parallel-scavenge");
  const stopAsked = firstSignal(["SIGTERM", "SIGINT"]);
  const server = await Promise.race([start(), stopAsked]);
  if (server) {
    process.send?.("ready");
    await stopAsked;
    await server.close();
  }
  process.exit();
}
