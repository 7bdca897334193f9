import { z } from "zod";
import { transitLimits } from "./limits.ts";
import { blockDescriptor } from "./resources.ts";
import { digest, list } from "./values.ts";

/** The byte ff, which begins no UTF-8 text, then `transit.large1` and a NUL. */
const referenceMark = "ff7472616e7369742e6c617267653100";
const digestLength = 64;

export const blocksPerRequest = transitLimits.bulkBytesMax / transitLimits.blockBytesMax;

/** The value that stands for these staged blocks, joined. The realm keeps them while it holds such a value. */
export function referenceTo(digests: readonly string[]): string {
  return referenceMark + digests.join("");
}

/** The digests that a value refers to. An ordinary value has none. */
export function digestsIn(value: string): string[] {
  const count = (value.length - referenceMark.length) / digestLength;
  if (!value.startsWith(referenceMark) || !Number.isInteger(count) || count > transitLimits.valueBlocksMax)
    return [];
  return Array.from({ length: count }, (_, index) => {
    const from = referenceMark.length + index * digestLength;
    return value.slice(from, from + digestLength);
  });
}

export const largeValueCommands = {
  /** Needs any action on any process. Stores blocks for a later command to refer to. They travel as a turn's do. */
  stage_blocks: z.strictObject({ blocks: list(blockDescriptor).min(1).max(blocksPerRequest) }),
};

export const largeValueQueries = {
  /** Needs any action on any process. On `/v1/blocks`, `blocks` is their bytes, joined in order. */
  value_blocks: z.strictObject({ digests: list(digest).min(1).max(blocksPerRequest) }),
};

export const largeValueBodies = {
  value_blocks: z.strictObject({ items: z.array(z.strictObject({ descriptor: blockDescriptor })) }),
};
