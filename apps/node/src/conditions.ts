import type { Logger } from "pino";
import type { RefusalReason } from "#authority/replica/result";
import { type Cause, conditions } from "#protocol/conditions";

/** The refusals that only an operator of this node can end. */
export const causeOfRefusal: Partial<Record<RefusalReason, Cause>> = {
  tooLarge: "realm_full",
  unloaded: "memory_full",
  unsupported: "log_unsupported",
};

/** One cause is logged at most this often, however often it is raised or comes and goes. */
const logPauseMs = 60_000;

interface Occurrence {
  endsAt: number;
  loggedAt: number;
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

  /** It holds until `clear`, or for `lastsMs` if nothing marks its end. `detail` goes to the log alone. */
  raise(cause: Cause, detail: string, lastsMs = Infinity): void {
    const now = performance.now();
    const occurrence = this.#occurrences.get(cause) ?? { endsAt: 0, loggedAt: -Infinity, isLogged: false };
    this.#occurrences.set(cause, occurrence);
    occurrence.endsAt = now + lastsMs;
    if (now - occurrence.loggedAt < logPauseMs) return;
    occurrence.loggedAt = now;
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
