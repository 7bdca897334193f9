import { ReadError } from "#client/board/replies";

const grouped = new Intl.NumberFormat("en");
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, maximumFractionDigits: 1 });

export function whole(value: number): string {
  return grouped.format(value);
}

export function roughly(value: number | null | undefined, unit = ""): string {
  return value === null || value === undefined ? "–" : rounded.format(Math.round(value * 10) / 10) + unit;
}

export function counted(count: number, noun: string): string {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** A value can be megabytes long, and laying it out would stall the page. */
export function clipped(text: string, charsMax: number): string {
  if (text.length <= charsMax) return text;
  return `${text.slice(0, charsMax)}… (${counted(text.length - charsMax, "more character")})`;
}

export function problem(error: unknown): string {
  if (error instanceof ReadError) return `${error._tag}: ${error.message}`;
  return error instanceof Error ? error.message : String(error);
}

const dateAndTime = new Intl.DateTimeFormat("en", {
  dateStyle: "medium",
  timeStyle: "medium",
  hourCycle: "h23",
});

export function moment(time: number | string): string {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? String(time) : dateAndTime.format(date);
}

export function duration(ms: number): string {
  const units = [
    [86_400_000, " d"],
    [3_600_000, " h"],
    [60_000, " min"],
    [1000, " s"],
  ] as const;
  const [size, unit] = units.find(([least]) => ms >= least) ?? [1, " ms"];
  return roughly(Math.max(0, ms) / size, unit);
}

export function size(bytes: number): string {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return roughly(bytes / 1024 ** power, [" B", " KiB", " MiB", " GiB"][power]);
}
