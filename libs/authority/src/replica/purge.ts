// Erases the start of a log's history. The pages up to the erased position go. So do all the restore points, since
// their segments hold replaced rows beneath the current ones. The first point that is still wanted is merged whole,
// and each later one is replayed from the one before it.
import type { Manifest } from "#state/manifest";
import { runsToMerge, withMerged } from "#state/merge-policy";
import { table } from "#state/table";
import { readPage, writePage } from "#storage/archive";
import {
  type Archive,
  addressOf,
  type HistoryPage,
  objectsIn,
  type Place,
  type RestorePoint,
  type Root,
} from "#storage/checkpoint";
import type { Committer } from "#storage/committer";
import { rewriteEvents } from "#storage/events";
import type { Loader } from "#storage/loader";
import { ObjectDamaged, type Upload } from "#storage/log-objects";
import { mergeRuns } from "#storage/merge";
import { lastPoint, latestStretch, readPart, writePart } from "#storage/restore-points";
import type { Machine } from "../machine.ts";
import { withHistory } from "./archiving.ts";
import { storeChanges } from "./flush.ts";
import { purged } from "./merger.ts";
import type { PastReader, PastSnapshot } from "./past.ts";

const garbageShareMax = 1 / 2;

/** The manifest must have been purged, so that the points which flushes add meanwhile are clean. */
export class Purge<Rec> {
  constructor(
    private readonly committer: Committer,
    private readonly loader: Loader,
    private readonly machine: Machine<Rec>,
    private readonly reader: () => PastReader<Rec>,
    /** Where the job began, which marks what it has rebuilt. */
    private readonly began: number,
    private readonly through: number,
  ) {}

  /** Rebuilds the oldest stretch that needs it. The latest comes last. */
  step(): Promise<"more" | "done" | "overtaken"> {
    const base = this.committer.knowledge.latest.root;
    return this.committer.uploading(true, async (upload) => {
      const parts = base.archive?.parts.filter(({ through }) => through > this.through) ?? [];
      const number = parts.findIndex(({ purgedAt }) => purgedAt !== this.began);
      const revise =
        number < 0
          ? await this.#rebuildLatest(upload, base, parts)
          : await this.#rebuildPart(upload, base, parts, number);
      const isCommitted = await this.committer.commit(upload, (root) => {
        const isSame = root.job?.began === this.began && root.historyRevision === base.historyRevision;
        const changes = isSame ? revise(root) : undefined;
        return changes && { root: withHistory(root, changes), isRewrite: true };
      });
      return !isCommitted ? "overtaken" : number < 0 ? "done" : "more";
    });
  }

