import type { DuckDBDataChunk, DuckDBMaterializedResult } from "@duckdb/node-api";
import { pastLimit } from "../failures.ts";
import type { Query, Reply } from "../messages.ts";
import { type AbsentColumn, starredAbsent } from "./absent-columns.ts";
import { type Encoder, encoderFor } from "./encoding.ts";
import type { Pace } from "./pace.ts";
import type { Statement } from "./statement.ts";

/** Builds the JSON text of the procedure's value. */
export async function encodeResult(
  { result, names, absent }: { result: DuckDBMaterializedResult; names: string[]; absent: AbsentColumn[] },
  query: Query,
  { statement, pace, readsDecimals }: { statement: Statement; pace: Pace; readsDecimals: boolean },
): Promise<Reply> {
  if (result.rowCount > query.resultRowsMax) {
    return { kind: "rejected", failure: pastLimit("resultRowsMax", query) };
  }
  const hidden = starredAbsent(names, (index) => isAllNull(result, index), absent, statement);
  const columns = [...names.entries()]
    .filter(([index]) => !hidden.has(index))
    .map(([index, name]) => ({
      index,
      name,
      key: `${JSON.stringify(name)}:`,
      type: result.columnType(index),
      encode: encoderFor(result.columnLogicalType(index), {
        charsMax: query.resultBytesMax,
        decimalsAsText: readsDecimals,
      }),
    }));

  const rows = await encodeRows(result, columns, query.resultBytesMax, pace);
  if (rows === undefined) return { kind: "rejected", failure: pastLimit("resultBytesMax", query) };
  const rest = JSON.stringify({
    columns: columns.map(({ name, type }) => ({ name, type: type.alias ?? String(type) })),
    watermark: query.watermark,
    absentColumns: [...new Set(absent.map(({ name }) => name))],
    entities: [...new Set(query.views.map(({ entity }) => entity))],
    absentEntities: [...new Set(query.views.filter(({ exists }) => !exists).map(({ entity }) => entity))],
  });
  return {
    kind: "result",
    json: Buffer.concat([Buffer.from('{"rows":['), ...rows, Buffer.from(`],${rest.slice(1)}`)]),
  };
}

/** The rows with commas between them, in pieces. Undefined as soon as they are past `bytesMax`. */
async function encodeRows(
  result: DuckDBMaterializedResult,
  columns: { index: number; key: string; encode: Encoder }[],
  bytesMax: number,
  pace: Pace,
): Promise<Buffer[] | undefined> {
  const pieces: Buffer[] = [];
  let piece = "";
  let bytes = 0;
  try {
    for (const chunk of chunksOf(result)) {
      for (let row = 0, count = chunk.rowCount; row < count; row++) {
        const cells = pace.whole(
          () =>
            columns
              .map(({ index, key, encode }) => key + encode(chunk.getColumnVector(index), row))
              .join(","),
          (text) => text?.length ?? bytesMax,
        );
        piece += `${bytes > 0 ? "," : ""}{${cells}}`;
        bytes += Buffer.byteLength(cells) + 3;
        if (bytes > bytesMax) return undefined;
        if (!pace.isDue) continue;
        pieces.push(Buffer.from(piece));
        piece = "";
        await pace.rest();
      }
    }
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
  return [...pieces, Buffer.from(piece)];
}

function* chunksOf(result: DuckDBMaterializedResult): Iterable<DuckDBDataChunk> {
  for (let index = 0, count = result.chunkCount; index < count; index++) yield result.getChunk(index);
}

function isAllNull(result: DuckDBMaterializedResult, column: number): boolean {
  for (const chunk of chunksOf(result)) {
    const vector = chunk.getColumnVector(column);
    for (let row = 0; row < vector.itemCount; row++) {
      if (vector.getItem(row) !== null) return false;
    }
  }
  return true;
}
