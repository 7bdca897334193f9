import { type Failure, failure } from "#protocol/board/errors";
import { type Verb, verbs } from "#protocol/board/verbs";
import { isJsonObject, type JsonObject } from "#protocol/json";
import type { AuthSettings } from "./settings.ts";

/** What a token grants, whatever its issuer called each part. */
export interface Claims {
  sub: string;
  exp: number;
  /** With `*` among them for every board. */
  boards: string[];
  verbs: Verb[];
  /** All of them as they were signed, for `$claim`. */
  payload: JsonObject;
}

const subjectCharsMax = 256;

export function coversEveryBoard({ boards }: Claims): boolean {
  return boards.includes("*");
}

export function allows(claims: Claims, board: string, verb: Verb): boolean {
  return claims.verbs.includes(verb) && (coversEveryBoard(claims) || claims.boards.includes(board));
}

/** Reads the payload of a token whose signature, issuer and times have been checked. */
export function readClaims(payload: Record<string, unknown>, settings: AuthSettings): Claims | Failure {
  const { authAudience, authAudienceClaim, authBoardsClaim, authVerbsClaim, authVerbPrefix = "" } = settings;
  if (authAudience !== undefined && !textsAt(payload, authAudienceClaim)?.includes(authAudience)) {
    return failure("Unauthenticated", `the token's "${authAudienceClaim}" claim does not name this service`);
  }
  const { sub, exp } = payload;
  if (typeof sub !== "string" || sub === "" || sub.length > subjectCharsMax) return malformed("sub");
  if (typeof exp !== "number") return malformed("exp");
  const boards = textsAt(payload, authBoardsClaim);
  if (!boards) return malformed(authBoardsClaim);
  // OAuth gives scopes as one text, with spaces between them. An item of a list is one name, even with a space.
  const listed = valueAt(payload, authVerbsClaim);
  const granted = typeof listed === "string" ? listed.split(" ") : textsAt(payload, authVerbsClaim);
  if (!granted) return malformed(authVerbsClaim);
  return {
    sub,
    exp,
    boards,
    verbs: verbs.filter((verb) => granted.includes(authVerbPrefix + verb)),
    payload: payload as JsonObject,
  };
}

/** A name is tried whole before it is taken for a path, since many are URLs. */
function valueAt(payload: Record<string, unknown>, name: string): unknown {
  const inside = (outer: unknown, key: string): unknown => (isJsonObject(outer) ? outer[key] : undefined);
  return payload[name] ?? name.split(".").reduce(inside, payload);
}

/** One text stands for a list of one. */
function textsAt(payload: Record<string, unknown>, name: string): string[] | undefined {
  const items = [valueAt(payload, name)].flat();
  return items.every((item) => typeof item === "string") ? items : undefined;
}

function malformed(claim: string): Failure {
  return failure("Unauthenticated", `the token's "${claim}" claim is missing or malformed`);
}
