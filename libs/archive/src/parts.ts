import { z } from "zod";
import { type Entry, recordCount } from "#journal/entry";
import { isLogName } from "#protocol/headers";

const count = z.int().nonnegative();
const head = z.object({ incarnation: count, position: count, hash: z.string() });
const log = z.object({ kind: z.enum(["board", "realm"]), name: z.string().refine(isLogName) });
const bytes = z.custom<Buffer>(Buffer.isBuffer);

/**
 * A log travels as these parts, in this order: `log`, the chunks of a checkpoint of format 1, its entries and blobs,
 * its objects with the root first, and `end`. They are also the frames of a backup file, so their shapes
 * belong to that file's version.
 */
export const partSchema = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("log"),
    log,
    /** The head that the first entry extends. All before it has been trimmed. */
    start: head,
    checkpoint: z
      .object({ id: z.string(), head, chunkCount: count.optional(), manifest: z.string() })
      .optional(),
  }),
  z.object({ type: z.literal("chunk"), bytes }),
  z.object({ type: z.literal("entry"), id: z.string(), previous: z.string(), first: count, head, bytes }),
  z.object({ type: z.literal("blob"), key: z.string(), bytes }),
  /** Takes back a blob that was collected while the log was being read. */
  z.object({ type: z.literal("blobGone"), key: z.string() }),
  z.object({ type: z.literal("object"), name: z.string().regex(/^\d[a-z0-9.-]*$/), bytes }),
  z.object({
    type: z.literal("end"),
    head,
    /** How many blocks a realm has. In version 1 it is absent, and each has a `blob` part. */
    blocks: count.optional(),
    quarantine: z.object({ reason: z.string(), position: count }).optional(),
  }),
  /** Stands alone, for a log that was too damaged to copy. */
  z.object({ type: z.literal("omitted"), log, reason: z.string() }),
]);

export type Part = z.output<typeof partSchema>;
export type PartOf<Type extends Part["type"]> = Extract<Part, { type: Type }>;
export type TakePart = (part: Part) => Promise<void> | void;

export function partOf({ payload, ...entry }: Entry): PartOf<"entry"> {
  return { type: "entry", ...entry, bytes: payload };
}

export function entryOf({ id, previous, first, head, bytes }: PartOf<"entry">): Entry {
  return { id, previous, first, head, payload: bytes };
}

/** Counts what passes, for a command's last line. */
export class Tally {
  private readonly counts = { board: 0, realm: 0, record: 0, checkpoint: 0, block: 0, object: 0 };
  /** Of the log that is passing. */
  private blobs = 0;

  take(part: Part): void {
    if (part.type === "log") this.counts[part.log.kind]++;
    if (part.type === "log" && part.checkpoint) this.counts.checkpoint++;
    if (part.type === "entry") this.counts.record += recordCount(part.bytes);
    if (part.type === "log") this.blobs = 0;
    if (part.type === "blob") this.blobs++;
    if (part.type === "blobGone") this.blobs--;
    if (part.type === "end") this.counts.block += part.blocks ?? this.blobs;
    if (part.type === "object") this.counts.object++;
  }

  add({ counts }: Tally): void {
    for (const name of Object.keys(counts) as (keyof typeof counts)[]) this.counts[name] += counts[name];
  }

  toString(): string {
    return Object.entries(this.counts)
      .map(([name, count]) => `${count} ${name}${count === 1 ? "" : "s"}`)
      .join(", ");
  }
}
