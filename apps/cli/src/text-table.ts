import type { Json, JsonObject } from "#protocol/json";
import { printable } from "./terminal.ts";

/** A longer cell is shown whole, but does not widen the other rows. */
const alignedLengthMax = 60;

export function textTable(names: string[], rows: JsonObject[]): string[] {
  const columns = names.map((name) => {
    const values = rows.map((row) => (Object.hasOwn(row, name) ? (row[name] ?? null) : null));
    const cells = [name, ...values].map(cellOf);
    const width = cells.reduce(
      (widest, { length }) => Math.max(widest, Math.min(length, alignedLengthMax)),
      0,
    );
    const numeric = values.every((value) => value === null || typeof value === "number");
    const padded = cells.map((cell) => (numeric ? cell.padStart(width) : cell.padEnd(width)));
    return padded.toSpliced(1, 0, "-".repeat(width));
  });
  return Array.from({ length: rows.length + 2 }, (_, line) =>
    columns
      .map((cells) => cells[line])
      .join("  ")
      .trimEnd(),
  );
}

function cellOf(value: Json): string {
  if (value === null) return "NULL";
  return printable(typeof value === "string" ? value : JSON.stringify(value));
}
