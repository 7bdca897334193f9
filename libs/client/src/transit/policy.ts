import type { z } from "zod";
import { type grant, ownRole, type PrincipalInfo, type policyChange } from "#protocol/transit/authorization";
import { checkOptions } from "../options.ts";
import { backoffMs } from "../retry.ts";
import { pause } from "../runtime.ts";
import type { RealmLink } from "./link.ts";
import { type Accepted, type CommandOutcome, failureOf, RealmError, rejection } from "./outcomes.ts";
import { everyItem } from "./pages.ts";
import { deadlineOf, type When } from "./process.ts";
import type { Realm } from "./realm.ts";

export type GrantInput = z.input<typeof grant>;
export type PolicyChangeInput = z.input<typeof policyChange>;

/** `grants` go into a role of the principal's own, named `own/` and its name. */
export interface Rights {
  roles?: string[];
  grants?: GrantInput[];
}

export interface Enrolment extends Rights {
  name: string;
  publicKey: string;
  expires?: When;
}

/** Changes of the authorization graph, each staged and published in one call. They need `admin` and `publish`. */
export class Policy {
  readonly #realm: Realm;
  readonly #link: RealmLink;

  constructor(realm: Realm, link: RealmLink) {
    this.#realm = realm;
    this.#link = link;
  }

  /** Applies all the changes or none. A function is asked again whenever another author got in first. */
  async change(changes: PolicyChangeInput[] | (() => Promise<PolicyChangeInput[]>)): Promise<CommandOutcome> {
    const { runtime, policy } = this.#link;
    const deadline = runtime.clock.now() + policy.retryForMs;
    for (let failures = 1; ; failures++) {
      const outcome = await this.#propose(changes);
      const isStale = outcome.outcome === "rejected" && outcome.error.code === "StalePolicy";
      if (!isStale || runtime.clock.now() > deadline) return outcome;
      await pause(runtime.clock, backoffMs(failures, policy, runtime.random));
    }
  }

  async enroll(enrolment: Enrolment): Promise<CommandOutcome<Accepted & { principal: number }>> {
    checkOptions("enroll", enrolment, ["name", "publicKey", "expires", "roles", "grants"]);
    const { name, publicKey: key, expires, roles = [], grants = [] } = enrolment;
    const own = grants.length > 0 ? [ownRole(name)] : [];
    const enrolled = await this.change([
      ...own.map((role) => ({ define_role: { role, grants } })),
      { enroll: { name, key, expires: expires ? deadlineOf(expires) : null, roles: [...roles, ...own] } },
    ]);
    if (enrolled.outcome !== "accepted") return enrolled;
    return { outcome: "accepted", value: { ...enrolled.value, principal: enrolled.value.position } };
  }

  /** Adds to what the principal of this name holds. */
  async grant(name: string, rights: Rights): Promise<CommandOutcome> {
    checkOptions("grant", rights, ["roles", "grants"]);
    const { roles = [], grants = [] } = rights;
    return this.change(async () => {
      const { principal, roles: current } = await this.principal(name);
      const assign = (role: string): PolicyChangeInput => ({ assign: { principal, role } });
      if (grants.length === 0) return roles.map(assign);
      const role = ownRole(name);
      // A role of this name that the principal does not hold was withdrawn, or is a namesake's: it must not revive.
      const [held] = current.includes(role) ? (await this.#realm.authorization("roles", { role })).items : [];
      const define_role = { role, roles: held?.roles, grants: [...(held?.grants ?? []), ...grants] };
      return [{ define_role }, ...[...roles, role].map(assign)];
    });
  }

  /** Removes the principal of this name, with its keys and sessions. */
  revoke(name: string): Promise<CommandOutcome> {
    return this.change(async () => {
      const { principal, roles } = await this.principal(name);
      const own = roles.filter((role) => role === ownRole(name));
      return [{ remove_principal: { principal } }, ...own.map((role) => ({ remove_role: { role } }))];
    });
  }

  /** Throws `PrincipalNotFound`. */
  async principal(name: string): Promise<PrincipalInfo> {
    for await (const found of everyItem((after) =>
      this.#realm.authorization("principals", { name, after }),
    )) {
      return found;
    }
    throw new RealmError(failureOf("PrincipalNotFound"));
  }

  /** Until `publish` is signed nothing can take effect, so any failure before that is a rejection. */
  async #propose(changes: Parameters<Policy["change"]>[0]): Promise<CommandOutcome> {
    const id = this.#link.nonce();
    try {
      const revision = (await this.#realm.authorization("identity", {})).policy_revision;
      const stage = { id, revision, changes: typeof changes === "function" ? await changes() : changes };
      const staged = await this.#realm.command({ authorization: { stage } });
      if (staged.outcome !== "accepted") return rejection(staged.error);
    } catch (error) {
      if (error instanceof RealmError) return rejection(error);
      throw error;
    }
    const published = await this.#realm.command({ authorization: { publish: { id } } });
    if (published.outcome === "rejected") await this.#realm.command({ authorization: { abandon: { id } } });
    return published;
  }
}
