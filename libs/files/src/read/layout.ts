import { quoted } from "#operator/messages";
import { foldName } from "#protocol/board/rows";
import { usualParsers } from "../cells.ts";
import { FileProblem } from "./source.ts";

export type Cell = string | number | boolean | null;

/** A row of a CSV file or of a sheet. */
export interface TableRow {
  /** The line on which it begins, or its number in the sheet. */
  place: number;
  cells: Cell[];
  /** Which cells are in quotes. Those are meant as they are: never blank, a comment or a footer. */
  quoted?: boolean[] | undefined;
}

/** Enough to see past a title block into the table. */
export const sampleRows = 60;

export function textOf(cell: Cell | undefined): string {
  return String(cell ?? "").trim();
}

export function isFilled({ cells, quoted }: TableRow, index: number): boolean {
  return textOf(cells[index]) !== "" || (quoted?.[index] === true && cells[index] !== "");
}

/** The number of cells up to the last that holds anything. */
export function widthOf(row: TableRow): number {
  return row.cells.findLastIndex((_, index) => isFilled(row, index)) + 1;
}

export function startsWith({ cells, quoted }: TableRow, prefix: string): boolean {
  return !quoted?.[0] && textOf(cells[0]).startsWith(prefix);
}

export const footerPattern = /^((grand |sub)?totals?|sum|summe|gesamt|```):?$/i;

/** The label by which a last row shows that it is no data. */
export function footerLabel(row: TableRow): string | undefined {
  const index = row.cells.findIndex((_, index) => isFilled(row, index));
  const label = textOf(row.cells[index]);
  return footerPattern.test(label) && !row.quoted?.[index] ? label : undefined;
}

function kindOf(cell: Cell | undefined): "blank" | "year" | "number" | "date" | "boolean" | "text" {
  const text = textOf(cell);
  if (text === "") return "blank";
  if (/^(19|20)\d\d$/.test(text)) return "year";
  if ((usualParsers.point(text) ?? usualParsers.comma(text)) !== undefined) return "number";
  if (usualParsers.dmy(text) ?? usualParsers.mdy(text)) return "date";
  return usualParsers.boolean(text) === undefined ? "text" : "boolean";
}

/** Whether `row` has only text, above numbers. */
export function looksLikeUnits(row: TableRow, next: TableRow): boolean {
  const kinds = row.cells.map(kindOf);
  return (
    kinds.every((kind) => kind === "text" || kind === "blank") &&
    next.cells.some((cell, index) => kindOf(cell) === "number" && kinds[index] === "text")
  );
}

/** Such as `007`, `$5`, `2020` or `n/a`. A column can be called so, but a header that has one proves nothing. */
function mayBeValue(cell: Cell): boolean {
  return /^(\P{L}*\p{Nd}|(-+|\?|#?n\/?a|nan|null|none)$)/iu.test(textOf(cell));
}

/** What the first of `rows` shows itself to be. Years and dates may head columns, unless more are below them. */
function roleOf([row, ...below]: TableRow[]): "names" | "unknown" | { value: Cell } {
  const cells = row?.cells ?? [];
  if (cells.some((cell) => foldName(textOf(cell)) === "id")) return "names";
  let role: "names" | "unknown" = "unknown";
  for (const [index, value] of cells.entries()) {
    const kind = kindOf(value);
    const kinds = below.map((other) => kindOf(other.cells[index])).filter((other) => other !== "blank");
    if (kind === "number") return { value };
    if (kind === "blank" || kinds.length === 0) continue;
    if (kind !== "text" && kinds.every((other) => other === kind)) return { value };
    if (kinds.filter((other) => other === "text").length * 2 <= kinds.length) role = "names";
  }
  return role;
}

/**
 * The row of `sample` that names the columns, and whether anything shows that it does. Rows above it are
 * passed over only if they are comments, or too sparse to be the header of the table below.
 */
export function findHeader(sample: TableRow[], unit: string): { header: TableRow; isSure: boolean } {
  const afterComments = sample.findIndex((row) => !startsWith(row, "#") && !startsWith(row, "sep="));
  const start = Math.max(afterComments, 0);
  const rows = sample.slice(start);
  const first = rows[0];
  if (!first) throw new FileProblem("it is empty");
  const width = commonest(rows.map(widthOf)).value;
  const filled = (row: TableRow): number => row.cells.filter((_, index) => isFilled(row, index)).length;
  const spans = (row: TableRow): boolean => widthOf(row) >= width && filled(row) * 2 >= width;

  let index = Math.max(rows.findIndex(spans), 0);
  const comment = sample[start - 1];
  const headsTable = comment && spans(comment) && startsWith(comment, "#");
  if (index === 0 && headsTable && roleOf(rows) !== "names") rows.unshift(comment);
  if (index > 0 && roleOf(rows.slice(index)) !== "names") {
    const [above, wide] = rows.slice(index - 1) as [TableRow, TableRow];
    if (first.cells.length >= width && filled(first) * 2 > width) index = 0;
    else if (wide.place === above.place + 1) {
      throw new FileProblem(
        `${unit} ${first.place} has fewer cells than ${unit} ${wide.place}, so either may be the header; ` +
          "choose one with --header-line, or set --no-header or --delimiter",
      );
    }
  }
  const header = rows[index] as TableRow;
  const role = roleOf(rows.slice(index));
  if (typeof role === "string") return { header, isSure: role === "names" && !header.cells.some(mayBeValue) };
  throw new FileProblem(
    `${unit} ${header.place} should be the header, but holds the value ${quoted(role.value)}; ` +
      `add --no-header if the file has none, or name its ${unit} with --header-line`,
  );
}

/** Of values that are equally common, the greatest. */
export function commonest(values: number[]): { value: number; times: number } {
  const tally = values.map((value) => ({ value, times: values.filter((other) => other === value).length }));
  return tally.sort((a, b) => b.times - a.times || b.value - a.value)[0] ?? { value: 0, times: 0 };
}
