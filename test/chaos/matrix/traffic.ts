import { setTimeout as pause } from "node:timers/promises";
import { until } from "#harness/until";
import { type Answer, isInDoubt, verdictOf, type Write } from "../history/format.ts";
import type { Random } from "../random.ts";

export interface Pace {
  /** For each board, the callers that write without rest, in joined requests, besides those of every style. */
  bulkCallers: number[];
  /** Further senders, which share batches and take no rest. */
  bulkSenders: number;
  /** Where the rig has gateways. */
  sagaCallers: number;
  /** The longest rest of any other caller between two operations. */
  restMsMax: number;
  /** How long a process is stopped before it is killed, so that it dies with writes in hand. */
  stallMs: number;
}

/** How long doubt may outlast the last fault before the history is checked, and fails, with it. */
const resolveMsMax = 60_000;
/** Keeps a round that hangs from filling memory. */
const operationsMax = 250_000;

/** Whether an answer tells of the cluster's trouble, and not of the write. */
function isSetback(answer: Answer) {
  if (answer.outcome !== "rejected") return answer.outcome === "uncertain";
  return /Unavailable|Unreachable|Overloaded|Quarantined/.test(answer.error);
}

/** The callers of one surface in one round. */
export abstract class Traffic {
  /** First answers that were uncertain, to writes of which no earlier copy can have existed. */
  doubts = 0;
  /** Answers to writes, first or later, that were setbacks. */
  setbacks = 0;
  /** Those that have begun. */
  operations = 0;
  /** While this holds, its bulk callers wait for other traffic to catch up. */
  isAhead = () => false;
  private accepted = 0;
  private waiting: Promise<void> | undefined;
  private stoppedAt: number | undefined;
  private readonly callers: Promise<void>[] = [];
  private failure: unknown;

  constructor(protected readonly random: Random) {}

  /** Waits until this many more writes have been accepted. */
  async advance(writes: number) {
    const goal = this.accepted + writes;
    await until(
      `${this.constructor.name} has ${writes} more writes`,
      () => this.failure || this.accepted >= goal,
    );
    if (this.failure) throw this.failure;
  }

  /** Each caller first resolves what it has in doubt. */
  async stop() {
    this.stoppedAt ??= performance.now();
    await Promise.all(this.callers);
    if (this.failure) throw this.failure;
  }

  /** A caller that takes no rest is a bulk caller. */
  protected repeat(restMsMax: number, operation: () => Promise<unknown>) {
    const loop = async () => {
      while (this.stoppedAt === undefined) {
        if (restMsMax === 0 && this.isAhead()) {
          this.waiting ??= pause(10).then(() => (this.waiting = undefined));
          await this.waiting;
          continue;
        }
        if (++this.operations > operationsMax)
          throw new Error(`the round passed ${operationsMax} operations`);
        await operation();
        if (restMsMax > 0) await pause(this.random.between(0, restMsMax));
      }
    };
    const fail = (error: unknown) => {
      this.failure ??= error;
    };
    this.callers.push(loop().catch(fail));
  }

  /** Asks `again` until the write has a verdict, or can never have one. */
  protected async conclude(write: Write<unknown>, again?: () => Promise<unknown>) {
    const isLate = () => performance.now() - (this.stoppedAt ?? Number.POSITIVE_INFINITY) > resolveMsMax;
    for (;;) {
      if (isSetback(write.answers.at(-1))) this.setbacks++;
      if (!again || !isInDoubt(write) || isLate()) break;
      if (write.answers.length > 1) await pause(20);
      await again();
    }
    const verdict = verdictOf(write);
    if (verdict?.outcome === "accepted") this.accepted++;
    // A caller that is refused at once would otherwise spin for as long as the fault lasts.
    else if (!verdict || isSetback(verdict)) await pause(20);
    return verdict;
  }

  protected noteDoubt({ answers }: Write<unknown>) {
    if (answers[0].outcome === "uncertain") this.doubts++;
  }
}
