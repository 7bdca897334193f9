import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { type FileHandle, open, rename, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { z } from "zod";
import { OperatorError } from "#operator/messages";
import { partSchema, type TakePart } from "./parts.ts";

/** Version 2 adds the `object` frame, and checkpoints of format 2. */
const backupVersion = 2;
const readableVersions = [1, backupVersion];
const firstLineOf = (version: number): Buffer => Buffer.from(`lakefront-backup ${version}\n`);
const firstLine = firstLineOf(backupVersion);

/** The last frame. A file without it was cut short. */
const trailerSchema = z.object({
  type: z.literal("trailer"),
  installation: z.string(),
  /** When the first log was read: every write accepted before then is in the file. */
  startedAt: z.int(),
  /** No position that the source had issued by the end of the backup is above this, in any log. */
  positionMax: z.int(),
});

const frameSchema = z.union([partSchema, trailerSchema]);
type Frame = z.output<typeof frameSchema>;
type Trailer = z.output<typeof trailerSchema>;

/** A frame is two 32-bit big-endian lengths, that much JSON, that many bytes, and a digest. */
const lengthsBytes = 8;
const digestBytes = 32;
/** The most that Redis stores as one value. It bounds what a damaged length can make a reader allocate. */
const frameBytesMax = 512 * 1024 * 1024;
/** How much of the file is read or written at a time. */
const bufferBytes = 1024 * 1024;

/** Each digest covers the one before, so no frame can be lost, repeated or moved. The first covers `firstLine`. */
function chainedDigest(previous: Buffer, pieces: readonly Buffer[]): Buffer {
  const hash = createHash("sha256").update(previous);
  for (const piece of pieces) hash.update(piece);
  return hash.digest();
}

export class BackupWriter {
  private digest: Buffer = firstLine;
  private buffered: Buffer[] = [firstLine];
  /** With what is buffered. */
  private length = firstLine.length;
  private flushedLength = 0;

  private constructor(private readonly file: FileHandle) {}

  /** The file gets its name only once it is whole and on disk. Answers its size. */
  static async create(path: string, fill: (writer: BackupWriter) => Promise<void>): Promise<number> {
    const partial = `${path}.partial`;
    if (existsSync(path)) throw new OperatorError(`${path} exists; a backup never replaces a file`);
    if (existsSync(partial)) {
      throw new OperatorError(`${partial} exists: another backup is running, or one was killed; remove it`);
    }
    const file = await open(partial, "ax", 0o600);
    const writer = new BackupWriter(file);
    try {
      await fill(writer);
      await writer.flush();
      await file.sync();
      await rename(partial, path);
    } catch (error) {
      await rm(partial, { force: true });
      throw error;
    } finally {
      await file.close();
    }
    const folder = await open(dirname(path));
    await folder.sync().finally(() => folder.close());
    return writer.length;
  }

  async add(frame: Frame): Promise<void> {
    const json = Buffer.from(JSON.stringify({ ...frame, bytes: undefined }));
    const bytes = "bytes" in frame ? frame.bytes : Buffer.alloc(0);
    const lengths = Buffer.alloc(lengthsBytes);
    lengths.writeUInt32BE(json.length, 0);
    lengths.writeUInt32BE(bytes.length, 4);
    this.digest = chainedDigest(this.digest, [lengths, json, bytes]);
    for (const piece of [lengths, json, bytes, this.digest]) {
      this.buffered.push(piece);
      this.length += piece.length;
    }
    if (this.length - this.flushedLength >= bufferBytes) await this.flush();
  }

  /** If `write` throws, the frames that it added are taken out again. */
  async allOrNothing<Result>(write: () => Promise<Result>): Promise<Result> {
    const { digest, length } = this;
    try {
      return await write();
    } catch (error) {
      await this.flush();
      await this.file.truncate(length);
      this.digest = digest;
      this.length = length;
      this.flushedLength = length;
      throw error;
    }
  }

  private async flush(): Promise<void> {
    await this.file.appendFile(Buffer.concat(this.buffered.splice(0)));
    this.flushedLength = this.length;
  }
}

/** `digest` covers the whole file. */
export type BackupSummary = Trailer & { digest: string };

/** Hands each part to `take` once its digest is checked. It returns only if the file is whole. */
export async function readBackup(path: string, take: TakePart): Promise<BackupSummary> {
  const file = await open(path);
  try {
    const stats = await file.stat();
    if (!stats.isFile()) throw new OperatorError(`${path} is not a regular file`);
    const reader = new FrameReader(file, path, stats.size);
    await reader.begin();
    for (;;) {
      const frame = await reader.next();
      if (frame.type === "trailer") return { ...frame, digest: reader.end() };
      await take(frame);
    }
  } finally {
    await file.close();
  }
}

class FrameReader {
  private digest: Buffer = firstLine;
  /** What has been read from `offset` on. */
  private ahead = Buffer.alloc(0);
  private offset = 0;
  private frameOffset = 0;

  constructor(
    private readonly file: FileHandle,
    private readonly path: string,
    private readonly size: number,
  ) {}

  async begin(): Promise<void> {
    const line = await this.take(Math.min(firstLine.length, this.size));
    this.digest = line;
    if (readableVersions.some((version) => line.equals(firstLineOf(version)))) return;
    const version = /^lakefront-backup (\d+)/.exec(line.toString("latin1"))?.[1];
    if (version === undefined) throw new OperatorError(`${this.path} is not a Lakefront backup`);
    throw new OperatorError(
      `${this.path} is not a backup of version ${readableVersions.join(" or ")}, the ones that this Lakefront reads`,
    );
  }

  async next(): Promise<Frame> {
    this.frameOffset = this.offset;
    const lengths = await this.take(lengthsBytes);
    const json = await this.take(lengths.readUInt32BE(0));
    const bytes = await this.take(lengths.readUInt32BE(4));
    this.digest = chainedDigest(this.digest, [lengths, json, bytes]);
    if (!this.digest.equals(await this.take(digestBytes))) throw this.damaged("does not match its checksum");
    try {
      return frameSchema.parse({ ...JSON.parse(json.toString()), bytes });
    } catch {
      throw this.damaged("is of no known shape");
    }
  }

  end(): string {
    if (this.offset < this.size) throw this.damaged("should be the last, but more follows");
    return this.digest.toString("hex");
  }

  private async take(length: number): Promise<Buffer> {
    if (length > frameBytesMax) throw this.damaged("has an impossible length");
    if (length > this.size - this.offset) throw this.damaged("is cut short");
    while (this.ahead.length < length) {
      const buffer = Buffer.allocUnsafe(Math.max(length - this.ahead.length, bufferBytes));
      const { bytesRead } = await this.file.read(buffer, 0, buffer.length, this.offset + this.ahead.length);
      if (bytesRead === 0) throw this.damaged("is cut short");
      this.ahead = Buffer.concat([this.ahead, buffer.subarray(0, bytesRead)]);
    }
    const taken = this.ahead.subarray(0, length);
    this.ahead = this.ahead.subarray(length);
    this.offset += length;
    return taken;
  }

  private damaged(how: string): OperatorError {
    return new OperatorError(`${this.path} is damaged: the frame at byte ${this.frameOffset} ${how}`);
  }
}
