import type { DuckDBConnection } from "@duckdb/node-api";
import { LRUCache } from "lru-cache";
import { type Envelope, failure, ok } from "#protocol/board/errors";
import { foldName } from "#protocol/board/fold";
import { SqlText } from "./sql-text.ts";
import {
  cteOf,
  expressionAround,
  outwardFrom,
  type Place,
  parse,
  placesIn,
  type Syntax,
  type Tree,
} from "./syntax.ts";

/** Only what computes from its arguments. The rest read files, catalogs or settings, or change state. */
const allowedTableFunctions = new Set([
  "range",
  "generate_series",
  "unnest",
  "repeat",
  "json_each",
  "json_tree",
  "pg_timezone_names",
]);

/** The scalar functions and macros that reach settings, catalogs, logs or statistics, or bind further SQL. */
const deniedFunctions = new Set([
  "current_setting",
  "getvariable",
  "json_serialize_plan",
  "json_serialize_sql",
  "json_deserialize_sql",
  "write_log",
  "stats",
  "format_type",
  "get_block_size",
  "pg_get_constraintdef",
  "pg_get_viewdef",
]);

/** What is known of a statement that passed. Names are folded, except in `references` and `plainNames`. */
export interface Statement {
  sql: string;
  text: SqlText;
  /** The size of its tree. */
  chars: number;
  /** The outermost expression at each byte offset. */
  expressions: Map<number, Place>;
  /** Each `x[1]` and `(x).name` that is not itself subscripted. The parser gives these no offset. */
  subscripts: Place[];
  /** Each `coalesce` that is not an argument of another. These have no offset either. */
  coalesces: Place[];
  /** The dotted parts of each column reference, by its byte offset. */
  references: Map<number, string[]>;
  /** The column references that have one part. */
  bareNames: Place[];
  /** Each use of a view or of a common table expression. */
  tables: Map<Syntax, Place>;
  /** Each name that can qualify a column, with the view that it stands for, if it is one. */
  relations: Map<string, string | undefined>;
  /** The views that it reads. The caller must define them all, as DuckDB would look others up in its catalog. */
  views: Set<string>;
  /** Those of the views that are written without a token. */
  plainNames: Set<string>;
  /** The names in those select lists that can reach the result, with `*` for a star. */
  selected: string[];
  groupedParameters: Set<string>;
  /** Whether it holds an integer that a double cannot. */
  hasHugeInteger: boolean;
  /** Whether `*` or `COLUMNS` may stand for columns that it does not name. */
  hasStar: boolean;
}

const checked = new LRUCache<string, Envelope<Statement>>({
  maxSize: 8 * 2 ** 20,
  sizeCalculation: (statement, sql) =>
    (statement.status === "ok" ? statement.value.chars : 256) + 16 * sql.length,
});

/** Lets through one query that reads nothing but views of entities. */
export async function checkStatement(
  connection: DuckDBConnection,
  sql: string,
): Promise<Envelope<Statement>> {
  const statement = checked.get(sql) ?? inspect(sql, await parse(connection, sql));
  checked.set(sql, statement);
  return statement;
}

function inspect(sql: string, tree: Tree & { chars: number }): Envelope<Statement> {
  const { error_type, error_message, statements = [], chars } = tree;
  if (error_type === "parser") return failure("InvalidQuery", `Parser error: ${error_message}`);
  if (error_type !== undefined) {
    const message = "Only a read-only query can run: SELECT, WITH, VALUES, or a PIVOT that lists its values.";
    return failure("InvalidQuery", message);
  }
  if (statements.length !== 1) {
    return failure("InvalidQuery", `The SQL must be one statement, and it has ${statements.length}.`);
  }
  const statement: Statement = {
    sql,
    text: new SqlText(sql),
    chars,
    expressions: new Map(),
    subscripts: [],
    coalesces: [],
    references: new Map(),
    bareNames: [],
    tables: new Map(),
    relations: new Map(),
    views: new Set(),
    plainNames: new Set(),
    selected: [],
    groupedParameters: new Set(),
    hasHugeInteger: false,
    hasStar: false,
  };
  for (const place of placesIn(statements[0] as Syntax)) {
    const problem = problemWith(place, statement.text);
    if (problem) return failure("InvalidQuery", problem);
    if (place.node.class === undefined) noteClause(place, statement);
    else noteExpression(place, statement);
  }
  return ok(statement);
}

