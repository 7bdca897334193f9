import { type CryptoKey, decodeProtectedHeader, errors, type JWTPayload, jwtVerify } from "jose";
import { LRUCache } from "lru-cache";
import pLimit from "p-limit";
import { z } from "zod";
import { OperatorError } from "#operator/messages";
import { type Failure, failure } from "#protocol/board/errors";
import { conditions } from "#protocol/conditions";
import { FairShare } from "../fair-share.ts";
import { type Bearer, readBearer } from "./claims.ts";
import { KeySet, KeySetUnavailable } from "./key-set.ts";
import { readSecretFile, type TokenSettings } from "./settings.ts";

const publicKeyAlgorithms = ["RS", "PS", "ES"]
  .flatMap((family) => [256, 384, 512].map((bits) => `${family}${bits}`))
  .concat("EdDSA", "Ed25519");

export const tokenLimits = {
  /** Of the tokens that are remembered as good, with their claims. */
  verifiedBytesMax: 16 * 1024 * 1024,
  /** New tokens that are being checked, or wait to be. Those that come for one board get half. */
  checksMax: 2048,
  /**
   * Those whose signatures are being checked. Anyone can forge tokens, so this bounds what they add to one turn of the
   * event loop, and to the queue of libuv's four threads, which files and name lookups also need.
   */
  runningChecksMax: 4,
  /** Requests that wait for those checks. They are not admitted yet, so nothing else counts them. */
  waitersMax: 4096,
} as const;

export const tokenExpired: Failure = failure("Unauthenticated", "the token has expired");
const tooManyChecks = failure("Overloaded", "too many new tokens are waiting to be checked");
const keysUnavailable = failure("NodeUnavailable", conditions.key_set_unavailable.problem, {
  condition: "key_set_unavailable",
});

/** Reads what a genuine token grants. */
export interface ClaimsReader<Claims> {
  read(bearer: Bearer): Claims | Failure;
  /** Roughly the memory that it takes, beyond the token's own. */
  bytesOf(claims: Claims): number;
}

interface Verified<Claims> {
  claims: Claims;
  /** The key set's, from before the check. A secret is never withdrawn while the server runs. */
  generation: number | "secret";
}

