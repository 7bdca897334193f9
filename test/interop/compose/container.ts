import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { asServerUser, handOver, serverFolder } from "#harness/postgres-programs";
import { Program, scratchFolder } from "#harness/program";
import { provide } from "../../../infra/tools/provide.mjs";
import type { Image } from "./image.ts";
import type { Service } from "./model.ts";

const loopback = "127.0.0.1";
const everyAddress = "0.0.0.0";

/** The program that stands for the entry point of another project's image, whatever its tag. */
const entrypoints: Record<string, string[]> = {
  redis: [],
  "chrislusf/seaweedfs": ["weed"],
  "prom/prometheus": ["prometheus"],
  "ghcr.io/shopify/toxiproxy": ["toxiproxy-server"],
};

/** What the containers of one deployment share. */
export interface Host {
  /** The loopback port that stands for each `service:port`. */
  ports: Map<string, number>;
  volumes: string;
}

/** One service as a local process: its own command and settings, with addresses and paths moved to this machine. */
export class Container {
  private readonly replacements = new Map([[everyAddress, loopback]]);

  constructor(
    readonly name: string,
    readonly service: Service,
    private readonly image: Image | undefined,
    host: Host,
  ) {
    // A server that is not told its address may choose every interface here, or be unreachable in a container.
    if (service.expose && !JSON.stringify([service.command, service.environment]).includes(everyAddress)) {
      throw new Error(`${name} exposes a port, so its command or environment must say ${everyAddress}`);
    }
    for (const [address, port] of host.ports) {
      this.replacements.set(address, `${loopback}:${port}`);
      if (address.startsWith(`${name}:`)) this.replacements.set(address.slice(name.length + 1), String(port));
    }
    if (image) {
      for (const top of readdirSync(image.root)) this.replacements.set(`/${top}`, join(image.root, top));
    }
    for (const { type, source, target } of service.volumes ?? []) {
      const folder = join(host.volumes, source);
      if (type === "volume") mkdirSync(folder, { recursive: true });
      if (type === "volume" && service.user) handOver(folder);
      this.replacements.set(target, type === "volume" ? folder : source);
    }
    for (const { type, source, target } of service.volumes ?? []) {
      if (type !== "bind" || !statSync(source).isFile()) continue;
      const copy = join(serverFolder(), basename(source));
      writeFileSync(copy, this.localised(readFileSync(source, "utf8")));
      this.replacements.set(target, copy);
    }
  }

  /** Starts the entry point with the service's command, or with other arguments. */
  start(args = this.service.command ?? []): Promise<Program> {
    const { entrypoint, image = "" } = this.service;
    return this.exec([
      ...(entrypoint ?? this.image?.entrypoint ?? entrypoints[image.split(":")[0]]),
      ...args,
    ]);
  }

  async isHealthy(): Promise<boolean> {
    const [form, ...command] = this.service.healthcheck?.test ?? [];
    if (form !== "CMD") throw new Error(`${this.name} needs a health check of the form CMD`);
    return (await (await this.exec(command)).exited) === 0;
  }

  private async exec([program, ...args]: string[]): Promise<Program> {
    const settings = Object.entries({ ...this.image?.env, ...this.service.environment });
    const env = Object.fromEntries(settings.map(([name, value]) => [name, this.onLoopback(value)]));
    const words = args.map((arg) => this.onLoopback(arg));
    if (this.service.user === "postgres") {
      const options = await asServerUser(serverFolder());
      return new Program(program, words, { ...options, env: { ...options.env, ...env } });
    }
    return new Program(program === "node" ? process.execPath : await provide(basename(program)), words, {
      env,
      cwd: this.image ? join(this.image.root, this.image.workdir) : scratchFolder(),
    });
  }

  private localised(text: string): string {
    const known = [...this.replacements.keys()]
      .sort((a, b) => b.length - a.length)
      .map((key) => key.replaceAll(".", "\\."));
    const pattern = new RegExp(`(?<![\\w.])(?:${known.join("|")})(?![\\w.])`, "g");
    return text.replace(pattern, (found) => this.replacements.get(found) as string);
  }

  private onLoopback(text: string): string {
    const local = this.localised(text);
    // A bucket is no address: it is reached at the service's endpoint, which must pass this same check.
    const isBucket = local.startsWith("s3://") && this.service.environment?.AWS_ENDPOINT_URL;
    const hosts = Array.from(local.matchAll(/:\/\/(?:[\w:]*@)?((?:(?!,\w+:\/\/)[^/\s])*)/g), ([, list]) =>
      list.split(","),
    ).flat();
    if (!isBucket && hosts.some((host) => !/^127\.0\.0\.1:\d+$/.test(host)))
      throw new Error(`${this.name} names no exposed port in ${text}`);
    return local;
  }
}
