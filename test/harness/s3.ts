import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { Agent, createServer, type IncomingMessage, request, type ServerResponse } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { setTimeout as pause } from "node:timers/promises";
import { provide } from "../../infra/tools/provide.mjs";
import { reservePort } from "./ports.ts";
import { Program, removeAtCleanUp, scratchFolder } from "./program.ts";

const bucket = "lakefront";
const parts = ["s3", "master", "volume", "filer"];

/** Each is its own secret. `user` can use only the bucket, so it makes no other by writing to it. */
const identities = {
  admin: ["Admin", "Read", "List", "Write"],
  user: ["Read", "List", "Write"].map((action) => `${action}:${bucket}`),
  reader: ["Read", "List"].map((action) => `${action}:${bucket}`),
};

/** The variables with which a client uses this endpoint and these keys, and asks no other host or file. */
export function awsVariables(endpoint: string, identity = "user") {
  return {
    AWS_ENDPOINT_URL: endpoint,
    AWS_ENDPOINT_URL_S3: endpoint,
    AWS_REGION: "us-east-1",
    AWS_ACCESS_KEY_ID: identity,
    AWS_SECRET_ACCESS_KEY: identity,
    AWS_SESSION_TOKEN: "",
    AWS_PROFILE: "",
    AWS_CONFIG_FILE: "/dev/null",
    AWS_SHARED_CREDENTIALS_FILE: "/dev/null",
    AWS_EC2_METADATA_DISABLED: "true",
  };
}

/** A real SeaweedFS with one bucket, on loopback ports and a folder that stay its own across restarts. */
export class S3Server {
  program!: Program;
  readonly folder = scratchFolder();
  /** For `--objects`. Each installation takes a prefix of its own below it. */
  readonly url = `s3://${bucket}/test`;
  readonly endpoint: string;
  /** For every process that uses it. In this one, assign them to `process.env` before a store is opened. */
  readonly env: ReturnType<typeof awsVariables>;

  /** Two for each of its parts. */
  constructor(private readonly ports: number[]) {
    this.endpoint = `http://127.0.0.1:${ports[0]}`;
    this.env = awsVariables(this.endpoint);
    const listed = Object.entries(identities).map(([name, actions]) => ({
      name,
      actions,
      credentials: [{ accessKey: name, secretKey: name }],
    }));
    for (const [at, part] of parts.entries())
      removeAtCleanUp(`/tmp/seaweedfs-${part}-grpc-${ports[2 * at + 1]}.sock`);
    writeFileSync(join(this.folder, "s3.json"), JSON.stringify({ identities: listed }));
  }

  /** Starts it, or starts it again on what it has stored. */
  async start() {
    const { folder, ports } = this;
    const args = [
      ...["-logtostderr", "server", "-s3", `-dir=${folder}`, "-ip=127.0.0.1", "-ip.bind=127.0.0.1"],
      ...[
        "-master.telemetry=false",
        "-master.peers=none",
        "-master.volumeSizeLimitMB=1024",
        "-volume.max=64",
      ],
      ...["-volume.minFreeSpace=64MiB", "-s3.port.iceberg=0", "-s3.config=s3.json"],
      ...["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"],
      ...parts.flatMap((part, at) => [
        `-${part}.port=${ports[2 * at]}`,
        `-${part}.port.grpc=${ports[2 * at + 1]}`,
      ]),
    ];
    // It would add seven volumes at a time.
    const env = { ...process.env, WEED_MASTER_VOLUME_GROWTH_COPY_1: "1" };
    this.program = new Program(await provide("weed"), args, { cwd: folder, env });
    process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";
    const { CreateBucketCommand, PutObjectCommand, S3Client } = await import("@aws-sdk/client-s3");
    const admin = new S3Client({
      endpoint: this.endpoint,
      forcePathStyle: true,
      region: "us-east-1",
      credentials: { accessKeyId: "admin", secretAccessKey: "admin" },
      defaultsMode: "standard",
      maxAttempts: 1,
    });
    await this.program.ready("SeaweedFS takes a write", async () => {
      await admin
        .send(new CreateBucketCommand({ Bucket: bucket }))
        .catch((error) => /BucketAlready/.test(error.name) || Promise.reject(error));
      // Once it has a volume, which the first write makes, it holds writes until 15 s after its start.
      for (const Key of ["first", "second"])
        await admin.send(new PutObjectCommand({ Bucket: bucket, Key, Body: randomBytes(8) }));
      return true;
    });
    admin.destroy();
    return this;
  }

  kill() {
    return this.program.kill();
  }
}

/** Needs `weed`. It takes 18 s, nearly all of it idle, so share one in a file. */
export async function startS3() {
  return new S3Server(await Promise.all(Array.from({ length: 8 }, reservePort))).start();
}

export interface S3Request {
  /** A listing is `LIST`, and a deletion of several keys is `DELETE`, although S3 sends them as GET and POST. */
  method: "GET" | "PUT" | "LIST" | "DELETE" | "HEAD";
  /** The object's key, or a listing's prefix. Empty for a deletion, whose keys are in its body. */
  key: string;
  body: Buffer;
}

type Match = (request: S3Request) => boolean;

