import { setImmediate as nextTurn, setTimeout as pause } from "node:timers/promises";
import { Declined } from "../failures.ts";
import { JournalUnavailable } from "../journal.ts";
import type { JournalSettings } from "../settings.ts";
import type { Connection } from "./connection.ts";
import type { Parameter } from "./exchange.ts";
import type { Primary } from "./primary.ts";
import { type Program, parametersOf, type Reply } from "./program.ts";
import { asDeclined, classify, RolledBack } from "./refusals.ts";
import type { Call } from "./routine.ts";
import { faultInSettings } from "./server-check.ts";

/** Each may hold a lock, and PostgreSQL by default has room for 64 locks for each connection that it allows. */
const statementCallsMax = 128;

/** What one statement carries either way, unless one call alone is larger. */
const statementBytesMax = 4 * 1024 * 1024;

/**
 * A commit costs as much CPU as some twenty small calls. So, as with PostgreSQL's own `commit_delay`, a statement of at
 * least `callsMin` small calls is followed by a pause as long as it took, up to `msMax`, in which more can gather.
 */
const gathering = { callsMin: 4, msMax: 8 };

export type Answer =
  | { kind: "made"; result: unknown }
  | { kind: "busy" } // Not made: another transaction has its log.
  | { kind: "otherMarker"; found: string | undefined };

interface Waiting {
  call: Call;
  marker: string | undefined;
  since: number;
  goesAlone?: true;
  resolve(answer: Answer): void;
  reject(error: unknown): void;
}

function bytesOf({ data = [], replyBytes = 0 }: Call): number {
  return data.reduce((sum, part) => sum + part.length, replyBytes);
}

/**
 * The calls of one connection. All that arrive while a statement is in flight share the next one, and its commit. So
 * no call is answered from a transaction that began before it. The queue is bounded by time: see `nextBatch`.
 */
export class Batcher {
  private queue: Waiting[] = [];
  private connection: Connection | undefined;
  private isDraining = false;
  private gathersUntil = 0;

  constructor(
    private readonly primary: Primary,
    private readonly program: Program,
    private readonly settings: JournalSettings,
    private readonly waitsForLocks: boolean,
  ) {}

  submit(call: Call, marker: string | undefined): Promise<Answer> {
    return new Promise((resolve, reject) => {
      this.queue.push({ call, marker, since: performance.now(), resolve, reject });
      if (!this.isDraining) void this.drain();
    });
  }

  private async drain(): Promise<void> {
    this.isDraining = true;
    while (this.queue.length > 0) {
      const gatherMs = this.queue.length < statementCallsMax ? this.gathersUntil - performance.now() : 0;
      await (gatherMs >= 1 ? pause(gatherMs) : nextTurn());
      await this.primary.watching(() => this.step());
    }
    this.isDraining = false;
  }

  private async step(): Promise<void> {
    try {
      if (!this.connection || this.connection.isDropped) this.connection = await this.primary.connect();
    } catch (error) {
      for (const { reject } of this.queue.splice(0)) reject(error);
      return;
    }
    const batch = this.nextBatch();
    if (batch.length === 0) return;
    try {
      const sentAt = performance.now();
      const answerTo = await this.send(this.connection, batch);
      if (!this.waitsForLocks && batch.length >= gathering.callsMin) {
        const now = performance.now();
        this.gathersUntil = now + Math.min(now - sentAt, gathering.msMax);
      }
      for (const [number, { resolve }] of batch.entries()) resolve(answerTo(number));
    } catch (error) {
      if (error instanceof RolledBack && error.mayBeOneCalls && batch.length > 1)
        this.queue.unshift(...batch.map((waiting) => ({ ...waiting, goesAlone: true as const })));
      else for (const { reject } of batch) reject(error);
    }
  }

  private nextBatch(): Waiting[] {
    const { journalTimeoutMs } = this.settings;
    const oldest = performance.now() - journalTimeoutMs;
    const batch: Waiting[] = [];
    let [taken, bytes] = [0, 0];
    for (const waiting of this.queue) {
      const [first] = batch;
      if (waiting.since < oldest) {
        waiting.reject(new Declined(`the calls before it took more than ${journalTimeoutMs} ms`));
      } else {
        bytes += bytesOf(waiting.call);
        const isFull = batch.length === statementCallsMax || bytes > statementBytesMax;
        if (first && (isFull || first.goesAlone || first.marker !== waiting.marker)) break;
        batch.push(waiting);
      }
      taken++;
    }
    this.queue = this.queue.slice(taken);
    return batch;
  }

  private async send(connection: Connection, batch: Waiting[]): Promise<(number: number) => Answer> {
    const parameters = parametersOf({
      marker: batch[0]?.marker,
      calls: batch.map(({ call }) => call),
      waitsForLocks: this.waitsForLocks,
      // Longer than it takes to find that the lock's holder waits for a standby, which is the better reason to give.
      lockWaitMsMax: Math.ceil(this.settings.journalTimeoutMs * 0.75),
    });
    let reply = await this.commit(connection, parameters);
    if (!reply) {
      await connection.query(this.program.createRoutines).catch((error) => {
        throw asDeclined(error);
      });
      reply = await this.commit(connection, parameters);
    }
    if (!reply?.results) return () => ({ kind: "otherMarker", found: reply?.marker ?? undefined });
    const { results, busy } = reply;
    return (number) => (busy.includes(number) ? { kind: "busy" } : { kind: "made", result: results[number] });
  }

  /** Undefined if the server lacks the procedure. */
  private async commit(connection: Connection, parameters: Parameter[]): Promise<Reply | undefined> {
    try {
      const { value, standbyNames } = await connection.commit(this.program.call, parameters);
      const reply: Reply = JSON.parse(value);
      const fault =
        faultInSettings(reply.settings, this.settings) ??
        faultInSettings({ ...reply.settings, synchronous_standby_names: standbyNames }, this.settings);
      if (!fault) return reply;
      // It has committed, so this is no refusal. The next connection's check makes one of it.
      connection.drop(fault);
      throw new JournalUnavailable(fault.message, fault);
    } catch (error) {
      const failure = classify(error, this.program.runner);
      if (failure instanceof RolledBack && failure.lacksProcedure) return undefined;
      if (failure.fault === "journal_read_only") connection.drop(failure);
      throw failure;
    }
  }
}
