import { machines } from "#authority/machines";
import { realmMachine } from "#authority/realm/machine";
import { signedPart } from "#authority/realm/records";
import { signingDigest, verifierOf } from "#authority/realm/signatures";
import { summaryOf } from "#authority/replica/flush";
import { beginsIncarnation } from "#authority/replica/incarnation";
import { checkEntry, Damage, parseRecords } from "#authority/replica/replay";
import { type Entry, emptyHead, type Head, sameHead } from "#journal/entry";
import { everyLog } from "#journal/every-log";
import { JournalUnavailable, type LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { OperatorError } from "#operator/messages";
import { finish } from "#protocol/task";
import { requestDomain } from "#protocol/transit/canonical";
import type { Segment } from "#state/segment";
import { readPage } from "#storage/archive";
import type { HistoryPage, Root, Summary } from "#storage/checkpoint";
import { stretchesOf } from "#storage/restore-points";
import { type LogReader, readLog } from "./log-reader.ts";
import { segmentsByObject } from "./objects.ts";
import { entryOf, type Part, partOf, Tally } from "./parts.ts";
import { describeDamage, labelOf } from "./problems.ts";
import { Replay } from "./replay.ts";
import { checkBlobs, checkSegment, checkTables, sameContents } from "./verify-tables.ts";

/** The memory that replaying a log from nothing may take. Past it, the checkpoint is not held against that. */
const replayedBytesMax = 256 * 1024 * 1024;

interface Checked {
  tally: Tally;
  signatures: number;
}

type Verified = Checked | { problem: string };

/** Verifies the log `only`, or every log, and tells `report` of each that fails. Counts those that pass. */
export async function verify(
  store: Store,
  only: LogId | undefined,
  report: (log: LogId, problem: string) => void,
): Promise<Checked> {
  const found = only && (await store.journal.read(only, 0, 0));
  if (only && found?.head.position === 0 && !found.quarantine) {
    throw new OperatorError(`there is no ${labelOf(only)}`);
  }
  const total = { tally: new Tally(), signatures: 0 };
  for await (const log of only ? [only] : everyLog(store.journal)) {
    const result = await verifyLog(store, log);
    if ("problem" in result) report(log, result.problem);
    else {
      total.tally.add(result.tally);
      total.signatures += result.signatures;
    }
  }
  for (const log of only ? [] : await store.unlistedLogs()) {
    const result = await verifyLog(store, log);
    report(log, "problem" in result ? result.problem : "its name was removed from the list of logs");
  }
  return total;
}

/** Throws only if the journal or the object store as a whole has stopped answering. */
export async function verifyLog(store: Store, log: LogId): Promise<Verified> {
  try {
    return await verifyOrThrow(store, log);
  } catch (error) {
    if (error instanceof Damage) return { problem: describeDamage(error) };
    if (!(error instanceof JournalUnavailable)) throw error;
    await store.ping();
    return { problem: `cannot be read: ${error.message}` };
  }
}

/** Throws the first `Damage`. Its only `problem` is a quarantine. */
export function verifyOrThrow(store: Store, log: LogId): Promise<Verified> {
  return readLog(store, log, (reader) => new Verification(reader, log).run());
}

class Verification {
  readonly #tally = new Tally();
  #signatures = 0;
  #quarantine: string | undefined;
  /** Those in the journal, until they are checked. */
  readonly #entries: Entry[] = [];
  readonly #unflushedBlobs = new Set<string>();
  #segments: Map<string, Segment[]> | undefined;
  /** While the history reaches back to position 0, the checkpoint can be held against it. */
  #fromNothing: Replay | undefined;
  #replay: Replay | undefined;

  constructor(
    private readonly reader: LogReader,
    private readonly log: LogId,
  ) {}

  async run(): Promise<Verified> {
    const { reader } = this;
    // The journal must be read first, but the history lies before it, and the first damage is the one to name.
    const later = await this.#damageIn(() => reader.parts((part) => this.#take(part), { keepsState: true }));
    const earlier = await this.#damageIn(async () => {
      await this.#checkArchive();
      await this.#checkEntries({ replays: !later });
    });
    const damage = earlier && later && later.position < earlier.position ? later : (earlier ?? later);
    if (damage) throw damage;

    const replay = await this.#replayed();
    if (this.log.kind === "realm") await checkBlobs(replay, this.#unflushedBlobs);
    if (this.#quarantine !== undefined) return { problem: `quarantined: ${this.#quarantine}` };
    return { tally: this.#tally, signatures: this.#signatures };
  }

  async #damageIn(check: () => Promise<void>): Promise<Damage | undefined> {
    try {
      await this.reader.judging(check);
      return undefined;
    } catch (error) {
      if (error instanceof Damage) return error;
      throw error;
    }
  }

  async #take(part: Part): Promise<void> {
    this.#tally.take(part);
    if (part.type === "entry") this.#entries.push(entryOf(part));
    // With no root there is no archive to check first, and the entries may be nearly all of the log.
    if (!this.reader.pointer) await this.#checkEntries({ replays: true });
    if (part.type === "blob") this.#unflushedBlobs.add(part.key);
    if (part.type === "end") this.#quarantine = part.quarantine?.reason;
    if (part.type !== "object") return;
    this.#segments ??= segmentsByObject((await this.reader.root()) as Root);
    for (const segment of this.#segments.get(part.name) ?? []) checkSegment(part.bytes, segment);
  }

  /** The archive and the journal may overlap. Both chains meet the checkpoint, so there they are the same. */
  async #checkArchive(): Promise<void> {
    for await (const entry of this.#archived()) {
      if (entry.head.position > this.reader.start.position) continue;
      this.#tally.take(partOf(entry));
      await this.#checkRecords(entry);
    }
  }

  async #checkEntries({ replays }: { replays: boolean }): Promise<void> {
    const covered = this.reader.checkpoint?.head.position ?? 0;
    for (const entry of this.#entries.splice(0)) {
      if (replays && entry.first > covered) await (await this.#replayed()).audit(entry);
      await this.#checkRecords(entry);
    }
  }

  /** All the records that the checkpoint covers must have been checked. */
  async #replayed(): Promise<Replay> {
    if (this.#replay) return this.#replay;
    const replay = await this.reader.replayFromCheckpoint();
    await this.#checkCheckpoint(replay);
    this.#fromNothing = undefined;
    this.#replay = replay;
    return replay;
  }

  async *#pages(): AsyncIterable<HistoryPage> {
    const root = await this.reader.root();
    for await (const { history } of root ? stretchesOf(this.reader.loader.storage, root) : []) yield* history;
  }

  async *#archived(): AsyncIterable<Entry> {
    const { loader, checkpoint } = this.reader;
    let head: Head | undefined;
    for await (const page of this.#pages()) {
      const entries = await readPage(loader.storage, page);
      const [oldest] = entries;
      const before = (oldest?.first ?? 0) - 1;
      // An incarnation steps over positions, so it may extend any that is lower.
      const after =
        head?.position ?? (oldest && beginsIncarnation(oldest) ? Math.min(page.after, before) : before);
      for (const entry of entries) {
        await loader.storage.run(checkEntry(head, entry));
        head = entry.head;
        yield entry;
      }
      if (after !== page.after || head?.position !== page.through)
        throw new Damage(page.after + 1, `the object ${page.object} has other entries than the root says`);
    }
    if (head && checkpoint && !sameHead(head, checkpoint.head)) {
      const position = Math.min(head.position + 1, checkpoint.head.position);
      throw new Damage(position, "the archived history does not lead to the checkpoint");
    }
  }

  async #checkRecords(entry: Entry): Promise<void> {
    const { loader, checkpoint } = this.reader;
    if (checkpoint && entry.previous === emptyHead.hash) this.#fromNothing = new Replay(loader);
    if (checkpoint && entry.first <= checkpoint.head.position) {
      // A restore's segments may have been merged away since.
      const isTooMuch = (this.#fromNothing?.state.memoryBytes ?? 0) > replayedBytesMax;
      if (isTooMuch || entry.payload.includes('"adopts":"')) this.#fromNothing = undefined;
      await this.#fromNothing?.apply(entry, true);
    }
    if (this.log.kind === "realm") this.#signatures += checkSignatures(this.log.name, entry);
  }

  async #checkCheckpoint({ state, head: { position } }: Replay): Promise<void> {
    const { loader, pointer } = this.reader;
    const root = await this.reader.root();
    if (root) await checkTables(loader, root.manifest);
    if (this.#fromNothing && !(await sameContents(loader, state, this.#fromNothing.state)))
      throw new Damage(position, "the checkpoint is not what the records before it lead to");
    if (!pointer) return;
    const summary = await summaryOf(loader, machines[this.log.kind], state);
    if (Object.entries(summary).some(([name, value]) => pointer[name as keyof Summary] !== value))
      throw new Damage(position, "the checkpoint's summary is not that of its tables");
  }
}

/** Answers how many there were. */
function checkSignatures(realm: string, entry: Entry): number {
  if (beginsIncarnation(entry)) return 0;
  let count = 0;
  for (const { position, record } of finish(parseRecords(realmMachine, entry))) {
    const signed = signedPart(record);
    if (!signed) continue;
    const isWellFormed = /^[0-9a-f]{128} [0-9a-f]{64}$/.test(`${signed.signature} ${signed.key}`);
    const digest = signingDigest(requestDomain, JSON.stringify(signed.request));
    if (!isWellFormed || !verifierOf(digest, signed.signature)(signed.key)) {
      throw new Damage(position, "the command does not match its signature");
    }
    if (signed.request.realm !== realm)
      throw new Damage(position, "the command was signed for another realm");
    count++;
  }
  return count;
}
