const lineFeed = 0x0a;

/** One block of a node's event stream: an event, a lone id or a heartbeat. */
export interface Block {
  /** As the node sent them, with the blank line that ends the block. */
  bytes: Buffer;
  id: string | undefined;
  event: string | undefined;
  data: Buffer | undefined;
}

/**
 * Cuts a node's event stream into whole blocks. A general SSE parser would decode each event only for it to be
 * encoded again, and would swallow the lone id that opens a stream.
 */
export class BlockSplitter {
  #partial: Buffer[] = [];
  #partialBytes = 0;

  get partialBytes(): number {
    return this.#partialBytes;
  }

  push(chunk: Buffer): Block[] {
    const blocks: Block[] = [];
    let start = 0;
    for (let end = this.#firstEnd(chunk); end > 0; end = endAfter(chunk, start)) {
      const tail = chunk.subarray(start, end);
      blocks.push(readBlock(this.#partialBytes === 0 ? tail : Buffer.concat([...this.#partial, tail])));
      this.#partial = [];
      this.#partialBytes = 0;
      start = end;
    }
    if (start < chunk.length) {
      this.#partial.push(chunk.subarray(start));
      this.#partialBytes += chunk.length - start;
    }
    return blocks;
  }

  #firstEnd(chunk: Buffer): number {
    const straddles = this.#partial.at(-1)?.at(-1) === lineFeed && chunk[0] === lineFeed;
    return straddles ? 1 : endAfter(chunk, 0);
  }
}

/** Where the next block ends, or zero if it does not end in this chunk. */
function endAfter(chunk: Buffer, start: number): number {
  const blankLine = chunk.indexOf("\n\n", start);
  return blankLine < 0 ? 0 : blankLine + 2;
}

function readBlock(bytes: Buffer): Block {
  const block: Block = { bytes, id: undefined, event: undefined, data: undefined };
  for (let start = 0; start < bytes.length; ) {
    const end = bytes.indexOf(lineFeed, start);
    const line = bytes.subarray(start, end);
    const colon = line.indexOf(":");
    const name = line.toString("latin1", 0, Math.max(colon, 0));
    if (name === "data") block.data = line.subarray(colon + 1);
    if (name === "id" || name === "event") block[name] = line.toString("latin1", colon + 1).trim();
    start = end + 1;
  }
  return block;
}
