import type { Hint } from "#protocol/transit/hints";
import { Ticket } from "../ticket.ts";

export type AdmissionClass = Hint["class"];

/** Three separate sets of slots, so that no class of request can starve another. */
export class Admission {
  readonly used: Record<AdmissionClass, number> = { ordinary: 0, wait: 0, control: 0 };
  readonly #slots: Record<AdmissionClass, number>;

  constructor(slots: Record<AdmissionClass, number>) {
    this.#slots = slots;
  }

  admit(kind: AdmissionClass): Ticket | undefined {
    if (this.used[kind] >= this.#slots[kind]) return undefined;
    this.used[kind]++;
    return new Ticket(() => this.used[kind]--);
  }
}
