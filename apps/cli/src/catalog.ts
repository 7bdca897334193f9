import type { CommandDefinition } from "./command.ts";
import { wordsOf } from "./flags.ts";

interface CatalogEntry {
  summary: string;
  /** Only the module of the command that was asked for is loaded, so that a router never holds DuckDB or a journal. */
  load(): Promise<CommandDefinition>;
}

type Module = Record<string, CommandDefinition>;
type Summaries<Exports> = Record<keyof Exports & string, string>;

/** The commands that a module exports: `acceptLoss` is `accept-loss`. */
function commandsOf<Exports extends Module>(
  load: () => Promise<Exports>,
  summaries: Summaries<Exports>,
  prefix = "",
): Record<string, CatalogEntry> {
  return Object.fromEntries(
    Object.entries(summaries).map(([name, summary]) => [
      prefix + wordsOf(name, "-"),
      { summary, load: async () => (await load())[name] as CommandDefinition },
    ]),
  );
}

/** The subcommands of one word, as in `realm init`. */
function family<Exports extends Module>(
  word: string,
  load: () => Promise<Exports>,
  summaries: Summaries<Exports>,
): Record<string, CatalogEntry> {
  return commandsOf(load, summaries, `${word} `);
}

/** Every command, in the order of the help. */
export const catalog: Record<string, CatalogEntry> = {
  ...commandsOf(() => import("./commands/dev.ts"), { dev: "Run a router and its nodes on this machine" }),
  ...commandsOf(() => import("./commands/demo.ts"), {
    demo: "Freeze and kill nodes under load, then count that every write landed once",
  }),
  ...commandsOf(() => import("./commands/init.ts"), { init: "Create an installation in an empty journal" }),
  ...commandsOf(() => import("./commands/upgrade.ts"), {
    upgrade: "Raise a journal to this release's format, or move its data to a bucket",
  }),
  ...commandsOf(() => import("./commands/node.ts"), { node: "Run a node" }),
  ...commandsOf(() => import("./commands/router.ts"), { router: "Run a router in front of nodes" }),
  ...commandsOf(() => import("./commands/gateway.ts"), {
    gateway: "Serve a realm to bearer tokens and webhooks",
  }),
  ...commandsOf(() => import("./commands/token.ts"), { token: "Sign a bearer token" }),
  ...commandsOf(() => import("./commands/files.ts"), {
    import: "Load a CSV, TSV, JSON, JSON Lines, Parquet or Excel file into a board",
    export: "Save a board's rows at one watermark",
  }),
  ...commandsOf(() => import("./commands/query.ts"), { query: "Run SQL on a board, or on many" }),
  ...commandsOf(() => import("./commands/watch.ts"), { watch: "Print a board's change feed" }),
  ...commandsOf(() => import("./commands/migrate.ts"), {
    migrate: "Take boards through a schema's migrations",
  }),
  ...commandsOf(() => import("./commands/boards.ts"), {
    boards: "List a journal's boards and their watermarks",
  }),
  ...commandsOf(() => import("./commands/archive.ts"), {
    backup: "Copy a journal to a file, while it serves",
    restore: "Fill an empty journal from a backup, or bring one board back",
    recover: "Fill an empty journal from the objects of one that is lost",
    move: "Seal a journal and move all of it to another",
    verify: "Replay a journal and look for damage",
  }),
  ...commandsOf(() => import("./commands/doctor.ts"), { doctor: "Check a deployment and name each remedy" }),
  ...commandsOf(() => import("./commands/repair.ts"), {
    acceptLoss: "End a quarantine, giving up the writes that a failover lost",
    discard: "Drop a board, or delete a realm, that is too damaged to be read",
    mendClock: "Bring boards and realms back from clocks that ran ahead",
  }),
  ...commandsOf(() => import("./commands/keygen.ts"), { keygen: "Write a new Ed25519 key for a realm" }),
  ...commandsOf(() => import("./commands/documents.ts"), {
    openapi: "Print the OpenAPI document of both surfaces",
    schema: "Print the Transit protocol's JSON Schema",
  }),
  ...family("history", () => import("./commands/history.ts"), {
    show: "Print a row's versions, with who wrote each and when",
    restore: "Set a board to its own or another board's past",
    erase: "Erase the values that a board has deleted or overwritten",
    retain: "Set how long a board's past is kept",
  }),
  ...family("realm", () => import("./commands/realms.ts"), {
    init: "Create a realm with a root key",
    list: "List a journal's realms",
    delete: "Delete a realm and erase its data",
  }),
  ...family("realm", () => import("./commands/realm-policy.ts"), {
    status: "Print a realm's settings and counts",
    clock: "Opt a realm in to time, or out",
    maintenance: "Turn a realm's maintenance on or off, or run a round",
  }),
  ...family("principal", () => import("./commands/principal.ts"), {
    enroll: "Add a principal with a key and its rights",
    grant: "Add to a principal's rights",
    withdraw: "Take rights from a principal",
    bind: "Give a principal another key",
    revoke: "Remove a principal, or one of its keys",
    list: "List the principals",
  }),
  ...family("role", () => import("./commands/role.ts"), {
    define: "Create a role, or replace all that it holds",
    remove: "Remove a role that nothing holds",
    list: "List the roles",
  }),
  ...commandsOf(() => import("./commands/send.ts"), {
    send: "Send a message to a process",
    outcome: "Look up what became of a signed command",
  }),
  ...family("process", () => import("./commands/process.ts"), {
    list: "List processes",
    inspect: "Print a process's state, inputs, pending outputs and timers",
    retry: "Unblock a failed process, with the same input next",
    skip: "Unblock a failed process, without the input that failed",
    suspend: "Stop a process's turns, and keep its inputs",
    resume: "Let a suspended process take turns again",
    retire: "End a process for good",
  }),
  ...family("run", () => import("./commands/run.ts"), {
    start: "Start a run of a workflow",
    list: "List runs by workflow, status, label and age",
    show: "Print a run's steps, with their times, attempts and errors",
    signal: "Send a run a signal",
    cancel: "Cancel a run, or all that match",
    retry: "Get a run going again, or all that match",
  }),
  ...family("timer", () => import("./commands/timer.ts"), {
    set: "Send a message to a process after a delay",
    cancel: "Take back a delayed message",
    list: "List a process's timers",
  }),
  ...family("effect", () => import("./commands/effect.ts"), {
    list: "List the pending effects",
    resolve: "End a pending effect with a result of your own",
  }),
  ...family("resource", () => import("./commands/resource.ts"), {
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
  ...family("bridge", () => import("./commands/bridge.ts"), {
    run: "Relay between a realm and the boards",
    stops: "List where a realm's bridges are stopped, and why",
    resume: "Let stopped writes to boards go on",
  }),
  ...family("subscription", () => import("./commands/subscription.ts"), {
    create: "Send the changes of boards to processes",
    list: "List the subscriptions",
    cursors: "List how far a subscription has come on each board",
    resume: "Let a stopped subscription go on",
    remove: "Remove a subscription and its cursors",
  }),
};
