import type { DuckDBConnection } from "@duckdb/node-api";
import { foldName } from "#protocol/board/fold";

/** The parts of DuckDB's syntax tree that are read here. Empty and null fields are left out of it. */
export interface Syntax {
  type?: unknown;
  /** Only an expression has one. */
  class?: string;
  alias?: string;
  /** A byte offset: of its operator if it has one, and otherwise of its start. */
  query_location?: number;
  catalog_name?: string;
  schema_name?: string;
  table_name?: string;
  column_name_alias?: string[];
  function_name?: string;
  function?: Syntax;
  column_names?: string[];
  relation_name?: string;
  /** Whether a star is written `COLUMNS(…)`. */
  columns?: boolean;
  value?: { type?: { id: string }; value?: unknown };
  cast_type?: { id: string; type_info?: { name?: string } };
  identifier?: string;
  select_list?: Syntax[];
  from_table?: Syntax;
  left?: Syntax;
  right?: Syntax;
  child?: Syntax;
  children?: Syntax[];
  source?: Syntax;
  lhs?: Syntax;
  expr?: Syntax;
  cte_name?: string;
  cte_map?: { map?: { key: string; value: Syntax }[] };
  aliases?: string[];
  query?: Syntax;
  subquery?: Syntax;
  node?: Syntax;
}

export interface Tree {
  error_type?: string;
  error_message?: string;
  statements?: Syntax[];
}

/** A node, or an array of nodes, and where it stands in its tree. */
export interface Place {
  node: Syntax;
  parent: Place | undefined;
  /** Of the parent. */
  field: string;
  /** The common table expressions in scope. */
  scope: Scope | undefined;
  inExpression: boolean;
}

export interface Scope {
  name: string;
  query: Syntax | undefined;
  columns: string[] | undefined;
  outer: Scope | undefined;
}

/** Runs nothing. `chars` is the size of the tree as text. */
export async function parse(connection: DuckDBConnection, sql: string): Promise<Tree & { chars: number }> {
  const serialize = "SELECT json_serialize_sql($1::VARCHAR, skip_null := true, skip_empty := true)";
  const text = (await connection.runAndReadAll(serialize, [sql])).value(0, 0) as string;
  return { ...readSerialized<Tree>(text), chars: text.length };
}

/** A constant such as 1e999 is written as a bare word, which is not JSON. */
export function readSerialized<Shape>(text: string): Shape {
  return JSON.parse(text.replace(/(?<!\\)":-?(?:Infinity|NaN)(?=[,}])/g, '":null'));
}

/** Parents come before their children. */
export function* placesIn(node: Syntax): Iterable<Place> {
  const pending: Place[] = [{ node, parent: undefined, field: "", scope: undefined, inExpression: false }];
  for (let place = pending.pop(); place; place = pending.pop()) {
    yield place;
    for (const child of childrenOf(place)) pending.push(child);
  }
}

function* childrenOf(parent: Place): Iterable<Place> {
  const { node } = parent;
  const inExpression = parent.inExpression || node.class !== undefined;
  let { scope } = parent;
  for (const { key, value } of node.cte_map?.map ?? []) {
    yield { node: value, parent, field: "cte_map", scope, inExpression };
    scope = { name: foldName(key), query: value.query?.node, columns: value.aliases, outer: scope };
  }
  for (const [field, child] of Object.entries(node)) {
    if (typeof child !== "object" || child === null || field === "cte_map") continue;
    const recursive = node.type === "RECURSIVE_CTE_NODE" && field === "right";
    const inner = recursive
      ? { name: foldName(node.cte_name ?? ""), query: node.left, columns: node.aliases, outer: scope }
      : scope;
    yield { node: child, parent, field, scope: inner, inExpression };
  }
}

/** The place itself, and then each that it lies in. */
export function* outwardFrom(place: Place | undefined): Iterable<Place> {
  for (let at = place; at; at = at.parent) yield at;
}

export function expressionAround(place: Place): Place | undefined {
  let at = place.parent;
  while (at && at.node.class === undefined) at = at.parent;
  return at;
}

/** The common table expression that a table's name stands for, if any. */
export function cteOf({ node, scope }: Place): Scope | undefined {
  if (node.catalog_name !== undefined || (node.schema_name ?? "recurring") !== "recurring") return undefined;
  const name = foldName(node.table_name ?? "");
  let level = scope;
  while (level && level.name !== name) level = level.outer;
  return level;
}

/** Fields that differ between two copies of one expression. `identifier` numbers each `?`. */
const positional = new Set(["query_location", "alias", "identifier", "named_param_map"]);

export function isSameExpression(a: unknown, b: unknown): boolean {
  if (typeof a !== "object" || typeof b !== "object" || a === null || b === null) return a === b;
  return Object.keys({ ...a, ...b }).every(
    (field) => positional.has(field) || isSameExpression(Reflect.get(a, field), Reflect.get(b, field)),
  );
}
