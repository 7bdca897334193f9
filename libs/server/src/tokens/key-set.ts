import {
  type CryptoKey,
  createLocalJWKSet,
  errors,
  type JSONWebKeySet,
  type JWSHeaderParameters,
} from "jose";
import { timerRange } from "#operator/settings";
import type { TokenSettings } from "./settings.ts";

const fetchMsMax = 5000;
const keySetBytesMax = 1024 * 1024;
/** A server with no keys refuses every token, so its first pauses are short. */
const keylessPauseMsMin = 1000;
/** The pause after a failure doubles up to this many times `authKeyRefreshMs`. */
const pauseFactorMax = 8;
/** A longer `Retry-After` is cut to this, so that one odd reply cannot end the fetching. */
const retryAfterMsMax = 600_000;

export class KeySetUnavailable extends Error {}

class FetchRefused extends Error {
  readonly retryAfterMs: number;

  constructor({ status, headers }: Response) {
    super(`its host answered ${status}`);
    const after = headers.get("retry-after") ?? "";
    const ms = /^\d+$/.test(after) ? Number(after) * 1000 : Date.parse(after) - Date.now();
    this.retryAfterMs = Math.min(ms || 0, retryAfterMsMax);
  }
}

interface Fetched {
  select: ReturnType<typeof createLocalJWKSet>;
  /** Each key as JSON. */
  keys: string[];
  at: number;
}

interface Owner {
  conditions: {
    raise(name: "key_set_unavailable", detail: string): void;
    clear(name: "key_set_unavailable"): void;
  };
  draining: AbortSignal;
}

/** An identity provider's public keys. They are fetched on a schedule, so no flood of tokens reaches the provider. */
export class KeySet {
  readonly #url: string;
  readonly #refreshMs: number;
  readonly #staleMsMax: number;
  #owner: Owner | undefined;
  #fetched: Fetched | undefined;
  #fetching: Promise<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #failures = 0;
  #withdrawals = 0;

  constructor(url: string, settings: TokenSettings) {
    this.#url = url;
    this.#refreshMs = settings.authKeyRefreshMs;
    this.#staleMsMax = settings.authKeyStaleMsMax;
  }

  /** Fetches the keys now, and again until the owner stops. */
  follow(owner: Owner): void {
    this.#owner = owner;
    void this.#refresh();
  }

  /** A signature that was good stays good while this is the same. Undefined while no key can be trusted. */
  get generation(): number | undefined {
    return this.#trusted && this.#withdrawals;
  }

  /** The keys that may have signed a token. There are several if it names none and keys are being rotated. */
  async keysFor(header: JWSHeaderParameters): Promise<CryptoKey[]> {
    let keys = await this.#select(header);
    // The token's key may be newer than the last fetch.
    if (keys.length === 0 && this.#failures === 0 && this.#ageMs >= this.#refreshMs) {
      await this.#refresh();
      keys = await this.#select(header);
    }
    if (keys.length > 0) return keys;
    throw this.#failures > 0 ? new KeySetUnavailable() : new errors.JWKSNoMatchingKey();
  }

  get #ageMs(): number {
    return performance.now() - (this.#fetched?.at ?? -Infinity);
  }

  get #trusted(): Fetched | undefined {
    return this.#ageMs < 3 * this.#refreshMs + this.#staleMsMax ? this.#fetched : undefined;
  }

  async #select(header: JWSHeaderParameters): Promise<CryptoKey[]> {
    try {
      return this.#trusted ? [await this.#trusted.select(header)] : [];
    } catch (error) {
      if (error instanceof errors.JWKSNoMatchingKey) return [];
      if (!(error instanceof errors.JWKSMultipleMatchingKeys)) throw error;
      const keys: CryptoKey[] = [];
      for await (const key of error) keys.push(key);
      return keys;
    }
  }

  #refresh(): Promise<void> {
    clearTimeout(this.#timer);
    this.#fetching ??= fetchKeys(this.#url)
      .then(
        (fetched) => this.#adopt(fetched),
        (error) => this.#fail(error),
      )
      .then((pauseMs) => {
        this.#fetching = undefined;
        if (this.#owner?.draining.aborted) return;
        this.#timer = setTimeout(() => this.#refresh(), Math.min(pauseMs, timerRange.max)).unref();
      });
    return this.#fetching;
  }

  /** Returns the pause before the next fetch, as `#fail` does. */
  #adopt(fetched: Fetched): number {
    const kept = new Set(fetched.keys);
    if (this.#fetched?.keys.some((key) => !kept.has(key))) this.#withdrawals++;
    this.#fetched = fetched;
    this.#failures = 0;
    this.#owner?.conditions.clear("key_set_unavailable");
    return 2 * this.#refreshMs;
  }

  #fail(error: Error): number {
    const factor = 2 ** this.#failures++;
    const why = error.cause instanceof Error ? error.cause.message : error.message;
    const effect = this.#trusted ? "the keys last fetched are still in use" : "its tokens are refused";
    this.#owner?.conditions.raise("key_set_unavailable", `${why}; ${effect}`);
    const pauseMs = this.#trusted
      ? this.#refreshMs * Math.min(factor, pauseFactorMax)
      : Math.min(keylessPauseMsMin * factor, this.#refreshMs);
    return Math.max(pauseMs, error instanceof FetchRefused ? error.retryAfterMs : 0);
  }
}

async function fetchKeys(url: string): Promise<Fetched> {
  const response = await fetch(url, {
    headers: { accept: "application/json, application/jwk-set+json" },
    redirect: "manual",
    signal: AbortSignal.timeout(fetchMsMax),
  });
  if (response.status !== 200) {
    await response.body?.cancel();
    throw new FetchRefused(response);
  }
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  for await (const chunk of response.body ?? []) {
    bytes += chunk.length;
    if (bytes > keySetBytesMax) throw new Error(`the reply is longer than ${keySetBytesMax} bytes`);
    chunks.push(chunk);
  }
  const set: JSONWebKeySet = JSON.parse(new TextDecoder().decode(Buffer.concat(chunks)));
  const select = createLocalJWKSet(set);
  return { select, keys: set.keys.map((key) => JSON.stringify(key)), at: performance.now() };
}
