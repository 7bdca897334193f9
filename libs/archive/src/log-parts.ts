import { boardMachine } from "#authority/board/machine";
import type { Machine } from "#authority/machine";
import { realmMachine } from "#authority/realm/machine";
import { liveBlobs } from "#authority/realm/operator";
import { nativeBlockDigest } from "#authority/realm/signatures";
import { pageBytes } from "#authority/replica/environment";
import { applyChunk } from "#authority/replica/format-1";
import { beginsIncarnation } from "#authority/replica/incarnation";
import { checkEntry, Damage, replayEntry } from "#authority/replica/replay";
import { type Entry, emptyHead, type Head, sameHead } from "#journal/entry";
import type { Checkpoint, LogId, LogKind, LogRead } from "#journal/journal";
import type { Store } from "#journal/store";
import { OperatorError } from "#operator/messages";
import { finish } from "#protocol/task";
import { State } from "#state/state";
import { entryOf, type Part, partOf, type TakePart } from "./parts.ts";
import { labelOf, withRemedy } from "./problems.ts";

const machines: Record<LogKind, Machine<unknown>> = { board: boardMachine, realm: realmMachine };

/** Builds one log's state from its parts with a node's own steps: the checkpoint, then the entries after it. */
export class Replay {
  readonly state = new State().fork();
  head: Head = emptyHead;
  private checkpoint: Checkpoint | undefined;

  constructor(private readonly kind: LogKind) {}

  take(part: Part): void {
    const { state, head, checkpoint } = this;
    if (part.type === "log") {
      this.checkpoint = part.checkpoint;
      this.head = part.checkpoint?.head ?? emptyHead;
    } else if (part.type === "chunk" && checkpoint) {
      applyChunk(state, checkpoint, part.bytes);
    } else if (part.type === "entry" && part.head.position > head.position) {
      finish(replayEntry(machines[this.kind], state, head, entryOf(part)));
      this.head = part.head;
    }
  }
}

/** A node has replaced or removed what was about to be read. Nothing is wrong, but the log must be begun again. */
class Overtaken extends Error {}

/** How often a log is begun, and how often a realm's collection of blocks is caught up with. */
const attemptsMax = 50;
/** At most a mebibyte. */
const blobsPerRead = 16;

/** Runs `read`, which calls `readParts`, until the log's writers let it finish. */
export async function despiteWriters<Result>(log: LogId, read: () => Promise<Result>): Promise<Result> {
  for (let attempt = 0; attempt < attemptsMax; attempt++) {
    try {
      return await read();
    } catch (error) {
      if (!(error instanceof Overtaken)) throw error;
    }
  }
  const problem = `${labelOf(log)} was compacted faster than it could be read, ${attemptsMax} times`;
  throw withRemedy(new OperatorError(problem), "checkpointLessOften");
}

/**
 * Hands all of a log to `take` as of one head, while nodes go on writing. Unlike a node, it writes nothing and
 * also reads the entries behind the checkpoint. It throws `Damage` at the first position that fails a node's
 * checks. Only a realm must be replayed, to learn which blocks it has.
 */
export function readParts(
  store: Store,
  log: LogId,
  take: TakePart,
  replay = log.kind === "realm" ? new Replay("realm") : undefined,
): Promise<void> {
  return new PartReader(store, log, take, replay).run();
}

class PartReader {
  private head = emptyHead;
  private checkpoint: Checkpoint | undefined;
  /** Held back until the entries before the checkpoint have been checked. */
  private checkpointDamage: Damage | undefined;

  constructor(
    private readonly store: Store,
    private readonly log: LogId,
    private readonly take: TakePart,
    private readonly replay: Replay | undefined,
  ) {}

  async run(): Promise<void> {
    const page = await this.firstPage();
    const { log, checkpoint, replay } = this;
    this.head = this.startOf(page);
    await this.give({ type: "log", log, start: this.head, checkpoint });
    if (checkpoint) await this.chunks(checkpoint);
    this.meetCheckpoint(0);
    await this.entries(page);
    if (replay && log.kind === "realm") await this.blobs(replay.state);
    await this.give({ type: "end", head: this.head, quarantine: page.quarantine });
  }

  private give(part: Part): Promise<void> | void {
    this.replay?.take(part);
    return this.take(part);
  }

