import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

/** Bytes that a gate has stopped. Whatever follows them on their connection waits too. */
export interface Caught {
  release(): void;
  /** Lets the bytes through and loses the reply: the sender is cut off, and kept out until `reset`. */
  releaseAndSever(): void;
}

interface Trap {
  text: string;
  spring(caught: Caught): void;
}

/** A loopback relay that stops one chosen request in flight. Toxiproxy cannot pick a request by its content. */
export class Gate {
  /** The target's URL, through the gate. */
  url = "";
  private readonly senders = new Set<Socket>();
  private readonly held = new Set<Caught>();
  private traps: Trap[] = [];
  private isShut = false;

  static async before(target: string) {
    const gate = new Gate();
    const { port } = new URL(target);
    const server = createServer({ noDelay: true }, (sender) => gate.relay(sender, Number(port)));
    await once(server.listen(0, "127.0.0.1").unref(), "listening");
    gate.url = target.replace(`:${port}`, `:${(server.address() as AddressInfo).port}`);
    return gate;
  }

  /** Stops the next bytes that hold this text, on their way to the target. */
  catchNext(text: string): Promise<Caught> {
    return new Promise((spring) => this.traps.push({ text, spring }));
  }

  /** Drops every connection, and refuses new ones until `reset`. */
  shut() {
    this.isShut = true;
    for (const sender of this.senders) sender.destroy();
  }

  reset() {
    this.isShut = false;
    this.traps = [];
    for (const caught of this.held) caught.release();
  }

  private relay(sender: Socket, port: number) {
    sender.on("error", () => {});
    if (this.isShut) return void sender.destroy();
    const target = connect({ host: "127.0.0.1", port, noDelay: true });
    this.senders.add(sender);
    target.on("error", () => {}).on("close", () => sender.end());
    target.on("data", (bytes) => sender.write(bytes));
    let isSevered = false;
    sender.on("close", () => {
      this.senders.delete(sender);
      if (!isSevered) target.end();
    });
    sender.on("data", (bytes) => {
      const trap = this.traps.find(({ text }) => bytes.includes(text));
      if (!trap) return void target.write(bytes);
      this.traps = this.traps.filter((other) => other !== trap);
      sender.pause();
      const caught: Caught = {
        release: () => {
          if (!this.held.delete(caught)) return;
          target.write(bytes);
          sender.resume();
        },
        releaseAndSever: () => {
          // The target must not learn of the loss before it has answered, or it might drop the request.
          isSevered = true;
          target.once("data", () => target.end());
          caught.release();
          this.shut();
        },
      };
      this.held.add(caught);
      trap.spring(caught);
    });
  }
}
