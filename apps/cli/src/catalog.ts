import type { CommandDefinition } from "./command.ts";

export interface CatalogEntry {
  summary: string;
  /** Only the command that was asked for is loaded, so that a router never holds DuckDB or a journal. */
  load(): Promise<{ command: CommandDefinition }>;
}

/** Every command, in the order of the help. A name of two words is a subcommand, as in `realm init`. */
export const catalog: Record<string, CatalogEntry> = {};
