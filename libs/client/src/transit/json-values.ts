import { bytesToHex, hexToBytes } from "@noble/hashes/utils.js";
import { transitLimits } from "#protocol/transit/limits";
import { findJsonLoss } from "../exact-json.ts";

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true });

/** A value that cannot travel as JSON, or bytes that are not JSON. */
export class ValueError extends TypeError {
  override readonly name = "ValueError";
}

/** The realm's values are opaque bytes in hex. This library fills them with JSON; undefined is no bytes. */
export function encodeValue(
  value: unknown,
  what: string,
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

export function decodeValue<Value = unknown>(hex: string, what: string): Value {
  try {
    return hex === "" ? (undefined as Value) : JSON.parse(decoder.decode(hexToBytes(hex)));
  } catch {
    throw new ValueError(`${what} is not JSON`);
  }
}
