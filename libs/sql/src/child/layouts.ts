// The SQL by which an entity is stored and read in each layout. A query cannot tell the two apart.
import type { Column } from "#protocol/board/rows";
import { type Layout, rowSeparator } from "../messages.ts";
import { quoteName, quoteText } from "./lexemes.ts";

export const ownColumns: Column[] = [
  { name: "id", type: "text" },
  { name: "_seq", type: "number" },
];

const sqlTypes = {
  text: "VARCHAR",
  number: "BIGINT",
  integer: "BIGINT",
  float: "DOUBLE",
  decimal: "DECIMAL(38, 18)",
  date: "DATE",
  boolean: "BOOLEAN",
  json: "JSON",
  timestamp: "TIMESTAMPTZ",
};

/** `path` is the table's, and `columns` are without `id` and `_seq`. */
export interface LayoutSql {
  /** Of the table's own columns. */
  definitions(columns: readonly Column[]): string[];
  alterations(path: string, before: readonly Column[], after: readonly Column[]): string[];
  /** The values to insert, from rows that are given as the first parameter. */
  values(columns: readonly Column[]): string;
  /** A relation with `id`, `_seq` and the columns. */
  from(path: string, columns: readonly Column[]): string;
  /** A list with an item for each of these number columns: the id of a row that has a fraction there, or NULL. */
  fractionRows(path: string, names: string[]): string;
}

const lines = `(SELECT unnest(string_split(decode($1::BLOB), ${quoteText(rowSeparator)})) AS line)`;

const dense: LayoutSql = {
  definitions: (columns) => [...ownColumns, ...columns].map(definitionOf),

  alterations: (path, before, after) =>
    after.flatMap((column, index) => {
      const held = before[index];
      if (held === undefined) return `ALTER TABLE ${path} ADD COLUMN ${definitionOf(column)}`;
      if (typeOf(held) === typeOf(column)) return [];
      return `ALTER TABLE ${path} ALTER ${quoteName(column.name)} TYPE ${typeOf(column)}`;
    }),

  // Fields are picked out as lists of text and cast by the insert, which fails on a value that does not fit.
  // `from_json` would turn it into NULL, and its memory grows with the square of the number of columns.
  values(columns) {
    const pointers = { scalars: [] as string[], documents: [] as string[] };
    const values = [...ownColumns, ...columns].map(({ name, type }) => {
      const list = type === "json" ? "documents" : "scalars";
      const pointer = `/${name.replaceAll("~", "~0").replaceAll("/", "~1")}`;
      const value = `${list}[${pointers[list].push(quoteText(pointer))}]`;
      return type === "timestamp" ? withSeconds(value) : value;
    });
    const lists = [`json_extract_string(line, [${pointers.scalars.join(", ")}]) AS scalars`];
    if (pointers.documents.length > 0) {
      lists.push(`json_extract(line, [${pointers.documents.join(", ")}]) AS documents`);
    }
    return `SELECT ${values.join(", ")} FROM (SELECT ${lists.join(", ")} FROM ${lines})`;
  },

  from: (path) => path,

  fractionRows(path, names) {
    const finds = names.map((name) => `any_value(CASE WHEN ${isFraction(quoteName(name))} THEN id END)`);
    return `SELECT [${finds.join(", ")}] FROM ${path}`;
  },
};

/** A column costs nothing until a query reads it, and then a look into each row's map. */
const sparse: LayoutSql = {
  definitions: () => [...ownColumns.map(definitionOf), "fields MAP(VARCHAR, JSON)"],

  alterations: () => [],

  values: () =>
    `SELECT ${ownColumns.map(fieldOf).join(", ")}, fields
     FROM (SELECT json_transform_strict(line, '"MAP(VARCHAR, JSON)"') AS fields FROM ${lines})`,

  from(path, columns) {
    const fields = columns.map((column) => `, ${fieldOf(column)} AS ${quoteName(column.name)}`);
    return `(SELECT id, _seq${fields.join("")} FROM ${path})`;
  },

  fractionRows: (path, names) =>
    `WITH entries AS (SELECT id, unnest(map_keys(fields)) AS name, unnest(map_values(fields)) AS value FROM ${path}),
       found AS (SELECT name, any_value(id) AS id FROM entries WHERE ${isFraction("TRY_CAST(value AS DOUBLE)")} GROUP BY name)
     SELECT list(id ORDER BY place)
     FROM unnest([${names.map(quoteText).join(", ")}]) WITH ORDINALITY AS wanted(name, place) LEFT JOIN found USING (name)`,
};

export const layouts: Record<Layout, LayoutSql> = { dense, sparse };

function typeOf(column: Column): string {
  return column.fractional ? "DOUBLE" : sqlTypes[column.type];
}

function definitionOf(column: Column): string {
  return `${quoteName(column.name)} ${typeOf(column)}`;
}

function fieldOf(column: Column): string {
  const json = `map_extract_value(fields, ${quoteText(column.name)})`;
  const text = `json_extract_string(${json}, '$')`;
  if (column.type === "text") return text;
  return `${column.type === "timestamp" ? withSeconds(text) : json}::${typeOf(column)}`;
}

/** ISO 8601 lets a time omit its seconds. DuckDB does not, when a zone follows. */
function withSeconds(text: string): string {
  return String.raw`regexp_replace(${text}, '(T\d\d:\d\d)([Z+-])', '\1:00\2')`;
}

function isFraction(value: string): string {
  return `(${value} <> trunc(${value}) OR abs(${value}) > ${Number.MAX_SAFE_INTEGER})`;
}
