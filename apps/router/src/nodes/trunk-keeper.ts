import type { Clock } from "../policy/clock.ts";
import { Trunk } from "./trunk.ts";

/** Something between router and node may pass HTTP and refuse a trunk. */
const reopenMsMin = 1000;

/** Keeps a trunk open to a node that offers one. While there is none, requests go by HTTP. */
export class TrunkKeeper {
  readonly #open: () => Promise<Trunk | undefined>;
  readonly #clock: Clock;
  /** The last is the newest. The others only wait for their last replies. */
  #trunks: Trunk[] = [];
  #opening: symbol | undefined;
  #openedAt = Number.NEGATIVE_INFINITY;

  constructor(address: string, replyBytesMax: number, clock: Clock) {
    this.#open = () => Trunk.open(address, replyBytesMax);
    this.#clock = clock;
  }

  get current(): Trunk | undefined {
    const newest = this.#trunks.at(-1);
    return newest?.takesRequests ? newest : undefined;
  }

  get idle(): boolean {
    return this.#trunks.every((trunk) => trunk.closed);
  }

  async offered(): Promise<void> {
    if (this.current || this.#opening || this.#clock.now() < this.#openedAt + reopenMsMin) return;
    const opening = Symbol();
    this.#opening = opening;
    this.#openedAt = this.#clock.now();
    const trunk = await this.#open();
    if (this.#opening !== opening) return trunk?.destroy();
    this.#opening = undefined;
    if (trunk) this.#trunks = [...this.#trunks.filter(({ closed }) => !closed), trunk];
  }

  retire(): void {
    this.#opening = undefined;
    for (const trunk of this.#trunks) trunk.retire();
  }

  destroy(): void {
    this.#opening = undefined;
    for (const trunk of this.#trunks) trunk.destroy();
  }
}
