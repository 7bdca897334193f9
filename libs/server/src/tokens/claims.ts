import { type Failure, failure } from "#protocol/board/errors";
import { isJsonObject, type JsonObject } from "#protocol/json";
import type { TokenSettings } from "./settings.ts";

/** What every token says, whatever it grants. */
export interface Bearer {
  sub: string;
  exp: number;
  /** All of its claims, as they were signed. */
  payload: JsonObject;
}

const subjectCharsMax = 256;

/** Reads the payload of a token whose signature, issuer and times have been checked. */
export function readBearer(payload: Record<string, unknown>, settings: TokenSettings): Bearer | Failure {
  const { authAudience, authAudienceClaim } = settings;
  if (authAudience !== undefined && !textsAt(payload, authAudienceClaim)?.includes(authAudience)) {
    return failure("Unauthenticated", `the token's "${authAudienceClaim}" claim does not name this service`);
  }
  const { sub, exp } = payload;
  if (typeof sub !== "string" || sub === "" || sub.length > subjectCharsMax) return malformedClaim("sub");
  if (typeof exp !== "number") return malformedClaim("exp");
  return { sub, exp, payload: payload as JsonObject };
}

/** A name is tried whole before it is taken for a path, since many are URLs. */
function valueAt(payload: Record<string, unknown>, name: string): unknown {
  const inside = (outer: unknown, key: string): unknown => (isJsonObject(outer) ? outer[key] : undefined);
  return payload[name] ?? name.split(".").reduce(inside, payload);
}

/** One text stands for a list of one. */
export function textsAt(payload: Record<string, unknown>, name: string): string[] | undefined {
  const items = [valueAt(payload, name)].flat();
  return items.every((item) => typeof item === "string") ? items : undefined;
}

/** OAuth gives scopes as one text, with spaces between them. An item of a list is one name, even with a space. */
export function scopesAt(payload: Record<string, unknown>, name: string): string[] | undefined {
  const listed = valueAt(payload, name);
  return typeof listed === "string" ? listed.split(" ") : textsAt(payload, name);
}

export function malformedClaim(claim: string): Failure {
  return failure("Unauthenticated", `the token's "${claim}" claim is missing or malformed`);
}
