import type { DuckDBConnection, DuckDBListValue, DuckDBPreparedStatement } from "@duckdb/node-api";
import { foldName } from "#protocol/board/fold";
import type { Column } from "#protocol/board/rows";
import { type Layout, rowSeparator } from "../messages.ts";
import { duckdb } from "./duckdb.ts";
import { type LayoutSql, layouts, ownColumns } from "./layouts.ts";
import { quoteName } from "./lexemes.ts";

interface Shape {
  layout: LayoutSql;
  columns: readonly Column[];
  insert: DuckDBPreparedStatement;
  /** For each DOUBLE column that is known to hold a fraction, the id of a row that has one. */
  fractionRows: Map<string, string>;
  /** Whether rows have changed since `source` was made. */
  changed: boolean;
  source?: Source;
}

/** A table as a query reads it. Names are folded. */
export interface Source {
  select: string;
  from: string;
  columns: ReadonlySet<string>;
  /** Each number column's name as it was written. */
  numbers: ReadonlyMap<string, string>;
  /** The number columns that hold a fraction now. */
  fractional: ReadonlySet<string>;
  decimals: ReadonlySet<string>;
  /** Sources of one version have the same columns and types. */
  version: number;
}

export const noTable: Source = {
  select: "*",
  from: "(SELECT NULL::VARCHAR AS id, NULL::BIGINT AS _seq WHERE false)",
  columns: new Set(["id", "_seq"]),
  numbers: new Map(),
  fractional: new Set(),
  decimals: new Set(),
  version: 0,
};

let lastVersion = 0;

/** The tables of one database, each named as its entity, in a schema that no query can name. */
export class Tables {
  readonly #writer: DuckDBConnection;
  readonly #shapes = new Map<string, Shape>();

  constructor(writer: DuckDBConnection) {
    this.#writer = writer;
  }

  /** Drops first, so that the old rows and the new are not held together. */
  async create(table: string, columns: readonly Column[], layout: Layout): Promise<void> {
    this.#forget(table);
    const definitions = layouts[layout].definitions(columns).join(", ");
    await this.#writer.run(
      `DROP TABLE IF EXISTS ${pathOf(table)}; CREATE TABLE ${pathOf(table)} (${definitions})`,
    );
    await this.#remember(table, columns, layouts[layout]);
  }

  async extend(table: string, columns: readonly Column[]): Promise<void> {
    const { columns: before, layout } = this.#shape(table);
    this.#forget(table);
    for (const alteration of layout.alterations(pathOf(table), before, columns))
      await this.#writer.run(alteration);
    await this.#remember(table, columns, layout);
  }

  async drop(table: string): Promise<void> {
    this.#forget(table);
    await this.#writer.run(`DROP TABLE ${pathOf(table)}`);
  }

  async write(table: string, rows: string, replaces: boolean): Promise<void> {
    if (replaces) {
      const ids = rows.split(rowSeparator).map((row): string => JSON.parse(row).id);
      await this.delete(table, ids);
    }
    await this.insert(table, Buffer.from(rows));
  }

  /** `rows` is in UTF-8. */
  async insert(table: string, rows: Buffer): Promise<void> {
    if (rows.length === 0) return;
    const shape = this.#shape(table);
    shape.changed = true;
    shape.insert.bindBlob(1, rows);
    await shape.insert.run();
  }

  async delete(table: string, ids: string[]): Promise<void> {
    const shape = this.#shape(table);
    const deleted = new Set(ids);
    shape.changed = true;
    shape.fractionRows = new Map([...shape.fractionRows].filter(([, id]) => !deleted.has(id)));
    // The usual case needs no join, and costs a third as much to plan.
    if (ids.length === 1) await this.#writer.run(`DELETE FROM ${pathOf(table)} WHERE id = $1`, ids);
    else
      await this.#writer.run(`DELETE FROM ${pathOf(table)} WHERE id IN (SELECT unnest($1))`, [
        duckdb.listValue(ids),
      ]);
  }

  /** A number column reads as DOUBLE only while it holds a fraction, so that equal rows give equal answers. */
  async source(table: string): Promise<Source> {
    const shape = this.#shape(table);
    if (shape.source && !shape.changed) return shape.source;
    const whole = await this.#wholeColumns(table, shape);
    const casts = whole.map((name) => `${quoteName(name)}::BIGINT AS ${quoteName(name)}`);
    const select = `* EXCLUDE (_seq)${casts.length > 0 ? ` REPLACE (${casts.join(", ")})` : ""}, _seq`;
    shape.changed = false;
    if (shape.source?.select === select) return shape.source;
    shape.source = {
      select,
      from: shape.layout.from(pathOf(table), shape.columns),
      columns: new Set([...ownColumns, ...shape.columns].map(({ name }) => foldName(name))),
      numbers: new Map(
        shape.columns.filter(({ type }) => type === "number").map(({ name }) => [foldName(name), name]),
      ),
      fractional: new Set([...shape.fractionRows.keys()].map(foldName)),
      decimals: new Set(
        shape.columns.filter(({ type }) => type === "decimal").map(({ name }) => foldName(name)),
      ),
      version: ++lastVersion,
    };
    return shape.source;
  }

  /** The DOUBLE columns that hold no fraction any more. Only those with no known fraction are scanned. */
  async #wholeColumns(table: string, { layout, columns, fractionRows }: Shape): Promise<string[]> {
    const unknown = columns
      .filter(({ name, fractional }) => fractional && !fractionRows.has(name))
      .map(({ name }) => name);
    if (unknown.length === 0) return [];
    const found = await this.#writer.runAndReadAll(layout.fractionRows(pathOf(table), unknown));
    const ids = (found.value(0, 0) as DuckDBListValue).items;
    for (const [index, name] of unknown.entries()) {
      const id = ids[index];
      if (typeof id === "string") fractionRows.set(name, id);
    }
    return unknown.filter((name) => !fractionRows.has(name));
  }

  async #remember(table: string, columns: readonly Column[], layout: LayoutSql): Promise<void> {
    const insert = await this.#writer.prepare(`INSERT INTO ${pathOf(table)} ${layout.values(columns)}`);
    this.#shapes.set(table, { layout, columns, insert, fractionRows: new Map(), changed: true });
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

function pathOf(table: string): string {
  return `memory.board.${quoteName(table)}`;
}
