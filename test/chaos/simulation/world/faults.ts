import type { World } from "./world.ts";

/** Faults that strike one message, or one call to the journal or the object store. */
export const messageFaults = [
  "connection refused",
  "request lost",
  "request delayed",
  "request duplicated",
  "reply lost",
  "reply delayed",
  "stream cut",
  "journal call refused",
  "journal call lost",
  "journal call slow",
  "journal call late",
  "journal reply lost",
  "objects call refused",
  "objects call lost",
  "objects call slow",
  "objects call late",
  "objects reply lost",
  "object damaged going in",
  "object damaged coming out",
] as const;
export type MessageFault = (typeof messageFaults)[number];

/** No message, and no call to a store, takes longer to arrive. */
export const lateMsMax = 800;

/** Each run leaves some faults out and makes others common, since a fault can hide what another would show. */
export class Faults {
  active = false;
  readonly #rates: Map<MessageFault, number>;

  constructor(private readonly world: World) {
    // A flush makes a dozen calls, and fails with any one of them.
    const ratesOf = (fault: string) =>
      fault.startsWith("object") ? [0, 0, 0, 0, 0.01, 0.06] : [0, 0, 0, 0.02, 0.05, 0.15];
    this.#rates = new Map(messageFaults.map((fault) => [fault, world.random.pick(ratesOf(fault))]));
    this.#rates.set("request duplicated", world.random.pick([0, 0.1, 0.4]));
  }

  /** `boost` multiplies the fault's rate, for a call that is rare. */
  strikes(fault: MessageFault, where: string, boost = 1): boolean {
    if (!this.active || !this.world.random.chance(boost * (this.#rates.get(fault) as number))) return false;
    this.world.count(fault, where);
    return true;
  }

  /** The time that a message takes, which `fault` may stretch. */
  travelMs(fault?: MessageFault, where = ""): number {
    const { random } = this.world;
    return fault && this.strikes(fault, where) ? random.scale(3, lateMsMax) : random.between(0.1, 1.5);
  }
}
