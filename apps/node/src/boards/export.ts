import { setImmediate as nextTurn } from "node:timers/promises";
import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { factsOf } from "#authority/board/tables";
import { rowTexts, schemaOf } from "#authority/board/views";
import type { Cut } from "#authority/state/machine";
import type { ExportLine } from "#protocol/board/export";
import { type Answer, respond } from "../respond.ts";
import { answer, isFailure } from "./answers.ts";
import { type Caller, identifyReader, msLeft } from "./gate.ts";
import { Outlet } from "./outlet.ts";
import { atHead } from "./reads.ts";
import { type BoardServices, boardReplica } from "./services.ts";

const batchChars = 64 * 1024;

/** `GET /export`: a whole board at one watermark, as JSON Lines. */
export function serveExport(server: FastifyInstance, services: BoardServices): void {
  server.get("/export", async (request, reply) => {
    const refusal = await exportBoard(services, request, reply);
    return refusal ? respond(services.node, reply, "export", refusal) : reply;
  });
}

async function exportBoard(
  services: BoardServices,
  request: FastifyRequest,
  reply: FastifyReply,
): Promise<Answer | undefined> {
  const caller = await identifyReader(services, request);
  if (isFailure(caller)) return answer(caller);
  const ticket = services.admission.admitStream(caller.board);
  if (isFailure(ticket)) return answer(ticket);
  try {
    return await atHead(services, caller.board, async (cut) => {
      const outlet = new Outlet(services.node, reply, "application/x-ndjson");
      const guard = setInterval(
        () => void cutIfWithdrawn(services, caller, cut, outlet),
        services.node.settings.watchPollMs,
      );
      await send(outlet, linesOf(caller.board, cut)).finally(() => clearInterval(guard));
      return undefined;
    });
  } finally {
    ticket.release();
  }
}

/** An export has no line for an error, so one whose token has expired or whose board was dropped is cut off. */
async function cutIfWithdrawn(
  { node }: BoardServices,
  caller: Caller,
  cut: Cut,
  outlet: Outlet,
): Promise<void> {
  if (msLeft(caller) > 0) {
    const head = await boardReplica(node, caller.board).read();
    // By position, since the board may have been reopened meanwhile.
    if (head.kind === "refused" || factsOf(head.reply.state).lastDrop.position <= cut.position) return;
  }
  if (outlet.open) outlet.cut();
}

function* linesOf(board: string, cut: Cut): Iterable<string> {
  const line = (value: ExportLine): string => JSON.stringify(value);
  const { entities, watermark } = schemaOf(cut);
  let total = 0;
  yield line({ kind: "begin", version: 1, board, watermark });
  for (const { name, columns, rowCount } of entities) {
    yield line({ kind: "entity", entity: name, columns, rowCount });
    for (const text of rowTexts(cut.state, name)) yield `{"kind":"row","row":${text}}`;
    total += rowCount;
  }
  yield line({ kind: "end", rowCount: total });
}

async function send(outlet: Outlet, lines: Iterable<string>): Promise<void> {
  let batch = "";
  for (const line of lines) {
    batch += `${line}\n`;
    if (batch.length < batchChars) continue;
    await outlet.write(Buffer.from(batch));
    if (!outlet.open) return;
    batch = "";
    await nextTurn();
  }
  outlet.end(batch);
}
