import type { Entry, Result } from "#authority/board/live/result";
import type { Task } from "#protocol/task";

/** A step ends after a row that brings it to this many characters. */
const charsPerStep = 32 * 1024;

/**
 * The `diff` that leads to `result` from the one with that outline, or without an outline the whole `result`.
 * `hold` is told of its size first, and may throw.
 */
export function* encodeEvent(
  result: Result,
  watermark: number,
  outline: string | undefined,
  hold: (bytes: number) => void,
): Task<Buffer> {
  const { digest, count, cursor } = result;
  const head = JSON.stringify({ watermark, digest, count, cursor }).slice(0, -1);
  const parts = [`event: ${outline === undefined ? "result" : "diff"}\ndata: ${head},`];
  const addRows = (rows: Entry[]): void => {
    parts.push('"rows":[');
    for (const [at, { text }] of rows.entries()) parts.push(at > 0 ? "," : "", text);
    parts.push("]");
  };
  if (outline === undefined) addRows(result.rows);
  else {
    parts.push('"edits":[');
    for (const [number, { at, remove, rows }] of result.editsSince(outline).entries()) {
      parts.push(`${number > 0 ? "," : ""}{"at":${at},"remove":${remove},`);
      addRows(rows);
      parts.push("}");
    }
    parts.push("]");
  }
  parts.push("}\n\n");

  let size = 0;
  yield* inSteps(parts, (part) => (size += Buffer.byteLength(part)));
  hold(size);
  const bytes = Buffer.allocUnsafe(size);
  let offset = 0;
  yield* inSteps(parts, (part) => (offset += bytes.write(part, offset)));
  return bytes;
}

function* inSteps(parts: string[], take: (part: string) => unknown): Task {
  let chars = 0;
  for (const part of parts) {
    take(part);
    chars += part.length;
    if (chars < charsPerStep) continue;
    chars = 0;
    yield;
  }
}
