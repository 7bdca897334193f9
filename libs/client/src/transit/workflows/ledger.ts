import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import type { Origin, ProcessInfo } from "#protocol/transit/processes";
import type { HistoryEntry, StepRecord } from "#protocol/transit/runs";
import { untag, type Variant } from "#protocol/transit/values";
import type { RealmApi } from "../api.ts";
import { decodeValue, ValueError } from "../json-values.ts";
import type { LargeValues } from "../large-values.ts";
import type { WriteOutline } from "./write-outline.ts";

export type StepType = "run" | "sleep" | "wait" | "child" | "start" | "board" | "send" | "now" | "random";

/** What the history holds of a step's beginning, as JSON. Histories outlive builds, so a field never changes meaning. */
export interface StepNote {
  type: StepType;
  /** What the step acts on. The code must ask for the same again. */
  target?: string | undefined;
  /** The same, for a hash of a board write whose name was derived, and so could be another write's. */
  check?: string | undefined;
  /** Of a board write, for those who read the history. Replay does not compare it. */
  write?: WriteOutline | undefined;
  /** When a sleep ends, or a wait times out. */
  due?: number | undefined;
  /** Of `now` and `random`. */
  value?: number | undefined;
  /** The `order` of the outcome that the code was acting on when it asked for this step. */
  after?: number | undefined;
  shielded?: true | undefined;
  /** It was asked for ahead of recorded steps, as after a deploy. This many outcomes had come by then. */
  added?: number | undefined;
  /** It was begun before steps that the code had asked for earlier. */
  overtook?: true | undefined;
  /** It was never begun, because the run had been cancelled. */
  cancelled?: true | undefined;
}

export interface StepOutcome {
  /** Its place among the run's outcomes, which is the order in which the code gets them. */
  order: number;
  at: number;
  status: Variant<Origin, "step">["status"] | "timedOut";
  attempts: number;
  /** In hex, and perhaps a reference. */
  value: string;
}

export interface Step {
  /** `name#occurrence` */
  id: string;
  /** How many steps began before it. */
  index: number;
  note: StepNote;
  startedAt: number;
  /** The run was cancelled while it was pending, or before it began. */
  wasCancelled: boolean;
  errors: { attempt: number; at: number; message: string }[];
  outcome?: StepOutcome;
}

export function splitStepId(id: string): { name: string; occurrence: number } {
  const mark = id.lastIndexOf("#");
  return { name: id.slice(0, mark), occurrence: Number(id.slice(mark + 1)) };
}

function nameOf({ id }: Step): string {
  return splitStepId(id).name;
}

/** These have no result to wait for. */
const endingAtOnce = new Set<StepType>(["start", "send", "now", "random"]);

/**
 * A run's steps and their outcomes, as they follow from its history alone. The workflow's code has no say in it, so a
 * worker that has kept it, one that replays and a reader of the history all agree on which signal met which wait.
 */
export class Ledger {
  readonly pid: number;
  readonly steps = new Map<string, Step>();
  start: { value: string; traceparent: string | null } | undefined;
  /** The steps that have an outcome, in the order of those. */
  readonly ended: Step[] = [];
  /** How many steps had ended when the run was cancelled. */
  cancelledAfter: number | undefined;
  /** No sleep or wait is due before this. */
  nextDue: number | undefined;
  onOutcome: (step: Step) => void = () => {};
  readonly #values: LargeValues;
  readonly #pending = new Set<Step>();
  /** By name, oldest first: signals that no wait has taken, and waits that have no signal. */
  readonly #signals = new Map<string, string[]>();
  readonly #waits = new Map<string, Set<Step>>();

  constructor(pid: number, values: LargeValues) {
    this.pid = pid;
    this.#values = values;
  }

  get isCancelled(): boolean {
    return this.cancelledAfter !== undefined;
  }

  /** Reads the whole history. Answers the process as it was at the end of that. */
  async read(api: Pick<RealmApi, "query">): Promise<ProcessInfo> {
    for (let from = 0; ; ) {
      const { process, length, entries } = (await api.query("history", { pid: this.pid, from })).body;
      for (const entry of entries) await this.#apply(entry);
      from += entries.length;
      if (from >= length) return process;
    }
  }

