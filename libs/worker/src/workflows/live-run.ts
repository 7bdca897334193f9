import { decodeValue } from "#client/transit/json-values";
import { Ledger } from "#client/transit/workflows/ledger";
import type { DueEffect } from "#protocol/transit/effects";
import type { Input, ProcessInfo, RunnableProcess } from "#protocol/transit/processes";
import type { Advance } from "#protocol/transit/runs";
import { inShare } from "#protocol/transit/values";
import type { WorkerContext } from "../context.ts";
import type { Attempts, Claim, Ending, Job } from "../effects/attempts.ts";
import type { Membership } from "../membership.ts";
import { expectCommitted, Interrupted, isOutage, withTries } from "../turns/failures.ts";
import { reasonOf } from "../user-code.ts";
import { AdvanceDraft, advanceLimits, bytesOf } from "./advance.ts";
import { type RunHost, WorkflowContext } from "./context.ts";
import { StepError } from "./errors.ts";
import { Execution, type Observer } from "./execution.ts";
import type { Workflow } from "./workflow.ts";

/** A replay that fails would fail again, so there are only enough tries to get past a rival's turn. */
const triesMax = 3;

/** What one worker's runs of one workflow share. */
export interface WorkflowScope {
  context: WorkerContext;
  workflow: Workflow;
  membership: Membership;
  attempts: Attempts;
  /** Told after each turn, and when the run has ended. */
  noteSize(run: LiveRun): void;
  forget(run: LiveRun): void;
}

/** An attempt's result that waits for the run's next turn. `value` is whole, and `end` may have a reference to it. */
interface Delivery {
  end: Advance["ends"][number];
  value: string;
  resolve(isRecorded: boolean): void;
}

type Place = Record<"revision" | "generation" | "input", number>;

interface Loaded {
  execution: Execution;
  /** The time that the run's timer is known to be set to, and whether a turn at once has been asked for. */
  alarm: number | undefined;
  isWakeQueued: boolean;
}

/**
 * A run that a worker keeps in memory, so that a step costs the same however many came before. Each turn is
 * conditional on the one before. After any doubt the code is dropped, and is replayed when it is next needed.
 */
export class LiveRun {
  readonly source: RunHost["source"];
  readonly #scope: WorkflowScope;
  #loaded: Loaded | undefined;
  /** Where the process was after the last turn that is known of. */
  #committed: Place = { revision: 0, generation: 0, input: 1 };
  readonly #deliveries: Delivery[] = [];
  /** The realm has said that a cancellation is in the inbox, and takes no attempt until it is consumed. */
  #isCancelQueued = false;
  /** Found between turns. A replay would not find it in time, so the next turn fails with it. */
  #fault: Error | undefined;
  #line: Promise<unknown> = Promise.resolve();

  constructor(scope: WorkflowScope, source: RunHost["source"]) {
    this.#scope = scope;
    this.source = source;
  }

  get steps(): number {
    return this.#loaded?.execution.ledger.steps.size ?? 0;
  }

