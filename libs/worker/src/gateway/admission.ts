import type { UnderlyingSource } from "node:stream/web";
import { FairShare } from "#server/fair-share";
import { headersOf, Refusal, type Reply } from "./replies.ts";
import { type GatewaySettings, gatewayLimits } from "./settings.ts";

const { transferMsMax, smallReplyBytesMax } = gatewayLimits;
const replyChunkBytes = 64 * 1024;

/** A request's use of its holder's bytes, which lasts until it has its reply. */
export interface Allowance {
  read(bytesMax: number): Promise<Buffer>;
  /** Takes the bytes, if the holder has them left. */
  hasRoom(bytes: number): boolean;
}

/** The requests and bytes in flight, shared between those who send them. */
export class Admission {
  readonly #requests: FairShare;
  readonly #bytes: FairShare;

  constructor({ requestsMax, bytesMax }: GatewaySettings) {
    this.#requests = new FairShare(requestsMax);
    this.#bytes = new FairShare(bytesMax);
  }

  /** Runs `work` within the holder's share. */
  async admit(
    holder: string,
    request: Request,
    work: (allowance: Allowance) => Promise<Reply>,
  ): Promise<Response> {
    if (!this.#requests.tryTake(holder, 1)) throw overShare("requests");
    let held = 0;
    let isOver = false;
    const hasRoom = (bytes: number): boolean => {
      // A wait that the gateway has given up may still end.
      const isTaken = !isOver && this.#bytes.tryTake(holder, bytes);
      if (isTaken) held += bytes;
      return isTaken;
    };
    const reply = await work({ read: (bytesMax) => readBody(request, bytesMax, hasRoom), hasRoom }).finally(
      () => {
        isOver = true;
        this.#bytes.giveBack(holder, held);
        this.#requests.giveBack(holder, 1);
      },
    );
    return this.#respond(holder, reply);
  }

  /** A long reply is counted until it has been read. With no room for it the outcome stands, and the result must wait. */
  #respond(holder: string, reply: Reply): Response {
    const init = { status: reply.status, headers: headersOf(reply) };
    const bytes = Buffer.from(JSON.stringify(reply.body));
    const { length } = bytes;
    if (length <= smallReplyBytesMax) return new Response(bytes, init);
    if (this.#bytes.tryTake(holder, length))
      return new Response(
        streamOf(bytes, () => this.#bytes.giveBack(holder, length)),
        init,
      );
    const result = { outcome: "waiting", error: overShare("bytes").reply.body.error };
    return Response.json({ ...reply.body, result }, init);
  }
}

function overShare(what: string): Refusal {
  return new Refusal("Overloaded", `this caller has its share of the ${what} in flight`);
}

/** It never cancels the stream, which could close the connection that the refusal needs. */
async function readBody(request: Request, bytesMax: number, hasRoom: Allowance["hasRoom"]): Promise<Buffer> {
  const checkSize = (bytes: number): void => {
    if (bytes > bytesMax) throw new Refusal("RequestTooLarge", `a body has at most ${bytesMax} bytes`);
  };
  checkSize(Number(request.headers.get("content-length")));
  const reader = request.body?.getReader();
  if (!reader) return Buffer.alloc(0);
  let failure = new Refusal("MalformedRequest", "the body was cut short");
  const timer = setTimeout(() => {
    const message = `the body did not arrive within ${transferMsMax} ms`;
    failure = new Refusal("RequestTimeout", message, { connection: "close" });
    reader.releaseLock();
  }, transferMsMax);
  // One buffer that doubles, since a list of tiny chunks would take many times the bytes that are counted.
  let body = Buffer.alloc(0);
  try {
    for (let length = 0; ; ) {
      const { value: chunk } = await reader.read().catch(() => Promise.reject(failure));
      if (!chunk) return body.subarray(0, length);
      const needed = length + chunk.length;
      checkSize(needed);
      if (needed > body.length) {
        const size = Math.min(Math.max(needed, 2 * body.length), bytesMax);
        if (!hasRoom(size - body.length)) throw overShare("bytes");
        body = Buffer.concat([body], size);
      }
      body.set(chunk, length);
      length = needed;
    }
  } finally {
    clearTimeout(timer);
    reader.releaseLock();
  }
}

/** Calls `release` once, when the bytes have been read, refused, or left unread for too long. */
function streamOf(bytes: Buffer, release: () => void): ReadableStream<Uint8Array> {
  let left: Buffer | undefined = bytes;
  let timer: NodeJS.Timeout;
  const end = (): void => {
    clearTimeout(timer);
    if (left) release();
    left = undefined;
  };
  const source: UnderlyingSource<Uint8Array> = {
    start(stream) {
      timer = setTimeout(() => {
        end();
        stream.error(new Error(`the reply was not read within ${transferMsMax} ms`));
      }, transferMsMax).unref();
    },
    pull(stream) {
      if (left?.length) {
        stream.enqueue(left.subarray(0, replyChunkBytes));
        left = left.subarray(replyChunkBytes);
      } else {
        end();
        stream.close();
      }
    },
    cancel: end,
  };
  return new ReadableStream(source, { highWaterMark: 0 });
}