  async #apply({ at, input, begun, error }: HistoryEntry): Promise<void> {
    if (input) await this.take(at, input);
    for (const record of begun) this.begin(at, record);
    if (error)
      this.steps.get(error.step)?.errors.push({ attempt: error.attempt, at, message: error.message });
  }

  async take(at: number, { origin, value }: { origin: Origin; value: string }): Promise<void> {
    const { tag, body } = untag(origin);
    if (tag === "start") this.start = { value, traceparent: body.traceparent };
    else if (tag === "cancel") this.#cancel(at);
    else if (tag === "step") this.#end(this.steps.get(body.step), at, body.status, value, body.attempts);
    else if (tag === "timer" && body.principal === null) this.#ring(at, decodeValue<number>(value));
    else if (tag === "external" || tag === "process" || tag === "timer") await this.#takeSignal(at, value);
  }

  begin(at: number, record: StepRecord): void {
    const note: StepNote = JSON.parse(record.note);
    const step: Step = {
      id: record.step,
      index: this.steps.size,
      note,
      startedAt: at,
      wasCancelled: note.cancelled === true,
      errors: [],
    };
    this.steps.set(step.id, step);
    this.#pending.add(step);
    const signal =
      note.type === "wait" && !note.cancelled ? this.#signals.get(nameOf(step))?.shift() : undefined;
    if (note.cancelled) this.#end(step, at, "cancelled");
    else if (signal !== undefined || endingAtOnce.has(note.type)) this.#end(step, at, "ok", signal);
    else this.#await(step);
  }

  #await(step: Step): void {
    const { type, due } = step.note;
    if (type === "wait")
      this.#waits.set(nameOf(step), (this.#waits.get(nameOf(step)) ?? new Set()).add(step));
    if (due !== undefined) this.nextDue = Math.min(this.nextDue ?? due, due);
  }

  /** A step's span in the run's trace. */
  traceparentOf(step: string): string | undefined {
    const ofRun = this.start?.traceparent;
    if (!ofRun) return undefined;
    const [version, trace, , flags] = ofRun.split("-");
    const span = bytesToHex(sha256(utf8ToBytes(`${this.pid}/${step}`)).subarray(0, 8));
    return [version, trace, span, flags].join("-");
  }

  /** A message that is no signal is passed over, so that no sender can block the run. */
  async #takeSignal(at: number, value: string): Promise<void> {
    const message = await this.#values
      .decode<{ signal?: unknown } | null>(value, "a signal")
      .catch((error) => {
        if (!(error instanceof ValueError)) throw error;
      });
    const name = message?.signal;
    if (typeof name !== "string") return;
    const [wait] = this.#waits.get(name) ?? [];
    if (wait) return this.#end(wait, at, "ok", value);
    const kept = this.#signals.get(name) ?? [];
    kept.push(value);
    this.#signals.set(name, kept);
  }

  /**
   * One timer serves all of a run's sleeps, so there can be any number of them. `now` is the time that it was set to.
   * `at` can be much later, and signals that came in time may be behind it in the inbox.
   */
  #ring(at: number, now: number): void {
    if (this.nextDue === undefined || this.nextDue > now) return;
    const dueOf = ({ note }: Step): number => note.due as number;
    const timed = [...this.#pending]
      .filter(({ note }) => note.due !== undefined)
      .sort((a, b) => dueOf(a) - dueOf(b));
    this.nextDue = timed.find((step) => dueOf(step) > now)?.note.due;
    for (const step of timed)
      if (dueOf(step) <= now) this.#end(step, at, step.note.type === "wait" ? "timedOut" : "ok");
  }

  /** Effects and children end when the realm says how. A board write cannot be taken back. */
  #cancel(at: number): void {
    this.cancelledAfter ??= this.ended.length;
    for (const step of [...this.#pending]) {
      const { type, shielded } = step.note;
      step.wasCancelled = !shielded && type !== "board";
      if (type === "sleep" || type === "wait") this.#end(step, at, "cancelled");
    }
  }

  #end(step: Step | undefined, at: number, status: StepOutcome["status"], value = "", attempts = 0): void {
    if (!step || !this.#pending.delete(step)) return;
    if (step.note.type === "wait") this.#waits.get(nameOf(step))?.delete(step);
    step.outcome = { order: this.ended.push(step) - 1, at, status, attempts, value };
    this.onOutcome(step);
  }
}
