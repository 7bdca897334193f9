import { sha256 } from "@noble/hashes/sha2.js";
import type { z } from "zod";
import type { CommandInput } from "./commands.ts";
import { definition, type Query, query, type Request, request, version } from "./envelopes.ts";
import type { TransitErrorCode } from "./errors.ts";
import { transitLimits } from "./limits.ts";
import type { QueryKindInput } from "./queries.ts";

export const requestDomain = "transit.request.v1\0";
export const queryDomain = "transit.query.v1\0";

export interface Invalid {
  ok: false;
  err: TransitErrorCode;
  /** Names the field at fault, for people. */
  problem: string;
}

/**
 * A checked value and its canonical text. Ed25519 signs the SHA-256 of the domain and then `text`, as UTF-8.
 * `text` is also valid on the wire.
 */
export interface Canonical<Value> {
  ok: true;
  value: Value;
  text: string;
}

const utf8 = new TextEncoder();

export function invalid(err: TransitErrorCode, problem: string): Invalid {
  return { ok: false, err, problem };
}

export function malformed({ issues: [issue] }: z.ZodError): Invalid {
  return invalid("MalformedRequest", `${issue?.path.join(".") || "the body"}: ${issue?.message}`);
}

/** `value` must come from one of these schemas, whose output has its fields in order and its defaults filled. */
export function canonical<Value>(value: Value): Canonical<Value> | Invalid {
  const text = JSON.stringify(value);
  const { canonicalBytesMax } = transitLimits;
  // A UTF-16 unit takes at most three bytes, so short texts need no encoding.
  if (3 * text.length > canonicalBytesMax && utf8.encode(text).length > canonicalBytesMax) {
    return invalid("RequestTooLarge", `the canonical form is longer than ${canonicalBytesMax} bytes`);
  }
  return { ok: true, value, text };
}

export function buildRequest(
  from: { realm: string; principal: number; sequence: number },
  command: CommandInput,
): Canonical<Request> | Invalid {
  const { realm, principal, sequence } = from;
  const parsed = request.safeParse({ version, definition, realm, principal, sequence, command });
  return parsed.success ? canonical(parsed.data) : malformed(parsed.error);
}

export function buildQuery(
  { realm, principal }: { realm: string; principal: number },
  kind: QueryKindInput,
): Canonical<Query> | Invalid {
  const parsed = query.safeParse({ version, definition, realm, principal, kind });
  return parsed.success ? canonical(parsed.data) : malformed(parsed.error);
}

/** The 32 bytes that a request's signature covers. */
export function requestDigest(text: string): Uint8Array {
  return sha256(utf8.encode(requestDomain + text));
}

export function queryDigest(text: string): Uint8Array {
  return sha256(utf8.encode(queryDomain + text));
}
