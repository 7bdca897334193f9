import { LRUCache } from "lru-cache";
import type { DueEffect } from "#protocol/transit/effects";
import type { RunnableProcess } from "#protocol/transit/processes";
import type { Job } from "../effects/attempts.ts";
import { attemptMsDefault } from "../effects/effect.ts";
import type { Jobs } from "../effects/executor.ts";
import { LiveRun, type WorkflowScope } from "./live-run.ts";

/** Of one workflow. A run that is pushed out is replayed when it is next needed. */
const keptLimits = {
  runsMax: 10_000,
  /** About 100 MiB, without what the code itself holds. */
  stepsMax: 250_000,
} as const;

/** The runs of one workflow that a worker has in memory. */
export class LiveRuns implements Jobs {
  readonly kind: string;
  readonly version: number;
  readonly #scope: WorkflowScope;
  readonly #runs = new LRUCache<number, { run: LiveRun }>({
    max: keptLimits.runsMax,
    maxSize: keptLimits.stepsMax,
  });

  constructor(scope: Omit<WorkflowScope, "noteSize" | "forget">) {
    this.kind = scope.workflow.name;
    this.version = scope.workflow.version;
    this.#scope = {
      ...scope,
      noteSize: (run) => this.#keep(run),
      forget: ({ source }) => this.#runs.delete(source.pid),
    };
  }

  take(runnable: RunnableProcess): Promise<void> {
    return this.#runOf(runnable.process).take(runnable);
  }

  find(due: DueEffect): Promise<Job | { stuck: string | null }> {
    return this.#runOf(due.source).find(due);
  }

  timeoutMsOf(due: DueEffect): number {
    return due.timeout_ms ?? attemptMsDefault;
  }

  async tagOf(): Promise<undefined> {}

  #runOf({ pid, kind, key }: DueEffect["source"]): LiveRun {
    return this.#runs.get(pid)?.run ?? this.#keep(new LiveRun(this.#scope, { pid, kind, key: key ?? "" }));
  }

  /** The cache takes a new size only with a new value. */
  #keep(run: LiveRun): LiveRun {
    this.#runs.set(run.source.pid, { run }, { size: run.steps + 1 });
    return run;
  }
}