  get #name(): string {
    return `run ${JSON.stringify(this.source.key)} of ${this.source.kind}`;
  }

  /** Takes the run through the inputs that a poll found. */
  take({ process, inputs }: RunnableProcess): Promise<void> {
    const { context } = this.#scope;
    const fault = this.#fault;
    this.#fault = undefined;
    const advance = async (): Promise<void> => {
      if (fault) {
        this.#committed = placeOf(process);
        throw fault;
      }
      const loaded = await this.#loadedAt(process);
      const left = inputs.filter(({ number }) => number >= this.#committed.input);
      if (left[0]?.number !== this.#committed.input) return;
      while (left.length > 0 && this.#loaded)
        await this.#advance(loaded, left.splice(0, advanceLimits.itemsMax), []);
    };
    return withTries(context, {
      process,
      realm: context.realm,
      tries: triesMax,
      advance: () => this.#inLine(advance),
      committed: () => this.#committed,
    });
  }

  /** The code for a step that is due. */
  async find({ step }: DueEffect): Promise<Job | { stuck: string | null }> {
    try {
      return await this.#inLine(async () => {
        if (step === null) return { stuck: "it is not a run" };
        const kept = this.#loaded?.execution.jobOf(step);
        if (kept) return kept;
        const { process } = (await this.#scope.context.realm.query("process", this.source.pid)).body;
        const loaded = await this.#loadedAt(process);
        const { execution } = loaded;
        // Steps may have been added before this one, or it may have been removed.
        if (execution.ending || !execution.hasBegunAll) await this.#advance(loaded, [], []);
        return execution.jobOf(step) ?? { stuck: null };
      });
    } catch (error) {
      if (isOutage(error)) throw error;
      return { stuck: error instanceof Interrupted ? null : reasonOf(error) };
    }
  }

  /** Commits a step's result with the turn that follows from it. Answers false if it must go to the inbox instead. */
  async #deliver(step: string, attempt: number, { status, value }: Ending): Promise<boolean> {
    const stored = await this.#scope.context.values
      .store(value, advanceLimits.inlineBytesMax)
      .catch(() => undefined);
    if (stored === undefined) return false;
    return new Promise((resolve) => {
      this.#deliveries.push({ end: { step, attempt, status, value: stored }, value, resolve });
      // Whatever went wrong will happen again when the result is an input, where it can block the run.
      this.#inLine(() => this.#commitDeliveries()).catch(() => {});
    });
  }

  async #commitDeliveries(): Promise<void> {
    let bytes = 0;
    const firstLeftOut = this.#deliveries.findIndex(({ end }, index) => {
      bytes += bytesOf(end);
      return index === advanceLimits.itemsMax || bytes > advanceLimits.bytesMax / 2;
    });
    const taken = this.#deliveries.splice(0, firstLeftOut < 0 ? this.#deliveries.length : firstLeftOut);
    const loaded = this.#loaded;
    let isRecorded = false;
    try {
      if (taken.length === 0 || !loaded || !this.#mayAttempt(loaded)) return;
      await this.#advance(loaded, [], taken);
      isRecorded = true;
    } finally {
      for (const { resolve } of taken) resolve(isRecorded);
    }
  }

  /** A run that has passed to another worker's share is handed over at its next step. */
  #mayAttempt({ execution }: Loaded): boolean {
    const { share, isOutranked } = this.#scope.membership;
    if (this.#isCancelQueued && !execution.ledger.isCancelled) return false;
    return !isOutranked && inShare(this.source.pid, share);
  }

  /** One thing at a time is done to the code, and whatever fails leaves none. */
  #inLine<Value>(work: () => Promise<Value>): Promise<Value> {
    const done = this.#line.then(work);
    this.#line = done.catch(() => {
      this.#loaded = undefined;
    });
    return done;
  }

  /** The code, at least as far on as the process was seen to be. */
  async #loadedAt(seen: ProcessInfo): Promise<Loaded> {
    const { revision, generation } = this.#committed;
    const isBehind = seen.revision > revision || seen.generation !== generation;
    return this.#loaded && !isBehind ? this.#loaded : this.#replay(seen);
  }

  async #replay(seen: ProcessInfo): Promise<Loaded> {
    const { context, workflow } = this.#scope;
    const { realm, values, runtime } = context;
    const ledger = new Ledger(this.source.pid, values);
    const isNew = seen.next_input === 1 && this.#committed.input === 1;
    // If the history cannot be read, this is where the run is blocked.
    this.#committed = placeOf(seen);
    const process = isNew ? seen : await ledger.read(realm);
    this.#committed = placeOf(process);
    if (process.phase === "retired") throw new Interrupted();
    const observer: Observer = {
      strayed: (fault) => void this.#inLine(() => this.#wakeToFail(execution, fault)).catch(() => {}),
      rejected: (reason) => {
        if (!(reason instanceof StepError))
          context.report(`${this.#name} threw where nothing awaited it`, reason);
      },
    };
    const execution = new Execution(ledger, values, observer, (running, input) => {
      const host: RunHost = {
        realm: realm.name,
        source: this.source,
        limit: workflow.limit?.(input),
        random: runtime.random,
        deliver: (step, attempt, ending) => this.#deliver(step, attempt, ending),
      };
      return workflow.run(new WorkflowContext(running, host), input);
    });
    if (ledger.start) {
      context.metrics.replays.inc({ kind: workflow.name });
      await execution.run(await realm.time());
    }
    this.#loaded = { execution, alarm: undefined, isWakeQueued: false };
    return this.#loaded;
  }

  /** Only a turn can block a run, and it may have no input to come. */
  async #wakeToFail(execution: Execution, fault: Error): Promise<void> {
    const { context, workflow } = this.#scope;
    if (this.#loaded?.execution !== execution || context.isStopping) return;
    [this.#loaded, this.#fault] = [undefined, fault];
    const { revision, generation } = this.#committed;
    const turn = { pid: this.source.pid, revision, generation, at: await context.realm.time(), inputs: 0 };
    await context.realm.operate({
      advance: { ...turn, ends: [], begins: [], alarm: 0, version: workflow.version },
    });
  }

  async #advance(loaded: Loaded, inputs: Input[], deliveries: Delivery[]): Promise<void> {
    const { context, workflow, attempts } = this.#scope;
    const { execution } = loaded;
    const { pid } = this.source;
    const at = await context.realm.time();
    for (const input of inputs) {
      await execution.ledger.take(at, input);
      noteAlarm(loaded, input);
      if ("undelivered" in input.origin)
        context.report(`a message from a run of ${workflow.name} was dropped`, input.origin.undelivered.err);
    }
    for (const { end, value } of deliveries) {
      const { step, status, attempt } = end;
      await execution.ledger.take(at, { origin: { step: { step, status, attempts: attempt } }, value });
    }

    const ends = deliveries.map(({ end }) => end);
    const claim = (step: string): Claim | undefined =>
      this.#mayAttempt(loaded) ? attempts.claimNow({ step: { pid, step } }) : undefined;
    const draft = new AdvanceDraft(context.values, bytesOf(ends), claim);
    const { revision, generation, input } = this.#committed;
    try {
      await draft.fill(execution, at);
      const finish = draft.finish && { ...draft.finish, keep_ms: workflow.keepMs };
      const advance = {
        pid,
        revision,
        generation,
        at,
        inputs: inputs.length,
        ends,
        begins: draft.begins,
        finish,
      };
      const alarm = nextAlarm(loaded, draft.isFull, at);
      const sent = await context.realm.operate({ advance: { ...advance, alarm, version: workflow.version } });
      this.#isCancelQueued ||= sent.outcome === "rejected" && sent.error.code === "EffectCancelled";
      expectCommitted(context, workflow.name, sent);
    } catch (error) {
      draft.giveUp();
      throw error;
    }
    this.#committed = { revision: revision + 1, generation, input: input + inputs.length };
    for (const [step, claimed] of draft.claims) {
      const made = claimed.make(execution.jobOf(step) as Job, 1, 0);
      context.runtime.onTask?.(made);
    }
    if (draft.finish || inputs.some(({ origin }) => "cancel" in origin))
      void attempts.abortUnwanted(({ effect }) => "step" in effect && effect.step.pid === pid);
    if (!draft.finish) return this.#scope.noteSize(this);
    context.metrics.runs.inc({ kind: workflow.name, outcome: draft.finish.status });
    const { unreachedEffect } = execution;
    if (unreachedEffect && draft.finish.status !== "completed")
      context.report(
        `${this.#name} ended as ${draft.finish.status}, perhaps without compensating step ${unreachedEffect}`,
        "the run had taken that step, and the present code did not come to it",
      );
    this.#loaded = undefined;
    this.#scope.forget(this);
  }
}

function placeOf({ revision, generation, next_input: input }: ProcessInfo): Place {
  return { revision, generation, input };
}

function noteAlarm(loaded: Loaded, { origin, value }: Input): void {
  if (!("timer" in origin) || origin.timer.principal !== null) return;
  if (decodeValue(value) === 0) loaded.isWakeQueued = false;
  else loaded.alarm = undefined;
}

/** What a turn must set the run's timer to, if anything. 0 asks for another turn at once. */
function nextAlarm(loaded: Loaded, isFull: boolean, now: number): number | null {
  if (isFull && !loaded.isWakeQueued) {
    loaded.isWakeQueued = true;
    return 0;
  }
  const { nextDue } = loaded.execution.ledger;
  if (nextDue === undefined) return null;
  // All that is overdue then ends in one turn, behind whatever the inbox holds by now.
  const due = Math.max(nextDue, now);
  if (loaded.alarm !== undefined && loaded.alarm <= due) return null;
  loaded.alarm = due;
  return due;
}
