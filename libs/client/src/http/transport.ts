export interface HttpRequest {
  method: "GET" | "POST";
  origin: string;
  /** With its query string. */
  path: string;
  headers: Record<string, string>;
  body?: string;
  /** `send` gives up a longer reply, as `lost`. */
  replyBytesMax?: number | undefined;
}

export interface ReplyHead {
  status: number;
  /** `name` is lowercase. */
  header(name: string): string | undefined;
}

export type Reply = ReplyHead & { kind: "reply"; text: string };

export type Delivery =
  | Reply
  | { kind: "unsent"; cause: string } // Only with proof that no byte of the request left.
  | { kind: "lost"; cause: string }; // The request may have arrived, or still may.

export interface Exchange {
  /** Never rejects. */
  delivery: Promise<Delivery>;
  /** Settles `delivery` at once. It cannot recall a request that has left. */
  cancel(cause: string): void;
}

export type StreamedReply = ReplyHead & { chunks: AsyncIterable<Uint8Array> };

/** Carries HTTP. It must send a request at most once and follow no redirect. */
export interface Transport {
  send(request: HttpRequest): Exchange;
  /** Rejects, or makes `chunks` throw, when the connection fails or `signal` aborts. */
  stream(request: HttpRequest, signal: AbortSignal): Promise<StreamedReply>;
}

export function replyTooLong(bytesMax: number): Error {
  return new Error(`the reply is longer than ${bytesMax} bytes`);
}

/** The innermost message, since `fetch` says only "fetch failed". */
export function causeOf(error: unknown): string {
  if (error instanceof AggregateError) return causeOf(error.errors[0]);
  if (!(error instanceof Error)) return String(error);
  return error.cause instanceof Error ? causeOf(error.cause) : error.message;
}
