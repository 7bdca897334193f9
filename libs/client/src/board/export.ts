import { type ExportLine, exportLine } from "#protocol/board/export";
import { causeOf } from "../http/transport.ts";
import type { BoardApi, PastOptions, StreamOptions } from "./api.ts";
import { parseJson, ReadError } from "./replies.ts";

export interface ExportOptions extends StreamOptions, PastOptions {
  /** Whether to have a line for each sequence too, before the entities. */
  sequences?: boolean;
}

/** Yields every line up to `end`, or throws. It never resumes, since a new stream has a new watermark. */
export async function* exportBoard(
  api: BoardApi,
  board: string,
  options: ExportOptions,
): AsyncGenerator<ExportLine> {
  const query = [
    ...(options.sequences ? ["sequences=true"] : []),
    ...(options.at === undefined ? [] : [`at=${encodeURIComponent(options.at)}`]),
  ];
  const path = query.length > 0 ? `/export?${query.join("&")}` : "/export";
  const stream = await api.retryRead(() => api.open(board, path, options), options.signal);
  let rowCount = 0;
  let unfinished = "";
  try {
    for await (const text of stream.text) {
      const lines = text.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      for (const source of lines) {
        const line = exportLine.safeParse(parseJson(source)).data;
        if (!line) throw new Error("a line is malformed");
        if (line.kind === "row") rowCount++;
        if (line.kind === "end" && line.rowCount !== rowCount) throw new Error(`${line.rowCount} were sent`);
        yield line;
        if (line.kind === "end") return;
      }
    }
    throw new Error("it has no end line");
  } catch (error) {
    options.signal?.throwIfAborted();
    const message = `The export is incomplete after ${rowCount} rows: ${causeOf(error)}.`;
    throw new ReadError({ _tag: "NodeUnavailable", message });
  } finally {
    stream.close();
  }
}
