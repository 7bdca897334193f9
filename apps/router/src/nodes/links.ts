import type { Logger } from "pino";
import type { Cancel } from "../policy/clock.ts";
import type { Health, Member, Standing } from "../policy/member.ts";
import type { Policy } from "../policy/policy.ts";
import { Prober } from "../policy/prober.ts";
import type { RouterSettings } from "../settings.ts";
import { healthRequest, readHealth } from "./health.ts";
import { Link } from "./link.ts";

/** Connects the policy's fleet to real nodes, and probes them. */
export class Links {
  readonly #policy: Policy;
  readonly #settings: RouterSettings;
  readonly #log: Logger;
  readonly #prober: Prober;
  readonly #links = new Map<Member, Link>();
  readonly #logged = new WeakMap<Member, Standing>();

  constructor(policy: Policy, settings: RouterSettings, log: Logger) {
    this.#policy = policy;
    this.#settings = settings;
    this.#log = log;
    this.#prober = new Prober(policy, (member, done) => this.#probe(member, done));
  }

  to(member: Member): Link {
    let link = this.#links.get(member);
    if (link === undefined) {
      link = new Link(member, this.#settings, this.#policy.clock);
      this.#links.set(member, link);
    }
    return link;
  }

  /** A node that is no longer listed gets nothing new, and finishes what it has. */
  setAddresses(addresses: readonly string[]): void {
    const { fleet } = this.#policy;
    fleet.setAddresses(addresses);
    for (const [member, link] of this.#links) {
      if (fleet.members.includes(member)) continue;
      if (link.idle) this.#links.delete(member);
      else link.retireConnections();
    }
  }

  /** Resolves once every node has had the chance to say what it is, or after `waitMsMax`. */
  async startProbing(waitMsMax: number): Promise<void> {
    const introductions = this.#policy.fleet.members.map(
      (member) =>
        new Promise<void>((resolve) => {
          const cancelTimer = this.#policy.clock.after(waitMsMax, () => {
            cancelProbe();
            resolve();
          });
          const cancelProbe = this.#probe(member, (health) => {
            cancelTimer();
            if (health) member.reported(health, this.#policy.clock.now());
            resolve();
          });
        }),
    );
    await Promise.all(introductions);
    this.#prober.start();
  }

  async close(): Promise<void> {
    this.#prober.stop();
    await Promise.all([...this.#links.values()].map((link) => link.destroy()));
  }

  #probe(member: Member, done: (health: Health | undefined) => void): Cancel {
    return this.to(member).send("probe", healthRequest, (result) => {
      done(result.kind === "reply" ? readHealth(result.reply) : undefined);
      this.#logStandings();
    });
  }

  #logStandings(): void {
    for (const member of this.#policy.fleet.members) {
      const { standing, id, address } = member;
      if (standing === (this.#logged.get(member) ?? "down")) continue;
      this.#logged.set(member, standing);
      const message =
        standing === "barred" ? "node has auth off, so it gets no requests" : `node is ${standing}`;
      this.#log[standing === "healthy" ? "info" : "warn"]({ node: id, address, standing }, message);
    }
  }
}
