import { Member, type MemberSettings, standings } from "./member.ts";
import type { Placement, Surface } from "./placement.ts";
import { hashName, score } from "./ranking.ts";

/** The nodes behind a router, and which of them is next in line for a log. */
export class Fleet {
  readonly #settings: MemberSettings;
  #members: readonly Member[] = [];

  constructor(settings: MemberSettings) {
    this.#settings = settings;
  }

  get members(): readonly Member[] {
    return this.#members;
  }

  /** Nodes that stay keep what is known of them. */
  setAddresses(addresses: readonly string[]): void {
    const known = new Map(this.#members.map((member) => [member.address, member]));
    this.#members = [...new Set(addresses)].map(
      (address) => known.get(address) ?? new Member(address, this.#settings),
    );
  }

  serves(surface: Surface): boolean {
    return this.#members.some((member) => member.serves(surface));
  }

  /** The untried node of the best standing, and among equals the one that ranks highest for the log. */
  next({ surface, log }: Placement, tried: readonly Member[]): Member | undefined {
    const logHash = hashName(log);
    let best: Member | undefined;
    let bestMerit = Number.NEGATIVE_INFINITY;
    for (const member of this.#members) {
      if (!member.eligible || !member.serves(surface) || tried.includes(member)) continue;
      const merit = score(logHash, member.hash) - standings.indexOf(member.standing) * 2 ** 32;
      if (merit > bestMerit) {
        best = member;
        bestMerit = merit;
      }
    }
    return best;
  }
}
