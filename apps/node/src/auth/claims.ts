import type { Failure } from "#protocol/board/errors";
import { type Verb, verbs } from "#protocol/board/verbs";
import { type Bearer, malformedClaim, scopesAt, textsAt } from "#server/tokens/claims";
import { TokenVerifier } from "#server/tokens/verifier";
import type { AuthSettings } from "./settings.ts";

/** What a token grants, whatever its issuer called each part. */
export interface Claims extends Bearer {
  /** With `*` among them for every board. */
  boards: string[];
  verbs: Verb[];
}

export type BoardTokens = Pick<TokenVerifier<Claims>, "verify" | "keySet">;

export function coversEveryBoard({ boards }: Claims): boolean {
  return boards.includes("*");
}

export function allows(claims: Claims, board: string, verb: Verb): boolean {
  return claims.verbs.includes(verb) && (coversEveryBoard(claims) || claims.boards.includes(board));
}

/** Undefined if the settings leave auth off. */
export function boardTokens(settings: AuthSettings): BoardTokens | undefined {
  return TokenVerifier.from<Claims>(settings, {
    read: (bearer) => readClaims(bearer, settings),
    bytesOf: ({ boards }) => 32 * boards.length,
  });
}

function readClaims(bearer: Bearer, settings: AuthSettings): Claims | Failure {
  const { authBoardsClaim, authVerbsClaim, authVerbPrefix = "" } = settings;
  const boards = textsAt(bearer.payload, authBoardsClaim);
  if (!boards) return malformedClaim(authBoardsClaim);
  const granted = scopesAt(bearer.payload, authVerbsClaim);
  if (!granted) return malformedClaim(authVerbsClaim);
  return { ...bearer, boards, verbs: verbs.filter((verb) => granted.includes(authVerbPrefix + verb)) };
}
