import { LRUCache } from "lru-cache";
import type { ReadOptions } from "#client/transit/api";
import { RealmError } from "#client/transit/outcomes";
import type { DueEffect, EffectReference } from "#protocol/transit/effects";
import type { Page } from "#protocol/transit/values";
import type { WorkerContext } from "../context.ts";
import type { Membership } from "../membership.ts";
import type { Selection, Work } from "../poller.ts";
import { type Attempts, endingOf, isOvertaken, type Job } from "./attempts.ts";

const effectLimits = {
  /** Past its time limit, how long a live peer's attempt is left to it. That covers recording its result. */
  peerGraceMs: 15_000,
  peerAttemptsMax: 4096,
  /** Between looks for attempts that this worker recorded and then lost track of, as after an uncertain command. */
  ownAttemptsMs: 1000,
  /** Until an effect that this worker cannot run is offered again, perhaps to a worker that can. */
  declinedMs: 5000,
} as const;

/** Where the code for one kind's effects is found. */
export interface Jobs {
  kind: string;
  version: number;
  /** These two must answer for any effect, even one that has no job. */
  timeoutMsOf(effect: DueEffect): number;
  tagOf(effect: DueEffect): Promise<string | undefined>;
  /** Without a job, `stuck` says why there is none, or is null for a step that the code has yet to reach. */
  find(effect: DueEffect): Promise<Job | { stuck: string | null }>;
}

function referenceOf({ id, source, step }: DueEffect): EffectReference {
  return step === null ? { output: id } : { step: { pid: source.pid, step } };
}

/** Takes up the effects of one kind that are due. No attempt is made until the realm has recorded it. */
export class Executor implements Work<DueEffect> {
  readonly what: string;
  readonly tasksMax: number;
  readonly #context: WorkerContext;
  readonly #membership: Membership;
  readonly #attempts: Attempts;
  readonly #jobs: Jobs;
  readonly #peerAttemptsSeenAt = new LRUCache<string, number>({ max: effectLimits.peerAttemptsMax });
  #ownSeenAt = Number.NEGATIVE_INFINITY;
  #listsOwn = true;

  constructor(
    context: WorkerContext,
    membership: Membership,
    attempts: Attempts,
    jobs: Jobs,
    tasksMax: number,
  ) {
    this.what = `effects of ${jobs.kind}`;
    this.tasksMax = tasksMax;
    this.#context = context;
    this.#membership = membership;
    this.#attempts = attempts;
    this.#jobs = jobs;
  }

  async poll(selection: Selection, options: ReadOptions): Promise<Page<DueEffect>> {
    const { realm, runtime } = this.#context;
    if (selection.after === null) {
      this.#listsOwn = runtime.clock.now() - this.#ownSeenAt >= effectLimits.ownAttemptsMs;
      if (this.#listsOwn) this.#ownSeenAt = runtime.clock.now();
    }
    const { kind, version } = this.#jobs;
    const selector = { kinds: [kind], version, own: this.#listsOwn, ...selection };
    const [{ body }, wasInHand] = await this.#attempts.during(() =>
      realm.query("effects_at", selector, options),
    );
    return { ...body, items: body.items.filter((due) => !wasInHand(referenceOf(due))) };
  }

  idOf({ id }: DueEffect): number {
    return id;
  }

  async handle(due: DueEffect): Promise<void> {
    const context = this.#context;
    if (await this.#isWithPeer(due)) return context.rest(context.heartbeatMs);
    const { attempts, idempotent } = due;
    const latest = { effect: referenceOf(due), attempt: attempts, ageMs: due.age_ms };
    const lost = due.running_by === null ? undefined : "its worker was lost during the attempt";
    const giveUp = async (): Promise<void> => {
      const record = { tag: await this.#jobs.tagOf(due), reason: lost ?? due.error ?? "it was cancelled" };
      await this.#attempts.conclude(latest, endingOf(attempts > 0 ? "unknown" : "failed", record));
    };
    if (due.cancelled || (attempts > 0 && !idempotent)) return giveUp();

    const job = await this.#jobs.find(due);
    if ("stuck" in job) return this.#decline(due, job.stuck);
    if (attempts >= (job.retries?.tries ?? 1)) return giveUp();
    return lost ? this.#attempts.doubt(job, latest, lost) : this.#attempt(due, job);
  }

  async #attempt(due: DueEffect, job: Job): Promise<void> {
    const context = this.#context;
    const claim = await this.#attempts.claim(referenceOf(due));
    if (!claim) return;
    if (context.isStopping) return claim.giveUp();
    const attempt = due.attempts + 1;
    const recorded = await context.realm.operate({ attempt: { output: due.id, attempt } });
    if (recorded.outcome === "accepted") return claim.make(job, attempt, due.age_ms);
    claim.giveUp();
    const isStopped = ["EffectCancelled", "WrongPhase"].includes(recorded.error.code);
    if (!isStopped && !isOvertaken(recorded)) throw new RealmError(recorded.error);
  }

  async #decline({ id: output, attempts, source }: DueEffect, stuck: string | null): Promise<void> {
    const context = this.#context;
    if (stuck !== null)
      context.report(`${source.kind} ${JSON.stringify(source.key ?? source.pid)} is stuck`, stuck);
    const declined = await context.realm.operate({
      decline: { output, attempts, after_ms: effectLimits.declinedMs, stuck },
    });
    if (declined.outcome !== "accepted" && !isOvertaken(declined)) await context.rest(context.heartbeatMs);
  }

  /** Shares move while workers live, and an attempt that is still running is not yet in doubt. */
  async #isWithPeer(due: DueEffect): Promise<boolean> {
    if (due.running_by === null) return false;
    const now = this.#context.runtime.clock.now();
    const key = `${due.id}/${due.attempts}`;
    const since = this.#peerAttemptsSeenAt.get(key) ?? now;
    this.#peerAttemptsSeenAt.set(key, since);
    const isInTime = now - since < this.#jobs.timeoutMsOf(due) + effectLimits.peerGraceMs;
    return isInTime && this.#membership.hasPeer(due.running_by);
  }
}
