import { z } from "zod";
import { machines } from "#authority/machines";
import { blobs } from "#authority/realm/tables";
import { pageBytes } from "#authority/replica/environment";
import { applyChunk, readChunks, unsupportedCheckpoint } from "#authority/replica/format-1";
import { archivedAfter } from "#authority/replica/history";
import { beginsIncarnation } from "#authority/replica/incarnation";
import { checkEntry, Damage } from "#authority/replica/replay";
import { type Entry, emptyHead, type Head, sameHead } from "#journal/entry";
import type { Checkpoint, LogId, LogRead } from "#journal/journal";
import type { Store } from "#journal/store";
import { OperatorError } from "#operator/messages";
import { finish } from "#protocol/task";
import { emptyState } from "#state/manifest";
import type { Draft, State } from "#state/state";
import { type Pointer, pointerOf, type Root, readRoot } from "#storage/checkpoint";
import { ReadLease } from "#storage/collector";
import { Loader } from "#storage/loader";
import { type LogStorage, ObjectDamaged, ObjectGone } from "#storage/log-objects";
import { allObjectsOf } from "#storage/restore-points";
import { type Later, readBlobs } from "./blobs.ts";
import { commandStorage, stateOn } from "./log-storage.ts";
import { readObjects, requireListed } from "./objects.ts";
import { type Part, partOf, type TakePart } from "./parts.ts";
import { labelOf, withRemedy } from "./problems.ts";
import { Replay } from "./replay.ts";

/** A node has replaced or removed what was about to be read. Nothing is wrong, but the log must be begun again. */
class Overtaken extends Error {}

/** How often a log is begun. */
const attemptsMax = 50;

const count = z.int().nonnegative();
const rootAddress = z.tuple([z.string(), count, count, count]);

/**
 * Hands `use` a log as of one head, while nodes go on writing. If they overtake it, `use` is called again, with a
 * later one. Whatever fails a node's checks is thrown as `Damage`.
 */
export async function readLog<Result>(
  store: Store,
  log: LogId,
  use: (reader: LogReader) => Promise<Result>,
): Promise<Result> {
  for (let attempt = 0; attempt < attemptsMax; attempt++) {
    try {
      const reader = new LogReader(store, log, await firstPage(store, log), attempt > 0);
      return await reader.judging(() => use(reader)).finally(() => reader.release());
    } catch (error) {
      if (!(error instanceof Overtaken)) throw error;
    }
  }
  const problem = `${labelOf(log)} was compacted faster than it could be read, ${attemptsMax} times`;
  throw withRemedy(new OperatorError(problem), "checkpointLessOften");
}

async function firstPage({ journal }: Store, log: LogId): Promise<LogRead> {
  const before = await journal.read(log, 0, 0);
  const page = await journal.read(log, before.trimmedThrough, pageBytes);
  const { trimmedThrough, checkpointPosition: position, damage } = page;
  if (damage) throw new Damage(trimmedThrough + 1, damage);
  if (trimmedThrough !== before.trimmedThrough) throw new Overtaken();
  if (position !== (page.checkpoint?.head?.position ?? 0)) {
    throw new Damage(position, "the checkpoint is missing, or is not the one that the log names");
  }
  if (trimmedThrough > position) {
    throw new Damage(position + 1, `no checkpoint covers the records trimmed through ${trimmedThrough}`);
  }
  if (position > page.head.position) throw new Damage(position, "the checkpoint is past the log's head");
  const pointer = pointerOf(page.checkpoint);
  if (pointer && !rootAddress.safeParse(pointer.root).success)
    throw new Damage(position, "the checkpoint cannot be parsed");
  return page;
}

function startOf({ trimmedThrough: position, checkpoint, entries: [next] }: LogRead): Head {
  if (position === 0) return emptyHead;
  if (position === checkpoint?.head.position) return checkpoint.head;
  if (!next) throw new Damage(position + 1, "the entry is missing");
  return {
    incarnation: next.head.incarnation - Number(beginsIncarnation(next)),
    position,
    hash: next.previous,
  };
}

export interface Reading {
  /** The objects stay where they are, so they are only looked for. */
  leavesObjects?: boolean;
  /** `replayFromCheckpoint` will be asked for. */
  keepsState?: boolean;
}

