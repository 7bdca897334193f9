import { type Manifest, type Run, withoutGaps } from "#state/manifest";
import { runsToMerge, sizeOf, withMerged } from "#state/merge-policy";
import type { Committer } from "#storage/committer";
import { ObjectDamaged, ObjectGone } from "#storage/log-objects";
import { mergeRuns } from "#storage/merge";
import type { ReplicaEvent } from "./environment.ts";

/** All runs are merged once this share of them is garbage, or in a full journal the second. */
const garbageShareMax = { usual: 1 / 2, full: 1 / 4 };
/** The largest output that may lie in a full journal's reserve, beside the runs that it replaces. */
const reserveBytesMax = 64 * 1024 * 1024;

function runWith(object: string, runs: Run[]): Run | undefined {
  return runs.find(({ segments }) => segments.some((segment) => segment.object === object));
}

/** For a manifest whose runs have all been merged. */
export function purged(manifest: Manifest, purgedAt: number): Manifest {
  return { ...manifest, tables: withoutGaps(manifest.tables), purgedAt };
}

/** Merges one log's runs. Newer ones are merged while a long merge of older ones goes on. */
export class Merger {
  readonly #committer: Committer;
  readonly #observe: (event: ReplicaEvent) => void;
  readonly #busyRuns = new Set<string>();
  readonly #underWay = new Set<Promise<void>>();
  /** Rises to call off the merges that are under way. */
  #era = 0;
  #isErasing = false;

  constructor(committer: Committer, observe: (event: ReplicaEvent) => void) {
    this.#committer = committer;
    this.#observe = observe;
  }

  get busy(): boolean {
    return this.#underWay.size > 0;
  }

  get #manifest(): Manifest {
    return this.#committer.knowledge.latest.root.manifest;
  }

  /**
   * Begins a merge if one is due, among the runs newer than `unreadable`. After a failure, the next flush tries again.
   * If a run was damaged, those above it are merged meanwhile, or each flush would add one for good.
   */
  consider(occasion: "usual" | "full" | "rest" = "usual", unreadable?: Run): void {
    if (this.#isErasing) return;
    const manifest = this.#manifest;
    const leftOut = unreadable ? new Set([...this.#busyRuns, unreadable.id]) : this.#busyRuns;
    const isFull = occasion === "full";
    const inputs = runsToMerge(
      manifest,
      leftOut,
      garbageShareMax[isFull ? "full" : "usual"],
      occasion === "rest",
    );
    if (inputs.length === 0) return;
    const liveBytes = manifest.tables.reduce((sum, { bytes }) => sum + bytes, 0);
    const merging = this.#merge(inputs, isFull && Math.min(sizeOf(inputs), liveBytes) <= reserveBytesMax)
      .then((isCommitted) => (isCommitted ? this.consider(occasion, unreadable) : undefined))
      .catch((cause) => {
        this.#observe({ kind: "compactionFailed", cause });
        const damaged = cause instanceof ObjectDamaged && runWith(cause.object, inputs);
        if (damaged) this.consider(occasion, damaged);
      })
      .finally(() => this.#underWay.delete(merging));
    this.#underWay.add(merging);
  }

  /** Resolves once some merge has ended. Call it only while `busy`. */
  progress(): Promise<void> {
    return Promise.race(this.#underWay);
  }

  async settled(): Promise<void> {
    while (this.busy) await this.progress();
  }

  /**
   * Rewrites the segments that may share an object with rows which were deleted at `position`, and then runs `sweep`
   * with no merge under way. Answers false if another node got in the way.
   */
  async erase(position: number, sweep: () => Promise<boolean>): Promise<boolean> {
    this.#isErasing = true;
    this.#era++;
    try {
      await this.settled();
      const isUnclean = ({ segments }: Run): boolean =>
        segments.some(({ isAlone, asOf }) => !isAlone && asOf < position);
      for (;;) {
        const unclean = this.#manifest.runs.find(isUnclean);
        // Until the sweep has raised the floor, another node can commit a merge that began before the deletion.
        if (!unclean) return (await sweep()) && !this.#manifest.runs.some(isUnclean);
        if (!(await this.#merge([unclean], true))) return false;
      }
    } finally {
      this.#isErasing = false;
    }
  }

  /** Merges all runs, which leaves no value that has been replaced or deleted. Answers false if it must be tried again. */
  async purge(purgedAt: number): Promise<boolean> {
    this.#era++;
    await this.settled();
    return this.#merge(this.#manifest.runs, true, purgedAt);
  }

  async #merge(inputs: Run[], mayUseReserve: boolean, purgedAt?: number): Promise<boolean> {
    const [manifest, era] = [this.#manifest, this.#era];
    for (const { id } of inputs) this.#busyRuns.add(id);
    try {
      return await this.#committer.uploading(mayUseReserve, async (upload) => {
        const output = await mergeRuns(upload, manifest, inputs, () => era === this.#era);
        if (!output) return false;
        const isCommitted = await this.#committer.commit(upload, (root) => {
          const merged = inputs.length > 0 ? withMerged(root.manifest, inputs, output) : root.manifest;
          return (
            merged && {
              root: { ...root, manifest: purgedAt === undefined ? merged : purged(merged, purgedAt) },
            }
          );
        });
        if (isCommitted) this.#observe({ kind: "merge", runs: inputs.length, bytes: upload.bytes });
        return isCommitted;
      });
    } catch (error) {
      // Another node has merged these runs, and collected them.
      if (!(error instanceof ObjectGone)) throw error;
      await this.#committer.knowledge.refresh();
      if (this.#manifest === manifest) throw error;
      return false;
    } finally {
      for (const { id } of inputs) this.#busyRuns.delete(id);
    }
  }
}
