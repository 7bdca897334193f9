import { type DuckDBConnection, LIST, listValue, VARCHAR } from "@duckdb/node-api";
import type { Column } from "#protocol/board/rows";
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

/** The tables of one database. Their names come from the node, never from a user. */
export class Tables {
  readonly #writer: DuckDBConnection;
  readonly #shapes = new Map<string, { columns: readonly Column[]; insert: string }>();

  constructor(writer: DuckDBConnection) {
    this.#writer = writer;
  }

  /** Drops first, so that the old rows and the new are not held together. */
  async create(table: string, columns: readonly Column[]): Promise<void> {
    const definitions = [...ownColumns, ...columns].map(definitionOf).join(", ");
    await this.#writer.run(`DROP TABLE IF EXISTS ${table}; CREATE TABLE ${table} (${definitions})`);
    this.#remember(table, columns);
  }

  async extend(table: string, columns: readonly Column[]): Promise<void> {
    const before = this.#shape(table).columns;
    for (const [index, column] of columns.entries()) {
      const held = before[index];
      if (held === undefined) {
        await this.#writer.run(`ALTER TABLE ${table} ADD COLUMN ${definitionOf(column)}`);
      } else if (typeOf(held) !== typeOf(column)) {
        await this.#writer.run(`ALTER TABLE ${table} ALTER ${quoteName(column.name)} TYPE ${typeOf(column)}`);
      }
    }
    this.#remember(table, columns);
  }

  async drop(table: string): Promise<void> {
    await this.#writer.run(`DROP TABLE ${table}`);
    this.#shapes.delete(table);
  }

  async write(table: string, rows: string, replaces: boolean): Promise<void> {
    if (replaces) {
      const parsed: { id: string }[] = JSON.parse(rows);
      await this.delete(
        table,
        parsed.map(({ id }) => id),
      );
    }
    await this.#writer.run(this.#shape(table).insert, [rows]);
  }

  async delete(table: string, ids: string[]): Promise<void> {
    const sql = `DELETE FROM ${table} WHERE id IN (SELECT unnest($1))`;
    await this.#writer.run(sql, [listValue(ids)], [LIST(VARCHAR)]);
  }

  #remember(table: string, columns: readonly Column[]): void {
    this.#shapes.set(table, { columns, insert: insertStatement(table, [...ownColumns, ...columns]) });
  }

  #shape(table: string): { columns: readonly Column[]; insert: string } {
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

/** `from_json` turns what it cannot convert into NULL, so times arrive as text and are cast by the insert. */
function insertStatement(table: string, columns: Column[]): string {
  const structure = columns.map(
    (column) =>
      `${JSON.stringify(column.name)}:"${column.type === "timestamp" ? "VARCHAR" : typeOf(column)}"`,
  );
  const values = columns.map(({ name, type }) => {
    const field = `struct_extract(parsed, ${quoteText(name)})`;
    // ISO 8601 lets a time omit its seconds. DuckDB does not, when a zone follows.
    return type === "timestamp"
      ? String.raw`regexp_replace(${field}, '(T\d\d:\d\d)([Z+-])', '\1:00\2')`
      : field;
  });
  const rows = `from_json($1::VARCHAR, ${quoteText(`[{${structure.join(",")}}]`)})`;
  return `INSERT INTO ${table} SELECT ${values.join(", ")} FROM (SELECT unnest(${rows}) AS parsed FROM range(1))`;
}
