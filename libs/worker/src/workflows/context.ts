import { createHash } from "node:crypto";
import type { Schema } from "#client/board/schema/define";
import type { WriteOutcome } from "#client/board/writer";
import { checkOptions } from "#client/options";
import { encodeLarge } from "#client/transit/json-values";
import { addressOf, deadlineOf, type KindContract } from "#client/transit/process";
import {
  encodeSignal,
  type Labels,
  labelList,
  nameOf,
  type WorkflowContract,
} from "#client/transit/workflows/run";
import type { StepResult } from "#client/transit/workflows/step-results";
import { outlineOf } from "#client/transit/workflows/write-outline";
import type { BoardError } from "#protocol/board/errors";
import type { Row } from "#protocol/board/rows";
import { malformed } from "#protocol/transit/canonical";
import { delayMsMax } from "#protocol/transit/effects";
import { type StepAction, stepAction } from "#protocol/transit/runs";
import { BoardWrites, type TypedBoardWrites } from "../board-writes.ts";
import { checkWhole } from "../checks.ts";
import type { Job } from "../effects/attempts.ts";
import { attemptMsDefault, type EffectAttempt } from "../effects/effect.ts";
import { flowLimitOf, type Limit } from "../effects/limit.ts";
import { type RetryOptions, retriesOf } from "../effects/retries.ts";
import { errorOf } from "./errors.ts";
import type { Execution, Request } from "./execution.ts";
import type { StepWork } from "./step-work.ts";

export interface CancelOptions {
  /** False lets it run to its end though the run is cancelled, as a compensation should. */
  cancellable?: boolean | undefined;
}

export interface StepOptions extends CancelOptions {
  /** Says that running it again with the same `idempotencyKey` does no harm. Only then is it repeated. */
  idempotent?: boolean | undefined;
  retry?: RetryOptions | undefined;
  /** For one attempt. 30 seconds by default. */
  timeoutMs?: number | undefined;
  /** Takes the place of the workflow's. */
  limit?: Limit | undefined;
}

export interface ChildOptions extends CancelOptions {
  /** By default one that no other run has. */
  id?: string | undefined;
  labels?: Labels | undefined;
  /** The step's name. By default it is the child's workflow's. */
  step?: string | undefined;
}

export interface BoardStepOptions extends CancelOptions {
  /** Names the writes, in place of a name from what they write. */
  step?: string | undefined;
}

/** What a board made of a step. It is never uncertain: the step waits until the answer is known. */
export type BoardStepOutcome = Exclude<WriteOutcome, { outcome: "uncertain" }>;

/** What a run's steps need of the worker that has it. */
export interface RunHost {
  realm: string;
  source: EffectAttempt["source"] & { key: string };
  limit: Limit | undefined;
  random(): number;
  deliver(step: string, ...result: Parameters<NonNullable<Job["deliver"]>>): Promise<boolean>;
}

/** A workflow's way to do anything that has consequences, takes time, or could come out differently twice. */
export class WorkflowContext {
  /** The run's. */
  readonly id: string;
  /** The name of the run's workflow. */
  readonly workflow: string;
  readonly #execution: Execution;
  readonly #host: RunHost;

  constructor(execution: Execution, host: RunHost) {
    this.id = host.source.key;
    this.workflow = host.source.kind;
    this.#execution = execution;
    this.#host = host;
  }

