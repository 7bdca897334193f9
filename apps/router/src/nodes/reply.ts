import { header } from "#protocol/headers";
import type { Label } from "#protocol/outcome";
import type { Labelled } from "../policy/evidence.ts";
import type { Headers } from "../policy/placement.ts";

export interface NodeRequest {
  method: string;
  path: string;
  /** Names and values in turn, so that duplicates stay duplicates. */
  headers: string[];
  body: Buffer | null;
}

export interface NodeReply extends Labelled {
  servedBy: string;
  headers: Headers;
  body: Buffer;
}

export function labelOf(headers: Headers): Label | undefined {
  const label = headers[header.outcome];
  return label === "settled" || label === "refused" || label === "uncertain" ? label : undefined;
}

export function nodeIdOf(headers: Headers, fallback: string): string {
  const id = headers[header.node];
  return typeof id === "string" ? id : fallback;
}
