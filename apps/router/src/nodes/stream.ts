import type { Readable } from "node:stream";
import type { Member } from "../policy/member.ts";
import type { Headers, Placement } from "../policy/placement.ts";
import type { Services } from "../services.ts";
import { labelOf, type NodeReply, type NodeRequest, nodeIdOf } from "./reply.ts";

/** A node must be unresponsive at two checks in a row, as moving its streams costs more than a short pause. */
const checkMs = 250;

export type Opening =
  | { kind: "stream"; servedBy: string; headers: Headers }
  | { kind: "reply"; reply: NodeReply } // The node answered, but not with a stream.
  | { kind: "failed" };

/** A streamed reply from one node. It breaks, rather than hangs, when the node stops answering. */
export class NodeStream {
  readonly #services: Services;
  readonly #member: Member;
  readonly #abort = new AbortController();
  readonly #watchdog: NodeJS.Timeout;
  readonly #placement: Placement;
  #pinned = false;
  #body: Readable | undefined;
  /** Unset while the reader, not the node, is the one that keeps the stream waiting. */
  #waitingSince: number | undefined;
  #suspected = false;

  constructor(services: Services, member: Member, placement: Placement) {
    this.#services = services;
    this.#member = member;
    this.#placement = placement;
    this.#waitingSince = services.policy.clock.now();
    this.#watchdog = setInterval(() => this.#check(), checkMs);
  }

  async open(request: NodeRequest): Promise<Opening> {
    try {
      const link = this.#services.links.to(this.#member);
      const { statusCode: status, headers, body } = await link.openStream(request, this.#abort.signal);
      this.#body = body.on("error", () => this.close());
      const servedBy = nodeIdOf(headers, this.#member.id);
      const label = labelOf(headers);
      if (label === undefined) return { kind: "failed" };
      const whole = status !== 200 || /^application\/json(;|$)/.test(String(headers["content-type"]));
      if (!whole) return { kind: "stream", servedBy, headers };
      return {
        kind: "reply",
        reply: { status, label, servedBy, headers, body: Buffer.from(await body.bytes()) },
      };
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
      this.#waitingSince = this.#services.policy.clock.now();
      const next = await chunks?.next().catch(() => undefined);
      this.#waitingSince = undefined;
      if (next === undefined) return false;
      if (next.done) return true;
      if (!(await consume(next.value))) return false;
    }
  }

  close(): void {
    clearInterval(this.#watchdog);
    this.#abort.abort();
  }

  #check(): void {
    const { policy, settings } = this.#services;
    const idleMs = this.#waitingSince === undefined ? 0 : policy.clock.now() - this.#waitingSince;
    const leave = this.#shouldLeave();
    if (idleMs >= settings.streamIdleMsMax || (leave && this.#suspected)) this.close();
    this.#suspected = leave;
  }

  #shouldLeave(): boolean {
    const { fleet } = this.#services.policy;
    const member = this.#member;
    if (this.#pinned) return false;
    if (member.responsive && member.eligible && fleet.members.includes(member)) return false;
    return fleet.next(this.#placement, [member])?.fit ?? false;
  }
}
