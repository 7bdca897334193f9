import { createHash } from "node:crypto";
import type { Readable } from "node:stream";
import { setImmediate as nextTurn, setTimeout as pause } from "node:timers/promises";
import {
  DeleteObjectsCommand,
  GetObjectCommand,
  ListObjectsV2Command,
  PutObjectCommand,
  S3Client,
  type S3ServiceException,
} from "@aws-sdk/client-s3";
import { pathOf } from "./address.ts";
import { type Deadline, defaultTimeLimits, type TimeLimits, withDeadline } from "./deadline.ts";
import {
  type ByteRange,
  type ObjectFault,
  type ObjectPlace,
  ObjectsUnavailable,
  type Owner,
} from "./object-store.ts";

/** Enough to load a large board in parallel. Further calls wait for one, within their own time limit. */
const socketsMax = 64;
/** Before each retry. The first is short, since it is usually for a kept connection that the server has closed. */
const retryPausesMs = [10, 200];
/** S3's own limit. */
const keysPerDeleteMax = 1000;

type Failure = Error & Partial<Pick<S3ServiceException, "$metadata">> & { code?: string };

function statusOf(error: Failure): number {
  return error.$metadata?.httpStatusCode ?? 0;
}

function faultOf(error: Failure): ObjectFault {
  if (statusOf(error) === 507 || /Quota|StorageFull/.test(error.name)) return "objects_full";
  const isRefused = [401, 403].includes(statusOf(error));
  return isRefused || /Credentials|Token|AccessDenied/.test(error.name)
    ? "objects_credentials"
    : "objects_unavailable";
}

function mayPass(error: Failure): boolean {
  const status = statusOf(error);
  const isVerdict = status >= 300 && status < 500 && status !== 429 && error.name !== "RequestTimeout";
  return !isVerdict && faultOf(error) === "objects_unavailable";
}

/** Hashed in one turn, which takes about 2 ms. */
const hashedBytesMax = 1024 * 1024;

/** Every S3 checks a body against its MD5. SeaweedFS, for one, does not check the SHA-256 in the signature. */
async function md5Of(bytes: Buffer): Promise<string> {
  const hash = createHash("md5");
  for (let at = 0; at < bytes.length; at += hashedBytesMax) {
    if (at > 0) await nextTurn();
    hash.update(bytes.subarray(at, at + hashedBytesMax));
  }
  return hash.digest("base64");
}

