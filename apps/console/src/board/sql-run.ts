import { type JsonObject, type QueryResult, ReadError } from "#client/index";
import { problem } from "../wording.ts";
import type { EntityShape, Opened } from "./shape.ts";

export type SqlAnswer =
  | { kind: "rows"; result: QueryResult<JsonObject>; ms: number }
  | { kind: "invalid"; message: string; place: { from: number; to: number } | undefined };

const placesTriedMax = 16;

export function previewOf({ name }: EntityShape): string {
  return `SELECT * FROM "${name.replaceAll('"', '""')}" LIMIT 100`;
}

/**
 * The parser names the word at fault and not its place. Where the word occurs several times, the place is the first
 * at which the text up to it has the same fault. An open bracket after each such beginning keeps it from running.
 */
async function placeOf(
  sql: string,
  message: string,
  ask: (sql: string) => Promise<unknown>,
): Promise<{ from: number; to: number } | undefined> {
  if (message.endsWith("at end of input")) return { from: sql.length, to: sql.length };
  const word = /^Parser error: .* at or near "(.+)"$/s.exec(message)?.[1];
  if (word === undefined) return undefined;
  for (let from = sql.indexOf(word), tried = 0; from >= 0 && tried < placesTriedMax; tried++) {
    const to = from + word.length;
    const next = sql.indexOf(word, from + 1);
    if (next < 0) return { from, to };
    const fault = await ask(`${sql.slice(0, to)} ${word === "(" ? "[" : "("}`).catch(
      (error: Error) => error.message,
    );
    if (fault === message) return { from, to };
    from = next;
  }
  return undefined;
}

export async function runSql({ board, at }: Opened, sql: string, signal: AbortSignal): Promise<SqlAnswer> {
  const ask = (text: string): Promise<QueryResult<JsonObject>> => board.query(text, { at, signal });
  const began = performance.now();
  try {
    return { kind: "rows", result: await ask(sql), ms: performance.now() - began };
  } catch (error) {
    if (!(error instanceof ReadError) || error._tag !== "InvalidQuery") throw error;
    const place = await placeOf(sql, error.message, ask);
    const lines = sql.slice(0, place?.from).split("\n");
    const where = place ? ` (line ${lines.length}, column ${(lines.at(-1)?.length ?? 0) + 1})` : "";
    return { kind: "invalid", message: problem(error) + where, place };
  }
}
