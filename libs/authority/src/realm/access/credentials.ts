import type { Tables } from "#state/state";
import type { Interval } from "../context.ts";
import { lifetime } from "../context.ts";
import { pad } from "../keys.ts";
import { type BoundKey, type Principal, principals, realms } from "../tables.ts";
import { type Rejection, reject, required } from "../transaction.ts";
import { type Rights, reachableRoles, rightsFrom, rootRole } from "./rights.ts";

export const rootId = 0;

export interface Caller {
  principal: Principal;
  /** The key that signed. */
  key: BoundKey;
  rights: Rights;
}

export function findPrincipal(state: Tables, id: number): Principal | undefined {
  return state.get(principals, pad(id));
}

/** The parent of a session and its key that opened the session, if that is still bound. */
function sponsorOf(state: Tables, { session }: Principal): { parent: Principal; key: BoundKey } | undefined {
  if (!session) return undefined;
  const parent = findPrincipal(state, session.parent);
  const key = parent?.keys.find(({ key, boundAt }) => key === session.key && boundAt === session.boundAt);
  return parent && key && { parent, key };
}

export function isRevoked(state: Tables, principal: Principal): boolean {
  return principal.removed || (principal.session !== null && !sponsorOf(state, principal));
}

export function rightsOf(state: Tables, principal: Principal | undefined): Rights {
  if (!principal || isRevoked(state, principal)) return rightsFrom([]);
  const holder = sponsorOf(state, principal)?.parent ?? principal;
  const reached = holder.id === rootId ? [rootRole] : reachableRoles(state, holder.roles);
  return rightsFrom(reached, principal.session ?? undefined);
}

export interface Claim {
  realm: string;
  principal: number;
}

/** The keys that this very state binds to the principal. */
export function keysOf(state: Tables, claim: Claim): BoundKey[] {
  const principal = findPrincipal(state, claim.principal);
  const isKnown = principal && state.get(realms, "realm")?.name === claim.realm;
  return isKnown && !isRevoked(state, principal) ? principal.keys : [];
}

export function authenticate(
  state: Tables,
  claim: Claim,
  signedBy: (publicKey: string) => boolean,
  interval: Interval | undefined,
): Caller | Rejection {
  const key = keysOf(state, claim).find((bound) => signedBy(bound.key));
  if (!key) return reject("AccessDenied");
  const principal = required(state, principals, pad(claim.principal));
  const decisive = sponsorOf(state, principal)?.key ?? key;
  switch (lifetime(decisive.expiresAt, interval)) {
    case "over":
      return reject("AccessDenied");
    case "uncertain":
      return reject("TimeUncertain");
    case "live":
      return { principal, key, rights: rightsOf(state, principal) };
  }
}
