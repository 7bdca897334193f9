import { z } from "zod";
import type { BoardError } from "#protocol/board/errors";
import { type Input, procedureValues, type Value } from "#protocol/board/procedures";
import type { Procedure } from "#protocol/board/verbs";
import { header } from "#protocol/headers";
import type { ApiRequest, Endpoint, OpenStream } from "../http/endpoint.ts";
import { type RetryPolicy, retry, type Unsettled } from "../retry.ts";
import type { Runtime } from "../runtime.ts";
import { type Authorization, Credentials, type TokenSource } from "./credentials.ts";
import { findInputLoss } from "./input-loss.ts";
import { type BoardAttempt, ReadError, readReply, unreachable, unrecognised, unsettled } from "./replies.ts";

/** Two missed heartbeats of a feed, which come every 15 s, and some slack. */
const defaultSilenceMsMax = 40_000;

export interface AbortOptions {
  signal?: AbortSignal | undefined;
}

export interface PastOptions {
  /** Reads the board as it was at a `seq`, or at an ISO 8601 time. */
  at?: number | string | undefined;
}

export interface StreamOptions {
  signal?: AbortSignal;
  /** A stream that sends nothing for this long counts as broken. */
  silenceMsMax?: number;
}

interface OpenOptions extends StreamOptions {
  /** Whether a token function that fails, as it does offline, is a failure that may pass. */
  awaitsToken?: boolean;
}

export interface BoardStream extends OpenStream {
  /** Says what an error inside the stream means for the next attempt. */
  ended(error: BoardError): Unsettled<BoardError>;
}

export function rpc(board: string, procedure: Procedure, body: string): ApiRequest {
  return post(board, `/rpc/${procedure}`, body);
}

function post(board: string, path: string, body: string): ApiRequest {
  const headers = { "content-type": "application/json", [header.board]: board };
  return { method: "POST", path, headers, body };
}

/** Single authorised attempts on the board surface, and reads, which are always safe to repeat. */
export class BoardApi {
  readonly runtime: Runtime;
  readonly policy: RetryPolicy;
  readonly endpoint: Endpoint;
  readonly credentials: Credentials;
  #askingTime: Promise<BoardAttempt<number>> | undefined;

  constructor(endpoint: Endpoint, token: TokenSource | Credentials | undefined, policy: RetryPolicy) {
    this.runtime = endpoint.runtime;
    this.policy = policy;
    this.endpoint = endpoint;
    this.credentials =
      token instanceof Credentials ? token : new Credentials(token, this.runtime.clock, policy.attemptMsMax);
  }

  /** The same, but it retries for at most this long. */
  retriedFor(msMax: number): BoardApi {
    const retryForMs = Math.min(this.policy.retryForMs, msMax);
    return new BoardApi(this.endpoint, this.credentials, { ...this.policy, retryForMs });
  }

  async attempt<Value>(
    call: ApiRequest,
    values: z.ZodType<Value>,
    { itemised = false, signal }: AbortOptions & { itemised?: boolean } = {},
  ): Promise<BoardAttempt<Value>> {
    const authorization = await this.credentials.current();
    if (!authorization.ok) return this.#withoutToken(authorization);
    const delivery = await this.endpoint.send(
      authorised(call, authorization),
      this.policy.attemptMsMax,
      signal,
    );
    const result = readReply(delivery, values, itemised);
    return "retry" in result ? this.#renewing(result, authorization) : result;
  }