/** Before the store has the request, after it has carried it out, or halfway through the reply's body. */
type Stage = "request" | "reply" | "body";

interface Hold {
  match: Match;
  stage: Stage;
  arrive(request: S3Request): void;
  released: Promise<void>;
}

function describe({ method, url }: IncomingMessage, body: Buffer): S3Request {
  const { pathname, searchParams } = new URL(url as string, "http://s3");
  if (searchParams.has("list-type")) return { method: "LIST", key: searchParams.get("prefix") ?? "", body };
  const key = decodeURIComponent(pathname.split("/").slice(2).join("/"));
  return { method: searchParams.has("delete") ? "DELETE" : (method as S3Request["method"]), key, body };
}

const noRequests = () => ({ GET: 0, PUT: 0, LIST: 0, DELETE: 0, HEAD: 0 });

/** Stands before an S3 server on loopback, and counts and disturbs what passes. Its fields can be set at any time. */
export class S3Proxy {
  readonly endpoint: string;
  readonly url: string;
  readonly env: ReturnType<typeof awsVariables>;
  counts = noRequests();
  /** Of the bodies. */
  bytes = { sent: 0, received: 0 };
  /** Connections ever accepted. */
  connections = 0;
  /** Added to each request. */
  delayMs = 0;
  /** While set, each request has its connection cut, and is not passed on. */
  isDown = false;
  /** A status with which to answer a request, in place of passing it on. */
  answer?: (request: S3Request) => number | undefined;
  /** The store carries these out, and then the connection is cut. */
  loseReply?: Match;
  /** One bit is flipped in the middle of the object: on its way to the store for a PUT, and from it for a GET. */
  damage?: Match;
  private readonly holds = new Set<Hold>();
  private readonly agent = new Agent({ keepAlive: true });
  readonly server = createServer({ keepAliveTimeout: 60_000 }, (incoming, reply) => {
    this.relay(incoming, reply).catch(() => reply.destroy());
  }).on("connection", (socket) => {
    this.connections++;
    socket.unref();
  });

  constructor(
    private readonly store: S3Server,
    port: number,
  ) {
    this.endpoint = `http://127.0.0.1:${port}`;
    this.url = store.url;
    this.env = awsVariables(this.endpoint);
  }

  /** Answers the counts, and begins them anew. */
  takeCounts() {
    const { counts } = this;
    this.counts = noRequests();
    return counts;
  }

  /** Holds the next request that matches. Once released it goes on, even if its sender has given up or died. */
  hold(match: Match, stage: Stage = "request") {
    let release!: () => void;
    const released = new Promise<void>((resolve) => (release = resolve));
    const held = new Promise<S3Request>((arrive) => {
      const hold = { match, stage, arrive, released };
      this.holds.add(hold);
      void released.then(() => this.holds.delete(hold));
    });
    return { held, release };
  }

  /** Ends every fault but the holds. */
  heal() {
    this.delayMs = 0;
    this.isDown = false;
    this.answer = this.loseReply = this.damage = undefined;
  }

  close() {
    this.server.close().closeAllConnections();
    this.agent.destroy();
  }

  private waitAt(stage: Stage, seen: S3Request) {
    const hold = [...this.holds].find((each) => each.stage === stage && each.match(seen));
    if (!hold) return undefined;
    this.holds.delete(hold);
    hold.arrive(seen);
    return hold.released;
  }

  private async relay(incoming: IncomingMessage, reply: ServerResponse) {
    const seen = describe(incoming, await buffer(incoming));
    this.counts[seen.method]++;
    this.bytes.sent += seen.body.length;
    if (this.delayMs > 0) await pause(this.delayMs);
    await this.waitAt("request", seen);
    if (this.isDown) return reply.destroy();
    const status = this.answer?.(seen);
    if (status) return reply.writeHead(status).end();

    if (seen.method === "PUT" && this.damage?.(seen)) seen.body[seen.body.length >> 1] ^= 1;
    // The Host header is signed, so it is passed on as it came.
    const { method, url: path, headers } = incoming;
    const forwarded = request(this.store.endpoint, { method, path, headers, agent: this.agent });
    const [answer] = (await once(forwarded.on("error", () => {}).end(seen.body), "response")) as [
      IncomingMessage,
    ];
    const body = await buffer(answer);
    const statusCode = answer.statusCode as number;
    await this.waitAt("reply", seen);
    if (this.loseReply?.(seen)) return reply.destroy();

    if (seen.method === "GET" && statusCode < 300 && this.damage?.(seen)) body[body.length >> 1] ^= 1;
    this.bytes.received += body.length;
    reply.writeHead(statusCode, answer.headers);
    const midway = this.waitAt("body", seen);
    if (!midway) return reply.end(body);
    reply.write(body.subarray(0, body.length >> 1));
    await midway;
    return this.isDown ? reply.destroy() : reply.end(body.subarray(body.length >> 1));
  }
}

/** It runs in this process, and does not keep it alive. Several can stand before one server. */
export async function startS3Proxy(store: S3Server) {
  const port = await reservePort();
  const proxy = new S3Proxy(store, port);
  await once(proxy.server.listen(port, "127.0.0.1").unref(), "listening");
  return proxy;
}
