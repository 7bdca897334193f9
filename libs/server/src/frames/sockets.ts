import { IncomingMessage, type Server, STATUS_CODES } from "node:http";
import type { Socket } from "node:net";
import { WebSocketServer } from "ws";
import { frameLimits, socketPath, socketProtocol } from "#protocol/frames/format";
import type { Connections } from "../connections.ts";
import { ClientSocket, type SocketOwner, socketLimits } from "./client-socket.ts";
import type { FrameHandler } from "./session.ts";

/** Some milliseconds of the thread, for all sockets together. */
const framesPerTurn = 512;
const framesPerSocket = 128;
/** Once the turn is used up, a socket with no backlog still gets a token and a request through, as over HTTP. */
const framesWhenSpent = 2;
/** A client that has been told to leave has this long for the requests that were already on their way. */
const leaveMs = 1000;

/**
 * A server with an `upgrade` listener is handed every request that offers an upgrade, such as the `h2c` of curl and
 * Java. With this as its class of request, those stay ordinary requests.
 */
export class SocketAwareRequest extends IncomingMessage {
  declare private offersUpgrade: boolean;

  get upgrade(): boolean {
    return this.offersUpgrade && (this.method === "CONNECT" || this.url === socketPath);
  }

  set upgrade(offered: boolean) {
    this.offersUpgrade = offered;
  }
}

export interface SocketTerms {
  /** The server's. Sockets get half of them, so that HTTP always has room. */
  connectionsMax: number;
  /** Those that CORS allows, with `*` for all. */
  origins(): readonly string[];
  /** Makes the handler of one socket's requests. */
  handler(): FrameHandler;
}

/** The clients' WebSockets on a router or a node: who may open one, and how they share the thread and memory. */
export class Sockets implements SocketOwner {
  readonly #terms: SocketTerms;
  readonly #handshakes = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    autoPong: false,
    maxPayload: frameLimits.messageBytesMax,
    handleProtocols: () => socketProtocol,
  });
  /** Oldest first. One that is found in use goes to the back. */
  readonly #all = new Set<ClientSocket>();
  readonly #bySocket = new WeakMap<Socket, ClientSocket>();
  /** Those with unread bytes, by when each last finished a message. */
  readonly #holders = new Set<ClientSocket>();
  #unreadBytes = 0;
  /** Those with frames left over, in the order of their turns. */
  readonly #backlog = new Set<ClientSocket>();
  /** The frames that each has had in this turn. */
  readonly #served = new Map<ClientSocket, number>();
  #framesLeft = framesPerTurn;
  #isTurnEnding = false;
  #checks: NodeJS.Timeout | undefined;
  #leftBy: number | undefined;

  /** `server` must have `SocketAwareRequest` as its class of request. */
  constructor(server: Server, connections: Connections, terms: SocketTerms) {
    this.#terms = terms;
    server.on("upgrade", (request, socket: Socket, early) => {
      socket.on("error", () => socket.destroy());
      const refusal = this.#refusalOf(request);
      if (refusal) return refuse(socket, ...refusal);
      this.#handshakes.handleUpgrade(request, socket, early, (webSocket) => {
        const client = new ClientSocket(webSocket, socket, this, terms.handler());
        connections.neverDisplace(socket);
        this.#all.add(client);
        this.#bySocket.set(socket, client);
        this.#checks ??= setInterval(() => this.#check(), socketLimits.checkMs).unref();
      });
    });
  }

  get size(): number {
    return this.#all.size;
  }

  /** Refuses new sockets, and tells each client to send nothing more on the one that it has. */
  drain(): void {
    this.#leftBy = performance.now() + leaveMs;
    for (const { session } of this.#all) session.say("drain");
  }

  /** Whether a draining server should still wait for this connection. */
  isBusy(socket: Socket): boolean {
    const client = this.#bySocket.get(socket);
    if (!client) return false;
    return !client.session.idle || client.readable || performance.now() < (this.#leftBy ?? 0);
  }

  readable(client: ClientSocket): void {
    const allowed = this.#framesLeft > 0 ? framesPerSocket : framesWhenSpent;
    this.#serve(client, this.#backlog.has(client) ? 0 : allowed - (this.#served.get(client) ?? 0));
  }

  holds(client: ClientSocket, moreBytes: number, progressed: boolean): void {
    this.#unreadBytes += moreBytes;
    if (progressed || client.unreadBytes === 0) this.#holders.delete(client);
    if (client.unreadBytes > 0) this.#holders.add(client);
    if (moreBytes < 0) return;
    for (const stuck of this.#holders) {
      if (this.#unreadBytes <= socketLimits.unreadBytesMax) return;
      stuck.close();
    }
  }

  closed(client: ClientSocket): void {
    this.#all.delete(client);
    this.#backlog.delete(client);
    if (this.#all.size > 0) return;
    clearInterval(this.#checks);
    this.#checks = undefined;
  }

  #refusalOf({ headers }: IncomingMessage): [status: number, problem: string] | undefined {
    const { origin, host } = headers;
    const offered = headers["sec-websocket-protocol"]?.split(",").map((name) => name.trim());
    if (!offered?.includes(socketProtocol)) return [400, `ask for the subprotocol ${socketProtocol}`];
    // Browsers do not apply CORS to a WebSocket. A page of the server's own origin needs none.
    const isForeign = origin !== undefined && origin.split("://")[1] !== host;
    if (isForeign && !this.#terms.origins().some((allowed) => allowed === origin || allowed === "*"))
      return [403, "the nodes' --cors-origin does not allow this origin"];
    if (this.#leftBy !== undefined) return [503, "this server is shutting down"];
    if (this.#all.size >= this.#terms.connectionsMax / 2 && !this.#makeRoom())
      return [503, "this server has no room for another socket"];
    return undefined;
  }

  /** Refusing newcomers would let anyone shut the rest out, by opening sockets and sending nothing. */
  #makeRoom(): boolean {
    for (let left = Math.min(this.#all.size, framesPerTurn); left > 0; left--) {
      const [oldest] = this.#all as Set<ClientSocket> & [ClientSocket];
      if (oldest.session.idle) {
        oldest.close();
        return true;
      }
      this.#all.delete(oldest);
      this.#all.add(oldest);
    }
    return false;
  }

  #serve(client: ClientSocket, framesMax: number): void {
    const frames = client.read(framesMax);
    this.#framesLeft -= frames;
    this.#served.set(client, (this.#served.get(client) ?? 0) + frames);
    if (client.readable) this.#backlog.add(client);
    if (this.#isTurnEnding) return;
    this.#isTurnEnding = true;
    setImmediate(() => this.#nextTurn());
  }

  #nextTurn(): void {
    this.#isTurnEnding = false;
    this.#served.clear();
    this.#framesLeft = framesPerTurn;
    for (const client of this.#backlog) {
      if (this.#framesLeft <= 0 || this.#served.has(client)) return;
      this.#backlog.delete(client);
      this.#serve(client, framesPerSocket);
    }
  }

  #check(): void {
    for (const client of this.#all) client.check();
  }
}

function refuse(socket: Socket, status: number, problem: string): void {
  const head = `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nconnection: close\r\ncontent-type: text/plain`;
  socket.end(`${head}\r\ncontent-length: ${problem.length}\r\n\r\n${problem}`, () => socket.destroy());
}