/** Checks bearer tokens against shared secrets, a key set, or both. */
export class TokenVerifier<Claims extends Bearer> {
  readonly keySet: KeySet | undefined;
  readonly #secrets: Uint8Array[];
  readonly #settings: TokenSettings;
  readonly #reader: ClaimsReader<Claims>;
  /** A check costs more than the write that it guards. Forged tokens never enter, so they push nobody out. */
  readonly #verified = new LRUCache<string, Verified<Claims>>({
    maxSize: tokenLimits.verifiedBytesMax,
    sizeCalculation: ({ claims }, token) => 400 + 2 * token.length + this.#reader.bytesOf(claims),
  });
  readonly #checks = new Map<string, Promise<Claims | Failure>>();
  readonly #checksByBoard = new FairShare(tokenLimits.checksMax);
  readonly #inTurn = pLimit(tokenLimits.runningChecksMax);
  #waiters = 0;

  /** Undefined if the settings leave auth off. */
  static from<Claims extends Bearer>(
    settings: TokenSettings,
    reader: ClaimsReader<Claims>,
  ): TokenVerifier<Claims> | undefined {
    if (settings.authSecretFile.length > 0 || settings.authJwksUrl !== undefined)
      return new TokenVerifier(settings, reader);
    if (settings.authIssuer === undefined && settings.authAudience === undefined) return undefined;
    throw new OperatorError("--auth-issuer and --auth-audience need --auth-secret-file or --auth-jwks-url");
  }

  private constructor(settings: TokenSettings, reader: ClaimsReader<Claims>) {
    if (settings.authAudience !== undefined && settings.authAnyAudience) {
      throw new OperatorError("give --auth-audience or --auth-any-audience, not both");
    }
    if (settings.authAudience === undefined && settings.authAudienceClaim !== "aud") {
      throw new OperatorError("--auth-audience-claim needs --auth-audience, the value that it must have");
    }
    this.#secrets = settings.authSecretFile.map(readSecretFile);
    this.keySet = keySetOf(settings);
    this.#settings = settings;
    this.#reader = reader;
  }

  /** `board` is the one that the request names, and only decides whose share a check uses. */
  async verify(token: string, board = ""): Promise<Claims | Failure> {
    const claims = this.#remembered(token) ?? (await this.#awaitCheck(token, board));
    if ("error" in claims) return claims;
    return Date.now() < claims.exp * 1000 + this.#settings.authSkewMs ? claims : tokenExpired;
  }

  #remembered(token: string): Claims | undefined {
    const known = this.#verified.get(token);
    if (!known) return undefined;
    return known.generation === "secret" || known.generation === this.keySet?.generation
      ? known.claims
      : undefined;
  }

  async #awaitCheck(token: string, board: string): Promise<Claims | Failure> {
    if (this.#waiters >= tokenLimits.waitersMax) return tooManyChecks;
    let check = this.#checks.get(token);
    if (!check) {
      if (!this.#checksByBoard.tryTake(board, 1)) return tooManyChecks;
      check = this.#check(token)
        .catch(explain)
        .finally(() => {
          this.#checks.delete(token);
          this.#checksByBoard.giveBack(board, 1);
        });
      this.#checks.set(token, check);
    }
    this.#waiters++;
    return check.finally(() => this.#waiters--);
  }

  async #check(token: string): Promise<Claims | Failure> {
    const header = decodeProtectedHeader(token);
    const keySet = header.alg === "HS256" ? undefined : this.keySet;
    const generation = keySet ? (keySet.generation ?? 0) : "secret";
    const keys = keySet ? await keySet.keysFor(header) : this.#secrets;
    const payload = await this.#inTurn(() =>
      this.#payloadOf(token, keys, keySet ? publicKeyAlgorithms : ["HS256"]),
    );
    const bearer = readBearer(payload, this.#settings);
    const claims = "error" in bearer ? bearer : this.#reader.read(bearer);
    // The token is a slice of a request's headers, and would keep them all in memory. Its clone is not.
    if (!("error" in claims)) this.#verified.set(structuredClone(token), { claims, generation });
    return claims;
  }

  async #payloadOf(
    token: string,
    keys: (CryptoKey | Uint8Array)[],
    algorithms: string[],
  ): Promise<JWTPayload> {
    const { authIssuer, authSkewMs } = this.#settings;
    const options = { algorithms, issuer: authIssuer, clockTolerance: authSkewMs / 1000 };
    for (const key of keys) {
      try {
        return (await jwtVerify(token, key, options)).payload;
      } catch (error) {
        if (!(error instanceof errors.JWSSignatureVerificationFailed)) throw error;
      }
    }
    throw new errors.JWSSignatureVerificationFailed();
  }
}

function keySetOf(settings: TokenSettings): KeySet | undefined {
  const { authJwksUrl, authIssuer, authAudience, authAnyAudience } = settings;
  if (authJwksUrl === undefined) return undefined;
  if (!z.url({ protocol: /^https?$/ }).safeParse(authJwksUrl).success) {
    throw new OperatorError("--auth-jwks-url must be an http or https URL");
  }
  if (authIssuer === undefined || (authAudience === undefined && !authAnyAudience)) {
    throw new OperatorError(
      "--auth-jwks-url needs --auth-issuer and --auth-audience, or tokens made for other services would pass; " +
        "for tokens with no aud, see --auth-audience-claim and --auth-any-audience",
    );
  }
  return new KeySet(authJwksUrl, settings);
}

/** A library's message can quote the token's header, which its sender may have made long. */
const quotedCharsMax = 200;

function explain(error: Error): Failure {
  if (error instanceof KeySetUnavailable) return keysUnavailable;
  if (error instanceof errors.JWTExpired) return tokenExpired;
  return failure("Unauthenticated", `the token is not valid: ${error.message.slice(0, quotedCharsMax)}`);
}
