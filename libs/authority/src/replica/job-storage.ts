// What a job does to a log's objects, between the records of its steps. Its progress lies in the root, so any node
// can go on from there, and a second node that does the same work meanwhile only wastes it.
import { taskOf } from "#protocol/task";
import { type Manifest, planFlush, tidied, withoutGaps } from "#state/manifest";
import type { Segment } from "#state/segment";
import { type JobObjects, objectsIn, type Root } from "#storage/checkpoint";
import { collectNow, ReadLease } from "#storage/collector";
import { copyOf, copySegments, placeOf } from "#storage/copy";
import type { Loader } from "#storage/loader";
import { shortId, type Upload } from "#storage/log-objects";
import { writeChanges } from "#storage/run-writer";
import type { Machine, Snapshot } from "../machine.ts";
import type { Compactor } from "./compactor.ts";
import type { Environment } from "./environment.ts";
import type { Follower } from "./follower.ts";
import { PastReader } from "./past.ts";
import { Purge } from "./purge.ts";
import { Refused } from "./result.ts";

/** What one step of a restore copies, and so what the death of its node can waste. */
const stepBytesMax = 64 * 1024 * 1024;

/** A job, and a position at which it was ready for this work. */
export interface JobAt {
  began: number;
  position: number;
}

/** Tables of some log's state, to be made this log's. */
export interface Source extends Snapshot {
  loader: Loader;
  isWanted(table: string): boolean;
}

export class JobStorage<Rec> {
  constructor(
    private readonly environment: Environment,
    private readonly loader: Loader,
    private readonly machine: Machine<Rec>,
    private readonly follower: Follower<Rec>,
    private readonly compactor: Compactor<Rec>,
  ) {}

  /** Stores a copy of the source among the log's objects, and answers the manifest that a record may then adopt. */
  async stage(
    job: JobAt,
    source: Source,
    onProgress: (done: number, total: number) => void,
  ): Promise<Manifest> {
    const { storage } = this.loader;
    const { resources } = storage;
    const { state, position } = source;
    const lease = new ReadLease(source.loader.storage, state.base.position, this.environment.runtime.now);
    await this.compactor.flushThrough(job.position);

    const residence = { always: this.machine.resident, tableBytesMax: resources.residentTableBytesMax };
    const plan = await storage.run(taskOf(() => planFlush(state, residence, source.isWanted)));
    const runs = plan.adopted.toReversed();
    const segments = runs.flat();
    const rowsIn = (some: Segment[]): number => some.reduce((sum, { rows }) => sum + rows, 0);
    try {
      for (;;) {
        const { copies } = this.#objectsOf(job);
        const left = segments.filter((segment) => !copies[placeOf(segment)]);
        onProgress(rowsIn(segments) - rowsIn(left), rowsIn(segments));
        if (left.length === 0) break;
        await lease.keep();
        const copy = (upload: Upload): Promise<Stored> =>
          copySegments(source.loader.storage, upload, firstStep(left)).then((more) => ({
            copies: more,
            objects: Object.values(more).map(([object]) => object),
          }));
        await resources.copySteps(() => this.#store(job, copy));
      }
    } finally {
      await lease.release();
    }

    const { copies } = this.#objectsOf(job);
    const copied = runs.map((run) => ({
      id: shortId(storage),
      segments: run.map((each) => copyOf(each, copies)),
    }));
    if (plan.changed.size > 0) {
      await this.#store(job, async (upload) => {
        const changes = await writeChanges(upload, plan, position);
        copied.unshift(changes);
        return { copies: {}, objects: [...objectsIn([changes])] };
      });
    }
    return tidied({ position, tables: withoutGaps(plan.tables), runs: copied });
  }

  /** Leaves nothing in the journal or the objects that was replaced or deleted by the position `through`. */
  async erase(job: JobAt, through: number): Promise<void> {
    const { store, log } = this.loader.storage;
    const { committer, merger } = this.compactor;
    const { checkpoints } = this.follower;
    await this.compactor.flushThrough(job.position);
    this.#objectsOf(job);
    if (checkpoints.latest.root.manifest.purgedAt !== job.began && !(await merger.purge(job.began)))
      throw overtaken();
    const reader = (): PastReader<Rec> => {
      const { position } = checkpoints.latest.root.manifest;
      return new PastReader(
        this.loader,
        this.environment.runtime,
        this.machine,
        checkpoints,
        position,
        () => {},
      );
    };
    const purge = new Purge(committer, this.loader, this.machine, reader, job.began, through);
    for (let step = await purge.step(); step !== "done"; step = await purge.step())
      if (step === "overtaken") throw overtaken();
    await store.journal.trim(log, checkpoints.latest.root.manifest.position);
    if (!(await collectNow(committer))) throw overtaken();
  }

  #objectsOf({ began }: JobAt, { job }: Root = this.follower.checkpoints.latest.root): JobObjects {
    if (job?.began !== began) throw overtaken();
    return job;
  }

  #store(job: JobAt, work: (upload: Upload) => Promise<Stored>): Promise<void> {
    const { committer } = this.compactor;
    return committer.uploading(false, async (upload) => {
      const more = await work(upload);
      const isCommitted = await committer.commit(upload, (root) => {
        const { began, copies, objects } = this.#objectsOf(job, root);
        const all = [...new Set([...objects, ...more.objects])];
        return { root: { ...root, job: { began, copies: { ...more.copies, ...copies }, objects: all } } };
      });
      if (!isCommitted) throw overtaken();
    });
  }
}

type Stored = Omit<JobObjects, "began">;

function overtaken(): Refused {
  return new Refused("conflict", "the log's checkpoint changed while its job worked on it");
}

function firstStep(segments: Segment[]): Segment[] {
  let bytes = 0;
  return segments.filter(({ length }) => {
    bytes += length;
    return bytes - length < stepBytesMax;
  });
}
