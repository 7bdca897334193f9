import { header } from "#protocol/headers";
import { type Headers, logKey, type Placement } from "../policy/placement.ts";
import type { Policy } from "../policy/policy.ts";
import { Warming, type WarmingSettings } from "../policy/warming.ts";
import type { Links } from "./links.ts";

/** Frees the connection. The node goes on catching up regardless. */
const warmMsMax = 10_000;

/** Has the second-ranked node of each active log catch up, with the rights of the caller who made it active. */
export class Warmer {
  readonly #policy: Policy;
  readonly #links: Links;
  readonly #warming: Warming;

  constructor(policy: Policy, links: Links, settings: WarmingSettings) {
    this.#policy = policy;
    this.#links = links;
    this.#warming = new Warming(settings);
  }

  served(placement: Placement, { authorization }: Headers, writtenBytes: number): void {
    const { clock, fleet } = this.#policy;
    if (placement.log === "" || !this.#warming.served(logKey(placement), writtenBytes, clock.now())) return;
    const first = fleet.next(placement, []);
    const standby = first && fleet.next(placement, [first]);
    // A node with only the native surface has no route beyond its spec.
    if (!standby?.fit || !standby.serves("boards")) return;

    const headers = [placement.surface === "boards" ? header.board : header.realm, placement.log];
    if (typeof authorization === "string") headers.push("authorization", authorization);
    const request = { method: "POST", path: "/warm", headers, body: null };
    const abandon = this.#links.to(standby).send("warm", request, () => clearTimeout(timer));
    const timer = setTimeout(abandon, warmMsMax).unref();
  }
}
