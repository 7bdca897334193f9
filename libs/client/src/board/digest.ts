import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import { mutationContent } from "#protocol/board/content";
import type { Mutation } from "#protocol/board/mutations";
import { finish } from "#protocol/task";

/** What a board remembers of a write beside its key. Few pages need it, so it is loaded at first use. */
export function digestOf(mutation: Mutation): string {
  return bytesToHex(sha256(utf8ToBytes(finish(mutationContent(mutation)))));
}
