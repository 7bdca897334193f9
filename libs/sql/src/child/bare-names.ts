import { foldName } from "#protocol/board/fold";
import type { AbsentColumn } from "./absent-columns.ts";
import { quoteName } from "./lexemes.ts";
import type { Edit } from "./sql-text.ts";
import type { Statement } from "./statement.ts";
import { cteOf, outwardFrom, type Place, placesIn, type Syntax } from "./syntax.ts";

// Where no column has a name, DuckDB usually says so, and `resolveAbsent` supplies it. For the names here it
// quietly finds another meaning instead, so their meaning is settled before it binds them.

/** Without quotes these are the clock. */
const clockFunctions = new Map([
  ["current_date", "today()"],
  ["current_time", "get_current_time()"],
  ["current_timestamp", "get_current_timestamp()"],
  ["localtime", "current_localtime()"],
  ["localtimestamp", "current_localtimestamp()"],
]);
const sessionWords = new Set([
  "user",
  "current_user",
  "session_user",
  "current_role",
  "current_catalog",
  "current_schema",
]);
/** In these a table's name is its row, as in `to_json(items)`. */
const rowEncoders = new Set(["to_json", "row_to_json"]);
/** In these a table's alias is its row, as in `list(i) FROM items i`. */
const rowCollectors = new Set(["list", "array_agg", "json_group_array", "arg_min", "arg_max", "unnest"]);

/** Whether a view has the column, written or among `absent`. Both names are folded. */
export type HasColumn = (view: string, column: string, absent: AbsentColumn[]) => boolean;

/** A table has a column, or would have it if all of these views did. If there are none, it never can. */
type Supply = "has" | string[];

/** Makes each name that DuckDB would take for a function or a whole row mean a column, written or not. */
export function settleBareNames(
  statement: Statement,
  has: HasColumn,
): { absent: AbsentColumn[]; edits: Edit[] } {
  const absent: AbsentColumn[] = [];
  const edits: Edit[] = [];
  const tables = new TableColumns(statement, has, absent);
  for (const place of statement.bareNames) {
    const spelled = place.node.column_names?.[0] as string;
    const name = foldName(spelled);
    const lexeme = statement.text.lexemeAt(place.node.query_location);
    const isWord = sessionWords.has(name) || (clockFunctions.has(name) && lexeme?.kind === "quoted");
    if (!lexeme || !(isWord || statement.relations.has(name))) continue;
    const levels = tablesAround(place, name);
    const visible = levels.flat();
    const namesake = visible.find((table) => nameOf(table) === name);
    if (!isWord && !(namesake && tables.readsEntity(namesake) && !meansRow(place, namesake))) continue;

    const owner = visible.find((table) => tables.supply(table, name) === "has");
    if (!owner) {
      const views = visible.map((table) => tables.supply(table, name)).find(({ length }) => length > 0);
      for (const view of new Set(views)) absent.push({ view, name: spelled });
      if (views) tables.forget();
    }
    const table = owner ?? visible.find((each) => tables.supply(each, name) === "has");
    const qualifier = table && !levels[0]?.includes(table) ? nameOf(table) : undefined;
    // DuckDB would find the other meaning before it looked in an outer query.
    if (qualifier) edits.push({ start: lexeme.start, end: lexeme.end, before: `${quoteName(qualifier)}.` });
  }
  return { absent, edits };
}

/** Keeps `current_date` and its like the clock where a column has the same name. */
export function clockEdits(statement: Statement, has: HasColumn, absent: AbsentColumn[]): Edit[] {
  return statement.bareNames.flatMap(({ node }) => {
    const lexeme = statement.text.lexemeAt(node.query_location);
    const name = foldName(lexeme?.text ?? "");
    const before = clockFunctions.get(name);
    if (!lexeme || !before || ![...statement.views].some((view) => has(view, name, absent))) return [];
    return { start: lexeme.start, end: lexeme.end, before, replaces: true };
  });
}

