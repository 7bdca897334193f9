import type { DuckDBConnection } from "@duckdb/node-api";
import { LRUCache } from "lru-cache";
import { type Envelope, failure, ok } from "#protocol/board/errors";
import { foldName } from "#protocol/board/rows";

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

/** The parts of DuckDB's syntax tree that are read here. Empty and null fields are left out of it. */
interface Syntax {
  type?: unknown;
  class?: string;
  alias?: string;
  query_location?: number;
  catalog_name?: string;
  schema_name?: string;
  table_name?: string;
  function_name?: string;
  function?: Syntax;
  column_names?: string[];
  select_list?: Syntax[];
  cte_name?: string;
  cte_map?: { map?: { key: string; value: Syntax }[] };
  query?: Syntax;
}

/** What is known of a statement that passed. Names other than those in `references` are folded. */
export interface Statement {
  /** The dotted parts of each column reference, by its byte offset. */
  references: Map<number, string[]>;
  /** Each name that can qualify a column, with the view that it stands for, if it is one. */
  relations: Map<string, string | undefined>;
  /** The views that it reads. The caller must check them, as DuckDB would look others up in its catalog. */
  views: Set<string>;
  /** The names in those select lists that can reach the result, with `*` for a star. */
  selected: string[];
}

const judged = new LRUCache<string, Envelope<Statement>>({
  maxSize: 2 ** 20,
  sizeCalculation: (_statement, sql) => sql.length + 256,
});

/** Lets through one query that reads nothing but the views of its tokens. */
export async function judge(connection: DuckDBConnection, sql: string): Promise<Envelope<Statement>> {
  const known = judged.get(sql);
  if (known) return known;
  const serialize = "SELECT json_serialize_sql($1::VARCHAR, skip_null := true, skip_empty := true)";
  const tree = (await connection.runAndReadAll(serialize, [sql])).value(0, 0) as string;
  // A constant such as 1e999 is written as a bare word, which is not JSON.
  const statement = inspect(JSON.parse(tree.replace(/(?<!\\)":-?(?:Infinity|NaN)(?=[,}])/g, '":null')));
  judged.set(sql, statement);
  return statement;
}

interface Parsed {
  error_type?: string;
  error_message?: string;
  statements?: Syntax[];
}

interface Visit {
  node: Syntax;
  /** The common table expressions in scope. Any other bare name would be looked up in DuckDB's catalog. */
  scope: Scope;
  inExpression: boolean;
}

type Scope = { name: string; outer: Scope } | undefined;

function inspect({ error_type, error_message, statements = [] }: Parsed): Envelope<Statement> {
  if (error_type === "parser") return failure("InvalidQuery", `Parser error: ${error_message}`);
  if (error_type !== undefined) {
    const message = "Only a read-only query can run: SELECT, WITH, VALUES, or a PIVOT that lists its values.";
    return failure("InvalidQuery", message);
  }
  if (statements.length !== 1) {
    return failure("InvalidQuery", `The SQL must be one statement, and it has ${statements.length}.`);
  }
  const statement: Statement = {
    references: new Map(),
    relations: new Map(),
    views: new Set(),
    selected: [],
  };
  const pending: Visit[] = [{ node: statements[0] as Syntax, scope: undefined, inExpression: false }];
  for (let visit = pending.pop(); visit; visit = pending.pop()) {
    const problem = objection(visit);
    if (problem) return failure("InvalidQuery", problem);
    note(visit, statement);
    for (const child of childrenOf(visit)) pending.push(child);
  }
  return ok(statement);
}

function* childrenOf({ node, scope, inExpression: outerExpression }: Visit): Iterable<Visit> {
  const inExpression = outerExpression || node.class !== undefined;
  for (const { key, value } of node.cte_map?.map ?? []) {
    yield { node: value, scope, inExpression };
    scope = { name: foldName(key), outer: scope };
  }
  for (const [field, child] of Object.entries(node)) {
    if (typeof child !== "object" || child === null || field === "cte_map") continue;
    const recursive = node.type === "RECURSIVE_CTE_NODE" && field === "right";
    const inner = recursive ? { name: foldName(node.cte_name ?? ""), outer: scope } : scope;
    yield { node: child, scope: inner, inExpression };
  }
}

function objection({ node, scope }: Visit): string | undefined {
  if (node.type === "BASE_TABLE" && !isView(node) && !isInScope(node, scope)) {
    return unknownTable([node.catalog_name, node.schema_name, node.table_name].filter(Boolean).join("."));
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

export function unknownTable(name: string): string {
  return `There is no table "${name}". Write an entity as {{token}}, and list the token in \`tables\`.`;
}

function isView(table: Syntax): boolean {
  return table.catalog_name === "temp" && table.schema_name === "main";
}

function isInScope(table: Syntax, scope: Scope): boolean {
  if (table.catalog_name !== undefined || (table.schema_name ?? "recurring") !== "recurring") return false;
  const name = foldName(table.table_name ?? "");
  for (let level = scope; level; level = level.outer) {
    if (level.name === name) return true;
  }
  return false;
}

function note({ node, inExpression }: Visit, statement: Statement): void {
  if (node.class === "COLUMN_REF")
    statement.references.set(node.query_location ?? -1, node.column_names ?? []);
  const relation = node.class === undefined ? (node.alias ?? node.table_name) : undefined;
  const view = isView(node) ? foldName(node.table_name ?? "") : undefined;
  if (relation !== undefined) statement.relations.set(foldName(relation), view);
  if (view !== undefined) statement.views.add(view);
  if (inExpression) return;
  for (const item of node.select_list ?? []) {
    const name = item.class === "STAR" ? "*" : (item.alias ?? item.column_names?.at(-1));
    if (name !== undefined) statement.selected.push(foldName(name));
  }
}
