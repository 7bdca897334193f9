import type { CommandDefinition } from "./command.ts";

export interface CatalogEntry {
  summary: string;
  /** Only the command that was asked for is loaded, so that a router never holds DuckDB or a journal. */
  load(): Promise<{ command: CommandDefinition }>;
}

/** Every command, in the order of the help. A name of two words is a subcommand, as in `realm init`. */
export const catalog: Record<string, CatalogEntry> = {
  dev: { summary: "Run a router and its nodes on this machine", load: () => import("./commands/dev.ts") },
  init: { summary: "Create an installation in an empty journal", load: () => import("./commands/init.ts") },
  node: { summary: "Run a node", load: () => import("./commands/node.ts") },
  router: { summary: "Run a router in front of nodes", load: () => import("./commands/router.ts") },
  token: { summary: "Sign a bearer token", load: () => import("./commands/token.ts") },
  boards: {
    summary: "List a journal's boards and their watermarks",
    load: () => import("./commands/boards.ts"),
  },
};
