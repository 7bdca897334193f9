import { checkOptions } from "../../options.ts";
import type { SendOutcome } from "../keyed.ts";
import { malformedRequest } from "../outcomes.ts";
import type { AwaitOptions, CallOutcome, Process } from "../process.ts";
import type { Labels } from "./run.ts";

export interface ScheduleTerms<Input = unknown> {
  /** Five fields, or six with the seconds first. */
  cron: string;
  /** An IANA name, such as `Europe/Paris`. UTC by default. */
  timeZone?: string | undefined;
  input: Input;
  labels?: Labels | undefined;
}

export interface ScheduleState<Input = unknown> extends ScheduleTerms<Input> {
  /** Null if the pattern has no later time. */
  nextAt: number | null;
  /** The id of the latest run that it started. */
  lastRun?: string | undefined;
}

export type ScheduleMessage<Input = unknown> =
  { set: ScheduleTerms<Input> } | { remove: true } | { due: number };
export type ScheduleReply = { nextAt: number | null } | { problem: string } | undefined;

/** A schedule is a process of this kind, which the workflow's workers run. */
export function scheduleKindOf(workflow: string): string {
  return `${workflow}/schedules`;
}

/** Starts a workflow at the times of a cron pattern. */
export class Schedule<Input = unknown> {
  readonly #process: Process<ScheduleState<Input>, ScheduleMessage<Input>, ScheduleReply>;

  constructor(process: Process<ScheduleState<Input>, ScheduleMessage<Input>, ScheduleReply>) {
    this.#process = process;
  }

  /** Makes the schedule, or replaces its terms. A worker judges them, so this waits for one, as a `call` does. */
  async set(
    terms: ScheduleTerms<Input>,
    options?: AwaitOptions,
  ): Promise<CallOutcome<{ nextAt: number | null }>> {
    checkOptions("schedule", terms, ["cron", "timeZone", "input", "labels"]);
    const called = await this.#process.call({ set: terms }, options);
    if (called.outcome !== "replied") return called;
    const { reply = { nextAt: null } } = called;
    return "problem" in reply ? malformedRequest(reply.problem) : { outcome: "replied", reply };
  }

  /** The runs that it has started go on. */
  remove(): Promise<SendOutcome> {
    return this.#process.send({ remove: true });
  }

  /** Undefined if there is no such schedule. Needs `inspect`. */
  get(): Promise<ScheduleState<Input> | undefined> {
    return this.#process.state();
  }
}
