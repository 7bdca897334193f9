import { z } from "zod";
import { type BoardError, failure } from "#protocol/board/errors";

const nodeError = z.looseObject({ _tag: z.string(), message: z.string() });
const envelope = z.object({ error: nodeError });

export const noNodeLeft: BoardError = failure(
  "NodeUnavailable",
  "No node could go on with this stream. Open it again with Last-Event-ID.",
).error;

/** Whether the data of an `error` event is about the node that sent it, so that another could go on. */
export function concernsOnlyNode(data: Buffer | undefined): boolean {
  const tag = nodeError.safeParse(parse(data)).data?._tag;
  return tag === undefined || tag === "NodeUnavailable" || tag === "Overloaded";
}

export function errorEvent(error: object): Buffer {
  return Buffer.from(`event: error\ndata: ${JSON.stringify(error)}\n\n`);
}

/** A refusal to resume comes too late for a status code, so it reaches the client as an event. */
export function refusalEvent(body: Buffer): Buffer {
  return errorEvent(envelope.safeParse(parse(body)).data?.error ?? noNodeLeft);
}

function parse(json: Buffer | undefined): unknown {
  try {
    return JSON.parse(String(json));
  } catch {
    return undefined;
  }
}
