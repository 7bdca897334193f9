import { header } from "#protocol/headers";
import type { CopyResult, Labelled } from "../policy/evidence.ts";
import type { Headers, Placement } from "../policy/plan.ts";

export interface NodeRequest {
  method: string;
  path: string;
  /** Names and values in turn, so that duplicates stay duplicates. */
  headers: string[];
  body: Buffer | null;
  /** Absent from the router's own requests. */
  sender?: Sender;
}

/** The client's request that a copy is sent for. Whatever the copy holds is charged to it. */
export interface Sender {
  readonly tenant: string;
  /** Keeps the request's bytes counted until the returned function is called, even if the client has left. */
  retain(): () => void;
  /** Counts `bytes` more of a reply that has then grown to `total`, unless there is no room. */
  takeReplyBytes(bytes: number, total: number): boolean;
  giveBytes(bytes: number): void;
  /** Pauses a stream that has just moved `bytes`, if bulk data has had its share of this turn. */
  pace(bytes: number, stream: { pause(): unknown; resume(): unknown }): void;
}

export interface NodeReply extends Labelled {
  servedBy: string;
  headers: Headers;
  /** In the pieces that it came in. Joining a large body would hold the thread, and double its memory. */
  body: Buffer[];
}

export interface StreamedReply {
  status: number;
  headers: Headers;
  body: AsyncIterable<Buffer>;
}

export type Done = (result: CopyResult<NodeReply>) => void;

/** A node answers 204 only if the credential has some right on the board. It asks none for a realm. */
export function warmRequest({ surface, log }: Placement, authorization: string | undefined): NodeRequest {
  const headers = [surface === "boards" ? header.board : header.realm, log];
  if (authorization !== undefined) headers.push("authorization", authorization);
  return { method: "POST", path: "/warm", headers, body: null };
}
