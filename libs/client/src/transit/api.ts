import { bytesToHex } from "@noble/hashes/utils.js";
import type { z } from "zod";
import { header } from "#protocol/headers";
import { decodeBase64, splitBlocks } from "#protocol/transit/blocks";
import { buildQuery, queryDigest } from "#protocol/transit/canonical";
import { type Receipt, receipt } from "#protocol/transit/commands";
import { blocksResponse, type Response, response } from "#protocol/transit/envelopes";
import { allowsHint, controlHint, formatWait, type Wait } from "#protocol/transit/hints";
import { transitLimits } from "#protocol/transit/limits";
import { type BodyOf, type QueryKindInput, type QueryTag, queryBodies } from "#protocol/transit/queries";
import { type Page, type TagOf, untag, type Variant } from "#protocol/transit/values";
import type { Endpoint } from "../http/endpoint.ts";
import { checkOptions } from "../options.ts";
import { type RetryPolicy, retry } from "../retry.ts";
import type { Runtime } from "../runtime.ts";
import { RealmError, type RealmFailure, rejectionOf } from "./outcomes.ts";
import { conforming, invalidResponse, type RealmAttempt, readResponse } from "./responses.ts";
import type { Identity, SignedCommand } from "./signed-command.ts";
import type { Cryptography } from "./signer.ts";

export type RealmRuntime = Runtime & Cryptography;
export type Selector<Tag extends QueryTag> = Variant<QueryKindInput, Tag>;

export interface ReadOptions {
  /** For the kinds of query that take the wait hint. */
  wait?: Wait | undefined;
  /** Ends the read with `Unreachable`. */
  signal?: AbortSignal | undefined;
}

type BlockTag = "block_entries" | "snapshot_read" | "value_blocks";
export type BlockPage<Tag extends BlockTag> = Response<Tag> & { blocks: Uint8Array[] };

interface SignedRead {
  body: string;
  headers: Record<string, string>;
}

/** One principal's exchanges with one realm. Nothing leaves it that was not validated. */
export class RealmApi {
  /** The principal's last sequence that is known to be used, and when the realm last said so. */
  usedSequence = 0;
  heardAt = Number.NEGATIVE_INFINITY;
  /** Of recent accepted commands, smoothed. */
  roundTripMs = 0;
  readonly identity: Identity;
  readonly endpoint: Endpoint;
  readonly runtime: RealmRuntime;
  readonly policy: RetryPolicy;
  readonly #headers: Record<string, string>;
  #askingTime: Promise<unknown> | undefined;

  constructor(identity: Identity, endpoint: Endpoint, runtime: RealmRuntime, policy: RetryPolicy) {
    this.identity = identity;
    this.endpoint = endpoint;
    this.runtime = runtime;
    this.policy = policy;
    this.#headers = { "content-type": "application/json", [header.realm]: identity.realm };
  }

  nonce(): string {
    return bytesToHex(this.runtime.randomBytes(16));
  }

