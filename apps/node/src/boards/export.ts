import { z } from "zod";
import { factsOf, pastFloorOf, rowsIn, schemaFactsOf, sequences } from "#authority/board/tables";
import { describeEntity } from "#authority/board/views";
import type { Snapshot } from "#authority/machine";
import { refusalFor } from "#authority/replica/result";
import type { ExportLine } from "#protocol/board/export";
import { moment } from "#protocol/board/rows";
import { renamed } from "#state/fields";
import { ReadLease } from "#storage/collector";
import type { Loader } from "#storage/loader";
import { scanTable, scanTableAs } from "#storage/scan";
import type { Answer } from "../answer.ts";
import { loggable } from "../context.ts";
import type { StreamHead, StreamRoute } from "../routes.ts";
import { loadEntities, loadPolicies } from "./entities.ts";
import { check, wholeNumberText } from "./input.ts";
import { readAt } from "./past.ts";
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

const parameters = z.object({ at: z.union([wholeNumberText, moment]).optional() });

/** `GET /export`: a whole board at one watermark, as JSON Lines. */
export function exportRoute(node: Boards): StreamRoute {
  return { path: "/export", serve: (head) => exportBoard(node, head) };
}

async function exportBoard(node: Boards, head: StreamHead): Promise<Answer | undefined> {
  const caller = await identifyReader(node, head);
  if (isFailure(caller)) return answer(caller);
  const url = check(parameters, head.query, "the URL");
  if (url.status === "error") return answer(url);
  const request = admit(node, caller, head, node.streams);
  if (isFailure(request)) return answer(request);
  // While it is cached, the board shares with the export all the rows that have not changed since.
  const unpin = request.replica.listen(() => {});
  try {
    const latest = await request.replica.reads.latest();
    if (latest.kind === "refused") return answerRefusal(latest);
    let hasBegun = false;
    const begin = async (snapshot: Snapshot): Promise<undefined> => {
      // A later snapshot, in place of one whose objects have been collected, is of no use once rows have been sent.
      if (hasBegun) return undefined;
      const withSequences = (head.query as { sequences?: unknown }).sequences === "true";
      const batches = batchesOf(request.board, request.replica.loader, snapshot, withSequences);
      // Until the first rows are in hand, a failure can still be told.
      const first = await batches.next();
      hasBegun = true;
      await sendAll(request, new ReplyStream(request, "application/x-ndjson"), snapshot, first, batches);
      return undefined;
    };
    const { at } = url.value;
    const read = at === undefined ? begin : (now: Snapshot) => readAt(request, now, at, begin);
    const refusal = await atHead(node, request.board, read, latest.reply);
    return hasBegun ? undefined : refusal;
  } finally {
    unpin();
    request.charge.release();
  }
}

async function sendAll(
  request: BoardRequest,
  stream: ReplyStream,
  snapshot: Snapshot,
  first: IteratorResult<Buffer, void>,
  rest: AsyncGenerator<Buffer, void>,
): Promise<void> {
  const { node, replica } = request;
  const lease = new ReadLease(replica.loader.storage, snapshot.state.base.position, node.runtime.now);
  const endsAt = node.runtime.now() + node.settings.exportMsMax;
  const watch = async (): Promise<void> => {
    if (node.runtime.now() > endsAt) return cutOff(request, stream, "it has run for `--export-ms-max`");
    await lease.keep();
    const obstacle = await obstacleTo(request, snapshot);
    if (obstacle) cutOff(request, stream, obstacle);
  };
  const guard = setInterval(watch, node.settings.watchPollMs);
  try {
    for (let batch = first; stream.open; batch = await rest.next()) {
      if (batch.done) return stream.end();
      await send(request, stream, batch.value);
    }
  } catch (error) {
    cutOff(request, stream, refusalFor(error).message, error);
    // The replica tells damage from collection, and raises the condition.
    throw error;
  } finally {
    clearInterval(guard);
    await Promise.all([rest.return(), lease.release()]);
  }
}

/** An export has no line for an error, so only the node's log can tell why. One that has ended is left alone. */
function cutOff({ node, board }: BoardRequest, stream: ReplyStream, reason: string, cause?: unknown): void {
  if (!stream.open) return;
  node.log.warn({ board, reason, cause: loggable(cause) }, "an export was cut off");
  stream.destroy();
}

const noRoom = "the node has no memory left for it";

async function obstacleTo(request: BoardRequest, snapshot: Snapshot): Promise<string | undefined> {
  if (msLeft(request) <= 0) return "its token has expired";
  const head = await request.replica.readShared();
  if (head.kind === "refused") return head.reason === "unloaded" ? noRoom : undefined;
  const { state } = head.reply;
  // By position, since the board may have been reopened meanwhile.
  if (factsOf(state).lastDrop.position > snapshot.position) return "the board was dropped";
  if (pastFloorOf(state) > snapshot.position) return "the board's past was erased";
  // The changes that only the export still keeps in memory.
  return request.charge.tryRaiseTo(state === snapshot.state ? 0 : snapshot.state.memoryBytes)
    ? undefined
    : noRoom;
}

/** Whole lines. Those that are no rows go with the next rows. */
async function* batchesOf(
  board: string,
  loader: Loader,
  { state, position }: Snapshot,
  withSequences: boolean,
): AsyncGenerator<Buffer, void> {
  const line = (value: ExportLine): string => `${JSON.stringify(value)}\n`;
  const schemaVersion = schemaFactsOf(state).version || undefined;
  let lines = line({ kind: "begin", version: 1, board, watermark: position, schemaVersion });
  const withLines = (more: string): Buffer => {
    const bytes = Buffer.from(lines + more);
    lines = "";
    return bytes;
  };
  for await (const batch of withSequences ? scanTable(loader, state, sequences) : [])
    yield withLines(batch.map(([name, last]) => line({ kind: "sequence", name, last })).join(""));
  const policies = await loadPolicies(loader, state);
  let total = 0;
  for (const entity of (await loadEntities(loader, state)).values()) {
    const { name, ...shape } = describeEntity(state, entity, policies.get(entity.name));
    const rows = rowsIn(entity);
    lines += line({ kind: "entity", entity: name, ...shape });
    total += shape.rowCount;
    yield* scanTableAs(loader, state, rows, (batch) =>
      withLines(batch.map(([, text]) => `{"kind":"row","row":${renamed(text, rows.toShown)}}\n`).join("")),
    );
    if (lines) yield withLines("");
  }
  yield withLines(line({ kind: "end", rowCount: total }));
}

async function send(request: BoardRequest, stream: ReplyStream, batch: Buffer): Promise<void> {
  const charge = request.node.inFlight.open(`${request.board} behind`);
  if (charge.tryRaiseTo(batch.length)) await stream.write(batch);
  else cutOff(request, stream, noRoom);
  charge.release();
}
