import type { Attachments, Cut, Machine, Overlay, Work } from "../state/machine.ts";
import type { Draft } from "../state/state.ts";
import type { Positioned } from "./replay.ts";
import { refusalFor, type WriteResult } from "./result.ts";

/** A request that waits on a log. */
export interface Job<Rec> {
  work: Work<Rec, unknown>;
  finish(result: WriteResult<unknown>): void;
}

export interface Decided<Rec> {
  job: Job<Rec>;
  reply: unknown;
  emitted: boolean;
  reclaims: boolean;
}

/** Jobs decided together on a private overlay: one append in the making. */
export class Candidate<Rec> implements Overlay<Rec> {
  readonly state: Draft;
  position: number;
  readonly decided: Decided<Rec>[] = [];
  readonly records: Positioned<Rec>[] = [];
  readonly texts: string[] = [];
  readonly putBlobs = new Map<string, Uint8Array>();
  readonly deleteBlobs = new Set<string>();
  reclaimBelow: number | undefined;

  readonly #machine: Machine<Rec>;
  #chars = 0;
  #reclaims = 0;

  private constructor(machine: Machine<Rec>, base: Cut) {
    this.#machine = machine;
    this.state = base.state.fork();
    this.position = base.position;
  }

  /**
   * Decides jobs from the front of `jobs` until the append is about `bytesMax`, and removes them. A job whose
   * work throws is finished here, and the rest are decided again without whatever it had emitted.
   */
  static decide<Rec>(machine: Machine<Rec>, base: Cut, jobs: Job<Rec>[], bytesMax: number): Candidate<Rec> {
    let candidate = new Candidate(machine, base);
    while (candidate.decided.length < jobs.length && candidate.#chars < bytesMax) {
      const index = candidate.decided.length;
      const job = jobs[index] as Job<Rec>;
      try {
        candidate.#add(job);
      } catch (error) {
        jobs.splice(index, 1);
        job.finish(refusalFor(error));
        candidate = new Candidate(machine, base);
      }
    }
    jobs.splice(0, candidate.decided.length);
    return candidate;
  }

  #add(job: Job<Rec>): void {
    const { position } = this;
    const reclaims = this.#reclaims;
    const reply = job.work(this);
    this.decided.push({ job, reply, emitted: this.position > position, reclaims: this.#reclaims > reclaims });
  }

  emit(record: Rec, attachments?: Attachments): void {
    const text = JSON.stringify(record);
    this.#machine.apply(this.state, record, ++this.position);
    this.records.push({ position: this.position, record });
    this.texts.push(text);
    this.#chars += text.length;
    if (attachments) this.#attach(attachments);
  }

  /** The journal removes blobs before it stores them, so a removal must cancel an earlier put of this append. */
  #attach({ putBlobs = [], deleteBlobs = [], reclaimBelow }: Attachments): void {
    for (const key of deleteBlobs) {
      this.putBlobs.delete(key);
      this.deleteBlobs.add(key);
    }
    for (const { key, bytes } of putBlobs) {
      this.putBlobs.set(key, bytes);
      this.#chars += bytes.length;
    }
    if (reclaimBelow === undefined) return;
    this.reclaimBelow = Math.max(this.reclaimBelow ?? 0, reclaimBelow);
    this.#reclaims++;
  }
}
