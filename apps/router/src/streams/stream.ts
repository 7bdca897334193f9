import type { Inbound } from "../clients/inbound.ts";
import type { NodeReply, NodeRequest } from "../nodes/messages.ts";
import { replyOf } from "../nodes/upstream.ts";
import type { Member } from "../policy/fleet.ts";

// What all streams have in common.

/** A reply in place of a stream holds one error. */
const refusalBytesMax = 64 * 1024;

type Opening =
  | { kind: "stream"; reply: NodeReply } // Its body is still to be read.
  | { kind: "reply"; reply: NodeReply } // The node answered, but not with a stream.
  | { kind: "failed" };

/** A streamed reply from one node. It breaks, rather than hangs, when the node stops answering. */
export class NodeStream {
  readonly #inbound: Inbound;
  readonly #member: Member;
  readonly #abort = new AbortController();
  readonly #stopChecking: () => void;
  #pinned = false;
  #body: AsyncIterable<Buffer> | undefined;
  /** Unset while the reader, not the node, is the one that keeps the stream waiting. */
  #waitingSince: number | undefined;
  #suspected = false;

  constructor(inbound: Inbound, member: Member) {
    this.#inbound = inbound;
    this.#member = member;
    this.#waitingSince = inbound.services.policy.clock.now();
    this.#stopChecking = inbound.services.streamChecks.add(() => this.#check());
    inbound.onClose = () => void this.closeInTurn();
  }

  async open(request: NodeRequest): Promise<Opening> {
    try {
      const upstream = this.#inbound.services.upstreams.to(this.#member);
      const { status, headers, body } = await upstream.openStream(
        request,
        this.#inbound.isFramed,
        this.#abort.signal,
      );
      this.#body = body;
      const reply = replyOf(status, headers, [], this.#member.id);
      if (reply.label === undefined) return { kind: "failed" };
      const isJson = /^application\/json(;|$)/.test(String(headers["content-type"]));
      if (status === 200 && reply.label === "settled" && !isJson) return { kind: "stream", reply };
      let bytes = 0;
      const whole = await this.read(async (chunk) => {
        reply.body.push(chunk);
        bytes += chunk.length;
        return bytes <= refusalBytesMax;
      });
      return whole ? { kind: "reply", reply } : { kind: "failed" };
    } catch {
      return { kind: "failed" };
    }
  }

  /** From now on no other node can take over, so only a long silence breaks the stream. */
  pin(): void {
    this.#pinned = true;
  }

  /** Feeds `consume` until it returns false or the stream stops. Says whether the node ended it in good order. */
  async read(consume: (chunk: Buffer) => Promise<boolean>): Promise<boolean> {
    const chunks: AsyncIterator<Buffer> | undefined = this.#body?.[Symbol.asyncIterator]();
    for (;;) {
      this.#waitingSince = this.#inbound.services.policy.clock.now();
      const next = await chunks?.next().catch(() => undefined);
      this.#waitingSince = undefined;
      if (next === undefined) return false;
      if (next.done) return true;
      if (!(await consume(next.value))) return false;
    }
  }

  /** A tenant's clients can all leave at once. */
  async closeInTurn(): Promise<void> {
    const { closed, services, tenant, streamBytes } = this.#inbound;
    if (closed) await services.pacer.turnFor(tenant, streamBytes);
    this.#close();
  }

  #close(): void {
    this.#stopChecking();
    this.#abort.abort();
  }

  #check(): void {
    const { policy, settings } = this.#inbound.services;
    const idleMs = this.#waitingSince === undefined ? 0 : policy.clock.now() - this.#waitingSince;
    const leave = this.#shouldLeave();
    if (idleMs >= settings.streamIdleMsMax || (leave && this.#suspected)) this.#close();
    this.#suspected = leave;
  }

  #shouldLeave(): boolean {
    const { policy } = this.#inbound.services;
    const member = this.#member;
    if (this.#pinned) return false;
    if (member.responsive && member.eligible && policy.fleet.members.includes(member)) return false;
    return policy.next(this.#inbound.target, [member])?.fit ?? false;
  }
}

/** While its reader is behind, a stream's buffers on the side of the node fill up to about this. */
const readAheadBytes = 128 * 1024;
/** Below the socket's high-water mark, a write does not wait for the reader. */
const bufferedBytesMax = 16 * 1024;
const sliceBytes = 64 * 1024;

/** Whether a refusal concerns only the node that gave it. A node sends a watcher's 503 as an event stream. */
export function mayMoveOn({ status, final, headers }: NodeReply): boolean {
  return !final && (status >= 500 || (status === 200 && headers["content-type"] === "text/event-stream"));
}

/** Moves a stream that a node has accepted to its board's share. If that has no room, it answers the client. */
export function admitStream(inbound: Inbound, head: NodeReply): boolean {
  const log = inbound.learnFrom(head);
  const full = log && inbound.chargeTo(log);
  if (full) inbound.overloaded(full);
  return full === undefined;
}

/** Writes all of `bytes` or none, and counts them for as long as the reader keeps them waiting. */
export async function writeCounted(
  inbound: Inbound,
  bytes: Buffer,
): Promise<"written" | "closed" | "no room"> {
  const mayWait = inbound.response.writableLength + bytes.length >= bufferedBytesMax;
  const charge = mayWait ? bytes.length + readAheadBytes : 0;
  if (mayWait && !inbound.tryTakeBytes(charge)) return inbound.closed ? "closed" : "no room";
  let open = true;
  for (let at = 0; open && at < bytes.length; at += sliceBytes) {
    open = await inbound.write(bytes.subarray(at, at + sliceBytes));
  }
  inbound.giveBytes(charge);
  return open ? "written" : "closed";
}