function problemWith(place: Place, text: SqlText): string | undefined {
  const { node } = place;
  if (node.type === "BASE_TABLE" && !isToken(node) && !cteOf(place)) {
    const isFile = text.lexemeAt(node.query_location)?.text.startsWith("'");
    if (isFile || node.catalog_name !== undefined || foldName(node.schema_name ?? "main") !== "main") {
      const name = [node.catalog_name, node.schema_name, node.table_name].filter(Boolean).join(".");
      return `There is no table "${name}". Write an entity's name alone, in double quotes if it needs any.`;
    }
  }
  if (node.type === "SHOW_REF" && (node.query === undefined || node.table_name !== undefined)) {
    return "The catalog cannot be shown. Use `schema.read`, or DESCRIBE with a query.";
  }
  if (node.type === "TABLE_FUNCTION") {
    const name = node.function?.function_name ?? "";
    if (!allowedTableFunctions.has(foldName(name))) {
      return `The table function ${name} is not allowed. These are: ${[...allowedTableFunctions].join(", ")}.`;
    }
  }
  if (deniedFunctions.has(foldName(node.function_name ?? ""))) {
    return `The function ${node.function_name} is not allowed.`;
  }
  return undefined;
}

function isSubscript(place: Place | undefined): boolean {
  return place?.node.type === "ARRAY_EXTRACT" || place?.node.type === "STRUCT_EXTRACT";
}

function isCoalesce(place: Place | undefined): boolean {
  return place?.node.type === "OPERATOR_COALESCE";
}

function isToken(table: Syntax): boolean {
  return table.catalog_name === "temp" && table.schema_name === "main";
}

function noteClause(place: Place, statement: Statement): void {
  const { node } = place;
  const table = node.type === "BASE_TABLE" && !cteOf(place) ? (node.table_name ?? "") : undefined;
  const relation = node.alias ?? node.table_name;
  if (relation !== undefined) statement.relations.set(foldName(relation), table && foldName(table));
  if (node.type === "BASE_TABLE") statement.tables.set(node, place);
  if (table !== undefined) statement.views.add(foldName(table));
  if (table !== undefined && !isToken(node)) statement.plainNames.add(table);
  if (place.inExpression) return;
  for (const item of node.select_list ?? []) {
    const name = item.class === "STAR" ? "*" : (item.alias ?? item.column_names?.at(-1));
    if (name !== undefined) statement.selected.push(foldName(name));
  }
}

function noteExpression(place: Place, statement: Statement): void {
  const {
    class: kind,
    query_location: position = -1,
    column_names: names = [],
    identifier,
    value,
  } = place.node;
  if (statement.text.lexemeAt(position) && !statement.expressions.has(position))
    statement.expressions.set(position, place);
  if (isSubscript(place) && !isSubscript(expressionAround(place))) statement.subscripts.push(place);
  if (isCoalesce(place) && !isCoalesce(expressionAround(place))) statement.coalesces.push(place);
  if (kind === "COLUMN_REF") statement.references.set(position, names);
  if (kind === "COLUMN_REF" && names.length === 1) statement.bareNames.push(place);
  if (kind === "PARAMETER" && [...outwardFrom(place)].some(({ field }) => field === "group_expressions")) {
    statement.groupedParameters.add(foldName(identifier ?? ""));
  }
  statement.hasStar ||= kind === "STAR";
  const isInteger = /(BIG|HUGE)INT$/.test(value?.type?.id ?? "");
  statement.hasHugeInteger ||= isInteger && !Number.isSafeInteger(value?.value);
}
