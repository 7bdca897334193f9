import { pause, portableRuntime } from "#client/runtime";
import { type RouterStatus, routerStatus } from "#protocol/router-status";
import { routerUrl } from "../session.ts";
import { Store } from "../store.ts";
import { between, type Interval } from "./interval.ts";

export interface Reading {
  seconds: number;
  /** Undefined if the router did not answer. */
  status: RouterStatus | undefined;
  interval: Interval | undefined;
}

const pollMs = 1000;
const answerMsMax = 3000;
const secondsKept = 180;

/** The router's status over the last few minutes, the oldest first. */
export const readings = new Store<Reading[]>([]);

async function readStatus(): Promise<RouterStatus | undefined> {
  try {
    const signal = AbortSignal.timeout(answerMsMax);
    const reply = await fetch(new URL("status", routerUrl), { signal, cache: "no-store" });
    return routerStatus.parse(await reply.json());
  } catch {
    return undefined;
  }
}

export async function watchCluster(): Promise<never> {
  for (;;) {
    const status = await readStatus();
    const seconds = Date.now() / 1000;
    const kept = readings
      .get()
      .filter((each) => each.seconds < seconds && each.seconds > seconds - secondsKept);
    readings.set([...kept, { seconds, status, interval: status && between(kept.at(-1)?.status, status) }]);
    await pause(portableRuntime.clock, pollMs);
  }
}