  async attemptCommand({ command, pending }: SignedCommand): Promise<RealmAttempt<Receipt>> {
    const headers = { ...this.#headers, [header.idempotent]: "1" };
    const sentAt = this.runtime.clock.now();
    const attempt = await this.#post("/v1/command", { body: pending.envelope, headers }, receipt);
    if (attempt.outcome === "accepted") {
      const items = "batch" in command ? command.batch.items.length : 0;
      if (attempt.value.rejected?.some(({ item }) => item >= items)) {
        return invalidResponse("the receipt rejects an item that was not sent");
      }
      this.#observe(pending.sequence);
      this.roundTripMs += (this.heardAt - sentAt - this.roundTripMs) / 8;
    }
    return attempt;
  }

  /** One try, with no hint. */
  attemptQuery<Tag extends QueryTag>(
    tag: Tag,
    selector: Selector<Tag>,
  ): Promise<RealmAttempt<Response<Tag>>> {
    return this.#attemptRead(tag, selector, this.#sign(tag, selector));
  }

  /** Every answer tells the principal's sequence and the time. This query needs no permission. */
  attemptIdentity(): Promise<RealmAttempt<unknown>> {
    return this.attemptQuery("authorization", { identity: {} });
  }

  async query<Tag extends QueryTag>(
    tag: Tag,
    selector: Selector<Tag>,
    options: ReadOptions = {},
  ): Promise<Response<Tag>> {
    checkOptions("query", options, ["wait", "signal"]);
    const { wait, signal } = options;
    const read = this.#sign(tag, selector);
    // Only the first try waits, so a caller that finds every wait slot taken falls back on polling.
    let next = wait
      ? { ...read, headers: { ...read.headers, [header.transitWait]: formatWait(wait) } }
      : read;
    return this.#retryRead(() => {
      const attempt = this.#attemptRead(tag, selector, next, signal);
      next = read;
      return attempt;
    }, signal);
  }

  /** For the two kinds of query that hold a further question, and repeat its tag in the answer. */
  async ask<Tag extends "inspection" | "authorization", Question extends TagOf<Selector<Tag>>>(
    tag: Tag,
    question: Question,
    selector: Variant<Selector<Tag>, Question>,
  ): Promise<Variant<BodyOf<Tag>, Question>> {
    const { body } = await this.query(tag, { [question]: selector } as Selector<Tag>);
    return (body as Record<Question, Variant<BodyOf<Tag>, Question>>)[question];
  }

  /** Asks unless a recent reply told the time. */
  async time(): Promise<number> {
    if (this.endpoint.clusterTime() === undefined) {
      this.#askingTime ??= this.ask("authorization", "identity", {}).finally(() => {
        this.#askingTime = undefined;
      });
    }
    await this.#askingTime;
    const now = this.endpoint.clusterTime();
    if (now !== undefined) return now;
    throw new RealmError({ code: "InvalidResponse", message: "No reply told the time." });
  }

  /** Reads a page of blocks, each checked against its digest. */
  async blocks<Tag extends BlockTag>(tag: Tag, selector: Selector<Tag>): Promise<BlockPage<Tag>> {
    const read = { body: this.#sign(tag, selector).body, headers: this.#headers };
    return this.#retryRead(async (): Promise<RealmAttempt<BlockPage<Tag>>> => {
      const reply = await this.#post("/v1/blocks", read, blocksResponse);
      if (reply.outcome !== "accepted") return reply;
      const page = this.#checked(tag, selector, reply.value.response);
      if (page.outcome !== "accepted") return page;
      const listing = page.value.body as Response<BlockTag>["body"];
      const descriptors = ("items" in listing ? listing.items : listing.blocks).map(
        (item) => item.descriptor,
      );
      const bytes = decodeBase64(reply.value.blocks);
      const blocks = bytes && splitBlocks(descriptors, bytes);
      if (!blocks) return invalidResponse("the blocks do not match their digests");
      return { outcome: "accepted", value: { ...page.value, blocks } };
    });
  }

  /** Retries a read, and throws its last failure. */
  async #retryRead<Value>(attempt: () => Promise<RealmAttempt<Value>>, signal?: AbortSignal): Promise<Value> {
    const read = await retry<Value, RealmFailure>(this, async () => {
      const result = await attempt();
      return signal?.aborted && "retry" in result ? { ...result, retry: "no" } : result;
    });
    if (read.outcome !== "accepted") throw new RealmError(read.error);
    return read.value;
  }

  #sign(tag: QueryTag, selector: unknown): SignedRead {
    const query = buildQuery(this.identity, { [tag]: selector } as QueryKindInput);
    if (!query.ok) throw new RealmError(rejectionOf(query).error);
    const signature = this.identity.signer.sign(queryDigest(query.text));
    const isControl = allowsHint(query.value.kind, { class: "control" });
    return {
      body: `{"query":${query.text},"signature":"${signature}"}`,
      headers: isControl ? { ...this.#headers, [header.transitControl]: controlHint } : this.#headers,
    };
  }

  async #attemptRead<Tag extends QueryTag>(
    tag: Tag,
    selector: Selector<Tag>,
    read: SignedRead,
    signal?: AbortSignal,
  ): Promise<RealmAttempt<Response<Tag>>> {
    const reply = await this.#post("/v1/query", read, response, signal);
    return reply.outcome === "accepted" ? this.#checked(tag, selector, reply.value) : reply;
  }

  #checked<Tag extends QueryTag>(
    tag: Tag,
    selector: Selector<Tag>,
    answer: z.output<typeof response>,
  ): RealmAttempt<Response<Tag>> {
    if (answer.realm !== this.identity.realm) return invalidResponse("it is from another realm");
    const body = conforming<object>(answer.body, queryBodies[tag]);
    if (body.outcome !== "accepted") return body;
    const repeatsSelector = tag === "inspection" || tag === "authorization";
    if (repeatsSelector && !(untag(selector as Record<string, unknown>).tag in body.value)) {
      return invalidResponse("it answers another question");
    }
    this.#observe(answer.principal_sequence);
    return { outcome: "accepted", value: answer as Response<Tag> };
  }

  async #post<Value>(
    path: string,
    { body, headers }: SignedRead,
    success: z.ZodType<Value>,
    signal?: AbortSignal,
  ): Promise<RealmAttempt<Value>> {
    const call = { method: "POST", path, headers, body, replyBytesMax: transitLimits.bodyBytesMax } as const;
    return readResponse(await this.endpoint.send(call, this.policy.attemptMsMax, signal), success);
  }

  #observe(sequence: number): void {
    this.usedSequence = Math.max(this.usedSequence, sequence);
    this.heardAt = this.runtime.clock.now();
  }
}

/** Every item of a paged query. `read` is given the cursor to pass as `after`. */
export async function* everyItem<Item>(
  read: (after: string | null) => Promise<Page<Item>>,
): AsyncGenerator<Item> {
  let after: string | null = null;
  do {
    const page: Page<Item> = await read(after);
    yield* page.items;
    after = page.next;
  } while (after !== null);
}
