import type { DuckDBConnection, DuckDBInstance, DuckDBMaterializedResult } from "@duckdb/node-api";
import { failure } from "#protocol/board/errors";
import { foldName } from "#protocol/board/fold";
import type { Query, Reply } from "../messages.ts";
import { type AbsentColumn, type Execution, resolveAbsent } from "./absent-columns.ts";
import { clockEdits, type HasColumn, settleBareNames } from "./bare-names.ts";
import { Conversions, type NumberTypes } from "./conversions.ts";
import { type EngineError, readError } from "./engine-error.ts";
import { quoteName, viewPath } from "./lexemes.ts";
import { Pace } from "./pace.ts";
import { Parameters } from "./parameters.ts";
import { encodeResult } from "./result.ts";
import type { Edit } from "./sql-text.ts";
import { checkStatement, type Statement } from "./statement.ts";
import { noTable, type Source, type Tables } from "./tables.ts";

/** DuckDB forgets an interrupt that arrives between two statements. */
const interruptIntervalMs = 10;
/** An error can quote a value of any size. */
const messageCharsMax = 2000;

/** What the process's owner needs of a running query, and hears from it. */
export interface Supervisor {
  signal: AbortSignal;
  onStall(): void;
}

interface QueryScope {
  statement: Statement;
  parameters: Parameters;
  pace: Pace;
  readsDecimals: boolean;
}

/** One query, on a connection and a snapshot of its own, where each of its tables is a temporary view. */
export class QuerySession {
  readonly #connection: DuckDBConnection;
  readonly #query: Query;
  /** By the folded name of the view. */
  readonly #sources: Map<string, Source>;

  private constructor(connection: DuckDBConnection, query: Query, sources: Map<string, Source>) {
    this.#connection = connection;
    this.#query = query;
    this.#sources = sources;
  }

  /** Defining the views takes the snapshot, so later writes do not reach this query. */
  static async begin(instance: DuckDBInstance, tables: Tables, query: Query): Promise<QuerySession> {
    const sources = new Map<string, Source>();
    for (const { name, entity, exists } of query.views) {
      sources.set(foldName(name), exists ? await tables.source(entity) : noTable);
    }
    const connection = await instance.connect();
    const session = new QuerySession(connection, query, sources);
    try {
      await connection.run(`BEGIN; ${session.#viewDefinitions([])}`);
    } catch (error) {
      connection.closeSync();
      throw error;
    }
    return session;
  }

