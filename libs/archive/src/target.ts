import { type Entry, type Head, sameHead } from "#journal/entry";
import { everyLog } from "#journal/every-log";
import { type Marker, newMarker, requireServing } from "#journal/marker";
import { describeJournal, type JournalSettings, openBackend } from "#journal/open";
import type { Backend, Store } from "#journal/store";
import { OperatorError } from "#operator/messages";
import { entryOf, type Part, type PartOf, type TakePart } from "./parts.ts";
import { labelOf } from "./problems.ts";

export function isUnfinished({ status }: Marker): boolean {
  return status === "creating" || status === "restoring";
}

/** A store that a restore or a move fills. No node serves from it between `claim` and the end of `fill`. */
export class Target {
  private constructor(
    readonly backend: Backend,
    readonly found: Marker | undefined,
    private readonly settings: JournalSettings,
  ) {}

  static async use<Result>(
    settings: JournalSettings,
    use: (target: Target) => Promise<Result>,
  ): Promise<Result> {
    const { backend, marker } = await openBackend(settings);
    try {
      return await use(new Target(backend, marker, settings));
    } finally {
      await backend.close();
    }
  }

  /** Takes a store that has no log, or goes on with one that was being filled from the same origin. */
  async claim(terms: Pick<Marker, "origin" | "restored">, newId: string | undefined): Promise<Marker> {
    const { backend, found } = this;
    if (!found) {
      const marker = newMarker("restoring");
      await backend.install({ ...marker, id: newId ?? marker.id, ...terms });
    } else if (found.origin === terms.origin && isUnfinished(found)) {
      await backend.install({ ...found, status: "restoring" });
      // The last run may have been stopped while it was opening the store, bucket by bucket.
      await backend.changeMarker({ ...found, status: "open" }, { ...found, status: "restoring" });
    } else {
      await this.takeOver(found, { ...found, status: "restoring", ...terms });
    }
    const marker = await backend.readMarker();
    if (marker?.status === "restoring" && marker.origin === terms.origin) return marker;
    throw this.refusal("another command has taken it");
  }

  /** Opens the store once `load` has ended. */
  async fill(marker: Marker, load: (take: TakePart) => Promise<void>): Promise<void> {
    await load(loaderFor(this.backend.open(marker)));
    if (await this.backend.changeMarker(marker, { ...marker, status: "open" })) return;
    throw this.refusal("its marker changed meanwhile");
  }

  refusal(why: string): OperatorError {
    return new OperatorError(`cannot fill ${describeJournal(this.settings.journal)}: ${why}`);
  }

  /** A node may write the first log between the look and the change, so there is a second look. */
  private async takeOver(found: Marker, claimed: Marker): Promise<void> {
    if (found.status === "restoring") {
      throw this.refusal("it holds part of another restore or move: finish that, or empty the store");
    }
    try {
      requireServing(found, this.settings.installation);
    } catch (error) {
      throw this.refusal((error as Error).message);
    }
    await this.requireNoLog(found);
    if (!(await this.backend.changeMarker(found, claimed))) return;
    await this.requireNoLog(claimed).catch(async (error) => {
      await this.backend.changeMarker(claimed, found);
      throw error;
    });
  }

  private async requireNoLog(marker: Marker): Promise<void> {
    for await (const log of everyLog(this.backend.open(marker).journal)) {
      throw this.refusal(`it is in use, by ${labelOf(log)} for one; choose an empty store`);
    }
  }
}

/** What is sent without waiting, so that the store syncs it together. */
const batchMax = { parts: 256, bytes: 1024 * 1024 };

/** Writes logs into a store that is being filled. Given the same parts again, it adds only what is not there. */
function loaderFor(store: Store): TakePart {
  let current: LogLoader | undefined;
  return async (part) => {
    if (part.type === "log")
      current = new LogLoader(store, part, (await store.journal.read(part.log, 0, 0)).head);
    else if (part.type !== "omitted") await current?.take(part);
  };
}

class LogLoader {
  private chunkCount = 0;
  private entries: Entry[] = [];
  private putBlobs: PartOf<"blob">[] = [];
  private bytes = 0;

  constructor(
    private readonly store: Store,
    private readonly opening: PartOf<"log">,
    /** The store's. */
    private head: Head,
  ) {}

  async take(part: Part): Promise<void> {
    const { log, checkpoint } = this.opening;
    if (part.type === "chunk" && checkpoint) {
      await this.store.objects.put(log, chunkName(checkpoint, this.chunkCount++), part.bytes);
    } else if (part.type === "blobGone") {
      await this.flush();
      await this.store.objects.delete(log, [part.key]);
    } else if (part.type === "end") {
      await this.finish(part);
    } else if (part.type === "blob" || (part.type === "entry" && part.head.position > this.head.position)) {
      if (part.type === "blob") this.putBlobs.push(part);
      else this.entries.push(entryOf(part));
      this.bytes += part.bytes.length;
      const count = this.entries.length + this.putBlobs.length;
      if (count >= batchMax.parts || this.bytes >= batchMax.bytes) await this.flush();
    }
  }

  private async flush(): Promise<void> {
    const { log, start, checkpoint } = this.opening;
    if (this.head.position < start.position) {
      const atStart = checkpoint?.head.position === start.position ? checkpoint : undefined;
      if (!(await this.store.startLogAt(log, start, atStart))) throw this.failure("it is not empty");
      this.head = start;
    }
    while (this.entries.length > 0) await this.appendEntries();
    await Promise.all(
      this.putBlobs.splice(0).map(({ key, bytes }) => this.store.objects.put(log, key, bytes)),
    );
    this.bytes = 0;
  }

  /** An append that overtakes the one before it is a conflict, and stays for the next call. */
  private async appendEntries(): Promise<void> {
    const outcomes = await Promise.all(
      this.entries.map((entry, index) =>
        this.store.journal.append(this.opening.log, this.entries[index - 1]?.head ?? this.head, entry, {
          writer: "restore",
        }),
      ),
    );
    for (const [index, outcome] of outcomes.entries()) {
      if (outcome.kind === "conflict" && index > 0) return;
      if (outcome.kind !== "accepted")
        throw this.failure("cause" in outcome ? outcome.cause.message : outcome.kind);
      this.head = (this.entries.shift() as Entry).head;
    }
  }

  private async finish({ head, quarantine }: PartOf<"end">): Promise<void> {
    const { store } = this;
    const { log, checkpoint } = this.opening;
    await this.flush();
    if (checkpoint) await store.journal.commitCheckpoint(log, checkpoint);
    if (quarantine)
      await store.journal.quarantine(log, { ...head, position: quarantine.position }, quarantine.reason);
    const stored = await store.journal.read(log, 0, 0);
    if (!sameHead(stored.head, head) || stored.checkpointPosition !== (checkpoint?.head.position ?? 0)) {
      throw this.failure("it reads back other than it was written");
    }
  }

  private failure(why: string): OperatorError {
    return new OperatorError(`${labelOf(this.opening.log)} could not be stored: ${why}`);
  }
}
