import type { BoardError } from "#protocol/board/errors";
import type { OperationInput } from "#protocol/transit/commands";
import type { Label, RunInfo } from "#protocol/transit/runs";
import { type Address, key as keySchema } from "#protocol/transit/values";
import { checkOptions } from "../../options.ts";
import type { RealmApi } from "../api.ts";
import { encodeLarge, encodeOrReject, encodeWrapped, ValueError } from "../json-values.ts";
import { type SendOutcome, submitKeyed } from "../keyed.ts";
import type { Operations } from "../operations.ts";
import { type CommandOutcome, failureOf, RealmError, type RealmFailure, rejection } from "../outcomes.ts";
import { type AwaitOptions, awaitMsDefault, type SendOptions } from "../process.ts";
import type { ReplyWatcher } from "../reply-watcher.ts";
import { Ledger, type Step, type StepType, splitStepId } from "./ledger.ts";
import { type RunError, resultOf, type StepResult } from "./step-results.ts";
import type { WriteOutline } from "./write-outline.ts";

/** A workflow's name with its types. What `defineWorkflow` returns is one. */
export interface WorkflowContract<Input = unknown, Result = unknown> {
  readonly name: string;
  /** Never set. It carries the types. */
  readonly types?: { input: Input; result: Result };
}

export type Labels = Readonly<Record<string, string>>;

export interface StartOptions {
  /** Runs can be listed by these. */
  labels?: Labels | undefined;
  /** The W3C header. Each step gets a span in its trace, and so do the run's children. */
  traceparent?: string | undefined;
  /** When this start was first sent, from `realm.time()`. Store it with an id that may be started days later. */
  sentAt?: number | undefined;
}

export type SignalOptions = Omit<SendOptions, "ifExists">;

export type RunResult<Result> =
  | { outcome: "completed"; value: Result }
  | { outcome: "failed"; error: RunError }
  | { outcome: "cancelled" }
  | { outcome: "waiting"; error?: RealmFailure | undefined } // No end was seen in time.
  | { outcome: "blocked"; reason: string } // It goes on once it is retried.
  | { outcome: "forgotten" }; // Not started yet, no longer kept, or not the caller's to know.

export interface RunSummary {
  workflow: string;
  id: string;
  pid: number;
  status: RunInfo["status"];
  /** Why it is stuck or blocked. */
  reason: string | undefined;
  cancelRequested: boolean;
  /** It is part of a compensation, or of a child that is not `cancellable`. A bulk cancel passes over it. */
  shielded: boolean;
  startedAt: number;
  endedAt: number | undefined;
  labels: Labels;
  traceparent: string | undefined;
  parent: { workflow: string; id: string } | undefined;
}

export interface HistoryStep {
  name: string;
  /** From 1, among the steps of this name. */
  occurrence: number;
  type: StepType;
  /** A child, a receiver or a board. */
  target: string | undefined;
  status: StepResult["status"] | "pending";
  startedAt: number;
  endedAt: number | undefined;
  /** Those that have ended. Only a `run` step makes any. */
  attempts: number;
  errors: Step["errors"];
  result: unknown;
  /** What a board step asked for, if the worker that began it recorded that. Its receipt is the `result`. */
  write: WriteOutline | undefined;
  /** Why the board turned a board step down. */
  rejection: BoardError | undefined;
  traceparent: string | undefined;
}

export function nameOf(workflow: string | WorkflowContract): string {
  return typeof workflow === "string" ? workflow : workflow.name;
}

export function labelList(labels: Labels = {}): Label[] {
  return Object.entries(labels).map(([name, value]) => ({ name, value }));
}

/** With room for its occurrence in a key. */
export const stepNameLengthMax = 200;

export function isStepName(name: unknown): name is string {
  return keySchema.safeParse(name).success && (name as string).length <= stepNameLengthMax;
}

export function encodeSignal(signal: string, value: unknown): string {
  if (isStepName(signal)) return encodeWrapped({ signal }, "value", value, "the signal");
  throw new ValueError(
    `a signal's name is 1 to ${stepNameLengthMax} characters, none of them a control character`,
  );
}

export function summaryOf(run: RunInfo): RunSummary {
  const { kind, key, pid, status, parent } = run;
  return {
    workflow: kind,
    id: key,
    pid,
    status,
    reason: run.reason ?? undefined,
    cancelRequested: run.cancel_requested,
    shielded: run.shielded,
    startedAt: run.started_at,
    endedAt: run.ended_at ?? undefined,
    labels: Object.fromEntries(run.labels.map(({ name, value }) => [name, value])),
    traceparent: run.traceparent ?? undefined,
    parent: parent ? { workflow: parent.kind, id: parent.key } : undefined,
  };
}

/** What gets a run going again. Undefined if it has ended. */
export function retryOf({ pid, status, endedAt }: RunSummary): OperationInput | undefined {
  if (endedAt !== undefined) return undefined;
  return status === "blocked"
    ? { retry: { pid } }
    : status === "suspended"
      ? { resume: { pid } }
      : { expedite: { pid } };
}

/** One run of a workflow, by its id. Commands return their outcome; `info` and `history` throw `RealmError`. */
export class WorkflowRun<Input = unknown, Result = unknown> {
  readonly workflow: string;
  readonly id: string;
  readonly #api: RealmApi;
  readonly #operations: Operations;
  readonly #replies: ReplyWatcher;

  constructor(api: RealmApi, operations: Operations, replies: ReplyWatcher, workflow: string, id: string) {
    this.#api = api;
    this.#operations = operations;
    this.#replies = replies;
    this.workflow = workflow;
    this.id = id;
  }

