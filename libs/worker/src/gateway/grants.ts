import { createHash } from "node:crypto";
import { key, name } from "#protocol/transit/values";
import { type Bearer, malformedClaim, scopesAt } from "#server/tokens/claims";
import type { ClaimsReader } from "#server/tokens/verifier";

export const gatewayVerbs = ["start", "signal", "await", "send"] as const;
export type GatewayVerb = (typeof gatewayVerbs)[number];

/** Begins the id of each run that is started by a key. As a grant's ids, it stands for the subject's own such runs. */
export const ownMark = "~";

interface Grant {
  verbs: string[];
  kind: string;
  /** One id, a prefix that ends in `*`, or `ownMark`. */
  ids: string;
}

export interface Caller extends Bearer {
  grants: Grant[];
  ownPrefix: string;
}

/** Reads `VERB,…@KIND/IDS`. A slash in a kind is written `%2F`. */
export function parseGrant(text: string): Grant | undefined {
  const [, listed = "", written = "", ids = ""] = /^([^@]+)@([^/]+)\/(.+)$/.exec(text) ?? [];
  const verbs = listed.split(",");
  const kind = written.replaceAll("%2F", "/");
  const isValid =
    verbs.every((verb) => gatewayVerbs.includes(verb as GatewayVerb)) && name.safeParse(kind).success;
  return isValid ? { verbs, kind, ids } : undefined;
}

/** What is no grant is passed over, since the claim may hold other services' scopes too. */
export function callerReader(claim: string): ClaimsReader<Caller> {
  return {
    read(bearer) {
      // It becomes a label of the runs that it starts.
      if (!key.safeParse(bearer.sub).success) return malformedClaim("sub");
      const grants = scopesAt(bearer.payload, claim)?.flatMap((text) => parseGrant(text) ?? []);
      if (!grants) return malformedClaim(claim);
      return { ...bearer, grants, ownPrefix: `${ownMark}${digestOf(bearer.sub)}.` };
    },
    bytesOf: ({ grants }) => 256 * grants.length,
  };
}

export function may({ grants, ownPrefix }: Caller, verb: GatewayVerb, kind: string, id: string): boolean {
  const covers = (ids: string): boolean => {
    if (ids === ownMark) return id.startsWith(ownPrefix);
    return ids.endsWith("*") ? id.startsWith(ids.slice(0, -1)) : id === ids;
  };
  return grants.some((grant) => grant.kind === kind && grant.verbs.includes(verb) && covers(grant.ids));
}

/** Run ids and keys are made of these. If this changed, a retry that crossed the upgrade would be applied again. */
export function digestOf(...parts: string[]): string {
  return createHash("sha256").update(JSON.stringify(parts)).digest().subarray(0, 18).toString("base64url");
}
