import { type DuckDBConnection, type DuckDBPreparedStatement, listValue } from "@duckdb/node-api";
import type { Column } from "#protocol/board/rows";
import { rowSeparator } from "../messages.ts";
import { quoteName, quoteText } from "../quoting.ts";

const ownColumns: Column[] = [
  { name: "id", type: "text" },
  { name: "_seq", type: "number" },
];

const sqlTypes = {
  text: "VARCHAR",
  number: "BIGINT",
  boolean: "BOOLEAN",
  json: "JSON",
  timestamp: "TIMESTAMPTZ",
};

interface Shape {
  columns: readonly Column[];
  insert: DuckDBPreparedStatement;
}

/** The tables of one database. Their names come from the node, never from a user. */
export class Tables {
  readonly #writer: DuckDBConnection;
  readonly #shapes = new Map<string, Shape>();

  constructor(writer: DuckDBConnection) {
    this.#writer = writer;
  }

  /** Drops first, so that the old rows and the new are not held together. */
  async create(table: string, columns: readonly Column[]): Promise<void> {
    this.#forget(table);
    const definitions = [...ownColumns, ...columns].map(definitionOf).join(", ");
    await this.#writer.run(`DROP TABLE IF EXISTS ${table}; CREATE TABLE ${table} (${definitions})`);
    await this.#remember(table, columns);
  }

  async extend(table: string, columns: readonly Column[]): Promise<void> {
    const before = this.#shape(table).columns;
    this.#forget(table);
    for (const [index, column] of columns.entries()) {
      const held = before[index];
      if (held === undefined) {
        await this.#writer.run(`ALTER TABLE ${table} ADD COLUMN ${definitionOf(column)}`);
      } else if (typeOf(held) !== typeOf(column)) {
        await this.#writer.run(`ALTER TABLE ${table} ALTER ${quoteName(column.name)} TYPE ${typeOf(column)}`);
      }
    }
    await this.#remember(table, columns);
  }

  async drop(table: string): Promise<void> {
    this.#forget(table);
    await this.#writer.run(`DROP TABLE ${table}`);
  }

  async write(table: string, rows: string, replaces: boolean): Promise<void> {
    if (replaces) {
      const ids = rows.split(rowSeparator).map((row): string => JSON.parse(row).id);
      await this.delete(table, ids);
    }
    const { insert } = this.#shape(table);
    insert.bindVarchar(1, rows);
    await insert.run();
  }

  async delete(table: string, ids: string[]): Promise<void> {
    // The usual case needs no join, and costs a third as much to plan.
    if (ids.length === 1) await this.#writer.run(`DELETE FROM ${table} WHERE id = $1`, ids);
    else await this.#writer.run(`DELETE FROM ${table} WHERE id IN (SELECT unnest($1))`, [listValue(ids)]);
  }

  async #remember(table: string, columns: readonly Column[]): Promise<void> {
    const insert = await this.#writer.prepare(insertStatement(table, [...ownColumns, ...columns]));
    this.#shapes.set(table, { columns, insert });
  }

  #forget(table: string): void {
    this.#shapes.get(table)?.insert.destroySync();
    this.#shapes.delete(table);
  }

  #shape(table: string): Shape {
    const shape = this.#shapes.get(table);
    if (!shape) throw new Error(`${table} was never created`);
    return shape;
  }
}

function typeOf(column: Column): string {
  return column.fractional ? "DOUBLE" : sqlTypes[column.type];
}

function definitionOf(column: Column): string {
  return `${quoteName(column.name)} ${typeOf(column)}`;
}

/**
 * Fields are picked out as lists of text and cast by the insert, which fails on a value that does not fit.
 * `from_json` would turn it into NULL, and its memory grows with the square of the number of columns.
 */
function insertStatement(table: string, columns: Column[]): string {
  const pointers = { scalars: [] as string[], documents: [] as string[] };
  const values = columns.map(({ name, type }) => {
    const list = type === "json" ? "documents" : "scalars";
    const pointer = `/${name.replaceAll("~", "~0").replaceAll("/", "~1")}`;
    const value = `${list}[${pointers[list].push(quoteText(pointer))}]`;
    // ISO 8601 lets a time omit its seconds. DuckDB does not, when a zone follows.
    return type === "timestamp"
      ? String.raw`regexp_replace(${value}, '(T\d\d:\d\d)([Z+-])', '\1:00\2')`
      : value;
  });
  const lists = [`json_extract_string(line, [${pointers.scalars.join(", ")}]) AS scalars`];
  if (pointers.documents.length > 0) {
    lists.push(`json_extract(line, [${pointers.documents.join(", ")}]) AS documents`);
  }
  const lines = `SELECT unnest(string_split($1::VARCHAR, ${quoteText(rowSeparator)})) AS line`;
  return `INSERT INTO ${table} SELECT ${values.join(", ")} FROM (SELECT ${lists.join(", ")} FROM (${lines}))`;
}
