import { EventEmitter } from "node:events";
import type { Network } from "./network.ts";
import type { Host } from "./world.ts";

/** The paths, labels and bodies among a trunk's bytes. Request ids are left out, as no seed decides them. */
const readable = /\/(rpc|v1)\/[\w.]+|(?<=outcome\n)\w+|\{"\P{Cc}*\}/gu;

/** One end of a stream of bytes, with as much of Node's `Socket` as a trunk uses. */
export class Socket extends EventEmitter {
  readonly writableLength = 0;
  destroyed = false;
  #peer: Socket = this;
  /** Once set, nothing more that this end sends arrives. */
  #mute = false;
  #arrivesAt = 0;

  private constructor(
    private readonly network: Network,
    private readonly host: Host,
    private readonly sends: "request" | "reply",
  ) {
    super();
    network.connections.add(this);
  }

  static pair(network: Network, caller: Host, server: Host): [Socket, Socket] {
    const [near, far] = [new Socket(network, caller, "request"), new Socket(network, server, "reply")];
    near.#peer = far;
    far.#peer = near;
    return [near, far];
  }

  write(given: Buffer | string): void {
    if (this.destroyed || this.#mute) return;
    const { faults, world } = this.network;
    const where = `trunk ${this.host.name} > ${this.#peer.host.name}`;
    const bytes = Buffer.from(given);
    world.trace?.(`${where} ${bytes.toString().match(readable)?.join(" ") ?? ""}`);
    const lost = faults.strikes(`${this.sends} lost`, where);
    const chunk = lost ? bytes.subarray(0, world.random.whole(0, bytes.length)) : bytes;
    this.#tell(faults.travelMs(`${this.sends} delayed`, where), (peer) => peer.emit("data", chunk));
    if (!lost) return;
    if (world.random.chance(0.5)) this.destroy();
    else this.#mute = true;
  }

  /** What was written before may still arrive, long after. */
  destroy(): void {
    if (this.destroyed) return;
    this.destroyed = true;
    this.network.connections.delete(this);
    this.host.after(0, () => this.emit("close"));
    this.#tell(1, (peer) => peer.destroy());
  }

  lose(dead: Host, reset: boolean): void {
    if (dead !== this.host) return;
    this.#mute ||= !reset;
    this.destroy();
  }

  resume(): this {
    return this;
  }

  setTimeout(): this {
    return this;
  }

  #tell(ms: number, news: (peer: Socket) => void): void {
    if (this.#mute) return;
    const peer = this.#peer;
    this.#arrivesAt = Math.max(this.#arrivesAt, this.network.world.now + ms);
    peer.host.at(this.#arrivesAt, () => peer.destroyed || news(peer));
  }
}
