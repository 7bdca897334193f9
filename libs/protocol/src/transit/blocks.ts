import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import type { Command } from "./commands.ts";
import type { BlockDescriptor } from "./resources.ts";

export const blockDomain = "transit.immutable.block.v1\0";

export function blockDigest(bytes: Uint8Array): string {
  return bytesToHex(sha256.create().update(utf8ToBytes(blockDomain)).update(bytes).digest());
}

export function describeBlock(bytes: Uint8Array): BlockDescriptor {
  return { digest: blockDigest(bytes), length: bytes.length };
}

/** The descriptors whose bytes the command's body must hold, in order. */
export function descriptorsOf(command: Command): BlockDescriptor[] {
  if ("stage_blocks" in command) return command.stage_blocks.blocks;
  return "turn" in command ? command.turn.blocks.flatMap(({ descriptor }) => descriptor ?? []) : [];
}

/**
 * Cuts a body into the blocks described, or answers undefined if it is short, long or corrupt. `digestOf` lets
 * a caller hash natively.
 */
export function splitBlocks(
  descriptors: readonly BlockDescriptor[],
  body: Uint8Array,
  digestOf: (bytes: Uint8Array) => string = blockDigest,
): Uint8Array[] | undefined {
  const blocks: Uint8Array[] = [];
  let offset = 0;
  for (const { digest, length } of descriptors) {
    const block = body.subarray(offset, offset + length);
    if (block.length !== length || digestOf(block) !== digest) return undefined;
    blocks.push(block);
    offset += length;
  }
  return offset === body.length ? blocks : undefined;
}

export function encodeBase64(bytes: Uint8Array): string {
  let binary = "";
  for (const byte of bytes) binary += String.fromCharCode(byte);
  return btoa(binary);
}

/** Answers undefined for any text but the one that `encodeBase64` gives for the same bytes. */
export function decodeBase64(text: string): Uint8Array | undefined {
  let binary: string;
  try {
    binary = atob(text);
  } catch {
    return undefined;
  }
  if (btoa(binary) !== text) return undefined;
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}
