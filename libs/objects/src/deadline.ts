import { ObjectsUnavailable } from "./object-store.ts";

export interface TimeLimits {
  /** For a call that moves few bytes, with its retries and its wait for a connection. */
  callMs: number;
  /** On top of that. Several large transfers may share one slow link. */
  msPerMiB: number;
}

export const defaultTimeLimits: TimeLimits = { callMs: 5000, msPerMiB: 1000 };

export interface Deadline {
  readonly signal: AbortSignal;
  /** Gives the call the time to move this many bytes, in place of any that it was given before. */
  allowFor(bytes: number): void;
}

/** Fails when the time is up, whether or not `work` heeds the signal. */
export function withDeadline<Result>(
  { callMs, msPerMiB }: TimeLimits,
  what: string,
  work: (deadline: Deadline) => Promise<Result>,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    const controller = new AbortController();
    let transferMs = 0;
    const expire = (): void => {
      reject(new ObjectsUnavailable(`${what}: it took more than ${callMs + transferMs} ms`));
      controller.abort();
    };
    let timer = setTimeout(() => {
      timer = setTimeout(expire, transferMs);
    }, callMs);
    const allowFor = (bytes: number): void => {
      transferMs = Math.floor((bytes / 2 ** 20) * msPerMiB);
    };
    work({ signal: controller.signal, allowFor })
      .then(resolve, reject)
      .finally(() => clearTimeout(timer));
  });
}
