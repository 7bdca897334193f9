import { machines } from "#authority/machines";
import { storeHistory } from "#authority/replica/flush";
import { Damage } from "#authority/replica/replay";
import { type Entry, type Head, sameHead } from "#journal/entry";
import type { Checkpoint, LogRead } from "#journal/journal";
import type { Store } from "#journal/store";
import { OperatorError } from "#operator/messages";
import { nothingStored, pointerOf } from "#storage/checkpoint";
import { Upload } from "#storage/log-objects";
import { writeMarker } from "#storage/markers";
import { commandStorage, firstCheckpoint } from "./log-storage.ts";
import { entryOf, type Part, type PartOf, type TakePart } from "./parts.ts";
import { labelOf } from "./problems.ts";
import { StateBuilder } from "./state-builder.ts";

/** What is sent without waiting, so that the store syncs it together. */
const batchMax = { parts: 256, bytes: 1024 * 1024 };
/** Enough to hide a bucket's latency. */
const objectsAtOnce = 4;

/** Writes logs into a store that is being filled. Given the same parts again, it adds only what is not there. */
export function loaderFor(store: Store): TakePart {
  let current: LogLoader | undefined;
  return async (part) => {
    if (part.type === "log") current = new LogLoader(store, part, await store.journal.read(part.log, 0, 0));
    else if (part.type !== "omitted") await current?.take(part);
  };
}

class LogLoader {
  /** The store's. */
  private head: Head;
  /** Until the store has the checkpoint that takes the place of one of format 1. */
  private builder: StateBuilder | undefined;
  private entries: Entry[] = [];
  private putBlobs: PartOf<"blob">[] = [];
  private objects: PartOf<"object">[] = [];
  private bytes = 0;

  constructor(
    private readonly store: Store,
    private readonly opening: PartOf<"log">,
    found: LogRead,
  ) {
    const { log, checkpoint } = opening;
    this.head = found.head;
    if (checkpoint && !pointerOf(checkpoint) && found.checkpointPosition === 0)
      this.builder = new StateBuilder(new Upload(commandStorage(store, log), 0), checkpoint);
  }

  async take(part: Part): Promise<void> {
    const { log } = this.opening;
    if (this.builder) await this.convert(this.builder, part);
    if (part.type === "object") {
      if (this.objects.push(part) >= objectsAtOnce) await this.putObjects();
    } else if (part.type === "blobGone") {
      await this.flush();
      await this.store.blobs.delete(log, [part.key]);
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

  /** The new checkpoint covers all the entries that come first and can be applied, and archives them. */
  private async convert(builder: StateBuilder, part: Part): Promise<void> {
    const { log, start } = this.opening;
    if (part.type === "chunk") return builder.takeChunk(part.bytes);
    try {
      if (part.type === "entry" && part.first > builder.replay.head.position)
        await builder.apply(entryOf(part));
      if (part.type === "entry") return;
    } catch (error) {
      // It stops its log on the nodes, as it did before. It must not keep the other logs from being restored.
      if (!(error instanceof Damage)) throw error;
    }
    const { upload, replay } = builder;
    const machine = machines[log.kind];
    const { manifest, summary } = await builder.finish();
    const { head, state } = replay;
    if (head.position > start.position) await this.flush();
    // How much to keep is for the nodes to say.
    const retention = { records: Infinity, bytes: Infinity, eraseThrough: machine.eraseThrough(state) };
    const range = { head, trimmedThrough: start.position };
    const history = await storeHistory(upload, nothingStored(machine.definition).root, range, retention);
    if (!history) throw this.failure("its entries cannot be read back");
    this.builder = undefined;
    await this.commit(await firstCheckpoint(upload, head, { manifest, history, summary }));
  }

  /** Does nothing if the log has a checkpoint. */
  private async commit(checkpoint: Checkpoint): Promise<void> {
    if (this.head.position < this.opening.start.position) await this.start(checkpoint);
    else await this.store.journal.commitCheckpoint(this.opening.log, checkpoint, undefined);
  }

  private async start(checkpoint: Checkpoint | undefined): Promise<void> {
    const { log, start } = this.opening;
    const atStart = checkpoint?.head.position === start.position ? checkpoint : undefined;
    if (!(await this.store.startLogAt(log, start, atStart))) throw this.failure("it is not empty");
    this.head = start;
  }

  private async flush(): Promise<void> {
    const { log, start, checkpoint } = this.opening;
    if (this.head.position < start.position) await this.start(pointerOf(checkpoint) && checkpoint);
    while (this.entries.length > 0) await this.appendEntries();
    await Promise.all(this.putBlobs.splice(0).map(({ key, bytes }) => this.store.blobs.put(log, key, bytes)));
    this.bytes = 0;
  }

  private async putObjects(): Promise<void> {
    const { objects } = this.store;
    const { log } = this.opening;
    const put = async ({ name, bytes }: PartOf<"object">): Promise<void> => {
      await objects.put(log, name, bytes);
      if (!(await objects.get(log, name))?.equals(bytes))
        throw this.failure(`the object ${name} reads back other than it was written`);
    };
    await Promise.all(this.objects.splice(0).map(put));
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
    await this.putObjects();
    if (checkpoint && pointerOf(checkpoint)) await this.commit(checkpoint);
    if (quarantine)
      await store.journal.quarantine(log, { ...head, position: quarantine.position }, quarantine.reason);
    const stored = await store.journal.read(log, 0, 0);
    if (!sameHead(stored.head, head) || stored.checkpointPosition < (checkpoint?.head.position ?? 0)) {
      throw this.failure("it reads back other than it was written");
    }
    await writeMarker({ store, log }, stored.checkpoint);
  }

  private failure(why: string): OperatorError {
    return new OperatorError(`${labelOf(this.opening.log)} could not be stored: ${why}`);
  }
}