/** Unlike a node, it also reads the entries behind the checkpoint, and it writes nothing but a lease. */
export class LogReader {
  readonly loader: Loader;
  /** The head that the journal's first entry extends. */
  readonly start: Head;
  readonly checkpoint: Checkpoint | undefined;
  /** Undefined unless the checkpoint is of format 2. */
  readonly pointer: Pointer | undefined;
  readonly #storage: LogStorage;
  readonly #page: LogRead;
  readonly #lease: ReadLease;
  readonly #unapplied: Entry[] = [];
  #replay: Replay | undefined;
  #head: Head;
  #root: Root | undefined;
  /** The state of a checkpoint of format 1. */
  #chunked: Draft | undefined;
  /** Held back until the entries before the checkpoint have been checked. */
  #checkpointDamage: Damage | undefined;

  constructor(store: Store, log: LogId, page: LogRead, leasesAtOnce: boolean) {
    this.#page = page;
    this.checkpoint = page.checkpoint;
    this.pointer = pointerOf(page.checkpoint);
    this.start = this.#head = startOf(page);
    this.#storage = commandStorage(store, log, () => this.#lease.keep());
    this.loader = new Loader(this.#storage);
    const position = this.pointer ? page.checkpointPosition : 0;
    this.#lease = new ReadLease(this.#storage, position, () => performance.now(), leasesAtOnce);
  }

  release(): Promise<void> {
    return this.#lease.release();
  }

  /** The journal's part comes first, since nodes soon trim it. The lease keeps the objects for as long as they take. */
  async parts(take: TakePart, { leavesObjects = false, keepsState = false }: Reading = {}): Promise<void> {
    const { start, checkpoint, pointer } = this;
    const { log } = this.#storage;
    // Only a realm must be replayed, to learn which blobs it has.
    const isRealm = log.kind === "realm";
    const give = async (part: Part): Promise<void> => {
      await this.#lease.keep();
      await take(part);
    };
    const giveEntry = async (entry: Entry): Promise<void> => {
      await give(partOf(entry));
      if (!isRealm || entry.first <= this.#page.checkpointPosition) return;
      this.#unapplied.push(entry);
      // In format 2 the tail is short, and must be read before any object. In format 1 it may be nearly all of the log.
      if (!pointer) await this.#replayed();
    };

    await give({ type: "log", log, start, checkpoint });
    if (checkpoint && !pointer) await this.#chunks(checkpoint, give, keepsState || isRealm);
    this.#meetCheckpoint(0);
    await this.#entries(this.#page, giveEntry);
    const blocks = isRealm ? await this.#blobs(give, giveEntry) : undefined;
    const root = await this.root();
    if (pointer && root && leavesObjects) await requireListed(this.#storage, root);
    else if (pointer && root) await readObjects(this.#storage, pointer, root, give);
    await give({ type: "end", head: this.#head, blocks, quarantine: this.#page.quarantine });
  }

  async root(): Promise<Root | undefined> {
    this.#root ??= await this.#rootOf(this.checkpoint);
    return this.#root;
  }

  /** A checkpoint of format 1 must have been read by `parts`, with `keepsState`. */
  async replayFromCheckpoint(): Promise<Replay> {
    const root = await this.root();
    const state = root ? stateOn(this.#storage, root.manifest) : this.#chunked;
    return new Replay(this.loader, state, this.checkpoint?.head);
  }

  /** Runs work that reads objects. A bad one is damage, unless it is gone because the log no longer needs it. */
  async judging<Result>(work: () => Promise<Result>): Promise<Result> {
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof ObjectDamaged)) throw error;
      const isGone = error instanceof ObjectGone;
      if (isGone && !(await this.#isStillNamed(error.object))) throw new Overtaken();
      const page = this.#root?.history.find(({ object }) => object === error.object);
      const { objects, isSealed } = this.#storage.store.installation;
      const hint = isGone && objects && isSealed ? "; a move has handed the objects over to its target" : "";
      throw new Damage(page ? page.after + 1 : this.#page.checkpointPosition, error.message + hint);
    }
  }

  /** At the head that has been read. */
  async #replayed(): Promise<Replay> {
    this.#replay ??= await this.replayFromCheckpoint();
    for (const entry of this.#unapplied.splice(0)) await this.#replay.apply(entry);
    return this.#replay;
  }

  /** Answers how many the realm has. */
  async #blobs(give: TakePart, giveEntry: (entry: Entry) => Promise<void>): Promise<number> {
    const { store, log } = this.#storage;
    const replay = await this.#replayed();
    let latest: { id: string | undefined; state: State | undefined } | undefined;
    const later: Later = {
      catchUp: async () => {
        await this.#entries(await this.#nextPage(), giveEntry);
        await this.#replayed();
      },
      flushed: async () => {
        const { checkpoint } = await store.journal.read(log, 0, 0);
        if (latest && latest.id === checkpoint?.id) return latest.state;
        const root = await this.#rootOf(checkpoint);
        latest = { id: checkpoint?.id, state: root && stateOn(this.#storage, root.manifest) };
        return latest.state;
      },
    };
    if (!(await readBlobs(replay, give, later))) throw new Overtaken();
    return replay.state.size(blobs);
  }

  async #isStillNamed(object: string): Promise<boolean> {
    const { store, log } = this.#storage;
    const { checkpoint } = await store.journal.read(log, 0, 0);
    if (pointerOf(checkpoint)?.root[0] === object) return true;
    try {
      const root = await this.#rootOf(checkpoint);
      return root ? (await allObjectsOf(this.#storage, root)).has(object) : false;
    } catch (error) {
      if (!(error instanceof ObjectDamaged)) throw error;
      return error.object === object;
    }
  }

  async #rootOf(checkpoint: Checkpoint | undefined): Promise<Root | undefined> {
    const pointer = pointerOf(checkpoint);
    if (!checkpoint || !pointer) return undefined;
    const root = await readRoot(this.#storage, pointer.root, checkpoint.head.position);
    if (root.definition === machines[this.#storage.log.kind].definition) return root;
    throw unsupportedCheckpoint(checkpoint, `${pointer.version}, ${root.definition}`);
  }

  async #chunks(checkpoint: Checkpoint, give: TakePart, keepsState: boolean): Promise<void> {
    const { store, log } = this.#storage;
    const machine = machines[log.kind];
    const state = emptyState(this.#storage.resources.cache).fork();
    const take = (bytes: Buffer): unknown => {
      if (keepsState) applyChunk(state, checkpoint, bytes);
      return give({ type: "chunk", bytes });
    };
    try {
      if (!(await readChunks(store, log, checkpoint, machine.definition, take))) throw new Overtaken();
      if (machine.convert) finish(machine.convert(state));
      this.#chunked = state;
    } catch (error) {
      if (!(error instanceof Damage)) throw error;
      this.#checkpointDamage = error;
    }
  }

  /** Reads on to the head that `page` saw. */
  async #entries(page: LogRead, take: (entry: Entry) => Promise<void>): Promise<void> {
    const target = page.head;
    for (let { entries } = page; this.#head.position < target.position; entries = []) {
      if (entries.length === 0) entries = (await this.#nextPage()).entries;
      if (entries.length === 0) throw new Damage(this.#head.position + 1, "the entry is missing");
      for (const entry of entries) {
        if (this.#head.position >= target.position) break;
        const before = this.#head;
        finish(checkEntry(before, entry));
        this.#head = entry.head;
        this.#meetCheckpoint(before.position);
        await take(entry);
      }
    }
    if (!sameHead(this.#head, target))
      throw new Damage(target.position, "the log's head is not its last entry's");
  }

  /** Entries that have been trimmed meanwhile are usually in the archive. */
  async #nextPage(): Promise<LogRead> {
    const { store, log } = this.#storage;
    const { position } = this.#head;
    const page = await store.journal.read(log, position, pageBytes);
    if (page.trimmedThrough <= position) return page;
    const root = await this.#rootOf(page.checkpoint);
    const entries = root ? await archivedAfter(this.#storage, root, position) : [];
    if (entries.length === 0) throw new Overtaken();
    return { ...page, entries };
  }

  /** Judges the checkpoint if the step from `previous` to the present head has reached it. */
  #meetCheckpoint(previous: number): void {
    const at = this.checkpoint?.head;
    if (!at || at.position <= previous || at.position > this.#head.position) return;
    if (this.#checkpointDamage) throw this.#checkpointDamage;
    if (!sameHead(at, this.#head)) throw new Damage(at.position, "the checkpoint is of another history");
  }
}
