import type { Logger } from "pino";
import type { RefusalReason } from "#authority/replica/result";
import { type Cause, conditions } from "#protocol/conditions";

/** The refusals that only an operator of this node can end. */
export const causeOfRefusal: Partial<Record<RefusalReason, Cause>> = {
  tooLarge: "realm_full",
  unloaded: "memory_full",
  unsupported: "log_unsupported",
};

/** One cause is logged at most this often for each subject, however often it is raised or comes and goes. */
const logPauseMs = 60_000;
/** Within one pause. A fault of many boards at once must not flood the log. */
const subjectsMax = 100;

interface Occurrence {
  endsAt: number;
  pausedAt: number;
  /** Those that have been logged since. */
  subjects: Set<string>;
  /** Whether the log's last word on it is that it holds. */
  isLogged: boolean;
}

/** The conditions on this node that need an operator. Each shows in the log, the metrics and `/health`. */
export class Conditions {
  readonly #occurrences = new Map<Cause, Occurrence>();

  constructor(private readonly log: Logger) {}

  get active(): Cause[] {
    const now = performance.now();
    return [...this.#occurrences].filter(([, { endsAt }]) => now < endsAt).map(([cause]) => cause);
  }

  /**
   * It holds until `clear`, or for `lastsMs` if nothing marks its end. `detail` goes to the log alone. A `subject` is the
   * board or realm that has the trouble, where others need not have it too.
   */
  raise(cause: Cause, detail: string, lastsMs = Infinity, subject = ""): void {
    const now = performance.now();
    const occurrence = this.#occurrences.get(cause) ?? {
      endsAt: 0,
      pausedAt: -Infinity,
      subjects: new Set(),
      isLogged: false,
    };
    this.#occurrences.set(cause, occurrence);
    occurrence.endsAt = now + lastsMs;
    const { subjects } = occurrence;
    if (now - occurrence.pausedAt >= logPauseMs) {
      occurrence.pausedAt = now;
      subjects.clear();
    }
    if (subjects.has(subject) || subjects.size === subjectsMax) return;
    subjects.add(subject);
    occurrence.isLogged = true;
    const { problem, remedy } = conditions[cause];
    this.log.error({ condition: cause, detail, remedy }, problem);
  }

  clear(cause: Cause): void {
    const occurrence = this.#occurrences.get(cause);
    if (!occurrence) return;
    if (occurrence.isLogged) this.log.info({ ended: cause }, `no longer so: ${conditions[cause].problem}`);
    occurrence.endsAt = 0;
    occurrence.isLogged = false;
  }
}
