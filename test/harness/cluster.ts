import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { SignJWT } from "jose";
import { Endpoint } from "./endpoint.ts";
import { reservePort } from "./ports.ts";
import { type Program, runLakefront, scratchFolder, startLakefront } from "./program.ts";

/** A node or a router: a real process that keeps its port across restarts. */
export class Member extends Endpoint {
  program!: Program;
  /** Another build than the one under test. A change takes effect at the next start. */
  dist: string | undefined;

  constructor(
    readonly id: string,
    readonly port: number,
    /** Its command line. A change takes effect at the next start. */
    public args: string[],
    private readonly env: NodeJS.ProcessEnv = {},
  ) {
    super(`http://127.0.0.1:${port}`);
  }

  async start() {
    let ready = false;
    this.program = startLakefront([...this.args, "--port", String(this.port)], {
      dist: this.dist,
      env: { ...process.env, ...this.env },
      stdio: ["ignore", "pipe", "pipe", "ipc"],
    });
    this.program.child.once("message", () => (ready = true));
    await this.program.ready(`${this.id} is listening`, () => ready);
  }

  /** SIGKILL. */
  kill() {
    return this.program.kill();
  }

  /** SIGTERM, so that it drains. Resolves to the exit code. */
  stop() {
    return this.program.stop();
  }

  freeze() {
    this.program.freeze();
  }

  thaw() {
    this.program.thaw();
  }

  /** Kills it if it still runs, and starts it again. */
  async restart() {
    await this.kill();
    await this.start();
  }
}

export interface ClusterOptions {
  /** A journal's URL. The default is a new embedded one. It is initialised here. */
  journal?: string;
  /** A new folder, a URL, or a server or proxy of s3.ts. By default the objects lie in the journal. */
  objects?: "folder" | `${"file" | "s3"}:${string}` | { url: string; env: NodeJS.ProcessEnv };
  /** Variables of one node alone, so that each can have its own proxy before the object store. */
  envFor?: (id: string) => NodeJS.ProcessEnv;
  /** For `init` and for every node. */
  journalFlags?: string[];
  /** How many nodes, named n1, n2 and so on, or their ids. The default is 3. */
  nodes?: number | string[];
  nodeFlags?: string[] | ((id: string) => string[]);
  routerFlags?: string[];
  env?: NodeJS.ProcessEnv;
  /** Another build than the one under test. */
  dist?: string;
  /** Turns auth on. Each member's conveniences then carry a token for everything, unless given another. */
  auth?: boolean;
  /** The URL by which a node reaches the journal, so that a proxy can stand on that link. */
  journalUrlFor?: (id: string, journal: string) => string | Promise<string>;
  /** The URL by which the router reaches a node, likewise. */
  nodeUrlFor?: (node: Member) => string | Promise<string>;
}

export interface Claims {
  sub?: string;
  boards?: string[] | "*";
  verbs?: string[];
  /** Epoch seconds. The default is an hour from now. */
  exp?: number;
  [claim: string]: unknown;
}

export class Cluster {
  readonly nodes: Member[] = [];
  router!: Member;
  readonly folder = scratchFolder();
  readonly secretFile = join(this.folder, "secret");
  readonly journal: string;
  /** What `init` is given. */
  readonly objects: string | undefined;
  /** For a command that uses the journal: it has the object store's keys. */
  readonly env: NodeJS.ProcessEnv;
  private readonly secret = randomBytes(32).toString("hex");

  constructor(private readonly options: ClusterOptions) {
    this.journal = options.journal ?? `file:${join(this.folder, "journal")}`;
    const { objects } = options;
    const place = objects === "folder" ? `file:${join(this.folder, "objects")}` : objects;
    this.objects = typeof place === "object" ? place.url : place;
    this.env = { ...process.env, ...(typeof place === "object" && place.env) };
    writeFileSync(this.secretFile, this.secret);
  }

  /** The router's URL. */
  get url() {
    return this.router.url;
  }

  node(id: string | null): Member {
    const node = this.nodes.find((candidate) => candidate.id === id);
    if (!node) throw new Error(`the cluster has no node ${id}`);
    return node;
  }

  token(claims: Claims = {}): Promise<string> {
    const exp = Math.floor(Date.now() / 1000) + 3600;
    return new SignJWT({ sub: "test", boards: "*", verbs: ["read", "write", "admin"], exp, ...claims })
      .setProtectedHeader({ alg: "HS256" })
      .sign(Buffer.from(this.secret));
  }

  /** Starts one more node. A router that is already running is not told of it. */
  async addNode(id: string): Promise<Member> {
    const { journalUrlFor, journalFlags = [], nodeFlags = [], auth } = this.options;
    const node = await this.member(id, [
      ...["node", "--id", id, "--journal", (await journalUrlFor?.(id, this.journal)) ?? this.journal],
      ...journalFlags,
      ...(auth ? ["--auth-secret-file", this.secretFile] : []),
      ...(typeof nodeFlags === "function" ? nodeFlags(id) : nodeFlags),
    ]);
    this.nodes.push(node);
    this.nodes.sort((a, b) => a.id.localeCompare(b.id, "en", { numeric: true }));
    return node;
  }

  /** Starts a router over the present nodes. The caller stops any but the cluster's own. */
  async addRouter(flags = this.options.routerFlags ?? []): Promise<Member> {
    const args = ["router", ...flags];
    for (const node of this.nodes) args.push("--node", (await this.options.nodeUrlFor?.(node)) ?? node.url);
    return this.member("router", args);
  }

  /** Kills every node and the router. The journal stays. */
  async kill() {
    await Promise.all([this.router, ...this.nodes].map((member) => member.kill()));
  }

  /** Kills whatever still runs, then starts every node and the router on the same ports. */
  async restart() {
    await this.kill();
    await Promise.all(this.nodes.map((node) => node.start()));
    await this.router.start();
  }

  private async member(id: string, args: string[]) {
    const { objects, envFor } = this.options;
    const env = { ...(typeof objects === "object" && objects.env), ...this.options.env, ...envFor?.(id) };
    const member = new Member(id, await reservePort(), args, env);
    member.dist = this.options.dist;
    if (this.options.auth) member.token = await this.token();
    await member.start();
    return member;
  }
}

/** Starts real nodes and a real router. Whatever still runs is killed when the test file ends. */
export async function startCluster(options: ClusterOptions = {}): Promise<Cluster> {
  const { nodes = 3, journalFlags = [] } = options;
  const cluster = new Cluster(options);
  const { journal, objects, env } = cluster;
  const objectsFlags = objects === undefined ? [] : ["--objects", objects];
  const init = await runLakefront(["init", "--journal", journal, ...objectsFlags, ...journalFlags], {
    env,
    dist: options.dist,
  });
  if (init.code !== 0) throw new Error(`lakefront init failed: ${init.stderr}`);
  const ids = typeof nodes === "number" ? Array.from({ length: nodes }, (_, n) => `n${n + 1}`) : nodes;
  await Promise.all(ids.map((id) => cluster.addNode(id)));
  cluster.router = await cluster.addRouter();
  return cluster;
}
