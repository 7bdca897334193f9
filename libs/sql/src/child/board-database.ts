import type { DuckDBConnection, DuckDBInstance } from "@duckdb/node-api";
import { type PackedRows, unpack } from "#state/packed-rows";
import { type Command, type Query, type Reply, rowSeparator } from "../messages.ts";
import { duckdb } from "./duckdb.ts";
import { Pace } from "./pace.ts";
import { QuerySession, type Supervisor } from "./query-session.ts";
import { checkStatement } from "./statement.ts";
import { Tables } from "./tables.ts";
import { expandTokens } from "./tokens.ts";

/** In this order: once external access is off, DuckDB refuses to change the temporary directory. */
const startOptions = {
  threads: "1",
  // After a checkpoint each column starts new blocks, at half a megabyte a column however few its rows.
  checkpoint_threshold: "1000TB",
  temp_directory: "",
  autoinstall_known_extensions: "false",
  autoload_known_extensions: "false",
  allow_community_extensions: "false",
  allow_persistent_secrets: "false",
  enable_external_access: "false",
};

const lockDown = `
  CREATE SCHEMA board;
  SET GLOBAL TimeZone = 'UTC';
  SET GLOBAL errors_as_json = true;
  SET allowed_configs = ['memory_limit', 'threads'];
  SET lock_configuration = true`;

interface Opened {
  instance: DuckDBInstance;
  writer: DuckDBConnection;
  tables: Tables;
}

/** One board's own DuckDB instance. Schemas or attached databases would leak through catalogs and hints. */
export class BoardDatabase {
  #turn: Promise<Opened> = open();
  #unpacking = Promise.resolve();
  #queriesBegun = 0;
  #queriesEnded = 0;

  async execute(command: Command, supervisor: Supervisor): Promise<Reply> {
    if (command.kind === "query") return this.#query(command.query, supervisor);
    if (command.kind === "parse") return this.#inTurn(({ writer }) => parse(writer, command));
    if (command.kind === "unpack") await this.#unpack(command.table, command.rows, supervisor);
    else await this.#inTurn((opened) => change(opened, command));
    return { kind: "done" };
  }

  /** It begins before its turn, while DuckDB inserts the rows before these on another thread. */
  #unpack(table: string, packed: PackedRows, { signal, onStall }: Supervisor): Promise<void> {
    const task = unpack(packed, rowSeparator.charCodeAt(0));
    const rows = this.#unpacking.then(() => new Pace(signal, onStall).run(task));
    this.#unpacking = rows.then(
      () => {},
      () => {},
    );
    return this.#inTurn(async ({ tables }) => tables.insert(table, await rows));
  }

  async #query(query: Query, supervisor: Supervisor): Promise<Reply> {
    const endedBefore = this.#queriesEnded;
    this.#queriesBegun++;
    try {
      const session = await this.#inTurn(({ instance, tables }) =>
        QuerySession.begin(instance, tables, query),
      );
      const reply = await session.finish(supervisor);
      if (reply.kind !== "outOfMemory") return reply;
      return { kind: "outOfMemory", accompanied: this.#queriesBegun - endedBefore > 1 };
    } finally {
      this.#queriesEnded++;
    }
  }

  #inTurn<Result>(step: (opened: Opened) => Promise<Result>): Promise<Result> {
    const previous = this.#turn;
    const result = previous.then(step);
    this.#turn = result.then(
      () => previous,
      () => previous,
    );
    // A failure to open reaches every command through `result`.
    this.#turn.catch(() => {});
    return result;
  }
}

async function open(): Promise<Opened> {
  const instance = await duckdb.DuckDBInstance.create(":memory:", startOptions);
  const writer = await instance.connect();
  await writer.run(lockDown);
  return { instance, writer, tables: new Tables(writer) };
}

async function parse(connection: DuckDBConnection, command: Command & { kind: "parse" }): Promise<Reply> {
  const expanded = expandTokens(command.sql, JSON.parse(command.tables));
  if (expanded.status === "error") return { kind: "rejected", failure: expanded };
  const checked = await checkStatement(connection, expanded.value.sql);
  if (checked.status === "error") return { kind: "rejected", failure: checked };
  return { kind: "parsed", parsed: { ...expanded.value, plainNames: [...checked.value.plainNames] } };
}

async function change(
  opened: Opened,
  command: Exclude<Command, { kind: "parse" | "query" | "unpack" }>,
): Promise<unknown> {
  const { instance, writer, tables } = opened;
  switch (command.kind) {
    case "provide": {
      const { memoryBytes, threads } = command.resources;
      return writer.run(`SET memory_limit = '${memoryBytes}B'; SET threads = ${threads}`);
    }
    case "create":
      return tables.create(command.table, command.columns, command.layout);
    case "extend":
      return tables.extend(command.table, command.columns);
    case "drop":
      return tables.drop(command.table);
    case "write":
      return tables.write(command.table, command.rows, command.replaces);
    case "delete":
      return tables.delete(command.table, command.ids);
    case "close":
      writer.closeSync();
      return instance.closeSync();
  }
}