  async finish({ signal, onStall }: Supervisor): Promise<Reply> {
    let interrupting: NodeJS.Timeout | undefined;
    signal.addEventListener("abort", () => {
      interrupting = setInterval(() => this.#connection.interrupt(), interruptIntervalMs);
    });
    try {
      return await this.#answer(new Pace(signal, onStall));
    } catch (error) {
      return signal.aborted ? { kind: "interrupted" } : replyTo(readError(error));
    } finally {
      clearInterval(interrupting);
      this.#connection.closeSync();
    }
  }

  async #answer(pace: Pace): Promise<Reply> {
    const { sql, params } = this.#query;
    const statement = await this.#check(sql);
    const readsDecimals = this.#readsDecimals(statement);
    const parameters = pace.whole(
      () => new Parameters(JSON.parse(params), statement.text.parameters, readsDecimals),
      () => params.length,
    );
    const scope = { statement, parameters, pace, readsDecimals };
    const bare = pace.whole(
      () => settleBareNames(statement, this.#hasColumn),
      () => statement.chars,
    );
    const resolution = await resolveAbsent(statement, bare.absent, (absent) =>
      this.#attempt(scope, absent, bare.edits),
    );
    await pace.rest();
    if (resolution.kind === "failed") return replyTo(resolution.error);
    const { result, edits } = resolution.result;
    const names = await this.#namesAsWritten(scope, result.columnNames(), edits);
    return encodeResult({ result, names, absent: resolution.absent }, this.#query, scope);
  }

  /**
   * In a query that reads a decimal column, fractions that it is given are decimals too, and decimals leave as text.
   * Any other query has them as JSON numbers, as one written before there were such columns expects.
   */
  #readsDecimals({ references, hasStar }: Statement): boolean {
    const named = new Set(Array.from(references.values(), (parts) => foldName(parts.at(-1) ?? "")));
    const decimals = [...this.#sources.values()].flatMap(({ decimals }) => [...decimals]);
    return decimals.some((column) => hasStar || named.has(column));
  }

  async #check(sql: string): Promise<Statement> {
    const checked = await checkStatement(this.#connection, sql);
    if (checked.status === "error") throw new Error(checked.error.message);
    // DuckDB would look any other name up in its catalog.
    const stranger = [...checked.value.views].find((view) => !this.#sources.has(view));
    if (stranger !== undefined) throw new Error(`There is no table "temp.main.${stranger}".`);
    return checked.value;
  }

  async #attempt(
    scope: QueryScope,
    absent: AbsentColumn[],
    nameEdits: Edit[],
  ): Promise<Execution<{ result: DuckDBMaterializedResult; edits: Edit[] }>> {
    const { explain, resultRowsMax } = this.#query;
    const sources = [...this.#sources];
    if (absent.length > 0) await this.#connection.run(this.#viewDefinitions(absent));
    const binding = {
      ...scope,
      connection: this.#connection,
      schemaKey: JSON.stringify([sources.map(([view, { version }]) => [view, version]), absent]),
      hasFractions: sources.some(([, { fractional }]) => fractional.size > 0),
      retype: (types: NumberTypes) => this.#connection.run(this.#viewDefinitions(absent, types)),
    };
    const clocks = clockEdits(scope.statement, this.#hasColumn, absent);
    const edits = await new Conversions(binding, [...nameEdits, ...clocks]).settle();
    const { sql, origin } = scope.statement.text.edited(edits);
    // The sandbox must not rest on the edits being right.
    if (edits.length > 0) await this.#check(sql);
    // The rows are bounded by a LIMIT around the statement, which has been parsed by itself and so cannot reach
    // outside the brackets. Streaming would not do: DuckDB's client ends a failed stream as if it were complete.
    const [opening, closing] = explain
      ? [`${explain} `, ""]
      : ["SELECT * FROM (", `\n) LIMIT ${resultRowsMax + 1}`];
    try {
      return { kind: "ran", result: { result: await this.#execute(scope, opening + sql + closing), edits } };
    } catch (thrown) {
      const error = readError(thrown);
      const position = origin(error.position && error.position - opening.length);
      return { kind: "failed", error: { ...error, position } };
    }
  }

  /** A column with no alias is named after its expression, and that name must not show the edits. */
  async #namesAsWritten(scope: QueryScope, names: string[], edits: Edit[]): Promise<string[]> {
    if (edits.length === 0 || !names.some((name) => name.includes("("))) return names;
    const parameters = scope.parameters.converted(scope.statement.text.parameters, edits);
    const unedited = await this.#execute(
      { ...scope, parameters },
      `SELECT * FROM (${this.#query.sql}\n) LIMIT 0`,
    ).catch(() => undefined);
    return unedited?.columnNames() ?? names;
  }

  async #execute({ parameters, pace }: QueryScope, sql: string): Promise<DuckDBMaterializedResult> {
    await pace.rest();
    const prepared = await this.#connection.prepare(sql);
    try {
      pace.whole(
        () => parameters.bind(prepared),
        () => this.#query.params.length,
      );
      return await prepared.run();
    } finally {
      prepared.destroySync();
    }
  }

  readonly #hasColumn: HasColumn = (view, column, absent) =>
    this.#sources.get(view)?.columns.has(column) ||
    absent.some((each) => each.view === view && foldName(each.name) === column);

  #viewDefinitions(absent: AbsentColumn[], types: NumberTypes = []): string {
    const definitions = this.#query.views.map(({ name }) => {
      const { select, from, numbers, fractional } = this.#sources.get(foldName(name)) as Source;
      const nulls = absent
        .filter(({ view }) => view === foldName(name))
        .map((column) => `, NULL${column.type ? `::${column.type}` : ""} AS ${quoteName(column.name)}`);
      const query = `SELECT ${select}${nulls.join("")} FROM ${from}`;
      const [columns, type] = types === "whole" ? [[...fractional], "BIGINT"] : [types, "DOUBLE"];
      const casts = columns
        .flatMap((column) => numbers.get(column) ?? [])
        .map((column) => `${quoteName(column)}::${type} AS ${quoteName(column)}`);
      const retyped = casts.length > 0 ? `SELECT * REPLACE (${casts.join(", ")}) FROM (${query})` : query;
      return `CREATE OR REPLACE TEMP VIEW ${viewPath(name)} AS ${retyped};`;
    });
    return definitions.join("");
  }
}

function replyTo({ type, message }: EngineError): Reply {
  if (type === "Out of Memory") return { kind: "outOfMemory", accompanied: false };
  // An internal error's text is a stack trace with paths in it.
  if (type === "INTERNAL" || type === "FATAL") return { kind: "broken", problem: "DuckDB failed internally" };
  const text = type === "Client" ? message : `${type} error: ${message.trimEnd()}`;
  const shown = text.length > messageCharsMax ? `${text.slice(0, messageCharsMax).toWellFormed()}…` : text;
  return { kind: "rejected", failure: failure("InvalidQuery", shown) };
}
