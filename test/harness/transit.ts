import { createHash, generateKeyPairSync, type KeyObject, sign } from "node:crypto";
import { Agent, request as httpRequest, type OutgoingHttpHeaders } from "node:http";
import { buildQuery, buildRequest } from "#protocol/transit/canonical";
import type { CommandInput } from "#protocol/transit/commands";
import type { QueryKindInput } from "#protocol/transit/queries";

export const hex = (text: string) => Buffer.from(text).toString("hex");

/** An Ed25519 key that signs with node:crypto, which shares no code with the node's verifier or the client. */
export class Key {
  readonly publicKey: string;
  private readonly secret: KeyObject;

  constructor() {
    this.secret = generateKeyPairSync("ed25519").privateKey;
    this.publicKey = Buffer.from(this.secret.export({ format: "jwk" }).x as string, "base64url").toString(
      "hex",
    );
  }

  sign(domain: string, text: string) {
    const digest = createHash("sha256").update(`${domain}\0${text}`).digest();
    return sign(null, digest, this.secret).toString("hex");
  }
}

export interface SendOptions {
  /** An array sends the header once for each value. */
  headers?: OutgoingHttpHeaders;
  signal?: AbortSignal;
  method?: string;
  agent?: Agent;
}

export interface Reply {
  status: number;
  headers: Record<string, string | string[] | undefined>;
  outcome: unknown;
  text: string;
  body: ReturnType<typeof JSON.parse>;
}

const sharedAgent = new Agent({ keepAlive: true, maxFreeSockets: 4, timeout: 2000 });

/** One request, with no retry, so that a test sees each reply as it was sent. */
export function send(url: string, body: string | Buffer = "", options: SendOptions = {}): Promise<Reply> {
  const { method = "POST", agent = sharedAgent, signal } = options;
  const headers = { "content-type": "application/json", ...options.headers };
  return new Promise((resolve, reject) => {
    const call = httpRequest(url, { method, agent, signal, headers }, async (response) => {
      try {
        const text = Buffer.concat(await response.toArray()).toString();
        const { statusCode, headers } = response;
        const body = headers["content-type"]?.startsWith("application/json") ? JSON.parse(text) : undefined;
        resolve({
          status: statusCode as number,
          headers,
          outcome: headers["x-lakefront-outcome"],
          text,
          body,
        });
      } catch (error) {
        reject(error);
      }
    });
    call.on("error", reject).end(body);
  });
}

function textOf(built: ReturnType<typeof buildRequest> | ReturnType<typeof buildQuery>) {
  if (!built.ok) throw new Error(`the test built an invalid message: ${built.problem}`);
  return built.text;
}

/** A principal with its key, talking raw HTTP to one node or router. */
export class Signer {
  constructor(
    readonly url: string,
    readonly realm: string,
    readonly principal: number,
    readonly key: Key,
    /** The last sequence that is known to be used. Every view of this principal shares it. */
    readonly used = { sequence: 0 },
  ) {}

  at({ url }: { url: string }) {
    return new Signer(url, this.realm, this.principal, this.key, this.used);
  }

  withKey(key: Key) {
    return new Signer(this.url, this.realm, this.principal, key, this.used);
  }

  /** The envelope's text. By default it has the next sequence. */
  signCommand(
    command: CommandInput,
    { sequence = this.used.sequence + 1, blocks = undefined as string | undefined } = {},
  ) {
    const text = textOf(buildRequest({ realm: this.realm, principal: this.principal, sequence }, command));
    const body = blocks === undefined ? "" : `,"blocks":${JSON.stringify(blocks)}`;
    return `{"request":${text},"signature":"${this.key.sign("transit.request.v1", text)}"${body}}`;
  }

  signQuery(kind: QueryKindInput) {
    const text = textOf(buildQuery(this, kind));
    return `{"query":${text},"signature":"${this.key.sign("transit.query.v1", text)}"}`;
  }

  post(route: "command" | "query" | "blocks", body: string | Buffer, options: SendOptions = {}) {
    const headers = { "x-lakefront-realm": this.realm, "x-lakefront-idempotent": "1", ...options.headers };
    return send(`${this.url}/v1/${route}`, body, { ...options, headers });
  }

  /** Sends an envelope, and notes its sequence as used if the reply is settled. */
  async submit(envelope: string, options?: SendOptions) {
    const reply = await this.post("command", envelope, options);
    if (reply.outcome === "settled") {
      this.used.sequence = Math.max(this.used.sequence, JSON.parse(envelope).request.sequence);
    }
    return reply;
  }

  command(command: CommandInput, blocks?: string) {
    return this.submit(this.signCommand(command, { blocks }));
  }

  query(kind: QueryKindInput, options?: SendOptions) {
    return this.post("query", this.signQuery(kind), options);
  }

  blocks(kind: QueryKindInput, options?: SendOptions) {
    return this.post("blocks", this.signQuery(kind), options);
  }

  /** The position of a command that must be accepted whole. */
  async run(command: CommandInput, blocks?: string): Promise<number> {
    const { status, body, text } = await this.command(command, blocks);
    if (status !== 200 || body.rejected)
      throw new Error(`${Object.keys(command)} answered ${status} ${text}`);
    return body.position;
  }

  /** The response to a query that must succeed. */
  async respond(kind: QueryKindInput) {
    const { status, body, text } = await this.query(kind);
    if (status !== 200) throw new Error(`${Object.keys(kind)} answered ${status} ${text}`);
    return body;
  }

  async read(kind: QueryKindInput) {
    return (await this.respond(kind)).body;
  }

  async position(): Promise<number> {
    return (await this.respond({ authorization: { identity: {} } })).position;
  }
}
