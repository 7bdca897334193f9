import type { StreamTerms } from "#protocol/board/streams";
import type { Inbound } from "../clients/inbound.ts";
import type { NodeReply } from "../nodes/messages.ts";
import type { Member } from "../policy/fleet.ts";
import { admitStream, mayMoveOn, NodeStream, writeCounted } from "./stream.ts";

/** Serves a stream that the router cannot resume. It fails over until the first byte, and then only passes bytes on. */
export async function passStream(inbound: Inbound, terms: StreamTerms, body: Buffer | null): Promise<void> {
  const { watches } = inbound.services;
  const endless = {
    end: () => (inbound.response.headersSent ? inbound.response.destroy() : inbound.fail("unavailable")),
  };
  if (terms.withoutNode === "end") watches.add(endless);
  await passFromAnyNode(inbound, terms, body).finally(() => watches.delete(endless));
}

async function passFromAnyNode(inbound: Inbound, terms: StreamTerms, body: Buffer | null): Promise<void> {
  const { services, target } = inbound;
  const tried: Member[] = [];
  let refusal: NodeReply | undefined;
  const isOver = (): boolean => inbound.closed || inbound.response.headersSent;
  while (!isOver() && (refusal === undefined || mayMoveOn(refusal))) {
    const member = services.policy.next(target, tried);
    if (member === undefined) break;
    tried.push(member);
    const stream = new NodeStream(inbound, member);
    const opening = await stream.open(inbound.forNode(body));
    try {
      if (opening.kind === "reply") refusal = opening.reply;
      if (opening.kind !== "stream" || isOver()) continue;
      if (terms.withoutNode === "wait") stream.pin();
      if (admitStream(inbound, opening.reply)) await pass(stream, opening.reply, inbound);
      return;
    } finally {
      await stream.closeInTurn();
    }
  }
  if (isOver()) return;
  if (refusal) inbound.relay(refusal, false);
  else inbound.fail("unavailable");
}

async function pass(stream: NodeStream, head: NodeReply, inbound: Inbound): Promise<void> {
  inbound.beginStream(head);
  inbound.response.flushHeaders();
  if (await stream.read(async (chunk) => (await writeCounted(inbound, chunk)) === "written")) {
    inbound.end();
  } else if (!inbound.closed) {
    // With no final chunk, every HTTP client sees that the body was cut off.
    inbound.services.metrics.streamEvents.cut++;
    inbound.response.destroy();
  }
}