/** The tables that a name can see, query by query from the inside out, until the statement itself defines it. */
function tablesAround(place: Place, name: string): Syntax[][] {
  const path = [...outwardFrom(place)];
  const around = new Set(path.map(({ node }) => node));
  const levels: Syntax[][] = [];
  for (const { parent, field } of path) {
    const node = parent?.node ?? {};
    if (field === "cte_map") continue;
    if (isLambdaOf(node, name) || (field === "modifiers" && node.type !== "SELECT_NODE")) break;
    if (node.type === "PIVOT" && field !== "source") levels.push(tablesIn(node.source));
    if (node.type !== "SELECT_NODE") continue;
    const aliases = field === "from_table" ? [] : (node.select_list ?? []);
    if (aliases.some((item) => !around.has(item) && foldName(item.alias ?? "") === name)) break;
    const tables = tablesIn(node.from_table);
    const own = tables.findIndex((table) => around.has(table));
    levels.push(own < 0 ? tables : tables.slice(0, own));
  }
  return levels;
}

/** The JSON operator in `data->'key'` is parsed as a lambda too. */
function isLambdaOf({ class: kind, lhs = {}, expr }: Syntax, name: string): boolean {
  if (kind !== "LAMBDA" || expr?.class === "CONSTANT" || expr?.class === "PARAMETER") return false;
  return [...placesIn(lhs)].some(({ node }) => foldName(node.column_names?.[0] ?? "") === name);
}

function meansRow({ parent, field }: Place, table: Syntax): boolean {
  const caller = field === "0" ? foldName(parent?.parent?.node.function_name ?? "") : "";
  const aliased = nameOf(table) !== foldName(table.table_name ?? "");
  return rowEncoders.has(caller) || (aliased && rowCollectors.has(caller));
}

function tablesIn(from: Syntax | undefined): Syntax[] {
  return from?.type === "JOIN" ? [...tablesIn(from.left), ...tablesIn(from.right)] : from ? [from] : [];
}

function nameOf(table: Syntax): string {
  return foldName(table.alias ?? table.table_name ?? "");
}

/** Follows a column through subqueries, common table expressions and stars to the views that it comes from. */
class TableColumns {
  readonly #statement: Statement;
  readonly #has: (view: string, column: string) => boolean;
  /** Without this, a chain of queries that each read the one before twice would take for ever. */
  readonly #known = new Map<Syntax, Map<string, Supply>>();

  constructor(statement: Statement, has: HasColumn, absent: AbsentColumn[]) {
    this.#statement = statement;
    this.#has = (view, column) => has(view, column, absent);
  }

  /** Whether a write could give it another column. No column is called by the empty name. */
  readsEntity(table: Syntax): boolean {
    return this.supply(table, "").length > 0;
  }

  supply(source: Syntax | undefined, column: string): Supply {
    if (!source) return [];
    const known = this.#known.get(source) ?? new Map<string, Supply>();
    this.#known.set(source, known);
    const supply = known.get(column) ?? this.#find(source, column);
    known.set(column, supply);
    return supply;
  }

  forget(): void {
    this.#known.clear();
  }

  #find(source: Syntax, column: string): Supply {
    const lists = (names: (string | undefined)[] = []): boolean =>
      names.some((name) => name !== undefined && foldName(name) === column);
    if (lists(source.column_name_alias)) return "has";
    if (source.type === "BASE_TABLE") {
      const cte = cteOf(this.#statement.tables.get(source) as Place);
      if (cte) return lists(cte.columns) ? "has" : this.supply(cte.query, column);
      const view = foldName(source.table_name ?? "");
      return this.#has(view, column) ? "has" : [view];
    }
    if (source.type === "SELECT_NODE") {
      const items = source.select_list ?? [];
      if (lists(items.map((item) => item.alias ?? item.column_names?.at(-1)))) return "has";
      const stars = items.filter((item) => item.class === "STAR").map((star) => star.relation_name);
      const supplies = tablesIn(source.from_table)
        .filter((table) => stars.some((star) => star === undefined || foldName(star) === nameOf(table)))
        .map((table) => this.supply(table, column));
      return supplies.includes("has") ? "has" : (supplies.find(({ length }) => length > 0) ?? []);
    }
    // A subquery, a pivot, or a union, each of whose sides needs the column.
    const parts = source.children ?? [source.subquery?.node, source.source, source.left, source.right];
    const supplies = parts.map((part) => this.supply(part, column));
    return supplies.includes("has") ? "has" : [...new Set(supplies.flat())];
  }
}
