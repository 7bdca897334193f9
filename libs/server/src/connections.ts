import { maxHeaderSize, type Server, type ServerResponse, STATUS_CODES } from "node:http";
import type { Socket } from "node:net";

/** A request that no route can be given: it is not HTTP, or it did not arrive in time. None of it has run. */
export interface Unreadable {
  kind: "malformed" | "late";
  problem: string;
  /** Undefined if the request's first line has been dropped, or was never sent. */
  path: string | undefined;
}

export interface RawReply {
  status: number;
  /** Names and values in turn, in printable ASCII. */
  headers: string[];
  /** JSON. */
  body: string | Buffer;
}

interface Connection {
  socket: Socket;
  /** Its addresses, which a TLS socket shares with the one that it wraps. */
  ends: string;
  /** The replies that are not yet sent whole, oldest first. Pipelining makes it more than one. */
  replies: Set<ServerResponse>;
  /** To be answered once the requests before it have been. */
  unreadable?: Unreadable;
  bytesReadAtLastCheck?: number;
}

interface ParseError extends NodeJS.ErrnoException {
  reason?: string;
  rawPacket?: Buffer;
}

/** Closing on unread bytes resets a connection, which can lose the reply. So a refused sender gets this to finish. */
const lingerMsMax = 1000;
const idleSweepMs = 50;
/** A stopping server gives up on a body that has not grown for this long. */
const stalledBodyMs = 1000;

/** What a node and a router both do below their routes: bound connections, refuse what is no request, and stop promptly. */
export class Connections {
  readonly #render: (request: Unreadable) => RawReply;
  readonly #byEnds = new Map<string, Connection>();
  readonly #bySocket = new WeakMap<Socket, Connection>();
  /** By when each was opened or last answered. One that has become busy stays until `#makeRoom` meets it. */
  readonly #idle = new Set<string>();
  readonly #max: number;