function newClient(): S3Client {
  const { env } = process;
  // The release is pinned, so its notice about later ones is nothing that an operator can act on.
  env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
  const endpoint = env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL || undefined;
  const agent = { keepAlive: true, maxSockets: socketsMax };
  const client = new S3Client({
    endpoint,
    forcePathStyle: endpoint !== undefined,
    region: env.AWS_REGION || env.AWS_DEFAULT_REGION || (endpoint && "us-east-1"),
    // The SDK's own retries would not cover a reply's body.
    maxAttempts: 1,
    // A put has its MD5, and readers check what they get.
    requestChecksumCalculation: "WHEN_REQUIRED",
    responseChecksumValidation: "WHEN_REQUIRED",
    // The SDK opens a new connection for a request that has this header.
    expectContinueHeader: false,
    requestHandler: {
      httpAgent: agent,
      httpsAgent: agent,
      logger: { debug() {}, info() {}, warn() {}, error() {} },
    },
  });
  // The signature covers the MD5. The SDK would hash the body again, all in one turn.
  client.middlewareStack.add(
    (next) => (args) => {
      const { headers } = args.request as { headers: Record<string, string> };
      if ("ContentMD5" in args.input) headers["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD";
      return next(args);
    },
    { step: "build" },
  );
  return client;
}

type Request = Parameters<Awaited<ReturnType<S3Client["config"]["signer"]>>["sign"]>[0];

interface Reply {
  statusCode: number;
  headers: Record<string, string>;
  body: unknown;
}

/** What the SDK would send to get an object, up to where the key goes. Nothing is sent. */
async function getTemplateOf(client: S3Client, Bucket: string): Promise<Request> {
  const command = new GetObjectCommand({ Bucket, Key: "k" });
  command.middlewareStack.add(
    () =>
      async ({ request }) => ({ response: {}, output: { request, $metadata: {} } }),
    { step: "build", priority: "low" },
  );
  const { request } = (await client.send(command)) as unknown as { request: Request };
  return { ...request, path: request.path.slice(0, -1) };
}

/** The part of an error's body that is kept. The code comes first. */
const errorCharsMax = 4096;

async function failureIn(httpStatusCode: number, body: Readable): Promise<Failure> {
  let text = "";
  for await (const chunk of body) text = `${text}${chunk}`.slice(0, errorCharsMax);
  const field = (name: string): string => new RegExp(`<${name}>([^<]*)`).exec(text)?.[1] ?? "Unknown";
  return Object.assign(new Error(field("Message")), { name: field("Code"), $metadata: { httpStatusCode } });
}

/** A buffer of its own, which whoever keeps it can count. */
async function bytesOf(body: Readable, length: number): Promise<Buffer> {
  const bytes = Buffer.allocUnsafeSlow(length);
  let filled = 0;
  for await (const chunk of body) filled += (chunk as Buffer).copy(bytes, filled);
  if (filled < length) throw new Error(`the reply ended after ${filled} of ${length} bytes`);
  return bytes;
}

/** An object has the key `PREFIX/KIND/OWNER/NAME`. Keys, the region and any endpoint come from the `AWS_*` variables. */
export class S3Objects implements ObjectPlace {
  private readonly client = newClient();
  private getTemplate: Request | undefined;

  constructor(
    private readonly place: { bucket: string; prefix: string },
    private readonly limits: TimeLimits = defaultTimeLimits,
  ) {}

  async put(owner: Owner, name: string, bytes: Buffer): Promise<void> {
    const Key = this.keyOf(owner, name);
    const input = { Bucket: this.place.bucket, Key, Body: bytes, ContentMD5: await md5Of(bytes) };
    await this.run("write", Key, ({ signal, allowFor }) => {
      allowFor(bytes.length);
      return this.client.send(new PutObjectCommand(input), { abortSignal: signal });
    });
  }

  get(owner: Owner, name: string, range?: ByteRange): Promise<Buffer | undefined> {
    const Key = this.keyOf(owner, name);
    const headers = range && { range: `bytes=${range.offset}-${range.offset + range.length - 1}` };
    return this.run("read", Key, async ({ signal, allowFor }) => {
      const reply = await this.sendGet(Key, headers, signal);
      const body = reply.body as Readable;
      if (reply.statusCode >= 300) {
        const failure = await failureIn(reply.statusCode, body);
        // A bare 404 can come from a proxy, or be about the bucket.
        if (failure.name === "NoSuchKey") return undefined;
        if (reply.statusCode === 416) return Buffer.alloc(0);
        throw failure;
      }
      const length = Number(reply.headers["content-length"]);
      if (!(length > 0) || (range && !reply.headers["content-range"]?.startsWith(`bytes ${range.offset}-`))) {
        body.destroy();
        throw new Error("the reply does not say that it has the bytes that were asked for");
      }
      allowFor(length);
      return bytesOf(body, length);
    });
  }

  async list(owner: Owner): Promise<string[]> {
    // Consoles leave keys that stand for folders.
    return (await this.namesBelow(this.keyOf(owner, ""))).filter((name) => /^\d/.test(name));
  }

  async folders(path: string): Promise<string[]> {
    const prefix = [this.place.prefix, path].map((part) => part && `${part}/`).join("");
    return (await this.namesBelow(prefix, "/"))
      .filter((name) => name.endsWith("/"))
      .map((name) => name.slice(0, -1));
  }

  private async namesBelow(Prefix: string, Delimiter?: string): Promise<string[]> {
    const names: string[] = [];
    let ContinuationToken: string | undefined;
    do {
      const input = { Bucket: this.place.bucket, Prefix, Delimiter, ContinuationToken };
      const page = await this.run("list", Prefix, async ({ signal }) => {
        const reply = await this.client.send(new ListObjectsV2Command(input), { abortSignal: signal });
        if (reply.IsTruncated === false || reply.NextContinuationToken) return reply;
        throw new Error("the reply is not a listing");
      });
      for (const { Key = "" } of page.Contents ?? []) names.push(Key.slice(Prefix.length));
      for (const { Prefix: folder = "" } of page.CommonPrefixes ?? [])
        names.push(folder.slice(Prefix.length));
      ContinuationToken = page.IsTruncated ? page.NextContinuationToken : undefined;
    } while (ContinuationToken);
    return names;
  }

  async delete(owner: Owner, names: readonly string[]): Promise<void> {
    for (let at = 0; at < names.length; at += keysPerDeleteMax) {
      const Objects = names
        .slice(at, at + keysPerDeleteMax)
        .map((name) => ({ Key: this.keyOf(owner, name) }));
      const input = { Bucket: this.place.bucket, Delete: { Objects, Quiet: true } };
      await this.run("delete from", this.keyOf(owner, ""), async ({ signal }) => {
        const reply = await this.client.send(new DeleteObjectsCommand(input), { abortSignal: signal });
        // The request succeeds even if no key was deleted.
        const failed = reply.Errors?.find(({ Code }) => Code !== "NoSuchKey");
        if (failed) throw Object.assign(new Error(`${failed.Key}: ${failed.Message}`), { name: failed.Code });
      });
    }
  }

  /** Reads are most of the traffic, so they use only the SDK's signer and connections. Its commands cost far more. */
  private async sendGet(key: string, headers: object | undefined, abortSignal: AbortSignal): Promise<Reply> {
    const { config } = this.client;
    this.getTemplate ??= await getTemplateOf(this.client, this.place.bucket);
    const {
      protocol,
      hostname,
      port,
      path,
      headers: { host },
    } = this.getTemplate;
    const signed = await (await config.signer()).sign({
      method: "GET",
      protocol,
      hostname,
      port,
      path: path + key.replaceAll("=", "%3D"),
      headers: { host: host as string, ...headers },
    });
    return (await config.requestHandler.handle(signed, { abortSignal })).response;
  }

  private keyOf(owner: Owner, name: string): string {
    const { prefix } = this.place;
    return `${prefix && `${prefix}/`}${pathOf(owner)}/${name}`;
  }

  private run<Result>(
    verb: string,
    key: string,
    attempt: (deadline: Deadline) => Promise<Result>,
  ): Promise<Result> {
    const what = `cannot ${verb} s3://${this.place.bucket}/${key}`;
    return withDeadline(this.limits, what, async (deadline) => {
      for (let retries = 0; ; retries++) {
        try {
          return await attempt(deadline);
        } catch (error) {
          const cause = error as Failure;
          const pauseMs = retryPausesMs[retries];
          if (pauseMs === undefined || !mayPass(cause)) {
            const why = `${statusOf(cause) ? `${statusOf(cause)} ${cause.name}: ` : ""}${cause.message || cause.code}`;
            throw new ObjectsUnavailable(`${what}: ${why}`, { cause, fault: faultOf(cause) });
          }
          await pause(pauseMs * (0.5 + Math.random()), undefined, { signal: deadline.signal });
        }
      }
    });
  }
}
