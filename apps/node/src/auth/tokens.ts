import {
  createRemoteJWKSet,
  decodeProtectedHeader,
  errors,
  type JWTPayload,
  type JWTVerifyGetKey,
  type JWTVerifyOptions,
  jwtVerify,
} from "jose";
import { LRUCache } from "lru-cache";
import { z } from "zod";
import { type Failure, failure } from "#protocol/board/errors";
import type { Verb } from "#protocol/board/verbs";
import { OperatorError } from "#protocol/operator-error";
import { readSecretFile } from "./secret.ts";
import type { AuthSettings } from "./settings.ts";

const claimsSchema = z.object({
  sub: z.string().min(1).max(256),
  exp: z.number(),
  boards: z.union([z.literal("*"), z.array(z.string())]),
  verbs: z.array(z.string()),
});
export type Claims = z.infer<typeof claimsSchema>;

export function coversEveryBoard({ boards }: Claims): boolean {
  return boards === "*" || boards.includes("*");
}

export function allows(claims: Claims, board: string, verb: Verb): boolean {
  return claims.verbs.includes(verb) && (coversEveryBoard(claims) || claims.boards.includes(board));
}

const publicKeyAlgorithms = ["RS", "PS", "ES"]
  .flatMap((family) => [256, 384, 512].map((bits) => `${family}${bits}`))
  .concat("EdDSA", "Ed25519");
const verifiedCharsMax = 8 * 1024 * 1024;

export const tokenExpired: Failure = failure("Unauthenticated", "the token has expired");

class KeySetUnavailable extends Error {}

/** Checks bearer tokens against shared secrets, a key set, or both. */
export class TokenVerifier {
  readonly #secrets: Uint8Array[];
  readonly #keySet: JWTVerifyGetKey | undefined;
  readonly #options: JWTVerifyOptions;
  readonly #skewMs: number;
  /** A signature check costs more than the write that it guards. */
  readonly #verified: LRUCache<string, Claims>;

  /** Undefined if the settings leave auth off. */
  static from(settings: AuthSettings): TokenVerifier | undefined {
    if (settings.authSecretFile.length > 0 || settings.authJwksUrl !== undefined)
      return new TokenVerifier(settings);
    if (settings.authIssuer === undefined && settings.authAudience === undefined) return undefined;
    throw new OperatorError("--auth-issuer and --auth-audience need --auth-secret-file or --auth-jwks-url");
  }

  private constructor(settings: AuthSettings) {
    this.#secrets = settings.authSecretFile.map(readSecretFile);
    this.#keySet = remoteKeySet(settings);
    this.#skewMs = settings.authSkewMs;
    this.#options = {
      issuer: settings.authIssuer,
      audience: settings.authAudience,
      clockTolerance: settings.authSkewMs / 1000,
    };
    this.#verified = new LRUCache({
      maxSize: verifiedCharsMax,
      sizeCalculation: (_claims, token) => 2 * token.length,
      ttl: settings.authKeyRefreshMs,
    });
  }

  async verify(token: string): Promise<Claims | Failure> {
    let claims = this.#verified.get(token);
    if (!claims) {
      try {
        claims = claimsSchema.parse(await this.#checkSignature(token));
      } catch (error) {
        return explain(error);
      }
      this.#verified.set(token, claims);
    }
    return Date.now() < claims.exp * 1000 + this.#skewMs ? claims : tokenExpired;
  }

  async #checkSignature(token: string): Promise<JWTPayload> {
    if (this.#keySet && decodeProtectedHeader(token).alg !== "HS256") {
      return (await jwtVerify(token, this.#keySet, { ...this.#options, algorithms: publicKeyAlgorithms }))
        .payload;
    }
    for (const secret of this.#secrets) {
      try {
        return (await jwtVerify(token, secret, { ...this.#options, algorithms: ["HS256"] })).payload;
      } catch (error) {
        if (!(error instanceof errors.JWSSignatureVerificationFailed)) throw error;
      }
    }
    throw new errors.JWSSignatureVerificationFailed();
  }
}

function remoteKeySet(settings: AuthSettings): JWTVerifyGetKey | undefined {
  const { authJwksUrl, authIssuer, authAudience, authKeyRefreshMs } = settings;
  if (authJwksUrl === undefined) return undefined;
  if (!z.url({ protocol: /^https?$/ }).safeParse(authJwksUrl).success) {
    throw new OperatorError("--auth-jwks-url must be an http or https URL");
  }
  if (authIssuer === undefined || authAudience === undefined) {
    throw new OperatorError(
      "--auth-jwks-url needs --auth-issuer and --auth-audience, or tokens made for other services would pass",
    );
  }
  const keySet = createRemoteJWKSet(new URL(authJwksUrl), {
    cooldownDuration: authKeyRefreshMs,
    cacheMaxAge: 2 * authKeyRefreshMs,
  });
  return (header, token) =>
    keySet(header, token).catch((error) => {
      const tokensFault = [
        errors.JWKSNoMatchingKey,
        errors.JWKSMultipleMatchingKeys,
        errors.JOSENotSupported,
      ];
      throw tokensFault.some((kind) => error instanceof kind) ? error : new KeySetUnavailable();
    });
}

function explain(error: unknown): Failure {
  if (error instanceof KeySetUnavailable) {
    return failure("NodeUnavailable", "the identity provider's keys could not be fetched");
  }
  if (error instanceof errors.JWTExpired) return tokenExpired;
  if (error instanceof z.ZodError) {
    return failure(
      "Unauthenticated",
      `the token's "${String(error.issues[0]?.path[0])}" claim is missing or malformed`,
    );
  }
  return failure("Unauthenticated", `the token is not valid: ${(error as Error).message}`);
}