  private async firstPage(): Promise<LogRead> {
    const { store, log } = this;
    const before = await store.journal.read(log, 0, 0);
    this.checkpoint = await store.journal.readCheckpoint(log);
    const page = await store.journal.read(log, before.trimmedThrough, pageBytes);
    const { trimmedThrough, checkpointPosition: position, damage } = page;
    if (damage) throw new Damage(trimmedThrough + 1, damage);
    if (trimmedThrough !== before.trimmedThrough || position !== before.checkpointPosition)
      throw new Overtaken();
    if (position !== (this.checkpoint?.head?.position ?? 0)) {
      throw new Damage(position, "the checkpoint is missing, or is not the one that the log names");
    }
    if (trimmedThrough > position) {
      throw new Damage(position + 1, `no checkpoint covers the records trimmed through ${trimmedThrough}`);
    }
    if (position > page.head.position) throw new Damage(position, "the checkpoint is past the log's head");
    return page;
  }

  private startOf({ trimmedThrough: position, entries: [next] }: LogRead): Head {
    if (position === 0) return emptyHead;
    if (position === this.checkpoint?.head.position) return this.checkpoint.head;
    if (!next) throw new Damage(position + 1, "the entry is missing");
    return {
      incarnation: next.head.incarnation - Number(beginsIncarnation(next)),
      position,
      hash: next.previous,
    };
  }

  private async chunks(checkpoint: Checkpoint): Promise<void> {
    const { store, log } = this;
    const give = (bytes: Buffer): unknown => this.give({ type: "chunk", bytes });
    try {
      if (await readCheckpoint(store, log, checkpoint, machines[log.kind].definition, give))
        throw new Overtaken();
    } catch (error) {
      if (!(error instanceof Damage)) throw error;
      this.checkpointDamage = error;
    }
  }

  /** Reads on to the head that `page` saw. */
  private async entries(page: LogRead, see?: (entry: Entry) => void): Promise<void> {
    const target = page.head;
    for (let { entries } = page; this.head.position < target.position; entries = []) {
      if (entries.length === 0) entries = (await this.nextPage()).entries;
      if (entries.length === 0) throw new Damage(this.head.position + 1, "the entry is missing");
      for (const entry of entries) {
        if (this.head.position >= target.position) break;
        const before = this.head;
        finish(checkEntry(before, entry));
        this.head = entry.head;
        this.meetCheckpoint(before.position);
        see?.(entry);
        await this.give(partOf(entry));
      }
    }
    if (!sameHead(this.head, target))
      throw new Damage(target.position, "the log's head is not its last entry's");
  }

  private async nextPage(): Promise<LogRead> {
    const page = await this.store.journal.read(this.log, this.head.position, pageBytes);
    if (page.trimmedThrough > this.head.position) throw new Overtaken();
    return page;
  }

  /** Judges the checkpoint if the step from `previous` to the present head has reached it. */
  private meetCheckpoint(previous: number): void {
    const at = this.checkpoint?.head;
    if (!at || at.position <= previous || at.position > this.head.position) return;
    if (this.checkpointDamage) throw this.checkpointDamage;
    if (!sameHead(at, this.head)) throw new Damage(at.position, "the checkpoint is of another history");
  }

  /** A block that is missing has been collected since the head, so the head moves on until none is missing. */
  private async blobs(state: State): Promise<void> {
    const copied = new Set<string>();
    for (let round = 0; round < attemptsMax; round++) {
      const live = new Set(liveBlobs(state));
      const wanted = [...live].filter((key) => !copied.has(key));
      const missing = await this.fetchBlobs(wanted, copied);
      if (missing === undefined) {
        for (const key of copied) if (!live.has(key)) await this.give({ type: "blobGone", key });
        return;
      }
      let wasStoredAgain = false;
      await this.entries(await this.nextPage(), ({ payload }) => {
        wasStoredAgain ||= payload.includes(missing);
      });
      if (!wasStoredAgain && new Set(liveBlobs(state)).has(missing)) {
        throw new Damage(this.head.position, `block ${missing} is missing`);
      }
    }
    throw new Overtaken();
  }

  /** Answers the first key that the journal lacks. */
  private async fetchBlobs(wanted: string[], copied: Set<string>): Promise<string | undefined> {
    let missing: string | undefined;
    for (let from = 0; from < wanted.length; from += blobsPerRead) {
      const keys = wanted.slice(from, from + blobsPerRead);
      const blobs = await this.store.objects.get(this.log, keys);
      for (const [index, key] of keys.entries()) {
        const bytes = blobs[index];
        if (!bytes) {
          missing ??= key;
          continue;
        }
        if (nativeBlockDigest(bytes) !== key) {
          throw new Damage(this.head.position, `block ${key} does not match its digest`);
        }
        copied.add(key);
        await this.give({ type: "blob", key, bytes });
      }
    }
    return missing;
  }
}
