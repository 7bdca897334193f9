import type { RealmRuntime } from "./link.ts";
import type { Operations } from "./operations.ts";
import type { ReplyWatcher } from "./reply-watcher.ts";

/** The key of what processes and workers need of a `Realm`. No entry point exports it, so none of this is public. */
export const internals = Symbol("internals");

export interface RealmInternals {
  runtime: RealmRuntime;
  operations: Operations;
  replies: ReplyWatcher;
}
