import type { CatalogEntry } from "../catalog.ts";
import type { CommandDefinition } from "../command.ts";

/** The subcommands of one word, which share a module. Each summary is keyed by its export. */
function family<Module extends Record<string, CommandDefinition>>(
  word: string,
  load: () => Promise<Module>,
  summaries: Record<keyof Module & string, string>,
): Record<string, CatalogEntry> {
  return Object.fromEntries(
    Object.entries(summaries).map(([name, summary]) => [
      `${word} ${name}`,
      { summary, load: async () => ({ command: (await load())[name] as CommandDefinition }) },
    ]),
  );
}

/** The commands that sign as a principal of a realm. */
export const signingCommands: Record<string, CatalogEntry> = {
  ...family("realm", () => import("../commands/realm-policy.ts"), {
    status: "Print a realm's settings and counts",
    clock: "Opt a realm in to time, or out",
    maintenance: "Turn a realm's maintenance on or off, or run a round",
  }),
  ...family("principal", () => import("../commands/principal.ts"), {
    enroll: "Add a principal with a key and its rights",
    grant: "Add to a principal's rights",
    withdraw: "Take rights from a principal",
    bind: "Give a principal another key",
    revoke: "Remove a principal, or one of its keys",
    list: "List the principals",
  }),
  ...family("role", () => import("../commands/role.ts"), {
    define: "Create a role, or replace all that it holds",
    remove: "Remove a role that nothing holds",
    list: "List the roles",
  }),
  send: { summary: "Send a message to a process", load: () => import("../commands/send.ts") },
  outcome: {
    summary: "Look up what became of a signed command",
    load: () => import("../commands/outcome.ts"),
  },
  ...family("process", () => import("../commands/process.ts"), {
    list: "List processes",
    inspect: "Print a process's state, inputs, pending outputs and timers",
    retry: "Unblock a failed process, with the same input next",
    skip: "Unblock a failed process, without the input that failed",
    suspend: "Stop a process's turns, and keep its inputs",
    resume: "Let a suspended process take turns again",
    retire: "End a process for good",
  }),
  ...family("timer", () => import("../commands/timer.ts"), {
    set: "Send a message to a process after a delay",
    cancel: "Take back a delayed message",
    list: "List a process's timers",
  }),
  ...family("effect", () => import("../commands/effect.ts"), {
    list: "List the pending effects",
    resolve: "End a pending effect with a result of your own",
  }),
  ...family("resource", () => import("../commands/resource.ts"), {
    list: "List the resources",
    inspect: "Print a resource's counts, views and associations",
    create: "Create a resource",
    delete: "Delete a resource and its contents",
    read: "List a resource's entries or blocks",
    block: "Write a block's bytes to standard output",
    write: "Set or delete an entry",
    retain: "Pin a resource's contents as a view",
    release: "Drop a retained view",
  }),
  ...family("bridge", () => import("../commands/bridge.ts"), {
    run: "Relay between a realm and the boards",
    stops: "List where a realm's bridges are stopped, and why",
    resume: "Let stopped writes to boards go on",
  }),
  ...family("subscription", () => import("../commands/subscription.ts"), {
    create: "Send the changes of boards to processes",
    list: "List the subscriptions",
    cursors: "List how far a subscription has come on each board",
    resume: "Let a stopped subscription go on",
    remove: "Remove a subscription and its cursors",
  }),
};
