import type { OperationInput } from "#protocol/transit/commands";
import { transitLimits } from "#protocol/transit/limits";
import type { BodyOf } from "#protocol/transit/queries";
import type { RunStatus } from "#protocol/transit/runs";
import { checkOptions } from "../../options.ts";
import type { RealmApi } from "../api.ts";
import type { Operations } from "../operations.ts";
import type { RealmFailure } from "../outcomes.ts";
import {
  type Labels,
  labelList,
  nameOf,
  type RunSummary,
  retryOf,
  summaryOf,
  type WorkflowContract,
} from "./run.ts";

export interface RunFilter {
  workflow?: string | WorkflowContract | undefined;
  status?: RunStatus | undefined;
  /** A run must have them all. */
  labels?: Labels | undefined;
  /** By the time since it was started. */
  olderThanMs?: number | undefined;
  newerThanMs?: number | undefined;
}

/** Counts of runs. Those that had ended before they were listed are in none. */
export interface RunsOutcome {
  accepted: number;
  rejected: number;
  uncertain: number;
  /** Those that a cancel has passed over, if any. */
  shielded?: number;
  /** Of the first that was not accepted. */
  error?: RealmFailure;
}

/** The runs that match a filter, newest first. Reading it needs `inspect`, and throws `RealmError`. */
export class RunList implements AsyncIterable<RunSummary> {
  readonly #api: RealmApi;
  readonly #operations: Operations;
  readonly #filter: RunFilter;

  constructor(api: RealmApi, operations: Operations, filter: RunFilter) {
    checkOptions("runs", filter, ["workflow", "status", "labels", "olderThanMs", "newerThanMs"]);
    this.#api = api;
    this.#operations = operations;
    this.#filter = filter;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<RunSummary> {
    for await (const page of this.#pages()) yield* page;
  }

  /** Both can be repeated, say after an `uncertain`. So this passes over the compensations that it may have begun. */
  async cancel(): Promise<RunsOutcome> {
    let shielded = 0;
    const total = await this.#each((run) => {
      if (run.endedAt !== undefined) return undefined;
      if (run.shielded) shielded++;
      return run.shielded ? undefined : { cancel: { run: { pid: run.pid } } };
    });
    return shielded > 0 ? { ...total, shielded } : total;
  }

  retry(): Promise<RunsOutcome> {
    return this.#each(retryOf);
  }

  async #each(operationFor: (run: RunSummary) => OperationInput | undefined): Promise<RunsOutcome> {
    const total: RunsOutcome = { accepted: 0, rejected: 0, uncertain: 0 };
    for await (const page of this.#pages()) {
      const operations = page.flatMap((run) => operationFor(run) ?? []);
      for (const sent of await Promise.all(
        operations.map((operation) => this.#operations.submit(operation)),
      )) {
        total[sent.outcome]++;
        if (sent.outcome !== "accepted") total.error ??= sent.error;
      }
    }
    return total;
  }

  async *#pages(): AsyncGenerator<RunSummary[]> {
    const { workflow, status, labels, olderThanMs, newerThanMs } = this.#filter;
    const now = await this.#api.time();
    const ago = (ms: number | undefined): number | null =>
      ms === undefined ? null : Math.max(Math.floor(now - ms), 0);
    const selector = {
      kind: workflow === undefined ? null : nameOf(workflow),
      status,
      labels: labelList(labels),
      started_after: ago(newerThanMs),
      started_before: ago(olderThanMs),
      limit: transitLimits.pageItemsMax,
    };
    let after: string | null = null;
    do {
      const { items, next }: BodyOf<"runs"> = (await this.#api.query("runs", { ...selector, after })).body;
      yield items.map(summaryOf);
      after = next;
    } while (after !== null);
  }
}
