import { encodeLarge } from "#client/transit/json-values";
import type { LargeValues } from "#client/transit/large-values";
import type { Ledger, Step, StepNote, StepOutcome } from "#client/transit/workflows/ledger";
import { isStepName, stepNameLengthMax } from "#client/transit/workflows/run";
import { resultOf, type StepResult } from "#client/transit/workflows/step-results";
import type { StepAction, StepRecord } from "#protocol/transit/runs";
import type { RunEnding } from "#protocol/transit/values";
import type { Job } from "../effects/attempts.ts";
import { AddedSteps, orderOf } from "./added-steps.ts";
import { Branches } from "./branches.ts";
import { Cancelled, errorOf, runErrorOf, weightiest } from "./errors.ts";
import { inIsolation } from "./isolation.ts";

export const executionLimits = {
  /** A worker that takes a run over replays them all, which takes seconds at this many. */
  stepsMax: 50_000,
  /** Effects and board writes that are pending at once. It leaves half of a process's outputs for messages. */
  outputsMax: 2048,
} as const;

/** What the code asks for. */
export interface Request {
  note: StepNote;
  /** Its values may be of any length. */
  action?: StepAction | undefined;
  jobFor?(step: string): Job;
}

export interface Requested extends Request {
  id: string;
  /** It follows from a step that threw `Cancelled`. Other branches have yet to see the cancellation. */
  isCompensation: boolean;
  isCancellable: boolean;
  settle(result: StepResult): void;
}

/** Hears what the code does wrong outside any turn's result. */
export interface Observer {
  /** It has turned out, between turns, to have awaited something that is not a step. */
  strayed(fault: Error): void;
  /** One of its promises was rejected while nothing awaited it. */
  rejected(reason: unknown): void;
}

const outOfTurn = "a step was begun from within another, or after awaiting something that is not a step";

/** These go ahead even if the function returns without waiting for them. */
function outlivesRun({ note }: Request): boolean {
  return note.type === "board" || note.type === "send" || note.type === "start";
}

/**
 * One call of a workflow's function. It gets the outcomes of its steps one at a time and in the ledger's order, and
 * runs as far as it can after each. So it does the same whether they come from the history or have just happened.
 */
export class Execution {
  readonly ledger: Ledger;
  /** The cluster's time at the present turn. */
  now = 0;
  /** Set once the function has returned or thrown. */
  ending: { status: RunEnding; value: string } | undefined;
  readonly #observer: Observer;
  readonly #values: LargeValues;
  readonly #added: AddedSteps;
  readonly #branches: Branches;
  #call: ((input: unknown) => unknown) | undefined;
  readonly #occurrences = new Map<string, number>();
  /** The steps whose outcome the code has not been given. */
  readonly #open = new Map<string, Requested>();
  /** Those that are not in the ledger yet, in the order in which they were asked for. */
  readonly #unbegun = new Set<Requested>();
  /** Those among them that send nothing out, and so need not wait behind a large fan-out. */
  readonly #unbegunInward = new Set<Requested>();
  /** Those whose outcome is known, with the next to be given last. */
  readonly #ready: Step[] = [];
  #steps = 0;
  /** How many of those that the code waits for are pending effects or board writes. */
  #outputs = 0;
  /** The function has ended, and left a step that will never be begun. */
  #hasDropped = false;
  #phase: "idle" | "running" | "compensating" = "idle";
  #fault: Error | undefined;

