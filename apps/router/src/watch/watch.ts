import { setTimeout as pause } from "node:timers/promises";
import { header } from "#protocol/headers";
import type { Call } from "../clients/call.ts";
import { withHeader } from "../clients/forwarding.ts";
import type { NodeReply, NodeRequest } from "../nodes/reply.ts";
import { NodeStream, type Opening } from "../nodes/stream.ts";
import type { Member } from "../policy/member.ts";
import { type Block, BlockSplitter } from "./blocks.ts";
import { concernsOnlyNode, errorEvent, noNodeLeft, refusalEvent } from "./errors.ts";

/** The pause after every node has been tried in vain. */
const retryMs = 250;
/** A stream that lasted this long had found a working node, so the search for the next begins afresh. */
const workingMsMin = 1000;

/** Serves one `/watch` from one node after another. Each resumes at the last id that the client was sent. */
export class Watch {
  readonly #call: Call;
  #lastId: string | undefined;
  #refusal: NodeReply | undefined;

  constructor(call: Call) {
    this.#call = call;
  }

  async run(): Promise<void> {
    const { services, placement } = this.#call;
    const { fleet, clock } = services.policy;
    let tried: Member[] = [];
    let searchingSince = clock.now();
    while (!this.#over) {
      const member = fleet.next(placement, tried);
      if (member) {
        tried.push(member);
        if ((await this.#follow(member)) < workingMsMin) continue;
        tried = [member];
        searchingSince = clock.now();
      } else if (this.#begun && clock.now() - searchingSince < services.settings.resumeMsMax) {
        tried = [];
        await pause(retryMs);
      } else {
        this.#giveUp();
      }
    }
  }

  get #begun(): boolean {
    return this.#call.response.headersSent;
  }

  get #over(): boolean {
    return this.#call.closed || this.#call.response.writableEnded;
  }

  /** Returns how long the node streamed, in milliseconds. */
  async #follow(member: Member): Promise<number> {
    const call = this.#call;
    const { clock } = call.services.policy;
    const stream = new NodeStream(call.services, member, call.placement);
    call.onClose = () => stream.close();
    try {
      const opening = await stream.open(this.#request());
      if (this.#over || opening.kind === "failed") return 0;
      if (opening.kind === "reply") {
        this.#refused(opening.reply);
        return 0;
      }
      if (this.#begun) call.services.calls.streamEvents.moved++;
      const openedAt = clock.now();
      const splitter = new BlockSplitter();
      await stream.read(async (chunk) => {
        const blocks = splitter.push(chunk);
        return (await this.#forward(blocks, opening)) && this.#withinLimit(splitter.partialBytes);
      });
      return clock.now() - openedAt;
    } finally {
      stream.close();
    }
  }

  #request(): NodeRequest {
    const request = this.#call.forNode(null);
    if (this.#lastId === undefined) return request;
    return { ...request, headers: withHeader(request.headers, header.lastEventId, this.#lastId) };
  }

  /** Says whether to go on reading from this node. */
  async #forward(blocks: Block[], { headers, servedBy }: Opening & { kind: "stream" }): Promise<boolean> {
    if (this.#over) return false;
    const error = blocks.find((block) => block.event === "error");
    const news: Buffer[] = [];
    for (const block of blocks) {
      if (block === error) break;
      const repeatsOpening = block.event === undefined && block.id !== undefined && block.id === this.#lastId;
      if (!repeatsOpening) news.push(block.bytes);
      this.#lastId = block.id ?? this.#lastId;
    }
    const last = error && !concernsOnlyNode(error.data) ? error.bytes : undefined;
    // The client hears nothing before the first block, which fixes the position that a move resumes from.
    if (!this.#begun && (news.length > 0 || last)) this.#call.beginStream(headers, servedBy);
    if (news.length > 0 && !(await this.#call.write(Buffer.concat(news)))) return false;
    if (last) this.#call.end(last);
    return error === undefined;
  }

  #withinLimit(eventBytes: number): boolean {
    const { replyBytesMax } = this.#call.services.settings;
    if (eventBytes <= replyBytesMax) return true;
    const message = `A change is past the router's replyBytesMax of ${replyBytesMax} bytes.`;
    if (this.#begun) this.#call.end(errorEvent({ _tag: "ResultTooLarge", message }));
    return false;
  }

  #refused(reply: NodeReply): void {
    if (reply.status >= 500) this.#refusal = reply;
    else if (this.#begun) this.#call.end(refusalEvent(reply.body));
    else this.#call.relay(reply, false);
  }

  #giveUp(): void {
    if (this.#begun) this.#call.end(errorEvent(noNodeLeft));
    else if (this.#refusal) this.#call.relay(this.#refusal, false);
    else this.#call.fail("unavailable");
  }
}
