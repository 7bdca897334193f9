import type { Subscription } from "#protocol/transit/bridges";
import { Lanes } from "./lanes.ts";
import { bridgeLimits } from "./limits.ts";
import { type Relay, reportStop } from "./relay.ts";
import { subscriptionsOf } from "./stops.ts";
import { SubscriptionRelay } from "./subscription-relay.ts";

/** Keeps one relay running for the current epoch of each subscription that is not stopped. */
export class Subscriptions {
  readonly #relay: Relay;
  readonly #names: readonly string[] | undefined;
  readonly #lanes = new Lanes(bridgeLimits.boardsInFlightMax);
  /** By epoch, which no two subscriptions share. */
  readonly #running = new Map<number, { relay: SubscriptionRelay; done: Promise<void> }>();

  constructor(relay: Relay, names: readonly string[] | undefined) {
    this.#relay = relay;
    this.#names = names;
  }

  async refresh(): Promise<void> {
    const { shift } = this.#relay;
    const missing = new Set(this.#names);
    const current = new Set<number>();
    for await (const subscription of subscriptionsOf(shift.realm)) {
      const { name, epoch, stop } = subscription;
      if (this.#names && !missing.delete(name)) continue;
      if (stop) reportStop(shift, { subscription: { name, board: null } }, stop);
      else {
        current.add(epoch);
        if (!this.#running.has(epoch)) this.#start(subscription);
      }
    }
    for (const [epoch, { relay }] of this.#running) if (!current.has(epoch)) relay.end();
    for (const name of missing) shift.report(`the realm has no subscription ${name} yet`);
  }

  async finished(): Promise<void> {
    await Promise.all([...this.#running.values()].map(({ done }) => done));
    await this.#lanes.finished();
  }

  #start(subscription: Subscription): void {
    const relay = new SubscriptionRelay(this.#relay, subscription, this.#lanes);
    const done = relay.run().then(() => {
      this.#running.delete(subscription.epoch);
    });
    this.#running.set(subscription.epoch, { relay, done });
  }
}
