import { bytesToHex, hexToBytes } from "@noble/hashes/utils.js";
import { transitLimits } from "#protocol/transit/limits";
import { findJsonLoss } from "../exact-json.ts";
import { malformedRequest, type Rejection } from "./outcomes.ts";

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true });

/** A value that cannot travel as JSON, or bytes that are not JSON. */
export class ValueError extends TypeError {
  override readonly name = "ValueError";
}

/** The realm's values are opaque bytes in hex. This library fills them with JSON; undefined is no bytes. */
export function encodeValue(
  value: unknown,
  what = "the value",
  bytesMax: number = transitLimits.valueBytesMax,
): string {
  if (value === undefined) return "";
  const loss = findJsonLoss(value);
  if (loss !== undefined) throw new ValueError(`${what} cannot be stored: ${loss.trim()}`);
  const bytes = encoder.encode(JSON.stringify(value));
  if (bytes.length > bytesMax) {
    throw new ValueError(`${what} is ${bytes.length} bytes as JSON, and the limit is ${bytesMax}`);
  }
  return bytesToHex(bytes);
}

/** For a value that is staged as blocks if it is long. */
export function encodeLarge(value: unknown, what: string): string {
  return encodeValue(value, what, transitLimits.largeValueBytesMax);
}

/** The same inside a small wrapping, which does not count towards the limit. */
export function encodeWrapped(wrapping: object, field: string, value: unknown, what: string): string {
  const inner = encodeLarge(value, what);
  if (inner === "") return encodeValue(wrapping, what);
  // The field comes last, and its 0 is the byte before the closing brace.
  const outer = encodeValue({ ...wrapping, [field]: 0 }, what);
  return outer.slice(0, -4) + inner + outer.slice(-2);
}

/** For a command, whose failure is a value. */
export function encodeOrReject(encode: () => string): string | Rejection {
  try {
    return encode();
  } catch (error) {
    if (error instanceof ValueError) return malformedRequest(error.message);
    throw error;
  }
}

export function decodeValue<Value = unknown>(hex: string, what = "the value"): Value {
  try {
    return hex === "" ? (undefined as Value) : JSON.parse(decoder.decode(hexToBytes(hex)));
  } catch {
    throw new ValueError(`${what} is not JSON`);
  }
}
