import { once } from "node:events";
import { WebSocket } from "ws";
import {
  type Frame,
  FrameWriter,
  frameAt,
  frameBytesInMessage,
  headersIn,
  socketPath,
  socketProtocol,
} from "#protocol/frames/format";
import { header } from "#protocol/headers";
import { buffers } from "#server/frames/trunk";
import { until } from "./until.ts";

/** Raw frames to a node or a router, with no retry and no credit, so that a test sees each frame as it was sent. */
export class RawSocket {
  /** By id. */
  readonly frames = new Map<number, Frame<Buffer>[]>();
  messages = 0;
  closed = false;
  private readonly writer = new FrameWriter(buffers, (bytes) => this.webSocket.send(bytes));
  private lastId = 0;

  private constructor(readonly webSocket: WebSocket) {
    webSocket.on("close", () => (this.closed = true));
    webSocket.on("message", (message: Buffer) => {
      this.messages++;
      for (let at = 0; at < message.length; at += frameBytesInMessage(message, at) as number) {
        const frame = frameAt(buffers, message, at);
        this.frames.set(frame.id, [...this.of(frame.id), frame]);
      }
    });
  }

  /** Rejects, with the status in its message, if the handshake is refused. */
  static async open(
    { url, token }: { url: string; token?: string },
    origin?: string,
    protocol = socketProtocol,
  ) {
    const webSocket = new WebSocket(url.replace("http", "ws") + socketPath, protocol, { origin });
    const socket = new RawSocket(webSocket);
    await once(webSocket, "open");
    webSocket.on("error", () => {});
    if (token) socket.token(token);
    return socket;
  }

  of(id: number) {
    return this.frames.get(id) ?? [];
  }

  say(id: number, head: string[], body = "") {
    this.writer.add({ id, head, body: Buffer.from(body) });
  }

  token(token: string) {
    this.say(0, ["token", "authorization", `Bearer ${token}`]);
  }

  /** Answers the request's id. It marks a call idempotent when its input has a key, as a client must. */
  request(board: string, path: string, input?: object | string, headers: string[] = []) {
    const marks = typeof input === "object" && "idempotencyKey" in input ? [header.idempotent, "1"] : [];
    const head = [path, header.board, board, "content-type", "application/json", ...marks, ...headers];
    this.say(++this.lastId, head, typeof input === "object" ? JSON.stringify(input) : input);
    return this.lastId;
  }

  /** The first frame about a request. */
  async reply(id: number) {
    const frame = await until(`request ${id} is answered`, () => this.of(id)[0]);
    const headers = headersIn(frame);
    const body = frame.body.length > 0 ? JSON.parse(String(frame.body)) : undefined;
    return { line: frame.head[0], headers, outcome: headers[header.outcome], body };
  }

  rpc(board: string, procedure: string, input: object | string, headers?: string[]) {
    return this.reply(this.request(board, `/rpc/${procedure}`, input, headers));
  }

  /** Resolves once the server has read all that was sent before, and this end all that it sent before that. */
  async roundTrip() {
    const pongs = this.of(0).length;
    this.say(0, ["ping"]);
    await until("the pong comes", () => this.of(0).length > pongs);
  }

  text(id: number) {
    return String(Buffer.concat(this.of(id).map(({ body }) => body)));
  }

  close() {
    this.webSocket.terminate();
  }
}