  get #name(): { kind: string; key: string } {
    return { kind: this.workflow, key: this.id };
  }

  get #address(): Address {
    return { named: this.#name };
  }

  /** Starting it again with the same input is accepted, and does nothing. After `uncertain`, do just that. */
  async start(input: Input, options: StartOptions = {}): Promise<SendOutcome> {
    checkOptions("start", options, ["labels", "traceparent", "sentAt"]);
    const { labels, traceparent, sentAt } = options;
    const encoded = encodeOrReject(() => encodeLarge(input, "the input"));
    if (typeof encoded !== "string") return encoded;
    const terms = {
      ...this.#name,
      value: this.#operations.carry(encoded),
      labels: labelList(labels),
      traceparent,
    };
    const final = ["DeduplicationKeyReused"] as const;
    return submitKeyed(this.#operations, (time) => ({ start: { ...terms, sent_at: time } }), {
      sentAt,
      final,
    });
  }

  /** The run keeps it until a `waitFor` of this name takes it. It starts no run. */
  async signal(name: string, value?: unknown, options: SignalOptions = {}): Promise<SendOutcome> {
    checkOptions("signal", options, ["deduplicationKey", "sentAt"]);
    const { deduplicationKey: key, sentAt } = options;
    const encoded = encodeOrReject(() => encodeSignal(name, value));
    if (typeof encoded !== "string") return encoded;
    const message = { to: this.#address, value: this.#operations.carry(encoded) };
    if (key === undefined) return this.#operations.submit({ send_existing: message });
    const sendAt = (time: number): OperationInput => ({
      send_existing: { ...message, deduplication: { key, sent_at: time } },
    });
    // A finished run takes no copy, and the key was looked up first.
    return submitKeyed(this.#operations, sendAt, {
      sentAt,
      final: ["DeduplicationKeyReused", "ProcessRetired"],
    });
  }

  /** Waits for the run to end. Many waits share a few requests. */
  async result(options: AwaitOptions = {}): Promise<RunResult<Result>> {
    checkOptions("result", options, ["timeoutMs", "hasRoom"]);
    if (!keySchema.safeParse(this.id).success) return { outcome: "forgotten" };
    const { status, error } = await this.#replies.watch(
      { run: this.#name },
      options.timeoutMs ?? awaitMsDefault,
    );
    if (status === undefined || "running" in status) {
      const reason = status?.running.failure ?? null;
      return reason === null ? { outcome: "waiting", error } : { outcome: "blocked", reason };
    }
    if (!("ended" in status)) return { outcome: "forgotten" };
    const { status: outcome, value } = status.ended;
    if (outcome === "cancelled") return { outcome };
    try {
      const held = await this.#operations.values.decode(value, "the result", options.hasRoom);
      return outcome === "failed" ? { outcome, error: held as RunError } : { outcome, value: held as Result };
    } catch (cause) {
      if (!(cause instanceof RealmError)) throw cause;
      return { outcome: "waiting", error: { code: cause.code, message: cause.message } };
    }
  }

  /** Once this is accepted, the steps that the run has get no further attempt. A repeat does nothing. */
  cancel(): Promise<CommandOutcome> {
    return this.#operations.submit({ cancel: { run: this.#address } });
  }

  /** Frees a run that is blocked or suspended, or else ends the backoff of its steps. Needs `admin`. */
  async retry(): Promise<CommandOutcome> {
    const run = await this.info();
    const operation = run && retryOf(run);
    if (operation) return this.#operations.submit(operation);
    return rejection(failureOf(run ? "ProcessRetired" : "ProcessNotFound"));
  }

  /** Undefined if no such run is kept. */
  async info(): Promise<RunSummary | undefined> {
    const { run } = (await this.#api.query("run", this.#address)).body;
    return run ? summaryOf(run) : undefined;
  }

  /** Its steps, in the order in which they began. Needs `inspect`, and throws `ProcessNotFound` if no such run is kept. */
  async history(): Promise<HistoryStep[]> {
    const run = await this.info();
    if (!run) throw new RealmError(failureOf("ProcessNotFound"));
    const ledger = new Ledger(run.pid, this.#operations.values);
    await ledger.read(this.#api);
    const steps: HistoryStep[] = [];
    for (const step of ledger.steps.values()) steps.push(await this.#describe(ledger, step));
    return steps;
  }

  /** What it was started with. Undefined until a worker has begun it. Needs and throws what `history` does. */
  async input(): Promise<Input | undefined> {
    const run = await this.info();
    if (!run) throw new RealmError(failureOf("ProcessNotFound"));
    const { entries } = (await this.#api.query("history", { pid: run.pid, from: 0 })).body;
    const first = entries.find(({ input }) => input && "start" in input.origin)?.input;
    return first ? this.#operations.values.decode<Input>(first.value, "the input") : undefined;
  }

  async #describe(ledger: Ledger, step: Step): Promise<HistoryStep> {
    const { id, note, startedAt, outcome, errors } = step;
    const result = outcome && (await resultOf(step, outcome, this.#operations.values));
    const attempts = outcome?.attempts ?? errors.at(-1)?.attempt ?? 0;
    const error = result?.status === "cancelled" ? result.cause : result;
    if (outcome && error && "message" in error)
      errors.push({ attempt: attempts, at: outcome.at, message: error.message });
    return {
      ...splitStepId(id),
      type: note.type,
      target: note.target,
      status: result?.status ?? "pending",
      startedAt,
      endedAt: outcome?.at,
      attempts,
      errors,
      result: result?.status === "completed" ? result.value : undefined,
      write: note.write,
      rejection:
        note.type === "board" && result?.status === "failed" ? (result.cause as BoardError) : undefined,
      traceparent: ledger.traceparentOf(id),
    };
  }
}
