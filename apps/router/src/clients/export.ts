import type { NodeReply } from "../nodes/reply.ts";
import { NodeStream } from "../nodes/stream.ts";
import type { Member } from "../policy/member.ts";
import type { Call } from "./call.ts";

/** Serves `/export`. It fails over until the first byte; after that, another node would have another cut. */
export async function relayExport(call: Call): Promise<void> {
  const { services, placement } = call;
  const tried: Member[] = [];
  let refusal: NodeReply | undefined;
  while (!call.closed && (refusal?.status ?? 500) >= 500) {
    const member = services.policy.fleet.next(placement, tried);
    if (member === undefined) break;
    tried.push(member);
    const stream = new NodeStream(services, member, placement);
    call.onClose = () => stream.close();
    const opening = await stream.open(call.forNode(null));
    if (opening.kind === "stream" && !call.closed) {
      call.beginStream(opening.headers, opening.servedBy);
      return pass(stream, call);
    }
    stream.close();
    if (opening.kind === "reply") refusal = opening.reply;
  }
  if (call.closed) return;
  if (refusal) call.relay(refusal, false);
  else call.fail("unavailable");
}

async function pass(stream: NodeStream, call: Call): Promise<void> {
  stream.pin();
  call.response.flushHeaders();
  const complete = await stream.read((chunk) => call.write(chunk));
  stream.close();
  if (complete) {
    call.end();
  } else if (!call.closed) {
    // With no final chunk, every HTTP client sees that the body was cut off.
    call.services.calls.streamEvents.cut++;
    call.response.destroy();
  }
}
