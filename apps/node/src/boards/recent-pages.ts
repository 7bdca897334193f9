import { LRUCache } from "lru-cache";
import type { Snapshot } from "#authority/machine";
import type { ParsedInput } from "#protocol/board/procedures";
import { detached } from "#protocol/frames/format";
import type { Charge } from "../admission.ts";
import type { Answer } from "../answer.ts";

interface Asker {
  board: string;
  user: object | undefined;
  charge: Charge;
}

interface Page {
  /** Any change to the board makes another snapshot. */
  of: WeakRef<Snapshot>;
  body: Buffer;
}

/** Of the memory for cached blocks. */
const memoryShare = 1 / 16;
const pageOverheadBytes = 256;

/**
 * The replies to recent searches. Many callers ask for the same first page, and until the board changes it is the
 * same text. It is looked up only once the head has been confirmed, so it is as fresh as any read.
 */
export class RecentPages {
  readonly #pages: LRUCache<string, Page>;

  constructor(blockCacheBytesMax: number) {
    this.#pages = new LRUCache({
      maxSize: Math.ceil(blockCacheBytesMax * memoryShare),
      sizeCalculation: ({ body }, key) => pageOverheadBytes + 2 * key.length + body.buffer.byteLength,
    });
  }

  async answer(
    { board, user, charge }: Asker,
    snapshot: Snapshot,
    input: ParsedInput<"rows.find">,
    search: () => Promise<Answer>,
  ): Promise<Answer> {
    const key = user ? undefined : board + JSON.stringify(input);
    // Policies and claims make a page its caller's own.
    if (key === undefined || key.includes('"$claim"')) return search();
    const known = this.#pages.get(key);
    if (known?.of.deref() === snapshot) {
      charge.add(known.body.length);
      return { status: 200, label: "settled", body: known.body };
    }
    const answer = await search();
    const { body, error, needsHttp } = answer;
    // A long reply is in parts, and is not kept.
    if (typeof body !== "string" || error || needsHttp) return answer;
    const page = { of: new WeakRef(snapshot), body: detached(Buffer.from(body)) };
    this.#pages.set(key, page);
    return { ...answer, body: page.body };
  }
}
