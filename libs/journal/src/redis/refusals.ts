import { asUnavailable, Declined } from "../failures.ts";
import type { JournalUnavailable } from "../journal.ts";
import { isRedisReply } from "./link.ts";
import { changedMarkerCode } from "./script.ts";

/** A call that Redis answered with an error before running it. */
export class NotRun extends Declined {
  readonly code: string;
  readonly detail: string;

  constructor(reply: string) {
    super(`Redis declined: ${reply}`);
    this.code = reply.split(" ", 1).join();
    this.detail = reply.slice(this.code.length + 1);
  }
}

const refusalCodes = new Set([
  changedMarkerCode,
  "NOSCRIPT",
  "MOVED",
  "ASK",
  "TRYAGAIN",
  "CLUSTERDOWN",
  "OOM",
  "READONLY",
  "LOADING",
  "BUSY",
  "MASTERDOWN",
  "NOREPLICAS",
  "MISCONF",
  "NOAUTH",
  "NOPERM",
]);

/** The same codes can come from a command inside a script, which is not rolled back. Then they say where. */
export function classify(error: unknown): JournalUnavailable {
  const refusal = isRedisReply(error) && !error.message.includes("user_script") && new NotRun(error.message);
  return refusal && refusalCodes.has(refusal.code) ? refusal : asUnavailable(error);
}
