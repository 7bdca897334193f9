import { header } from "#protocol/headers";
import { type Faults, lateMsMax } from "./faults.ts";
import { type Head, type Message, Request, Response, type Segment } from "./http.ts";
import type { Socket } from "./socket.ts";
import { type Host, runningHost, type World } from "./world.ts";

export interface Listener {
  handle(request: Request, response: Response): void;
  /** Takes a `CONNECT` request. */
  connect?(url: string, socket: Socket): void;
}

export interface Server extends Listener {
  host: Host;
  /** The addresses at which a duplicate of a request for this server may turn up. */
  peers: string[];
}

/** The sender's side of one request. It hears of nothing after `last` or `broken`. */
export interface Receiver {
  /** No byte has left before this is called. */
  connected(): void;
  segment(segment: Segment): void;
  broken(): void;
}

const networks = new WeakMap<World, Network>();

export function runningNetwork(): Network {
  return networks.get(runningHost().world) as Network;
}

/** HTTP between hosts, with a connection for each request. */
export class Network {
  readonly servers = new Map<string, Server>();
  readonly connections = new Set<Connection | Socket>();

  constructor(
    readonly world: World,
    readonly faults: Faults,
    /** Sends the duplicates, and never dies. */
    readonly middlebox: Host,
  ) {
    networks.set(world, this);
  }

  /** Returns a function that hangs up, which recalls nothing that has left. */
  send(from: Host, address: string, message: Message, receiver: Receiver): () => void {
    const connection = new Connection(this, from, address, message, receiver);
    from.after(0.05, () => connection.connect());
    return () => connection.hangUp();
  }

  /** With `reset` its peers are told, as when a process dies. Without, they are not, as when a machine does. */
  kill(host: Host, reset: boolean): void {
    host.alive = false;
    for (const connection of [...this.connections]) connection.lose(host, reset);
  }
}

/** A keyed write that does not say when it was sent is safe only while its key is remembered. */
function isSafeAtAnyTime({ path, headers }: Message): boolean {
  return headers.includes(header.idempotent) && (headers.includes(header.sentAt) || path === "/v1/command");
}

const nobody: Receiver = { connected() {}, segment() {}, broken() {} };

class Connection {
  #server: Server | undefined;
  #response: Response | undefined;
  /** Whether the sender has stopped listening. */
  #over = false;
  /** Whether nothing more gets from the server to the sender. */
  #severed = false;
  #arrivesAt = 0;
  #repliesAt = 0;
  readonly #where: string;

  constructor(
    private readonly network: Network,
    private readonly from: Host,
    private readonly address: string,
    private readonly message: Message,
    private readonly receiver: Receiver,
  ) {
    this.#where = network.world.trace ? `${from.name} > ${address} ${message.path}` : "";
  }

  connect(): void {
    const { faults, servers, connections, world } = this.network;
    if (this.#over) return;
    const server = servers.get(this.address);
    if (!server?.host.alive || faults.strikes("connection refused", this.#where)) {
      this.#sever(true);
      return;
    }
    this.receiver.connected();
    if (this.#over) return;
    this.#server = server;
    connections.add(this);
    if (faults.strikes("request lost", this.#where)) {
      this.#sever(world.random.chance(0.5));
      return;
    }
    this.#arrivesAt = world.now + faults.travelMs("request delayed", this.#where);
    server.host.at(this.#arrivesAt, () => this.#arrive(server));
  }

  hangUp(): void {
    this.#over = true;
    this.#closeServerSide();
  }

  lose(dead: Host, reset: boolean): void {
    if (dead === this.from) this.hangUp();
    else if (dead === this.#server?.host) this.#sever(reset);
  }

  #arrive(server: Server): void {
    const { path, body } = this.message;
    if (path !== "/health") this.network.world.trace?.(`${this.#where} ${body ?? ""}`);
    const request = new Request(this.message);
    this.#response = new Response(
      (segment) => this.#reply(segment),
      () => this.#sever(true),
    );
    server.handle(request, this.#response);
    if (body) request.emit("data", body);
    request.emit("end");
  }

  #reply(segment: Segment): void {
    const { faults, world } = this.network;
    const { head, bytes, last } = segment;
    if (this.message.path !== "/health") {
      world.trace?.(`${this.#where} < ${head?.headers[header.outcome] ?? ""} ${bytes ?? ""}`);
    }
    if (head) this.#duplicate(head);
    if (last) this.#closeServerSide(0);
    if (this.#severed || this.#over) return;

    const streams = !head || !last;
    if (!streams && faults.strikes("reply lost", this.#where)) {
      this.#sever(world.random.chance(0.5));
    } else if (streams && bytes && faults.strikes("stream cut", this.#where)) {
      this.#pass({ head, bytes: bytes.subarray(0, world.random.whole(0, bytes.length)), last: false });
      this.#sever(true);
    } else {
      this.#pass(segment);
    }
  }

  /**
   * A settled answer claims to be true of every copy, whenever it arrives, and an uncertain one allows for more.
   * A refusal is not duplicated: its sender rightly counts on having made no other copy.
   */
  #duplicate({ headers }: Head): void {
    const { faults, middlebox, world } = this.network;
    if (!isSafeAtAnyTime(this.message) || headers[header.outcome] === "refused") return;
    if (this.receiver === nobody || !faults.strikes("request duplicated", this.#where)) return;
    const address = world.random.pick((this.#server as Server).peers);
    middlebox.after(world.random.scale(1, lateMsMax), () =>
      this.network.send(middlebox, address, this.message, nobody),
    );
  }

  #pass(segment: Segment): void {
    this.#inOrder(this.network.faults.travelMs("reply delayed", this.#where), () => {
      this.#over = segment.last;
      this.receiver.segment(segment);
    });
  }

  #sever(reset: boolean): void {
    this.#severed = true;
    this.#closeServerSide();
    if (!reset) return;
    this.#inOrder(this.network.faults.travelMs(), () => {
      this.#over = true;
      this.receiver.broken();
    });
  }

  #inOrder(ms: number, tell: () => void): void {
    this.#repliesAt = Math.max(this.#repliesAt, this.network.world.now + ms);
    this.from.at(this.#repliesAt, () => this.#over || tell());
  }

  #closeServerSide(ms = 1): void {
    if (!this.network.connections.delete(this)) return;
    const at = Math.max(this.#arrivesAt, this.network.world.now) + ms;
    this.#server?.host.at(at, () => this.#response?.close());
  }
}
