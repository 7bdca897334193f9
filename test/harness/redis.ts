import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Redis, type RedisOptions } from "ioredis";
import { provide } from "../../infra/tools/provide.mjs";
import { selfSignedCertificate } from "./certificate.ts";
import { reservePort } from "./ports.ts";
import { Program, scratchFolder } from "./program.ts";

export const durableSettings = readFileSync(join(import.meta.dirname, "../../infra/redis.conf"), "utf8");

/** A real Redis server, or a sentinel, on a loopback port and a folder that stay its own across restarts. */
export class RedisServer {
  program!: Program;
  readonly folder = scratchFolder();
  readonly address: string;
  readonly url: string;

  constructor(
    readonly port: number,
    settings: string[],
    private readonly options: { args?: string[]; client?: RedisOptions } = {},
  ) {
    this.address = `127.0.0.1:${port}`;
    this.url = `${options.client?.tls ? "rediss" : "redis"}://${this.address}`;
    const place = ["bind 127.0.0.1", `port ${port}`, `dir "${this.folder}"`];
    writeFileSync(join(this.folder, "redis.conf"), [...place, ...settings, ""].join("\n"));
  }

  /** Starts it, or starts it again on what it has stored. */
  async start() {
    const args = [join(this.folder, "redis.conf"), ...(this.options.args ?? [])];
    this.program = new Program(await provide("redis-server"), args);
    await this.program.ready("Redis answers", () => this.command("PING"));
    return this;
  }

  kill() {
    return this.program.kill();
  }

  async restart() {
    await this.kill();
    await this.start();
  }

  /** Sends one command on a connection of its own. */
  async command(name: string, ...args: (string | number | Buffer)[]) {
    const client = new Redis({
      host: "127.0.0.1",
      port: this.port,
      protocol: 2,
      lazyConnect: true,
      retryStrategy: null,
      enableReadyCheck: false,
      disconnectTimeout: 0,
      ...this.options.client,
    }).on("error", () => {});
    try {
      await client.connect();
      return await client.call(name, ...args);
    } finally {
      client.disconnect();
    }
  }

  /** What the matching keys hold. `DUMP` would not do: it compresses, and a mere read can reorder a hash in it. */
  async contents(pattern: string) {
    const contents: Record<string, unknown> = {};
    for (const key of (await this.command("KEYS", pattern)) as string[]) {
      const type = await this.command("TYPE", key);
      if (type === "hash") {
        const fields = (await this.command("HGETALL", key)) as string[];
        contents[key] = Object.fromEntries(
          fields.flatMap((field, at) => (at % 2 ? [] : [[field, fields[at + 1]]])),
        );
      } else if (type === "zset") contents[key] = await this.command("ZRANGE", key, 0, -1, "WITHSCORES");
      else contents[key] = await this.command("GET", key);
    }
    return contents;
  }

  async info(field: string) {
    return new RegExp(`^${field}:(.*)`, "m").exec(String(await this.command("INFO", "everything")))?.[1];
  }
}

/** A Redis with the settings of infra/redis.conf, and then these lines. */
export async function startRedis(settings: string[] = [], client?: RedisOptions) {
  return new RedisServer(await reservePort(), [durableSettings, ...settings], { client }).start();
}

/** A Redis that speaks only TLS. `certFile` is its own issuer, and serves as a client certificate too. */
export async function startTlsRedis(settings: string[] = []) {
  const { certFile, keyFile } = await selfSignedCertificate();
  const port = await reservePort();
  const tlsSettings = [
    "port 0",
    `tls-port ${port}`,
    `tls-cert-file "${certFile}"`,
    `tls-key-file "${keyFile}"`,
    `tls-ca-cert-file "${certFile}"`,
    "tls-auth-clients optional",
  ];
  const cert = readFileSync(certFile);
  const client = { tls: { ca: cert, cert, key: readFileSync(keyFile) } };
  const server = new RedisServer(port, [durableSettings, ...tlsSettings, ...settings], { client });
  return Object.assign(await server.start(), { certFile, keyFile });
}