  /** Runs `work` as an effect, and records its result. Throws `StepFailed`, `StepUnknown` or `Cancelled`. */
  run<Value>(name: string, work: StepWork<Value>, options: StepOptions = {}): Promise<Value> {
    return this.#step(name, () => {
      if (typeof work !== "function") throw new TypeError("run takes a step's name, and then a function");
      const { realm, source, deliver } = this.#host;
      checkOptions(`step ${name}`, options, ["idempotent", "retry", "timeoutMs", "limit", "cancellable"]);
      const { idempotent = false, retry, timeoutMs = attemptMsDefault, limit = this.#host.limit } = options;
      if (retry && !idempotent)
        throw new TypeError(`step ${name} has a retry policy, and so must be idempotent`);
      checkWhole(`timeoutMs of step ${name}`, timeoutMs);
      const retries = idempotent ? retriesOf(`step ${name}`, retry) : undefined;
      const shielded = shieldOf(options);
      const effect = {
        idempotent,
        attempt: false,
        timeout_ms: timeoutMs,
        shielded: shielded === true,
        limit: limit ? flowLimitOf(limit) : null,
      };
      const jobFor = (step: string): Job => ({
        what: `step ${step} of ${source.kind} ${JSON.stringify(source.key)}`,
        tag: undefined,
        retries,
        timeoutMs,
        run: (attempt) =>
          work({
            idempotencyKey: `${realm}/${source.pid}/${encodeURIComponent(step)}`,
            source,
            traceparent: this.#execution.ledger.traceparentOf(step),
            ...attempt,
          }),
        deliver: (attempt, ending) => deliver(step, attempt, ending),
      });
      return { note: { type: "run", shielded }, action: { effect }, jobFor };
    });
  }

  /** Waits for some milliseconds, or until `{ at }` in epoch milliseconds. It holds nothing of a worker's. */
  sleep(when: number | { at: number }): Promise<void>;
  sleep(name: string, when: number | { at: number }): Promise<void>;
  sleep(first: string | number | { at: number }, second?: number | { at: number }): Promise<void> {
    const [name, when] = typeof first === "string" ? [first, second] : ["sleep", first];
    return this.#step(name, () => ({ note: { type: "sleep", due: this.#dueOf(when) } }));
  }

  /** The oldest signal of this name that no wait has taken. Undefined if `timeoutMs` passes first. */
  waitFor<Value = unknown>(name: string): Promise<Value>;
  waitFor<Value = unknown>(
    name: string,
    options: { timeoutMs?: number | undefined },
  ): Promise<Value | undefined>;
  waitFor(name: string, options: { timeoutMs?: number | undefined } = {}): Promise<unknown> {
    return this.#step(name, () => {
      checkOptions("waitFor", options, ["timeoutMs"]);
      const { timeoutMs } = options;
      return { note: { type: "wait", due: timeoutMs === undefined ? undefined : this.#dueOf(timeoutMs) } };
    });
  }

  /** Runs another workflow, and returns its result. It is cancelled if this run is, or ends first. */
  child<Input, Result>(
    workflow: string | WorkflowContract<Input, Result>,
    input: NoInfer<Input>,
    options: ChildOptions = {},
  ): Promise<Result> {
    return this.#step(options.step ?? nameOf(workflow), (step) =>
      this.#childOf(step, workflow, input, options, false),
    );
  }

  /** Starts a run that is left to itself, unless one with its id is kept. Returns that id. */
  start<Input>(
    workflow: string | WorkflowContract<Input>,
    input: NoInfer<Input>,
    options: ChildOptions = {},
  ): Promise<string> {
    const name = options.step ?? nameOf(workflow);
    const id = options.id ?? this.#childId(this.#execution.nextIdOf(name));
    return this.#step(
      name,
      (step) => this.#childOf(step, workflow, input, options, true),
      () => id,
    );
  }

  /** Sends a process a message, once. */
  send<Message>(
    kind: string | KindContract<unknown, Message>,
    key: string,
    message: NoInfer<Message>,
    options: CancelOptions = {},
  ): Promise<void> {
    const name = typeof kind === "string" ? kind : kind.name;
    return this.#step(`send ${name}`, () =>
      sending(name, key, encodeLarge(message, "the message"), false, options),
    );
  }

  /** Signals another run, once. If that has ended or has not been started, the signal is dropped. */
  signal(
    workflow: string | WorkflowContract,
    id: string,
    name: string,
    value?: unknown,
    options: CancelOptions = {},
  ): Promise<void> {
    return this.#step(`signal ${nameOf(workflow)}`, () =>
      sending(nameOf(workflow), id, encodeSignal(name, value), true, options),
    );
  }

  /** Each write is a step that a bridge applies once. `schema` only gives types, so that a migration alters no step. */
  board<S extends Schema>(
    board: string,
    options: BoardStepOptions & { schema: S },
  ): TypedBoardWrites<S, Promise<BoardStepOutcome>>;
  board<Item extends { id: string } = Row>(
    board: string,
    options?: BoardStepOptions,
  ): BoardWrites<Item, Promise<BoardStepOutcome>>;
  board(board: string, options: BoardStepOptions & { schema?: Schema } = {}): unknown {
    checkOptions("board", options, ["step", "cancellable", "schema"]);
    return new BoardWrites((what, mutation, procedure, input) => {
      const check = options.step
        ? undefined
        : createHash("sha256").update(mutation).digest("hex").slice(0, 12);
      const request = (): Request => ({
        note: {
          type: "board",
          target: board,
          check,
          write: outlineOf(procedure, input),
          shielded: shieldOf(options),
        },
        action: checked({ board: { board, mutation } }, { board: { board, mutation: "" } }),
      });
      return this.#step(options.step ?? `${board}/${what}`, request, (result, step) =>
        result.status === "failed"
          ? { outcome: "rejected", error: result.cause as BoardError }
          : { outcome: "accepted", value: valueIn(result, step) },
      );
    });
  }

  /** The cluster's time in epoch milliseconds, as it was when the run first got here. */
  now(name = "now"): number {
    return this.#execution.request(name, { note: { type: "now", value: this.#execution.now } })
      .value as number;
  }

  /** A number in [0, 1), the same each time that the run gets here. It is not for secrets. */
  random(name = "random"): number {
    return this.#execution.request(name, { note: { type: "random", value: this.#host.random() } })
      .value as number;
  }

  /** Throws `Cancelled` if the run was cancelled before the step that has just woken the code ended. */
  throwIfCancelled(): void {
    this.#execution.throwIfCancelled();
  }

  #step<Value>(
    name: string,
    request: (step: string) => Request,
    read?: (result: StepResult, step: string) => unknown,
  ): Promise<Value> {
    const step = this.#execution.nextIdOf(name);
    const ended = this.#execution.perform(name, () => request(step));
    const value = ended.then(
      (result) => (read && result.status !== "cancelled" ? read : valueIn)(result, step) as Value,
    );
    // The code may have stopped waiting for it, as for the loser of a race, and the program need not hear of that.
    value.catch(() => {});
    return value;
  }

  #dueOf(when: number | { at: number } | undefined): number {
    if (typeof when !== "number" && typeof when !== "object")
      throw new TypeError("a time to wait is a number of milliseconds, or { at } in epoch milliseconds");
    const deadline = deadlineOf(typeof when === "object" ? when : { afterMs: when });
    const { now } = this.#execution;
    const due = "at" in deadline ? deadline.at : now + deadline.after_ms;
    if (due - now > delayMsMax) throw new RangeError(`a run can wait at most ${delayMsMax} ms at a time`);
    return Math.max(due, now);
  }

  #childId(step: string): string {
    return `${this.#host.source.pid}/${step}`;
  }

  #childOf(
    step: string,
    workflow: string | WorkflowContract,
    input: unknown,
    options: ChildOptions,
    detached: boolean,
  ): Request {
    checkOptions("child", options, ["id", "labels", "step", "cancellable"]);
    const { id: key = this.#childId(step), labels } = options;
    const shielded = shieldOf(options);
    const terms = { kind: nameOf(workflow), key, labels: labelList(labels) };
    const actionWith = (value: string): StepAction =>
      shielded ? { shielded_child: { ...terms, value, detached } } : { child: { ...terms, value, detached } };
    return {
      note: { type: detached ? "start" : "child", target: `${terms.kind}/${key}`, shielded },
      action: checked(actionWith(encodeLarge(input, "the input")), actionWith("")),
    };
  }
}

function shieldOf({ cancellable }: CancelOptions): true | undefined {
  return cancellable === false || undefined;
}

function valueIn(result: StepResult, step: string): unknown {
  if (result.status === "completed") return result.value;
  if (result.status === "timedOut") return undefined;
  throw errorOf(step, result);
}

/** Checks the action without its value, which may yet be staged. A mistake is then the step's, and blocks no run. */
function checked(action: StepAction, withoutValue: StepAction): StepAction {
  const { error } = stepAction.safeParse(withoutValue);
  if (error) throw new TypeError(`the step is not valid: ${malformed(error).problem}`);
  return action;
}

function sending(
  kind: string,
  key: string,
  value: string,
  existing: boolean,
  options: CancelOptions,
): Request {
  checkOptions(existing ? "signal" : "send", options, ["cancellable"]);
  const send = { to: addressOf(kind, key), value: "", existing };
  return {
    note: { type: "send", target: `${kind}/${key}`, shielded: shieldOf(options) },
    action: checked({ send: { ...send, value } }, { send }),
  };
}
