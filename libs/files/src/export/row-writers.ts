import { dirname } from "node:path";
import { printable } from "#operator/messages";
import type { Column, ColumnType, Row } from "#protocol/board/rows";
import type { Json } from "#protocol/json";
import { guardFormula } from "../cells.ts";
import { DuckDb, sqlName, sqlPath, sqlText } from "../duckdb.ts";
import { ColumnPlanner } from "../import/column-plan.ts";
import { ColumnProfile } from "../import/column-profile.ts";
import { footerPattern } from "../read/layout.ts";
import { FileProblem } from "../read/source.ts";

/** Turns the rows of one entity into the text of a file. */
export interface RowWriter {
  start: string;
  row(row: Row): string;
  end(): string;
  /** Once every row is written: those to which `import` would give another type. */
  unclearColumns(): Column[];
}

function valueIn(row: Row, column: string): Json {
  return Object.hasOwn(row, column) ? (row[column] ?? null) : null;
}

export function jsonWriter(columns: Column[], linewise: boolean): RowWriter {
  const declared = columns.filter(({ type }) => type === "json" || type === "timestamp");
  const filled = new Set<Column>();
  const structured = new Set<Column>();
  let separator = "\n";
  return {
    start: linewise ? "" : "[",
    row(row) {
      for (const column of declared) {
        const value = valueIn(row, column.name);
        if (value !== null) filled.add(column);
        if (value instanceof Object) structured.add(column);
      }
      const { _seq, ...fields } = row;
      const text = printable(JSON.stringify(fields));
      const line = linewise ? `${text}\n` : separator + text;
      separator = ",\n";
      return line;
    },
    end: () => (linewise ? "" : "\n]\n"),
    unclearColumns: () => declared.filter((column) => filled.has(column) && !structured.has(column)),
  };
}

/** `forTerminal` spells out control characters, which a file keeps. */
export function delimitedWriter(columns: Column[], delimiter: string, forTerminal: boolean): RowWriter {
  const profiled = columns.map((column) => ({ column, profile: new ColumnProfile() }));
  const line = (cells: (string | null)[]): string =>
    `${cells.map((cell) => (cell === null ? "" : quoteCell(forTerminal ? printable(cell) : cell))).join(delimiter)}\n`;
  return {
    start: line(["id", ...columns.map(({ name }) => guardFormula(name))]),
    row(row) {
      const cells = profiled.map(({ column, profile }) => {
        const value = valueIn(row, column.name);
        if (value === null) return null;
        const cell =
          typeof value === "string" && column.type !== "json" ? guardFormula(value) : JSON.stringify(value);
        profile.add(cell, 0);
        return cell;
      });
      return line([guardFormula(row.id), ...cells]);
    },
    end: () => "",
    unclearColumns: () =>
      profiled
        .filter(({ column, profile }) => !readsBack(column, profile, delimiter))
        .map(({ column }) => column),
  };
}

/**
 * Any delimiter is quoted, since a spreadsheet that splits at another would start a cell inside the text.
 * So is whatever `import` could take for padding, a comment or a footer.
 */
function quoteCell(cell: string): string {
  return /^$|[",;|\t\r\n]|^[\s#]|\s$/.test(cell) || footerPattern.test(cell)
    ? `"${cell.replaceAll('"', '""')}"`
    : cell;
}

function readsBack({ name, type }: Column, profile: ColumnProfile, delimiter: string): boolean {
  try {
    const plan = new ColumnPlanner(name, profile, { delimiter }).infer();
    return plan.type === type && (type !== "text" || plan.parser === undefined);
  } catch (error) {
    if (error instanceof FileProblem) return false;
    throw error;
  }
}

const sqlTypes: Record<ColumnType, string> = {
  text: "TEXT",
  number: "BIGINT",
  integer: "BIGINT",
  float: "DOUBLE",
  decimal: "DECIMAL(38, 18)",
  date: "DATE",
  boolean: "BOOLEAN",
  json: "JSON",
  timestamp: "TIMESTAMPTZ",
};

/** Stages each row as JSON with its columns numbered, for `stagedToParquet`. */
export function stagingWriter(columns: Column[]): RowWriter {
  return {
    start: "",
    row: (row) => `${JSON.stringify({ ...[row.id, ...columns.map(({ name }) => valueIn(row, name))] })}\n`,
    end: () => "",
    unclearColumns: () => [],
  };
}

export async function stagedToParquet(staged: string, target: string, columns: Column[]): Promise<void> {
  const all: Column[] = [{ name: "id", type: "text" }, ...columns];
  const types = all.map(
    ({ type, fractional }, index) => `'${index}': '${fractional ? "DOUBLE" : sqlTypes[type]}'`,
  );
  const names = all.map(({ name }, index) => `"${index}" AS ${sqlName(name)}`);
  const db = await DuckDb.open(dirname(staged));
  await db.all(`COPY (SELECT ${names} FROM read_json(${sqlPath(staged)}, format = 'newline_delimited',
    hive_partitioning = false, columns = {${types}})) TO ${sqlText(target)} (FORMAT parquet)`);
}
