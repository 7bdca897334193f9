import pLimit from "p-limit";
import type { Head } from "#journal/entry";
import type { Checkpoint } from "#journal/journal";
import {
  addressOf,
  checkpointFor,
  epochAt,
  type Pointer,
  pointerVersion,
  type Root,
  type Stored,
  type Summary,
} from "./checkpoint.ts";
import { type LogStorage, Upload } from "./log-objects.ts";
import { agesFrom, countingUpload, holdingLost } from "./restore-points.ts";

/** What a process knows of a log's checkpoint. */
export interface Knowledge {
  readonly latest: Stored;
  /** Asks the journal. */
  refresh(): Promise<void>;
  committed(stored: Stored): void;
}

export interface Revision {
  root: Root;
  /** For a flush. Otherwise both stay as they are. */
  advance?: { head: Head; summary: Summary; takenBlobs?: readonly string[] };
  /** Its objects take the place of others of the archive, so the archive has not grown by them. */
  isRewrite?: boolean;
}

/** Other nodes seldom commit to the same log, so more lost races than this mean that one has taken it over. */
const attemptsMax = 4;
/** All of a usual flush. If it waited for one object after another, its tail would grow by as many round trips. */
const sendingBytesMax = 2 * 1024 * 1024;

/** Changes one log's checkpoint, one commit at a time, each conditional on the checkpoint that it was built on. */
export class Committer {
  readonly #inTurn = pLimit(1);
  readonly #uploads = new Set<Upload>();

  constructor(
    readonly storage: LogStorage,
    readonly knowledge: Knowledge,
  ) {}

  get isUploading(): boolean {
    return this.#uploads.size > 0;
  }

  /** Runs work that stores objects. Those that it has not committed by its end are deleted. */
  async uploading<Result>(
    mayUseReserve: boolean,
    work: (upload: Upload) => Promise<Result>,
  ): Promise<Result> {
    const upload = new Upload(this.storage, epochAt(this.knowledge.latest), mayUseReserve, sendingBytesMax);
    this.#uploads.add(upload);
    try {
      return await work(upload);
    } finally {
      this.#uploads.delete(upload);
      await upload.abandon();
    }
  }

  /** Makes `upload`'s objects part of the log. Answers false if it is too late for that, or `revise` says so. */
  async commit(upload: Upload, revise: (root: Root, base: Stored) => Revision | undefined): Promise<boolean> {
    await upload.stored();
    return this.#attempts(async (base) => {
      const { checkpoint, pointer } = base;
      const revision = upload.epoch >= (pointer?.floor ?? 0) ? revise(base.root, base) : undefined;
      const head = revision?.advance?.head ?? checkpoint?.head;
      if (!revision || !head) return "given up";
      const { advance, isRewrite } = revision;
      const root = countingUpload(holdingLost(base.root, revision.root), isRewrite ? 0 : upload.bytes);
      const summary: Summary | undefined = advance?.summary ?? pointer;
      const address = addressOf(await upload.putPacked("root", Buffer.from(JSON.stringify(root))));
      await upload.stored();
      const epoch = Math.max(epochAt(base), upload.epoch) + 1;
      const { floor = 0, mark } = pointer ?? {};
      let next: Pointer = { ...summary, version: pointerVersion, root: address, epoch, floor, mark };
      next.agesFrom = agesFrom(root);
      if (!mark) next = await this.marked(next, head, upload);
      const takeBack = upload.entrust();
      if (await this.#swap(base, head, next, root, advance?.takenBlobs)) return "done";
      takeBack();
      return "lost";
    });
  }

  /** A commit that keeps the root, and so stores no object. Answers the new checkpoint, if there is one. */
  async repoint(
    revise: (pointer: Pointer, head: Head) => Promise<Pointer | undefined>,
  ): Promise<Checkpoint | undefined> {
    let committed: Checkpoint | undefined;
    await this.#attempts(async (base) => {
      const { checkpoint, pointer, root } = base;
      const next =
        checkpoint && pointer && (await revise({ ...pointer, epoch: pointer.epoch + 1 }, checkpoint.head));
      if (!next) return "given up";
      committed = await this.#swap(base, checkpoint.head, next, root);
      return committed ? "done" : "lost";
    });
    return committed;
  }

  /** Begins a collection. The floor rises as far as it can without shutting out this node's other work. */
  async marked(pointer: Pointer, { position }: Head, finished?: Upload): Promise<Pointer> {
    const underWay = [...this.#uploads].filter((upload) => upload !== finished).map(({ epoch }) => epoch);
    const floor = Math.max(pointer.floor, Math.min(pointer.epoch, ...underWay));
    return { ...pointer, floor, mark: { at: await this.storage.store.time(), position, root: pointer.root } };
  }

  #attempts(attempt: (base: Stored) => Promise<"done" | "lost" | "given up">): Promise<boolean> {
    return this.#inTurn(async () => {
      for (let count = 0; count < attemptsMax; count++) {
        const base = this.knowledge.latest;
        const outcome = await attempt(base);
        if (outcome !== "lost") return outcome === "done";
        await this.knowledge.refresh();
        if (this.knowledge.latest.checkpoint?.id === base.checkpoint?.id) break;
      }
      return false;
    });
  }

  async #swap(
    base: Stored,
    head: Head,
    pointer: Pointer,
    root: Root,
    takenBlobs?: readonly string[],
  ): Promise<Checkpoint | undefined> {
    const { store, log } = this.storage;
    const checkpoint = checkpointFor(this.storage, head, pointer);
    const isTaken = await store.journal.commitCheckpoint(log, checkpoint, base.checkpoint?.id, takenBlobs);
    if (isTaken) this.knowledge.committed({ checkpoint, pointer, root });
    return isTaken ? checkpoint : undefined;
  }
}
