import type { DuckDBConnection, DuckDBInstance, DuckDBMaterializedResult } from "@duckdb/node-api";
import { failure } from "#protocol/board/errors";
import { foldName } from "#protocol/board/rows";
import type { Query, Reply } from "../messages.ts";
import { quoteName, viewPath } from "../quoting.ts";
import { type AbsentColumn, type Attempt, resolveAbsent } from "./absent-columns.ts";
import { type EngineError, readError } from "./engine-error.ts";
import { bindParameters } from "./parameters.ts";
import { encodeResult } from "./result.ts";
import { judge, unknownTable } from "./statement.ts";

/** DuckDB forgets an interrupt that arrives between two statements. */
const interruptIntervalMs = 10;
/** An error can quote a value of any size. */
const messageCharsMax = 2000;
const opening = "SELECT * FROM (";
const noRows = "(SELECT NULL::VARCHAR AS id, NULL::BIGINT AS _seq WHERE false)";

/** One query, on a connection and a snapshot of its own, where each of its tokens is a temporary view. */
export class QuerySession {
  readonly #connection: DuckDBConnection;
  readonly #query: Query;

  private constructor(connection: DuckDBConnection, query: Query) {
    this.#connection = connection;
    this.#query = query;
  }

  /** Defining the views takes the snapshot, so later writes do not reach this query. */
  static async begin(instance: DuckDBInstance, query: Query): Promise<QuerySession> {
    const connection = await instance.connect();
    try {
      await connection.run(`BEGIN; ${viewDefinitions(query, [])}`);
    } catch (error) {
      connection.closeSync();
      throw error;
    }
    return new QuerySession(connection, query);
  }

  async finish(signal: AbortSignal): Promise<Reply> {
    let interrupting: NodeJS.Timeout | undefined;
    signal.addEventListener("abort", () => {
      interrupting = setInterval(() => this.#connection.interrupt(), interruptIntervalMs);
    });
    try {
      return await this.#answer(signal);
    } catch (error) {
      return signal.aborted ? { kind: "interrupted" } : replyTo(readError(error));
    } finally {
      clearInterval(interrupting);
      this.#connection.closeSync();
    }
  }

  async #answer(signal: AbortSignal): Promise<Reply> {
    const judged = await judge(this.#connection, this.#query.sql);
    if (judged.status === "error") return { kind: "rejected", failure: judged };
    const statement = judged.value;
    const tokens = new Set(this.#query.views.map(({ name }) => foldName(name)));
    const stranger = [...statement.views].find((view) => !tokens.has(view));
    if (stranger !== undefined) {
      return { kind: "rejected", failure: failure("InvalidQuery", unknownTable(stranger)) };
    }

    const resolution = await resolveAbsent(statement, (absent) => this.#attempt(absent, signal));
    signal.throwIfAborted();
    if (resolution.kind === "failed") return replyTo(resolution.error);
    return encodeResult(resolution.result, this.#query, resolution.absent, statement);
  }

  /**
   * The rows are bounded by a LIMIT around the statement, which has been parsed by itself and so cannot reach
   * outside the brackets. Streaming would not do: DuckDB's client ends a failed stream as if it were complete.
   */
  async #attempt(absent: AbsentColumn[], signal: AbortSignal): Promise<Attempt<DuckDBMaterializedResult>> {
    signal.throwIfAborted();
    const { sql, params, resultRowsMax } = this.#query;
    if (absent.length > 0) await this.#connection.run(viewDefinitions(this.#query, absent));
    try {
      const prepared = await this.#connection.prepare(`${opening}${sql}\n) LIMIT ${resultRowsMax + 1}`);
      try {
        bindParameters(prepared, params);
        return { kind: "ran", result: await prepared.run() };
      } finally {
        prepared.destroySync();
      }
    } catch (thrown) {
      const error = readError(thrown);
      return {
        kind: "failed",
        error: { ...error, position: error.position && error.position - opening.length },
      };
    }
  }
}

function viewDefinitions({ views }: Query, absent: AbsentColumn[]): string {
  const definitions = views.map(({ name, table }) => {
    const nulls = absent
      .filter(({ view }) => view === foldName(name))
      .map((column) => `, NULL${column.type ? `::${column.type}` : ""} AS ${quoteName(column.name)}`);
    const source = table === undefined ? noRows : `memory.main.${table}`;
    return `CREATE OR REPLACE TEMP VIEW ${viewPath(name)} AS SELECT * EXCLUDE (_seq), _seq${nulls.join("")} FROM ${source};`;
  });
  return definitions.join("");
}

function replyTo({ type, message }: EngineError): Reply {
  if (type === "Out of Memory") return { kind: "outOfMemory", accompanied: false };
  // An internal error's text is a stack trace with paths in it.
  if (type === "INTERNAL" || type === "FATAL") return { kind: "broken", problem: "DuckDB failed internally" };
  const text = type === "Client" ? message : `${type} error: ${message.trimEnd()}`;
  const shown = text.length > messageCharsMax ? `${text.slice(0, messageCharsMax).toWellFormed()}…` : text;
  return { kind: "rejected", failure: failure("InvalidQuery", shown) };
}
