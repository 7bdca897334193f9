import { header } from "#protocol/headers";
import { ClusterClock } from "../cluster-clock.ts";
import type { Runtime } from "../runtime.ts";
import { causeOf, type Delivery, type HttpRequest, type ReplyHead } from "./transport.ts";

export type Call = Omit<HttpRequest, "origin">;

/** A reply whose body arrives as text, piece by piece. `text` throws if the stream breaks or goes silent. */
export type OpenStream = ReplyHead & { kind: "stream"; text: AsyncIterable<string>; close(): void };

/** One router or node. Every wait on it has a time limit, and every reply sets the cluster's clock. */
export class Endpoint {
  readonly runtime: Runtime;
  readonly origin: string;
  readonly clusterClock: ClusterClock;
  readonly #basePath: string;

  constructor(url: string, runtime: Runtime) {
    const { protocol, origin, pathname } = new URL(url);
    if (protocol !== "http:" && protocol !== "https:") {
      throw new TypeError("the URL must begin with http:// or https://");
    }
    this.runtime = runtime;
    this.origin = origin;
    this.clusterClock = new ClusterClock(runtime.clock);
    this.#basePath = pathname.replace(/\/$/, "");
  }

  async send(call: Call, waitMsMax: number, signal?: AbortSignal): Promise<Delivery> {
    const exchange = this.runtime.transport.send(this.#request(call));
    const stopTimer = this.runtime.clock.after(waitMsMax, () => exchange.cancel(silentFor(waitMsMax)));
    const cancel = (): void => exchange.cancel("the caller stopped waiting");
    signal?.addEventListener("abort", cancel);
    if (signal?.aborted) cancel();
    const delivery = await exchange.delivery;
    stopTimer();
    signal?.removeEventListener("abort", cancel);
    if (delivery.kind === "reply") this.clusterClock.observe(delivery.header(header.time));
    return delivery;
  }

  /** The caller must `close` the stream. Time that the caller spends between reads is not silence. */
  async open(call: Call, silenceMsMax: number, signal?: AbortSignal): Promise<OpenStream | Delivery> {
    const abort = new AbortController();
    const close = (): void => {
      signal?.removeEventListener("abort", close);
      abort.abort();
    };
    signal?.addEventListener("abort", close);
    if (signal?.aborted) close();
    const unlessSilent = <Value>(next: Promise<Value>): Promise<Value> =>
      next.finally(
        this.runtime.clock.after(silenceMsMax, () => abort.abort(new Error(silentFor(silenceMsMax)))),
      );

    try {
      const reply = await unlessSilent(this.runtime.transport.stream(this.#request(call), abort.signal));
      this.clusterClock.observe(reply.header(header.time));
      const head = { status: reply.status, header: reply.header };
      const text = decode(reply.chunks[Symbol.asyncIterator](), unlessSilent);
      if (reply.status === 200 && !isJson(reply)) return { kind: "stream", ...head, text, close };
      let whole = "";
      for await (const piece of text) whole += piece;
      close();
      return { kind: "reply", ...head, text: whole };
    } catch (error) {
      close();
      return { kind: "lost", cause: causeOf(error) };
    }
  }

  #request({ method, path, headers, body, replyBytesMax }: Call): HttpRequest {
    return { method, origin: this.origin, path: this.#basePath + path, headers, body, replyBytesMax };
  }
}

function silentFor(ms: number): string {
  return `no answer for ${ms} ms`;
}

function isJson(reply: ReplyHead): boolean {
  return /^application\/json\s*(;|$)/.test(reply.header("content-type") ?? "");
}

async function* decode(
  chunks: AsyncIterator<Uint8Array>,
  guard: <Value>(next: Promise<Value>) => Promise<Value>,
): AsyncGenerator<string> {
  const decoder = new TextDecoder();
  for (let read = await guard(chunks.next()); !read.done; read = await guard(chunks.next())) {
    yield decoder.decode(read.value, { stream: true });
  }
}
