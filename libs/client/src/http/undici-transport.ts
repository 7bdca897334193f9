import { Agent, type Dispatcher } from "undici";
import { causeOf, type Delivery, type ReplyHead, replyTooLong, type Transport } from "./transport.ts";

type Headers = Record<string, string | string[] | undefined>;

/** undici's own timers are off: they are coarse, and the client keeps time by its own clock. */
export function undiciTransport(
  dispatcher: Dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0 }),
): Transport {
  return {
    send(request) {
      const exchange = new Dispatch(request.replyBytesMax);
      dispatcher.dispatch(request, exchange);
      return exchange;
    },

    async stream(request, signal) {
      const { statusCode, headers, body } = await dispatcher.request({ ...request, signal });
      return { ...headOf(statusCode, headers), chunks: body };
    },
  };
}

function headOf(status: number, headers: Headers): ReplyHead {
  return { status, header: (name) => headers[name]?.toString() };
}

class Dispatch implements Dispatcher.DispatchHandler {
  #settle!: (delivery: Delivery) => void;
  readonly delivery = new Promise<Delivery>((resolve) => {
    this.#settle = resolve;
  });
  /** Absent until undici is about to write the request, which is the only proof that it has not. */
  #controller: Dispatcher.DispatchController | undefined;
  #cancelled: Error | undefined;
  #head = headOf(0, {});
  readonly #chunks: Buffer[] = [];
  readonly #bytesMax: number;
  #bytes = 0;

  constructor(bytesMax = Number.POSITIVE_INFINITY) {
    this.#bytesMax = bytesMax;
  }

  cancel(cause: string): void {
    this.#cancelled = new Error(cause);
    this.#fail(this.#cancelled);
    this.#controller?.abort(this.#cancelled);
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    // A request that was reported unsent while it waited for a connection must never leave.
    if (this.#cancelled) controller.abort(this.#cancelled);
    this.#controller = controller;
  }

  onResponseStart(_: unknown, status: number, headers: Headers): void {
    this.#head = headOf(status, headers);
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    this.#bytes += chunk.length;
    if (this.#bytes > this.#bytesMax) controller.abort(replyTooLong(this.#bytesMax));
    else this.#chunks.push(chunk);
  }

  onResponseEnd(): void {
    const { status, header } = this.#head;
    this.#settle({ kind: "reply", status, header, text: Buffer.concat(this.#chunks).toString() });
  }

  onResponseError(_: unknown, error: Error): void {
    this.#fail(error);
  }

  #fail(error: Error): void {
    this.#settle({ kind: this.#controller ? "lost" : "unsent", cause: causeOf(error) });
  }
}
