import type { Root } from "#storage/checkpoint";
import type { Committer } from "#storage/committer";
import type { Loader } from "#storage/loader";
import { ObjectGone, shortId } from "#storage/log-objects";
import type { Machine } from "../machine.ts";
import { ArchiveAddition } from "./archiving.ts";
import { type Environment, historyMsOf } from "./environment.ts";
import { storeChanges, storeHistory } from "./flush.ts";
import type { Follower } from "./follower.ts";
import { type ReadResult, Refused } from "./result.ts";

/** In a full journal's own store, history gives way down to about one tail, so that watchers who keep up can go on. */
const fullHistoryBytesMax = 1024 * 1024;

/** Only the replica's rounds may move its follower. */
interface Rounds {
  /** Resolves once the follower's snapshot has been moved onto the latest manifest, or could not be. */
  rebased(): Promise<unknown>;
  readHead(): Promise<ReadResult<unknown>>;
}

interface Checkpointed {
  position: number;
  /** What is still to be erased, or 0. */
  eraseThrough: number;
  /** How far the journal may usually be trimmed. */
  trimThrough: number;
}

/** Commits a follower's state as the log's checkpoint, unless the one that it builds on has been replaced. */
export class Flusher<Rec> {
  readonly #environment: Environment;
  readonly #loader: Loader;
  readonly #machine: Machine<Rec>;
  readonly #follower: Follower<Rec>;
  readonly #committer: Committer;
  readonly #rounds: Rounds;

  constructor(
    environment: Environment,
    loader: Loader,
    machine: Machine<Rec>,
    follower: Follower<Rec>,
    committer: Committer,
    rounds: Rounds,
  ) {
    this.#environment = environment;
    this.#loader = loader;
    this.#machine = machine;
    this.#follower = follower;
    this.#committer = committer;
    this.#rounds = rounds;
  }

  /**
   * Commits a checkpoint of the follower's head, unless there is one. Answers nothing if another node's flush came
   * first.
   */
  async flush(isFull: boolean): Promise<Checkpointed | undefined> {
    const { store, settings, observe } = this.#environment;
    const { checkpoints } = this.#follower;
    const caughtUpOn = this.#machine.liveBlobs && (await this.#catchUp());
    if (this.#follower.isOnOldManifest) await this.#rounds.rebased();
    const { head, snapshot, trimmedThrough } = this.#follower;
    const { position } = head;
    const known = checkpoints.latest;
    const { root: base, pointer, checkpoint } = known;
    const from = base.manifest.position;
    if (position === 0 || from !== snapshot.state.base.position || !this.#follower.mayRebase)
      return undefined;
    if (caughtUpOn && caughtUpOn.flushId !== base.flushId) return undefined;
    const erased = this.#machine.eraseThrough(snapshot.state);
    const eraseThrough = erased > trimmedThrough ? erased : 0;
    if (pointer && position === from) return { position, eraseThrough, trimThrough: 0 };

    this.#follower.notePassed(head);
    const givesWay = isFull && !store.installation.objects;
    const roomBytes = this.#follower.bytesSinceCheckpoint > fullHistoryBytesMax ? 0 : fullHistoryBytesMax;
    const historyMs = historyMsOf(this.#environment, this.#machine, snapshot.state);
    const terms = {
      checkpointBytesMin: settings.checkpointBytesMin,
      historyMs,
      historyBytesMax: settings.historyBytesMax,
      beginsAnew: erased > from || eraseThrough > 0,
    };
    const addition =
      historyMs > 0
        ? new ArchiveAddition(this.#machine, known, { ...terms, now: await store.time() })
        : undefined;
    const bytes = givesWay ? Math.min(settings.retainBytes, roomBytes) : settings.retainBytes;
    const retention = addition
      ? { records: Infinity, bytes: Infinity, eraseThrough: erased, beginsPage: addition.makesPoint }
      : { records: settings.retainRecords, bytes, eraseThrough: erased };
    const began = this.#machine.past?.termsOf(snapshot.state).job;
    const newJob = began === undefined ? undefined : { began, copies: {}, objects: [] };
    return this.#committer
      .uploading(isFull || eraseThrough > 0, async (upload) => {
        const history = await storeHistory(
          upload,
          base,
          { head, trimmedThrough },
          retention,
          addition?.note.bind(addition),
        );
        const archiveOn = history && (await addition?.store(upload, position));
        const flushed = history && (await storeChanges(upload, this.#loader, this.#machine, snapshot));
        const isCommitted =
          flushed &&
          (await this.#committer.commit(upload, (root, stored) => {
            const isSameBase =
              checkpoints.latest.checkpoint?.head.hash === checkpoint?.head.hash &&
              root.manifest.position === from &&
              root.flushId === base.flushId &&
              root.historyRevision === base.historyRevision;
            const job = root.job?.began === began ? root.job : newJob;
            const manifest = isSameBase ? flushed.manifestOn(root.manifest) : undefined;
            return (
              manifest && {
                root: {
                  ...root,
                  manifest,
                  history,
                  archive: archiveOn?.(stored),
                  job,
                  flushId: shortId(upload.storage),
                },
                advance: { head, summary: flushed.summary, takenBlobs: flushed.takenBlobs },
              }
            );
          }));
        if (!isCommitted) return this.#giveWay(from);
        observe(this.#loader.storage.log, { kind: "checkpoint", position, bytes: upload.bytes });
        // The last tail stays, for nodes that are a little behind and for appends that are in doubt.
        return { position, eraseThrough, trimThrough: Math.max(from, history[0]?.after ?? position) };
      })
      .catch((error) => {
        if (error instanceof ObjectGone) return this.#giveWay(from, error);
        throw error;
      });
  }

  /** Answers a root that was committed before the follower's head, as `takeBlobs` needs. */
  async #catchUp(): Promise<Root> {
    const { root } = this.#follower.checkpoints.latest;
    const head = await this.#rounds.readHead();
    if (head.kind === "refused") throw head.cause ?? new Refused(head.reason, head.message);
    return root;
  }

  /** A flush that did not come about is no failure if the checkpoint has changed meanwhile. */
  async #giveWay(from: number, error?: ObjectGone): Promise<undefined> {
    const { checkpoints } = this.#follower;
    await checkpoints.refresh();
    if (error && checkpoints.latest.root.manifest.position === from && !this.#follower.isOnOldManifest)
      throw error;
    return undefined;
  }
}
