import { fits } from "#client/transit/operations";
import { internals, type Realm } from "#client/transit/realm";
import type { Input, ProcessInfo, RunnableProcess } from "#protocol/transit/processes";
import type { WorkerContext } from "../context.ts";
import type { Kind } from "../kind.ts";
import type { Work } from "../poller.ts";
import { attemptTurn, type Decided, type ProcessVersion, type RunScope } from "./attempt.ts";
import { expectCommitted, withTries } from "./failures.ts";

const runLimits = {
  /** Inputs of one process that a poll brings. */
  inputsMax: 128,
  /** How long a decided turn waits for later ones to share its command. */
  gatherMsMax: 20,
} as const;

/** `version` is that of the worker which last served it, and is absent for a worker of version 1. */
export type Runnable = RunnableProcess & { version?: number };

/** The processes of one kind that have input, and that a worker of this version may serve. */
export function turns(
  context: WorkerContext,
  { name, version }: Pick<Kind, "name" | "version">,
  tasksMax: number,
  handle: (runnable: Runnable) => Promise<void>,
): Work<Runnable> {
  return {
    what: `turns of ${name}`,
    tasksMax,
    async poll(selection, options) {
      const selector = { kinds: [name], inputs: runLimits.inputsMax, ...selection };
      if (version === 1) return (await context.realm.query("runnable", selector, options)).body;
      return (await context.realm.query("runnable_at", { ...selector, version }, options)).body;
    },
    idOf: ({ process }) => process.pid,
    handle,
  };
}

/**
 * Takes one process through the inputs that a poll found. Every turn is conditional on the one before, so after any
 * doubt the run just ends, and the next poll shows where the process stands.
 */
export class Run implements RunScope {
  readonly context: WorkerContext;
  readonly kind: Kind;
  readonly process: ProcessInfo;
  readonly #realm: Realm;
  readonly #inputs: Input[];
  #committed: ProcessVersion;
  #gathered: Decided[] = [];
  /** The latest commit. Once one has failed, it and all that follow reject, until the run starts over. */
  #committing: Promise<void> = Promise.resolve();

  constructor(context: WorkerContext, kind: Kind, { process, state, inputs, version = 1 }: Runnable) {
    this.context = context;
    this.kind = kind;
    this.process = process;
    this.#realm = context.realm;
    this.#inputs = inputs;
    this.#committed = { revision: process.revision, input: process.next_input, state, version };
  }

  readonly realmForReading = async (): Promise<Realm> => {
    await this.#commit();
    return this.#realm;
  };

  toEnd(): Promise<void> {
    return withTries(this.context, {
      process: this.process,
      realm: this.#realm,
      tries: this.kind.tries,
      advance: () => this.#advance(),
      committed: () => this.#committed,
    });
  }

  async #advance(): Promise<void> {
    this.#committing = Promise.resolve();
    const { clock } = this.context.runtime;
    let version = this.#committed;
    let stopTimer: (() => void) | undefined;
    let bytes = 0;
    try {
      for (const input of this.#inputs.slice(version.input - this.process.next_input)) {
        if (this.context.isStopping) break;
        const decided = await attemptTurn(this, version, input);
        if (this.#gathered.length === 0) bytes = 0;
        bytes += decided.operation.bytes;
        if (decided.blocks || !fits(this.#gathered.length + 1, bytes)) {
          this.#commit();
          bytes = decided.operation.bytes;
        }
        await this.#committing;
        this.#gathered.push(decided);
        if (decided.retires) break;
        if (decided.blocks) await this.#commit();
        else if (this.#gathered.length === 1 && input !== this.#inputs.at(-1)) {
          stopTimer?.();
          stopTimer = clock.after(runLimits.gatherMsMax, () => this.#commit());
        }
        version = decided.after;
      }
    } finally {
      stopTimer?.();
      await this.#commit();
    }
  }

  #commit(): Promise<void> {
    const gathered = this.#gathered;
    if (gathered.length === 0) return this.#committing;
    this.#gathered = [];
    this.#committing = this.#committing.then(() => this.#send(gathered));
    // The run awaits it later, and a rejection with no handler until then would end the program.
    this.#committing.catch(() => {});
    return this.#committing;
  }

  async #send(gathered: Decided[]): Promise<void> {
    const [{ operation, blocks }] = gathered as [Decided];
    const outcomes = blocks
      ? [await this.#realm.command(operation.value, blocks)]
      : await this.#realm[internals].operations.submitTogether(gathered.map((decided) => decided.operation));
    for (const [index, outcome] of outcomes.entries()) {
      expectCommitted(this.context, this.kind.name, outcome);
      this.#committed = (gathered[index] as Decided).after;
    }
  }
}