  constructor(server: Server, max: number, render: (request: Unreadable) => RawReply) {
    this.#max = max;
    this.#render = render;
    server.on("connection", (socket) => this.#add(socket));
    // Requests come on the TLS socket, which takes the place of the one that it wraps.
    server.on("secureConnection", (socket) => this.#add(socket));
    server.prependListener("request", (_request, response) => this.#track(response));
    server.on("clientError", (error, socket) => this.#onError(error, socket as Socket));
    server.on("checkExpectation", ({ url }, response) => {
      const problem = "the expect header may only be 100-continue";
      const { status, headers, body } = render({ kind: "malformed", problem, path: url });
      response.writeHead(status, ["content-type", "application/json", ...headers]).end(body);
    });
  }

  /** For a connection that has stopped speaking HTTP, and so would always look idle. Its owner must bound those. */
  neverDisplace(socket: Socket): void {
    this.#idle.delete((this.#bySocket.get(socket) as Connection).ends);
  }

  /**
   * Calls `close`, which must stop the listening and wait for the connections, and closes each connection once it
   * has no request in progress, or after `msMax`. Node's own `closeIdleConnections` spares one that has sent nothing.
   */
  async drain(
    close: () => Promise<unknown>,
    msMax: number,
    isBusy: (socket: Socket) => boolean = () => false,
  ): Promise<void> {
    const forEach = (act: (connection: Connection) => unknown) => () => this.#byEnds.forEach(act);
    const closeIfIdle = ({ socket, replies }: Connection): void => {
      if (replies.size === 0 && socket.writableLength === 0 && !isBusy(socket)) socket.destroy();
    };
    const timers = [
      setInterval(forEach(closeIfIdle), idleSweepMs),
      setInterval(
        forEach((connection) => this.#refuseIfStalled(connection)),
        stalledBodyMs,
      ),
      setTimeout(
        forEach(({ socket }) => socket.destroy()),
        msMax,
      ),
    ];
    await close().finally(() => timers.forEach(clearTimeout));
  }

  #add(socket: Socket): void {
    const ends = `${socket.localAddress} ${socket.remoteAddress} ${socket.remotePort}`;
    const connection = { socket, ends, replies: new Set<ServerResponse>() };
    this.#byEnds.set(ends, connection);
    this.#bySocket.set(socket, connection);
    this.#idle.add(ends);
    socket.once("close", () => this.#forget(connection));
    if (this.#byEnds.size > this.#max) this.#makeRoom();
  }

  #forget(connection: Connection): void {
    if (this.#byEnds.get(connection.ends) !== connection) return;
    this.#byEnds.delete(connection.ends);
    this.#idle.delete(connection.ends);
  }

  /**
   * Closes the connection that has gone longest without a whole request, which is the newcomer if all others have
   * one. Refusing newcomers would let anyone shut the rest out, by connecting and sending nothing.
   */
  #makeRoom(): void {
    for (const ends of this.#idle) {
      this.#idle.delete(ends);
      const connection = this.#byEnds.get(ends) as Connection;
      const [oldest] = connection.replies;
      if (oldest?.req.complete) continue;
      if (oldest) this.#refuse(connection, "late", "the body had not arrived when its connection was needed");
      connection.socket.destroy();
      this.#forget(connection);
      return;
    }
  }

  #track(response: ServerResponse): void {
    const connection = this.#bySocket.get(response.req.socket) as Connection;
    connection.replies.add(response);
    response.once("close", () => {
      connection.replies.delete(response);
      this.#idle.delete(connection.ends);
      if (this.#byEnds.get(connection.ends) === connection) this.#idle.add(connection.ends);
      this.#answerUnreadable(connection);
    });
  }

  #onError({ code, reason, rawPacket }: ParseError, socket: Socket): void {
    const connection = this.#bySocket.get(socket);
    if (connection && code === "ERR_HTTP_REQUEST_TIMEOUT") {
      this.#refuse(connection, "late", "the request did not arrive in time");
    } else if (connection && code?.startsWith("HPE_")) {
      const problem =
        code === "HPE_HEADER_OVERFLOW"
          ? `the URL and headers, with any token, are past the limit of ${maxHeaderSize} bytes`
          : `the request is not valid HTTP: ${reason}`;
      const path = /^[A-Z]+ (\S+)/.exec(rawPacket?.toString("latin1", 0, 256) ?? "")?.[1];
      this.#refuse(connection, "malformed", problem, path);
    } else socket.destroy();
  }

  #refuseIfStalled(connection: Connection): void {
    const { bytesRead } = connection.socket;
    if (bytesRead === connection.bytesReadAtLastCheck && unfinished(connection)) {
      this.#refuse(connection, "late", "the server is stopping, and the body did not arrive in time");
    }
    connection.bytesReadAtLastCheck = bytesRead;
  }

  /** A parser that has failed reports the same of every later chunk. */
  #refuse(connection: Connection, kind: Unreadable["kind"], problem: string, path?: string): void {
    if (connection.unreadable) return;
    connection.unreadable = { kind, problem, path: unfinished(connection)?.req.url ?? path };
    this.#answerUnreadable(connection);
  }

  #answerUnreadable({ socket, replies, unreadable }: Connection): void {
    if (!unreadable || !socket.writable) return;
    const [oldest] = replies;
    // A whole request may be running, and its sender would take this refusal for its answer.
    if (oldest?.req.complete) return;
    if (oldest?.headersSent) return void socket.destroy();
    socket.end(bytesOf(this.#render(unreadable)));
    // The rest of a late request could still come and run, whereas a failed parser takes nothing more.
    if (unreadable.kind === "late") socket.destroy();
    else setTimeout(() => socket.destroy(), lingerMsMax).unref();
  }
}

/** The reply to a request whose headers have come, and not yet all of its body. */
function unfinished({ replies }: Connection): ServerResponse | undefined {
  return [...replies].find(({ req }) => !req.complete);
}

function bytesOf({ status, headers, body }: RawReply): Buffer {
  const bytes = Buffer.from(body);
  const lines = [
    `HTTP/1.1 ${status} ${STATUS_CODES[status]}`,
    "connection: close",
    "content-type: application/json",
    `content-length: ${bytes.length}`,
  ];
  for (let at = 0; at < headers.length; at += 2) lines.push(`${headers[at]}: ${headers[at + 1]}`);
  return Buffer.concat([Buffer.from(`${lines.join("\r\n")}\r\n\r\n`), bytes]);
}

/** Whether a server that binds `host` can be reached only from its own machine. Any other name may be public. */
export function isLoopback(host: string): boolean {
  return host === "localhost" || host === "::1" || /^127(\.\d{1,3}){3}$/.test(host);
}