  async #rebuildPart(upload: Upload, base: Root, parts: Archive["parts"], number: number): Promise<Revise> {
    const part = parts[number] as Archive["parts"][number];
    const old = await readPart(upload.storage, part);
    const { from, history } = await this.#cut(upload, old.history);
    const following = (parts[number + 1] ?? base.archive?.points[0]) as Place;
    const points = history.length > 0 ? await this.#rebuild(upload, base, old.points, from) : [];
    const left = points.length > 0 ? [await writePart(upload, { points, history }, following.at)] : [];
    const rebuilt = parts.toSpliced(number, 1, ...left);
    return ({ history, archive }) => ({ history, archive: archive && { ...archive, parts: rebuilt } });
  }

  async #rebuildLatest(upload: Upload, base: Root, parts: Archive["parts"]): Promise<Revise> {
    const isClean = ({ purgedAt }: RestorePoint): boolean => purgedAt === this.began;
    const old = latestStretch(base).points;
    const unclean = old.filter((point) => !isClean(point));
    const { from } = await this.#cut(undefined, base.history);
    const firstClean = old.find(isClean)?.position ?? Number.POSITIVE_INFINITY;
    const rebuilt = from < firstClean ? await this.#rebuild(upload, base, unclean, from) : [];
    const events = await this.#eventsLeft(upload, base.archive?.events ?? []);
    // Last, since a flush may write the latest page again.
    const { history: pages } = this.committer.knowledge.latest.root;
    const { history: kept } = await this.#cut(upload, pages);
    return ({ history, archive }) => {
      if (history.at(-1)?.object !== pages.at(-1)?.object) return undefined;
      const points = [...rebuilt, ...(archive?.points.filter(isClean) ?? [])];
      const newer = archive?.events.filter((run) => run.through > base.manifest.position) ?? [];
      return {
        history: kept,
        archive: archive && { ...archive, parts, points, events: [...newer, ...events] },
      };
    };
  }

  /**
   * The pages without the entries that begin at or before the erased position, and where the last of those ends. An
   * entry cannot be divided, since it has one hash. Without an upload, only that position is wanted.
   */
  async #cut(
    upload: Upload | undefined,
    pages: HistoryPage[],
  ): Promise<{ from: number; history: HistoryPage[] }> {
    const [first, ...rest] = pages.filter(({ through }) => through > this.through);
    if (!first) return { from: this.through, history: [] };
    if (first.after >= this.through) return { from: first.after, history: [first, ...rest] };
    const entries = await readPage(this.loader.storage, first).catch((error) => {
      // Where no point needs a damaged page, it can go whole.
      if (error instanceof ObjectDamaged && !this.committer.knowledge.latest.root.archive) return [];
      throw error;
    });
    const kept = entries.filter((entry) => entry.first > this.through);
    const from = entries.at(-kept.length - 1)?.head.position ?? first.after;
    const page = upload && kept.length > 0 ? [await writePage(upload, from, kept)] : [];
    return { from, history: [...page, ...rest] };
  }

  /** Clean points in the place of `old`, none of them before `from`. */
  async #rebuild(upload: Upload, base: Root, old: RestorePoint[], from: number): Promise<RestorePoint[]> {
    if (!old[0]) return [];
    const reader = this.reader();
    const start = Math.max(from, old[0].position);
    const positions = [start, ...old.map(({ position }) => position).filter((position) => position > start)];
    const isEarlier = ({ position, purgedAt }: Place): boolean => purgedAt === this.began && position < start;
    const clean = await lastPoint(upload.storage, base, isEarlier);
    const points: RestorePoint[] = [];
    for (const position of positions) {
      const before = points.at(-1) ?? clean;
      const snapshot = await (before
        ? reader.replay(await reader.open(before), { position })
        : reader.stateAt({ position }));
      const manifest = await this.#store(upload, snapshot, before === undefined);
      const stored: Root = { definition: base.definition, manifest, history: [] };
      const root = addressOf(await upload.putPacked("root", Buffer.from(JSON.stringify(stored))));
      await upload.stored();
      const holds = objectsIn(manifest.runs);
      const last = points.at(-1);
      if (last) last.holds = last.holds.filter((name) => !holds.has(name));
      points.push({
        position,
        at: snapshot.at,
        root,
        epoch: upload.epoch,
        purgedAt: this.began,
        uploaded: (old.findLast((point) => point.position <= position) ?? old[0]).uploaded,
        holds: [...holds],
      });
    }
    return points;
  }

  async #store(upload: Upload, snapshot: PastSnapshot, mergesAll: boolean): Promise<Manifest> {
    const state = snapshot.state.fork();
    state.at = snapshot.position;
    for (const name of state.tables.keys()) if (!this.machine.past?.isVisible(name)) state.clear(table(name));
    const flushed = await storeChanges(upload, this.loader, this.machine, {
      state,
      position: snapshot.position,
    });
    const manifest = flushed.manifestOn(snapshot.manifest) as Manifest;
    await upload.stored();
    const inputs = mergesAll ? manifest.runs : runsToMerge(manifest, new Set(), garbageShareMax);
    const output = inputs.length > 0 && (await mergeRuns(upload, manifest, inputs, () => true));
    return purged(output ? (withMerged(manifest, inputs, output) as Manifest) : manifest, this.began);
  }

  /** Only the oldest run that reaches past the erased position can also begin before it. */
  async #eventsLeft(upload: Upload, runs: Archive["events"]): Promise<Archive["events"]> {
    const left = runs.filter(({ through }) => through > this.through);
    const oldest = left.splice(-1);
    return [...left, ...(await rewriteEvents(upload, this.loader, oldest, this.through))];
  }
}

type Revise = (root: Root) => Pick<Root, "history" | "archive"> | undefined;
