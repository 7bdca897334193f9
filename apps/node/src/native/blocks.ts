import { splitBlocks } from "#protocol/transit/blocks";
import type { BlockDescriptor } from "#protocol/transit/resources";
import type { Inquiry } from "./inquiry.ts";
import { realmLog } from "./realm-log.ts";
import { nativeBlockDigest } from "./signatures.ts";

/** The blocks' bytes, joined in order. Undefined if one is missing, or no longer hashes to its digest. */
export async function fetchBlocks(
  { realms, query }: Inquiry,
  descriptors: readonly BlockDescriptor[],
): Promise<Buffer | undefined> {
  const digests = descriptors.map(({ digest }) => digest);
  const stored = digests.length === 0 ? [] : await realms.journal.readBlobs(realmLog(query.realm), digests);
  if (!stored.every((block) => block !== undefined)) return undefined;
  const body = Buffer.concat(stored);
  return splitBlocks(descriptors, body, nativeBlockDigest) && body;
}