  /** Opens a stream, by POST if it has a `body`, which is JSON. */
  async open(
    board: string,
    path: string,
    options: OpenOptions,
    body?: string,
  ): Promise<BoardAttempt<BoardStream>> {
    const authorization = await this.credentials.current();
    if (!authorization.ok) {
      const failed = this.#withoutToken(authorization);
      return options.awaitsToken && this.credentials.renewable ? { ...failed, retry: "yes" } : failed;
    }
    const get: ApiRequest = { method: "GET", path, headers: { [header.board]: board } };
    const call = authorised(body === undefined ? get : post(board, path, body), authorization);
    const { silenceMsMax, signal } = options;
    const opened = await this.endpoint.open(call, silenceMsMax ?? defaultSilenceMsMax, signal);
    if (opened.kind === "stream") {
      const ended = (error: BoardError): Unsettled<BoardError> =>
        this.#renewing(unsettled("refused", error), authorization);
      return { outcome: "accepted", value: { ...opened, ended } };
    }
    const result = readReply(opened, z.never());
    return "retry" in result ? this.#renewing(result, authorization) : result;
  }

  /** Retries a read, and throws its last failure, or the signal's reason as soon as that aborts. */
  async retryRead<Value>(attempt: () => Promise<BoardAttempt<Value>>, signal?: AbortSignal): Promise<Value> {
    signal?.throwIfAborted();
    const retrying = retry(this, attempt, { signal });
    const result = await (signal ? unlessAborted(retrying, signal) : retrying);
    if (result.outcome === "accepted") return result.value;
    throw new ReadError(result.error);
  }

  async read<P extends Procedure>(
    board: string,
    procedure: P,
    input: Input<P>,
    signal?: AbortSignal,
  ): Promise<Value<P>> {
    return this.retryRead(this.reading(board, procedure, input, signal), signal);
  }

  /** Gives the way to make one attempt at a read. */
  reading<P extends Procedure>(
    board: string,
    procedure: P,
    input: Input<P>,
    signal?: AbortSignal,
  ): () => Promise<BoardAttempt<Value<P>>> {
    const loss = findInputLoss(input);
    if (loss) throw new ReadError({ _tag: "InvalidInput", message: loss });
    const body = JSON.stringify(input);
    const values: z.ZodType = procedureValues[procedure];
    return () => this.attempt(rpc(board, procedure, body), values as z.ZodType<Value<P>>, { signal });
  }

  /** Asks `/health` unless a recent reply told the time. A failure is a refusal, as no write has left. */
  async time(): Promise<BoardAttempt<number>> {
    const known = this.endpoint.clusterTime();
    if (known !== undefined) return { outcome: "accepted", value: known };
    this.#askingTime ??= this.#askTime().finally(() => {
      this.#askingTime = undefined;
    });
    return this.#askingTime;
  }

  async #askTime(): Promise<BoardAttempt<number>> {
    const call: ApiRequest = { method: "GET", path: "/health", headers: {} };
    const delivery = await this.endpoint.send(call, this.policy.attemptMsMax);
    const value = this.endpoint.clusterTime();
    if (value !== undefined) return { outcome: "accepted", value };
    if (delivery.kind !== "reply") return unreachable(delivery.cause);
    const { error, retry } = unrecognised(delivery);
    return { outcome: "refused", error: { _tag: "NodeUnavailable", message: error.message }, retry };
  }

  #withoutToken(failed: Authorization & { ok: false }): Unsettled<BoardError> {
    return this.#renewing(unsettled("refused", { _tag: "Unauthenticated", message: failed.problem }), failed);
  }

  #renewing(failed: Unsettled<BoardError>, used: Authorization): Unsettled<BoardError> {
    if (failed.error._tag !== "Unauthenticated" || !this.credentials.renewable) return failed;
    this.credentials.discard(used);
    return { ...failed, retry: "once" };
  }
}

/** An attempt may be waiting for a token or the time, which other calls share and so cannot be cancelled. */
function unlessAborted<Value>(work: Promise<Value>, signal: AbortSignal): Promise<Value> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    signal.addEventListener("abort", abort);
    if (signal.aborted) abort();
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

function authorised(call: ApiRequest, { header: authorization }: Authorization & { ok: true }): ApiRequest {
  return authorization === undefined ? call : { ...call, headers: { authorization, ...call.headers } };
}
