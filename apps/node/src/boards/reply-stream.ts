import { taskOf } from "#protocol/task";
import { drained, type Outgoing } from "#server/outgoing";
import { type StreamHead, stampOf, traceOf } from "../routes.ts";
import type { BoardRequest } from "./request.ts";

/** Written at a time, so that a slow reader of a large change still shows progress. */
const sliceBytes = 64 * 1024;

/** A streamed 200 reply. A reader that stalls is dropped, not buffered for. */
export class ReplyStream {
  readonly #response: Outgoing;
  readonly #request: BoardRequest;
  #writing = false;

  /** `request` must have been admitted with the head that a `StreamRoute` was given. */
  constructor(request: BoardRequest, contentType: string) {
    const { node } = request;
    const { headers, reply, response, name } = request.head as StreamHead;
    this.#request = request;
    this.#response = response;
    node.log.debug({ ...traceOf(headers), route: name }, "streaming");
    const ofCors = Object.entries(reply?.hijack().getHeaders() ?? {});
    response.writeHead(200, [
      ...ofCors.flat().map(String),
      ...stampOf(node, "settled"),
      ...["content-type", contentType, "cache-control", "no-store, no-transform"],
      // Without this, nginx holds a stream back until its buffer fills.
      ...["x-accel-buffering", "no"],
    ]);
  }

  get open(): boolean {
    return !this.#response.destroyed && !this.#response.writableEnded;
  }

  onClose(listener: () => void): void {
    this.#response.on("close", listener);
  }

  /** Resolves when the reader has room for more, or is gone. Calls must not overlap. */
  async write(bytes: Buffer): Promise<void> {
    for (let at = 0; at < bytes.length && this.open; at += sliceBytes) {
      const slice = bytes.subarray(at, at + sliceBytes);
      await this.#request.inTurns(taskOf(() => this.#send(slice)));
      this.#writing = true;
      if (this.open && this.#response.writableNeedDrain) await this.#drained();
    }
    this.#writing = false;
  }

  /** Uncorking makes the system call now, so that it counts as the board's time. */
  #send(slice: Buffer): void {
    if (!this.open) return;
    this.#response.cork();
    this.#response.write(slice);
    this.#response.uncork();
  }

  /** Sends a few bytes between writes, unless the reader is behind. */
  interject(text: string): void {
    if (this.open && !this.#writing && !this.#response.writableNeedDrain) this.#response.write(text);
  }

  /** In the middle of a write there is no clean place to end, so the connection is cut. */
  end(last?: string): void {
    if (!this.open) return;
    if (this.#writing) this.destroy();
    else this.#response.end(last);
  }

  destroy(): void {
    this.#response.destroy();
  }

  #drained(): Promise<void> {
    const { metrics, settings } = this.#request.node;
    return drained(this.#response, settings.readerStallMsMax, () => {
      metrics.stalledReaders.inc();
      this.destroy();
    });
  }
}
