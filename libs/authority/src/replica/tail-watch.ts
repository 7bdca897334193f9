import type { LogId, LogRead } from "#journal/journal";
import type { Environment } from "./environment.ts";
import type { Follower } from "./follower.ts";

/** Of `checkpointBytesMin`. A tail of this share takes about as long to replay as one fetch of an object. */
const worthFlushingShare = 1 / 4;
/** Of the same. A log whose tail grows by less meanwhile, which is a dozen small writes, is quiet. */
const quietGrowthShare = 1 / 256;
/** How long it must be quiet. Other nodes wait longer, since they flush only in case the writer has died. */
const quietMs = { writer: 1000, other: 2000 };

/** Follows the size of one log's tail without reading it, to tell when to replay it and when to flush it. */
export class TailWatch {
  readonly #environment: Environment;
  readonly #log: LogId;
  readonly #follower: Follower<unknown>;
  #checkpointAtWarmUp = Number.POSITIVE_INFINITY;
  /** The tail as it was when it last grew. */
  #quiet: { since: number; checkpointPosition: number; bytes: number } | undefined;
  /** The size of a tail that has been found quiet. If its flush fails, it is left until the log rests. */
  #reportedBytes = 0;

  constructor(environment: Environment, log: LogId, follower: Follower<unknown>) {
    this.#environment = environment;
    this.#log = log;
    this.#follower = follower;
  }

  /**
   * Whether all that the last call could have replayed has been flushed and trimmed since. Then to replay the tail
   * would be in vain too, as a takeover would begin at a later checkpoint.
   */
  async outpacesWarmUps(): Promise<boolean> {
    const { trimmedThrough, checkpointPosition } = await this.#measure();
    const before = this.#checkpointAtWarmUp;
    this.#checkpointAtWarmUp = checkpointPosition;
    return trimmedThrough > Math.max(before, this.#follower.head.position);
  }

  /** As far as this node knows. */
  get isLong(): boolean {
    const bytes = this.#follower.bytesSinceCheckpoint;
    const { checkpointBytesMin } = this.#environment.settings;
    return bytes >= checkpointBytesMin * worthFlushingShare && bytes !== this.#reportedBytes;
  }

  /** Call it now and then, while the tail `isLong`. It answers true once for each time that the writes pause. */
  async hasGoneQuiet(): Promise<boolean> {
    const { runtime, settings } = this.#environment;
    const { checkpointPosition, bytesSinceCheckpoint: bytes } = await this.#measure();
    const quiet = this.#quiet;
    if (
      quiet?.checkpointPosition !== checkpointPosition ||
      bytes - quiet.bytes >= settings.checkpointBytesMin * quietGrowthShare
    ) {
      this.#quiet = { since: runtime.now(), checkpointPosition, bytes };
      return false;
    }
    const role = this.#follower.ownBytesSinceCheckpoint >= bytes / 2 ? "writer" : "other";
    if (!this.isLong || runtime.now() - quiet.since < quietMs[role]) return false;
    this.#quiet = undefined;
    this.#reportedBytes = bytes;
    return true;
  }

  async #measure(): Promise<LogRead> {
    const page = await this.#environment.store.journal.read(this.#log, 0, 0);
    this.#follower.noteExtent(page);
    return page;
  }
}
