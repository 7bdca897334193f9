import {
  type Proxy as ClientProxy,
  type ToxicDirection,
  type ToxicType,
  Toxiproxy,
} from "toxiproxy-node-client";
import { provide } from "../../infra/tools/provide.mjs";
import { reservePort } from "./ports.ts";
import { Program } from "./program.ts";

/** One proxied link. `upstream` is the way to the server, and `downstream` the way back. */
export class Link {
  private readonly toxics = new Set<{ remove(): Promise<void> }>();
  private added = 0;

  constructor(
    private readonly client: Toxiproxy,
    public proxy: ClientProxy,
    readonly port: number,
    /** The target's URL, through the proxy. */
    readonly url: string,
  ) {}

  /** Adds a toxic, and returns the function that removes it. */
  async add(type: ToxicType, stream: ToxicDirection, attributes: object, toxicity = 1) {
    const toxic = await this.proxy.addToxic({
      name: `toxic-${this.added++}`,
      type,
      stream,
      toxicity,
      attributes,
    });
    this.toxics.add(toxic);
    return async () => {
      if (this.toxics.delete(toxic)) await toxic.remove();
    };
  }

  /** Requests arrive and replies vanish. Removing this toxic closes the connections that it touched. */
  dropReplies() {
    return this.add("timeout", "downstream", { timeout: 0 });
  }

  /** Closes every connection and refuses new ones, until `heal`. */
  cut() {
    return this.setEnabled(false);
  }

  async heal() {
    for (const toxic of this.toxics) await toxic.remove();
    this.toxics.clear();
    await this.setEnabled(true);
  }

  /**
   * Heals by making the proxy anew, which closes every connection. Toxiproxy 2.11 panics if a toxic is added while
   * a connection that an earlier one closed still lingers, so repeated faults that close connections need this.
   */
  async replace() {
    const { name, listen, upstream } = this.proxy;
    await this.proxy.remove();
    this.toxics.clear();
    this.proxy = await this.client.createProxy({ name, listen, upstream });
  }

  private async setEnabled(enabled: boolean) {
    await this.proxy.update({ enabled, listen: this.proxy.listen, upstream: this.proxy.upstream });
  }
}

export async function startToxiproxy() {
  const apiPort = await reservePort();
  const args = ["-host", "127.0.0.1", "-port", String(apiPort)];
  const env = { ...process.env, LOG_LEVEL: "error" };
  const program = new Program(await provide("toxiproxy-server"), args, { env });
  const client = new Toxiproxy(`http://127.0.0.1:${apiPort}`);
  await program.ready("Toxiproxy answers", () => client.getVersion());
  return {
    program,
    client,
    /** A proxy to a loopback port, given alone or in a URL. */
    async proxy(target: number | string) {
      const url = typeof target === "number" ? `http://127.0.0.1:${target}` : target;
      const upstream = `127.0.0.1:${new URL(url).port}`;
      const port = await reservePort();
      const listen = `127.0.0.1:${port}`;
      const proxy = await client.createProxy({ name: `link-${port}`, listen, upstream });
      return new Link(client, proxy, port, url.replace(upstream, listen));
    },
  };
}
