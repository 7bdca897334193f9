import type { Json } from "#protocol/json";

/** Characters that move the cursor, start an escape sequence or reorder the text around them. */
const steering = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;
const shortEscapes: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/** One harmless line. The escapes are JSON's, so compact JSON keeps its meaning. */
export function printable(text: string): string {
  return text.replace(
    steering,
    (char) => shortEscapes[char] ?? `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** A user's value or name as a message quotes it. */
export function quoted(value: Json): string {
  const text = JSON.stringify(value);
  return printable(text.length > 80 ? `${text.slice(0, 79)}…` : text);
}

/** A flag's value as it must be typed into a shell. */
export function shellWord(text: string): string {
  return /^[\w=./-]+$/.test(text) ? text : `'${printable(text).replaceAll("'", "'\\''")}'`;
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
}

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
