import type { Column, Row } from "#protocol/board/rows";
import type { Json } from "#protocol/json";
import { printable, shellWord } from "../terminal.ts";
import { ColumnPlanner, type Conventions } from "./column-plan.ts";
import { ColumnSurvey } from "./column-survey.ts";
import { guardFormula } from "./formula-guard.ts";
import { FileProblem } from "./source.ts";

/** Turns the rows of one entity into the text of a file. */
export interface RowWriter {
  start: string;
  row(row: Row): string;
  end(): string;
  /** Once every row is written: the flags without which `import` would give a column another type. */
  importFlags(): string[];
}

export function valueIn(row: Row, column: string): Json {
  return Object.hasOwn(row, column) ? (row[column] ?? null) : null;
}

function typeFlag({ name, type }: Column): string {
  return `--type ${shellWord(`${name}=${type}`)}`;
}

export function jsonWriter(columns: Column[], linewise: boolean): RowWriter {
  const structured = new Set<string>();
  const jsonColumns = columns.filter(({ type }) => type === "json");
  let separator = "\n";
  return {
    start: linewise ? "" : "[",
    row(row) {
      for (const { name } of jsonColumns) if (valueIn(row, name) instanceof Object) structured.add(name);
      const { _seq, ...fields } = row;
      const text = printable(JSON.stringify(fields));
      const line = linewise ? `${text}\n` : separator + text;
      separator = ",\n";
      return line;
    },
    end: () => (linewise ? "" : "\n]\n"),
    importFlags: () =>
      columns
        .filter(({ name, type }) => type === "timestamp" || (type === "json" && !structured.has(name)))
        .map(typeFlag),
  };
}

/** `forTerminal` spells out control characters, which a file keeps. */
export function delimitedWriter(columns: Column[], delimiter: string, forTerminal: boolean): RowWriter {
  const surveyed = columns.map((column) => ({ column, survey: new ColumnSurvey() }));
  const line = (cells: (string | null)[]): string =>
    `${cells.map((cell) => (cell === null ? "" : quoteCell(forTerminal ? printable(cell) : cell))).join(delimiter)}\n`;
  return {
    start: line(["id", ...columns.map(({ name }) => guardFormula(name))]),
    row(row) {
      const cells = surveyed.map(({ column, survey }) => {
        const value = valueIn(row, column.name);
        if (value === null) return null;
        const cell =
          typeof value === "string" && column.type !== "json" ? guardFormula(value) : JSON.stringify(value);
        survey.add(cell, 0);
        return cell;
      });
      return line([guardFormula(row.id), ...cells]);
    },
    end: () => "",
    importFlags: () =>
      surveyed
        .filter(({ column, survey }) => !readsBack(column, survey, delimiter))
        .map(({ column }) => typeFlag(column)),
  };
}

/** Any delimiter is quoted, since a spreadsheet that splits at another would start a cell inside the text. */
function quoteCell(cell: string): string {
  return /^$|[",;|\t\r\n]|^\s|\s$/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

function readsBack({ name, type }: Column, survey: ColumnSurvey, delimiter: string): boolean {
  const conventions: Conventions = {
    delimiter,
    decimal: undefined,
    decimalSeen: undefined,
    dateOrder: undefined,
  };
  try {
    const plan = new ColumnPlanner(name, survey, conventions).infer();
    return plan.type === type && (type !== "text" || plan.reading === undefined);
  } catch (error) {
    if (error instanceof FileProblem) return false;
    throw error;
  }
}
