import { bytesToHex, concatBytes, hexToBytes } from "@noble/hashes/utils.js";
import { describeBlock } from "#protocol/transit/blocks";
import { blocksPerRequest, digestsIn, referenceTo } from "#protocol/transit/large-values";
import { transitLimits } from "#protocol/transit/limits";
import type { RealmApi } from "./api.ts";
import { decodeValue } from "./json-values.ts";
import { RealmError } from "./outcomes.ts";
import type { Sequencer } from "./sequencer.ts";

const { blockBytesMax, bulkBytesMax, valueBytesMax } = transitLimits;

export interface Staging {
  /** What to send in place of the value. */
  reference: string;
  /** Rejects with `RealmError`. Staging has no consequences, so any failure can be tried again. */
  staged: Promise<unknown>;
}

function cut(bytes: Uint8Array, size: number): Uint8Array[] {
  return Array.from({ length: Math.ceil(bytes.length / size) }, (_, n) =>
    bytes.subarray(n * size, (n + 1) * size),
  );
}

/** Values that are too long for a command travel as blocks, and the command holds a reference. All are in hex. */
export class LargeValues {
  readonly #api: RealmApi;
  readonly #sequencer: Sequencer;

  constructor(api: RealmApi, sequencer: Sequencer) {
    this.#api = api;
    this.#sequencer = sequencer;
  }

  stage(value: string): Staging {
    const requests = cut(hexToBytes(value), bulkBytesMax).map((bytes) => ({
      bytes,
      blocks: cut(bytes, blockBytesMax).map(describeBlock),
    }));
    const staging = requests.map(async ({ bytes, blocks }) => {
      const sent = await this.#sequencer.submitInput({ stage_blocks: { blocks } }, bytes);
      if (sent.outcome !== "accepted") throw new RealmError(sent.error);
    });
    const digests = requests.flatMap(({ blocks }) => blocks.map(({ digest }) => digest));
    return { reference: referenceTo(digests), staged: Promise.all(staging) };
  }

  /** The value itself if it has at most `bytesMax`, or else a reference to it, once that can be used. */
  async store(value: string, bytesMax: number = valueBytesMax): Promise<string> {
    if (value.length <= 2 * bytesMax) return value;
    const { reference, staged } = this.stage(value);
    await staged;
    return reference;
  }

  /** The value that a reference stands for. Any other value is returned as it is. */
  async load(value: string): Promise<string> {
    const all = digestsIn(value);
    if (all.length === 0) return value;
    const reads = [];
    while (all.length > 0) reads.push(this.#read(all.splice(0, blocksPerRequest)));
    return bytesToHex(concatBytes(...(await Promise.all(reads)).flat()));
  }

  async decode<Value = unknown>(
    value: string,
    what: string,
    hasRoom?: (bytes: number) => boolean,
  ): Promise<Value> {
    const bytes = hasRoom ? digestsIn(value).length * blockBytesMax : 0;
    if (bytes > 0 && !hasRoom?.(bytes))
      throw new RealmError({ code: "Overloaded", message: `There is no room for ${what} at present.` });
    return decodeValue<Value>(await this.load(value), what);
  }

  async #read(digests: string[]): Promise<Uint8Array[]> {
    const { body, blocks } = await this.#api.blocks("value_blocks", { digests });
    if (body.items.map(({ descriptor }) => descriptor.digest).join() === digests.join()) return blocks;
    throw new RealmError({
      code: "InvalidResponse",
      message: "The blocks are not those that were asked for.",
    });
  }
}
