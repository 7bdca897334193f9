import type { Figure } from "./figures.ts";

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

function amount(value: number, unit: string): string {
  return `${digits.format(value)}${unit === "/s" ? "" : " "}${unit}`.trimEnd();
}

function targetOf({ target, ratio, unit, met }: Figure): string {
  if (!target) return "";
  const [sign, bound] = "atLeast" in target ? ["≥", target.atLeast] : ["≤", target.atMost];
  const limit = `${bound.toLocaleString("en")}${ratio === undefined ? ` ${unit}` : "×"}`.trimEnd();
  return `${sign} ${limit}, ${met ? "met" : "**missed**"}`;
}

function markdown(heading: string[], rows: string[][]): string {
  const widths = heading.map((title, column) =>
    Math.max(title.length, ...rows.map((row) => row[column]?.length ?? 0)),
  );
  const line = (cells: string[]): string =>
    `| ${cells.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(" | ")} |`;
  return [heading, widths.map((width) => "-".repeat(width)), ...rows].map(line).join("\n");
}

export function figuresTable(figures: Figure[]): string {
  return markdown(
    ["Work", "Lakefront", "Beside", "Ratio", "Target"],
    figures.map((figure) => {
      const { work, value, unit, beside, ratio, range } = figure;
      const spread = (show: (end: number) => string): string =>
        range ? ` (${range.map(show).join("–")})` : "";
      return [
        work,
        amount(value, unit) + (beside ? "" : spread(digits.format)),
        beside ? `${beside.name}: ${amount(beside.value, unit)}` : "",
        ratio === undefined ? "" : `${ratio.toFixed(2)}×${spread((end) => end.toFixed(2))}`,
        targetOf(figure),
      ];
    }),
  );
}

export function costsTable(figures: Figure[]): string {
  const costs = (micros: Record<string, number> = {}): string =>
    Object.entries(micros)
      .map(([part, spent]) => `${part} ${digits.format(spent)}`)
      .join(", ");
  return markdown(
    ["CPU µs an operation", "Lakefront", "Beside"],
    figures
      .filter(({ cpuMicros }) => cpuMicros)
      .map(({ work, cpuMicros, beside }) => [work, costs(cpuMicros), costs(beside?.cpuMicros)]),
  );
}
