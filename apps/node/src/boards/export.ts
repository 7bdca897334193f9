import type { FastifyInstance, FastifyReply } from "fastify";
import { factsOf, rowsIn } from "#authority/board/tables";
import { describeEntity } from "#authority/board/views";
import type { Snapshot } from "#authority/machine";
import type { ExportLine } from "#protocol/board/rows";
import { renamed } from "#state/fields";
import { ReadLease } from "#storage/collector";
import type { Loader } from "#storage/loader";
import { scanTable } from "#storage/scan";
import type { Answer } from "../answer.ts";
import { headOf, respond } from "../routes.ts";
import { loadEntities } from "./entities.ts";
import { atHead } from "./reads.ts";
import { ReplyStream } from "./reply-stream.ts";
import {
  admit,
  answer,
  answerRefusal,
  type BoardRequest,
  type Boards,
  identifyReader,
  isFailure,
  msLeft,
} from "./request.ts";

/** `GET /export`: a whole board at one watermark, as JSON Lines. */
export function serveExport(server: FastifyInstance, node: Boards): void {
  server.get("/export", async (_request, reply) => {
    const refusal = await exportBoard(node, reply);
    return refusal ? respond(node, reply, "export", refusal) : reply;
  });
}

async function exportBoard(node: Boards, reply: FastifyReply): Promise<Answer | undefined> {
  const head = headOf(reply);
  const caller = await identifyReader(node, head);
  const request = isFailure(caller) ? caller : admit(node, caller, head, node.streams);
  if (isFailure(request)) return answer(request);
  // While it is cached, the board shares with the export all the rows that have not changed since.
  const unpin = request.replica.listen(() => {});
  try {
    const latest = await request.replica.reads.latest();
    if (latest.kind === "refused") return answerRefusal(latest);
    const begin = async (snapshot: Snapshot): Promise<undefined> => {
      const { loader } = request.replica;
      const batches = batchesOf(request.board, loader, snapshot);
      // Until the first rows are in hand, a failure can still be told.
      const first = await batches.next();
      const stream = new ReplyStream(request, reply, "application/x-ndjson");
      const lease = new ReadLease(loader.storage, snapshot.state.base.position, node.runtime.now);
      const watch = async (): Promise<void> => {
        await lease.keep();
        if (!(await mayGoOn(request, snapshot)) && stream.open) stream.destroy();
      };
      const guard = setInterval(watch, node.settings.watchPollMs);
      try {
        for (let batch = first; stream.open; batch = await batches.next()) {
          if (batch.done) return void stream.end();
          await send(request, stream, Buffer.from(batch.value));
        }
      } catch {
        stream.destroy();
      } finally {
        clearInterval(guard);
        await Promise.all([batches.return(), lease.release()]);
      }
      return undefined;
    };
    return await atHead(node, request.board, begin, latest.reply);
  } finally {
    unpin();
    request.charge.release();
  }
}

/**
 * An export has no line for an error, so it is cut off if its token has expired, its board was dropped, its rows
 * cannot be loaded, or the node has no room for the changes that only the export still keeps in memory.
 */
async function mayGoOn(request: BoardRequest, snapshot: Snapshot): Promise<boolean> {
  if (msLeft(request) <= 0) return false;
  const head = await request.replica.read();
  if (head.kind === "refused") return head.reason !== "unloaded";
  const { state } = head.reply;
  // By position, since the board may have been reopened meanwhile.
  if (factsOf(state).lastDrop.position > snapshot.position) return false;
  return request.charge.tryRaiseTo(state === snapshot.state ? 0 : snapshot.state.memoryBytes);
}

/** Whole lines. Those that are no rows go with the next rows. */
async function* batchesOf(
  board: string,
  loader: Loader,
  { state, position }: Snapshot,
): AsyncGenerator<string, void> {
  const line = (value: ExportLine): string => `${JSON.stringify(value)}\n`;
  let lines = line({ kind: "begin", version: 1, board, watermark: position });
  let total = 0;
  for (const entity of (await loadEntities(loader, state)).values()) {
    const { name, ...shape } = describeEntity(state, entity);
    const rows = rowsIn(entity);
    lines += line({ kind: "entity", entity: name, ...shape });
    total += shape.rowCount;
    for await (const batch of scanTable(loader, state, rows)) {
      yield lines + batch.map(([, text]) => `{"kind":"row","row":${renamed(text, rows.toShown)}}\n`).join("");
      lines = "";
    }
    if (lines) yield lines;
    lines = "";
  }
  yield lines + line({ kind: "end", rowCount: total });
}

async function send(request: BoardRequest, stream: ReplyStream, batch: Buffer): Promise<void> {
  const charge = request.node.inFlight.open(`${request.board} behind`);
  if (charge.tryRaiseTo(batch.length)) await stream.write(batch);
  else stream.destroy();
  charge.release();
}