  constructor(
    ledger: Ledger,
    values: LargeValues,
    observer: Observer,
    call: (execution: Execution, input: unknown) => unknown,
  ) {
    this.ledger = ledger;
    this.#values = values;
    this.#observer = observer;
    this.#branches = new Branches(ledger);
    this.#added = new AddedSteps(ledger);
    this.#call = (input) => call(this, input);
    ledger.onOutcome = (step) => {
      if (!this.#open.has(step.id)) return;
      this.#countOutput(step.note, -1);
      this.#makeReady(step);
    };
  }

  get hasWork(): boolean {
    return !this.ending && this.#added.nextOf(this.#ready) >= 0;
  }

  /** Whether the code waits for a step that is under way, and so may yet ask for others. */
  get isWaiting(): boolean {
    return this.#open.size > 0;
  }

  /** Called by the code. It goes by the outcome that the code is acting on, so that a replay does the same. */
  throwIfCancelled(): void {
    const { ended, cancelledAfter = Number.POSITIVE_INFINITY } = this.ledger;
    const { position } = this.#added;
    if (position >= cancelledAfter)
      throw errorOf((ended[position] as Step).id, { status: "cancelled", mayHaveRun: false });
  }

  /** A step that the run has taken and this code has not come to. */
  get unreachedEffect(): string | undefined {
    return this.#added.unreachedEffect;
  }

  jobOf(step: string): Job | undefined {
    return this.#open.get(step)?.jobFor?.(step);
  }

  nextIdOf(name: string): string {
    return `${name}#${(this.#occurrences.get(name) ?? 0) + 1}`;
  }

  /** Called by the code. Out of turn it is rejected in isolation, since the branch that asked may be awaited by none. */
  perform(name: string, request: () => Request): Promise<StepResult> {
    return new Promise((resolve, reject) => {
      if (this.#phase !== "idle") this.request(name, request(), resolve);
      else void inIsolation({ begin: () => reject(new Error(outOfTurn)), rejected: this.#observer.rejected });
    });
  }

  /** Called by the code. Answers the step's note as it was first recorded. */
  request(name: string, request: Request, settle?: Requested["settle"]): StepNote {
    if (this.#phase === "idle") throw new Error(outOfTurn);
    if (!isStepName(name))
      throw new TypeError(
        `a step's name is 1 to ${stepNameLengthMax} characters, none of them a control character`,
      );
    // Throwing here would make a loop that catches everything spin for ever.
    if (++this.#steps > executionLimits.stepsMax)
      this.#fault ??= new Error(`a run can have at most ${executionLimits.stepsMax} steps`);
    const id = this.nextIdOf(name);
    this.#occurrences.set(name, (this.#occurrences.get(name) ?? 0) + 1);
    const recorded = this.ledger.steps.get(id);
    if (!recorded) request.note.added = this.#added.mark;
    const isCompensation = this.#phase === "compensating";
    const isCancellable = settle !== undefined && !isCompensation && !request.note.shielded;
    request.note.after = this.#branches.current;
    const requested = { ...request, id, isCompensation, isCancellable, settle: settle ?? (() => {}) };
    if (recorded) this.#expectSame(recorded, request.note);
    if (request.action && this.#branches.maySwap(name, recorded))
      this.#fail(
        `parallel branches share the name of step ${id}, and this code may give it to another branch`,
      );
    if (!recorded) {
      this.#unbegun.add(requested);
      if (!request.action) this.#unbegunInward.add(requested);
    }
    const note = recorded?.note ?? request.note;
    this.#added.asked(id, note, recorded);
    if (settle) {
      this.#open.set(id, requested);
      this.#branches.opened(name);
      if (recorded?.outcome) this.#makeReady(recorded);
      else if (recorded) this.#countOutput(note, 1);
    }
    return note;
  }

  #expectSame({ id, note }: Step, asked: StepNote): void {
    if (note.type === asked.type && note.target === asked.target && note.check === asked.check) return;
    if (note.type === asked.type && note.target === asked.target)
      this.#fail(
        `step ${id} writes to board ${note.target}, and the code now writes other data there; bring the earlier code back, and retry the run`,
      );
    const describe = ({ type, target }: StepNote): string => [type, target].filter(Boolean).join(" ");
    this.#fail(`step ${id} is recorded as ${describe(note)}, and the code asks for ${describe(asked)}`);
  }

  /** To go on would run a step after the cancellation, and to throw would leave one uncompensated. */
  #expectNoEffectBehind(cancelled: Step): void {
    const effect = this.#added.effectBehind(cancelled);
    if (!effect) return;
    this.#fail(
      `it was cancelled at ${cancelled.id}, which is new to it, before the code came to ${effect}, which it has taken and could not compensate; bring the earlier code back, and retry the run`,
    );
  }

  /** Blocks the run, even if the code catches what is thrown. */
  #fail(reason: string): never {
    this.#fault ??= new Error(reason);
    throw this.#fault;
  }

  /** Runs the code as far as the ledger allows. After it has thrown, the execution must not be used again. */
  async run(now: number): Promise<void> {
    this.now = now;
    const call = this.#call;
    if (call) {
      if (!this.ledger.start) throw new Error("it was made by a send, and only a start makes a run");
      this.#call = undefined;
      const input = await this.#values.decode(this.ledger.start.value, "the input");
      await this.#resume("running", () => void this.#follow(async () => call(input)));
    }
    while (this.hasWork) {
      const [step] = this.#ready.splice(this.#added.nextOf(this.#ready), 1) as [Step];
      const outcome = step.outcome as StepOutcome;
      const result = await resultOf(step, outcome, this.#values);
      const { settle, isCompensation, note } = this.#open.get(step.id) as Requested;
      this.#open.delete(step.id);
      outcome.value = "";
      this.#branches.resumed(step.id, outcome.order, note.after);
      const isCancelled = result.status === "cancelled";
      if (isCancelled) this.#expectNoEffectBehind(step);
      this.#added.resumed(step, isCancelled);
      const phase = isCompensation || isCancelled ? "compensating" : "running";
      await this.#resume(phase, () => settle(result));
    }
    if (this.#fault) throw this.#fault;
    if (!this.ending && !this.isWaiting) throw new Error("the workflow awaits something that is not a step");
  }

  async #resume(phase: "running" | "compensating", action: () => void): Promise<void> {
    if (this.#fault) throw this.#fault;
    await inIsolation({
      begin: () => {
        this.#phase = phase;
        action();
      },
      end: () => {
        this.#phase = "idle";
      },
      rejected: this.#observer.rejected,
    });
  }

  async #follow(call: () => Promise<unknown>): Promise<void> {
    let ending: Execution["ending"];
    let hasReturned = false;
    try {
      const value = await call();
      hasReturned = true;
      ending = { status: "completed", value: encodeLarge(value, "the run's result") };
    } catch (thrown) {
      const error = weightiest(thrown);
      ending =
        error instanceof Cancelled && this.ledger.isCancelled
          ? { status: "cancelled", value: "" }
          : { status: "failed", value: encodeLarge(runErrorOf(error, hasReturned), "the run's error") };
    }
    if (this.#phase !== "idle") this.ending = ending;
    else {
      this.#fault ??= new Error("the workflow awaited something that is not a step");
      this.#observer.strayed(this.#fault);
    }
  }

  /** The next step to begin, as it would be begun now. Undefined if there is none, or it must wait for others to end. */
  nextToBegin(): Requested | undefined {
    for (const next of this.#unbegun) {
      if (this.#hasDropped) next.note.overtook = true;
      if (this.ending && !outlivesRun(next)) {
        this.#dequeue(next);
        this.#hasDropped = true;
      } else if (this.ledger.isCancelled && next.isCancellable) {
        next.note.cancelled = true;
        next.action = undefined;
        return next;
      } else if (!isOutput(next.note) || this.#outputs < executionLimits.outputsMax) {
        return next;
      } else {
        // A cancelled run's sleeps and waits end in their turn.
        const [inward] = this.ending || this.ledger.isCancelled ? [] : this.#unbegunInward;
        if (inward) inward.note.overtook = true;
        return inward;
      }
    }
    return undefined;
  }

  #dequeue(requested: Requested): void {
    this.#unbegun.delete(requested);
    this.#unbegunInward.delete(requested);
  }

  get hasBegunAll(): boolean {
    return this.#unbegun.size === 0;
  }

  begin(requested: Requested, record: StepRecord): void {
    this.#dequeue(requested);
    requested.action = undefined;
    this.#countOutput(requested.note, 1);
    this.ledger.begin(this.now, record);
  }

  #countOutput(note: StepNote, change: number): void {
    if (isOutput(note)) this.#outputs += change;
  }

  #makeReady(step: Step): void {
    let low = 0;
    for (let high = this.#ready.length; low < high; ) {
      const middle = (low + high) >>> 1;
      if (orderOf(this.#ready[middle] as Step) > orderOf(step)) low = middle + 1;
      else high = middle;
    }
    this.#ready.splice(low, 0, step);
  }
}

function isOutput({ type }: StepNote): boolean {
  return type === "run" || type === "board";
}
