import { backoffMs, defaultRetryPolicy } from "#client/retry";
import { pause } from "#client/runtime";
import type { RealmRuntime } from "#client/transit/api";
import type { LargeValues } from "#client/transit/large-values";
import { RealmError } from "#client/transit/outcomes";
import { internals, type Realm } from "#client/transit/realm";
import { checkWhole } from "./checks.ts";
import { WorkerMetrics } from "./metrics.ts";
import { reasonOf } from "./user-code.ts";

/** How long the same words are not reported again, and how many are remembered for that. */
const quiet = { ms: 10_000, problemsMax: 1024 } as const;

export const heartbeatMsDefault = 700;

/** Something that a worker met and will work round. `cause` is what was thrown, if anything was. */
export class WorkerProblem extends Error {
  override readonly name = "WorkerProblem";
}

export interface ContextOptions {
  /** False signs as the given principal, as processes that it owns require. By default a session is opened. */
  session?: boolean | undefined;
  /** 700 by default, and the same for all who share work. A worker that misses four is taken for dead. */
  heartbeatMs?: number | undefined;
  /** By default each is one line on standard error. */
  onProblem?: ((problem: WorkerProblem) => void) | undefined;
}

function printProblem({ message }: WorkerProblem): void {
  console.error(`lakefront: ${message}`);
}

function isDenial(error: unknown): boolean {
  return error instanceof RealmError && error.code === "AccessDenied";
}

/** What the loops of one worker or bridge share: a principal, a way to report, and the order to stop. */
export class WorkerContext {
  /** Changes when a lost session is replaced. */
  realm: Realm;
  isStopping = false;
  readonly runtime: RealmRuntime;
  readonly heartbeatMs: number;
  readonly metrics = new WorkerMetrics();
  /** Each must end once `isStopping` is set. */
  readonly loops: Promise<void>[] = [];
  readonly #parent: Realm;
  readonly #onProblem: (problem: WorkerProblem) => void;
  readonly #stopListeners = new Set<() => void>();
  readonly #reportedAt = new Map<string, number>();
  #renewal: Promise<void> | undefined;
  #stopped: Promise<void> | undefined;

  /** Throws `RealmError` if the realm cannot be reached, or does not know the key. */
  static async open(parent: Realm, options: ContextOptions = {}): Promise<WorkerContext> {
    const { session = true, heartbeatMs = heartbeatMsDefault, onProblem = printProblem } = options;
    checkWhole("heartbeatMs", heartbeatMs);
    const { principal } = await parent.authorization("identity", {});
    const realm = session && principal.parent === null ? await parent.session() : parent;
    return new WorkerContext(parent, realm, heartbeatMs, onProblem);
  }

  private constructor(parent: Realm, realm: Realm, heartbeatMs: number, onProblem: typeof printProblem) {
    this.heartbeatMs = heartbeatMs;
    this.realm = realm;
    this.runtime = realm[internals].runtime;
    this.#parent = parent;
    this.#onProblem = onProblem;
  }

  get values(): LargeValues {
    return this.realm[internals].operations.values;
  }

  report(what: string, cause?: unknown): void {
    const message = cause === undefined ? what : `${what}: ${reasonOf(cause)}`;
    const now = this.runtime.clock.now();
    if (now - (this.#reportedAt.get(message) ?? Number.NEGATIVE_INFINITY) < quiet.ms) return;
    if (this.#reportedAt.size >= quiet.problemsMax) this.#reportedAt.clear();
    this.#reportedAt.set(message, now);
    try {
      this.#onProblem(new WorkerProblem(message, { cause }));
    } catch (error) {
      console.error(`lakefront: ${message}, and onProblem threw: ${reasonOf(error)}`);
    }
  }

  /** Returns a function that takes the listener off. Hundreds listen at once, too many for an `AbortSignal`. */
  onStop(listener: () => void): () => void {
    this.#stopListeners.add(listener);
    return () => this.#stopListeners.delete(listener);
  }

  /** Ends early when the worker is stopping. */
  async rest(ms: number): Promise<void> {
    if (this.isStopping) return;
    const rest = new AbortController();
    const stopListening = this.onStop(() => rest.abort());
    await pause(this.runtime.clock, ms, rest.signal);
    stopListening();
  }

  backOff(failures: number, backoffMsMax: number = defaultRetryPolicy.backoffMsMax): Promise<void> {
    const policy = { ...defaultRetryPolicy, backoffMsMin: 100, backoffMsMax };
    return this.rest(backoffMs(failures, policy, this.runtime.random));
  }

  /** Reports a failed request, and replaces the session if it has ended while its parent lives on, as in a restore. */
  async recover(what: string, cause: unknown): Promise<void> {
    this.report(what, cause);
    if (!isDenial(cause)) return;
    this.#renewal ??= this.#replaceLostSession()
      .catch((error: unknown) => this.report("cannot open a new session", error))
      .finally(() => {
        this.#renewal = undefined;
      });
    await this.#renewal;
  }

  async #replaceLostSession(): Promise<void> {
    if (this.realm === this.#parent || this.isStopping) return;
    const isLost = await this.realm.authorization("identity", {}).then(() => false, isDenial);
    if (isLost) this.realm = await this.#parent.session();
  }

  /** Ends every loop, lets the owner wind down, and closes the session. Later calls share the first one's work. */
  stop(windDown: () => Promise<unknown>): Promise<void> {
    this.#stopped ??= this.#stop(windDown);
    return this.#stopped;
  }

  async #stop(windDown: () => Promise<unknown>): Promise<void> {
    this.isStopping = true;
    for (const listener of this.#stopListeners) listener();
    await Promise.all(this.loops);
    await windDown();
    await this.#renewal;
    if (this.realm !== this.#parent) await this.realm.command({ close_session: {} });
  }
}
