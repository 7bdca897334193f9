import type { PolicyChange } from "#protocol/transit/authorization";
import type { Command } from "#protocol/transit/commands";
import { untag } from "#protocol/transit/values";
import type { Removal } from "../machine.ts";
import type { RealmRecord } from "./records.ts";

/** How a record helps to make a full realm smaller. Even one that removes leaves an outcome, and so may grow it. */
export function removalOf(record: RealmRecord): Removal | undefined {
  switch (record.kind) {
    case "deletion":
      return "drop";
    // A reservation holds nothing, and is appended only with its decision.
    case "reservation":
    case "maintenance":
      return "delete";
    case "command":
    case "compact":
      // Compacting replaces only values.
      return removalBy((record.request as { command: Command }).command);
    case "creation":
    case "mending":
      return undefined;
  }
}

function removalBy(command: Command): Removal | undefined {
  const { tag, body } = untag(command);
  switch (tag) {
    case "batch": {
      const removals = body.items.map(removalBy);
      return removals.includes(undefined) ? undefined : removals.includes("drain") ? "drain" : "delete";
    }
    case "write":
      return body.writes.every(({ value }) => value === null) ? "delete" : undefined;
    case "associate":
      return body.linked ? undefined : "delete";
    case "authorization":
      return "stage" in body && !body.stage.changes.every(addsNoRights) ? undefined : "delete";
    // Without these three, a program could not begin, end, or get past a command that is refused.
    case "open_session":
    case "close_session":
    case "fence":
    case "retire":
    case "skip":
    case "suspend":
    case "cancel_timer":
    case "cancel":
    case "cancel_effects":
    case "delete_resource":
    case "release":
    case "unsubscribe":
    case "forget_cursor":
    case "maintain":
      return "delete";
    case "turn":
    case "fail":
    case "deliver":
    case "attempt":
    case "complete":
    case "advance":
    case "defer":
    case "decline":
    case "conclude":
    case "expedite":
    case "stage_blocks":
    case "acknowledge":
    case "presence":
    case "own":
    case "resume":
    case "retry":
    case "stop_bridge":
    case "resume_bridge":
      return "drain";
    case "spawn":
    case "initialize":
    case "send":
    case "send_existing":
    case "start":
    case "set_timer":
    case "create_resource":
    case "retain":
    case "subscribe":
    case "feed":
      return undefined;
  }
}

function addsNoRights(change: PolicyChange): boolean {
  return !["enroll", "bind_key", "define_role", "assign"].includes(untag(change).tag);
}
