import type { LogKind } from "#journal/journal";
import { printable } from "#operator/messages";
import { setting } from "#operator/settings";
import type { Json, JsonObject } from "#protocol/json";

/** Standard error, so that standard output holds only results. */
export function note(message: string): void {
  process.stderr.write(`${process.stderr.isTTY ? "\r\x1b[K" : ""}${printable(message)}\n`);
}

/** One line that is rewritten on a terminal, and a line every few seconds in a log. */
export class Progress {
  #shownAt = performance.now();

  show(message: string): void {
    const { isTTY } = process.stderr;
    if (performance.now() - this.#shownAt < (isTTY ? 100 : 2000)) return;
    this.#shownAt = performance.now();
    process.stderr.write(isTTY ? `\r\x1b[K${message}` : `${message}\n`);
  }

  clear(): void {
    if (process.stderr.isTTY) process.stderr.write("\r\x1b[K");
  }
}

const barLength = 24;

export function progressBar(done: number, total: number): string {
  const bar = "#".repeat(Math.floor((barLength * done) / total)).padEnd(barLength, "-");
  return `[${bar}] ${done.toLocaleString("en-US")} of ${total.toLocaleString("en-US")}`;
}

/** A longer cell is shown whole, but does not widen the other rows. */
const alignedLengthMax = 60;

export function textTable(names: string[], rows: JsonObject[]): string[] {
  const columns = names.map((name) => {
    const values = rows.map((row) => (Object.hasOwn(row, name) ? (row[name] ?? null) : null));
    const cells = [name, ...values].map(cellText);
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

function cellText(value: Json): string {
  if (value === null) return "NULL";
  return printable(typeof value === "string" ? value : JSON.stringify(value));
}

export const listFlags = { json: setting.switch("Print a JSON object a line, with every field.") };

/** A longer list is printed as several tables, so that memory does not grow with it. */
export const tableRowsMax = 1000;

export function printLine(value: unknown): void {
  console.log(printable(JSON.stringify(value)));
}

export function printObject(value: object): void {
  console.log(JSON.stringify(value, null, 2).split("\n").map(printable).join("\n"));
}

export async function printList<Item>(
  items: AsyncIterable<Item>,
  { json }: { json: boolean },
  rowOf: (item: Item) => JsonObject,
): Promise<void> {
  const rows: JsonObject[] = [];
  const flush = (): void => {
    if (rows[0]) console.log(textTable(Object.keys(rows[0]), rows.splice(0)).join("\n"));
  };
  for await (const item of items) {
    if (json) printLine(item);
    else if (rows.push(rowOf(item)) === tableRowsMax) flush();
  }
  flush();
}

const consequences: Record<LogKind, string[]> = {
  board: [
    "Boards: watchers are told to resync, and a retry of an unknown older key gets HistoryReclaimed.",
    "A board that was dropped in the lost history is back: drop it again.",
  ],
  realm: [
    "Realms: revocations may have been rewound. Revoke again every key, role and grant that was revoked in the lost history.",
    "Effects in flight are now unknown, and bridges are stopped until you resume them.",
  ],
};

/** What an operator must know once logs of these kinds have gone on without part of their history. */
export function printConsequences(kinds: ReadonlySet<LogKind>): void {
  for (const kind of kinds) console.log(consequences[kind].join("\n"));
}
