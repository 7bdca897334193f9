import { hash } from "node:crypto";
import { crc32 } from "node:zlib";
import type { LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { ObjectsUnavailable } from "#objects/object-store";
import type { Task } from "#protocol/task";
import type { Extent } from "#state/segment";
import { asBuffer } from "./jobs.ts";
import type { Resources } from "./resources.ts";

/** One log's storage, as one process reaches it. */
export interface LogStorage {
  log: LogId;
  store: Store;
  resources: Resources;
  /** Runs work in this log's share of the thread. */
  run<Result>(task: Task<Result>): Promise<Result>;
  /** Never repeats, on any node. */
  uniqueId(): string;
}

export class ObjectDamaged extends ObjectsUnavailable {
  constructor(
    readonly object: string,
    how: string,
  ) {
    super(`the object ${object} ${how}`, { fault: "objects_damaged" });
  }
}

/** That is damage only if the log's present manifest still names it. Otherwise it has been collected. */
export class ObjectGone extends ObjectDamaged {
  constructor(object: string) {
    super(object, "is missing");
  }
}

/** Cuts an extent out of bytes that begin at `offset` of its object. */
export function checked(bytes: Buffer, offset: number, extent: Extent): Buffer {
  const part = bytes.subarray(extent.offset - offset, extent.offset - offset + extent.length);
  if (part.length === extent.length && crc32(part) === extent.crc) return part;
  throw new ObjectDamaged(extent.object, "does not match its checksum");
}

/** With nothing checked yet. */
export async function readRange(
  { store, log, resources }: LogStorage,
  { object, offset, length }: Omit<Extent, "crc">,
): Promise<Buffer> {
  resources.reads++;
  const bytes = await store.objects.get(log, object, { offset, length });
  if (!bytes) throw new ObjectGone(object);
  return bytes;
}

/** Reads extents that lie in order in one object, with one request. */
export async function readExtents(storage: LogStorage, extents: readonly Extent[]): Promise<Buffer[]> {
  const [{ object, offset }, last] = [extents[0] as Extent, extents.at(-1) as Extent];
  const bytes = await readRange(storage, { object, offset, length: last.offset + last.length - offset });
  return extents.map((extent) => checked(bytes, offset, extent));
}

/** Compressed bytes that expand to `size`. */
export interface Packed extends Extent {
  size: number;
}

/** Expanding this much takes a few milliseconds, which is less than the wait behind a merge. */
const expandedHereBytesMax = 1024 * 1024;

export async function readPacked(storage: LogStorage, packed: Packed): Promise<Buffer> {
  const [bytes] = (await readExtents(storage, [packed])) as [Buffer];
  const { size } = packed;
  const weight = size > expandedHereBytesMax ? size : 0;
  return asBuffer(await storage.resources.thread.run("decompress", { bytes, size }, weight));
}

/** Sixty-four bits, since each idle log keeps two of them in the journal. */
export function shortId({ uniqueId }: LogStorage): string {
  return hash("sha256", uniqueId()).slice(0, 16);
}

/** An object's name is its epoch, an id and its kind. */
export function objectName(storage: LogStorage, epoch: number, kind: string): string {
  return `${epoch}-${shortId(storage)}.${kind}`;
}

export function epochOf(name: string): number {
  return Number.parseInt(name, 10);
}

/** The objects of one flush or merge. They mean nothing until a commit names them. */
export class Upload {
  readonly #names: string[] = [];
  readonly #sending = new Set<Promise<void>>();
  #sendingBytes = 0;
  #failure: { cause: unknown } | undefined;
  bytes = 0;

  /** With `sendingBytesMax`, so many bytes may still be on their way when `put` answers, and only `stored` is proof. */
  constructor(
    readonly storage: LogStorage,
    readonly epoch: number,
    private readonly mayUseReserve = false,
    private readonly sendingBytesMax = 0,
  ) {}

  /** Stores an object and reads it back. Answers its name. */
  put(kind: string, bytes: Buffer): Promise<string> {
    return this.putAs(objectName(this.storage, this.epoch, kind), bytes);
  }

  /** For the copy of an object that must keep its name. */
  async putAs(name: string, bytes: Buffer): Promise<string> {
    if (this.#failure) throw this.#failure.cause;
    this.#names.push(name);
    this.#sendingBytes += bytes.length;
    const sending = this.#send(name, bytes)
      .catch((cause) => {
        this.#failure ??= { cause };
      })
      .finally(() => {
        this.#sendingBytes -= bytes.length;
        this.#sending.delete(sending);
      });
    this.#sending.add(sending);
    await this.#sentDownTo(this.sendingBytesMax);
    return name;
  }

  /** Resolves once every object has been read back as it was written. A commit must wait for this. */
  stored(): Promise<void> {
    return this.#sentDownTo(0);
  }

  async #sentDownTo(bytesMax: number): Promise<void> {
    while (this.#sending.size > 0 && this.#sendingBytes >= bytesMax) await Promise.race(this.#sending);
    if (this.#failure) throw this.#failure.cause;
  }

  async #send(name: string, bytes: Buffer): Promise<void> {
    const { store, log } = this.storage;
    await store.objects.put(log, name, bytes, { mayUseReserve: this.mayUseReserve });
    const found = await store.objects.get(log, name);
    if (!found?.equals(bytes)) throw new ObjectDamaged(name, "read back other than it was written");
    this.bytes += bytes.length;
  }

  async putPacked(kind: string, bytes: Buffer): Promise<Packed> {
    const packed = asBuffer(await this.storage.resources.thread.run("compress", bytes, bytes.length));
    const object = await this.put(kind, packed);
    return { object, offset: 0, length: packed.length, crc: crc32(packed), size: bytes.length };
  }

  /** From now on a commit may name the objects, so they are left to the collector. Returns what takes that back. */
  entrust(): (which?: (name: string) => boolean) => void {
    const names = this.#names.splice(0);
    return (which = () => true) => this.#names.push(...names.filter(which));
  }

  /** Deletes what no commit can name. The collector finds whatever this leaves. */
  async abandon(): Promise<void> {
    const { store, log } = this.storage;
    await Promise.all(this.#sending);
    if (this.#names.length > 0) await store.objects.delete(log, this.#names.splice(0)).catch(() => {});
  }
}
