import type { JsonObject } from "#protocol/json";
import { causeOf } from "../http/transport.ts";
import type { Clock } from "../runtime.ts";

/** A function is called at first need, and again whenever the cluster turns its last token down. */
export type TokenSource = string | (() => string | Promise<string>);

export type Authorization = { ok: true; header: string | undefined } | { ok: false; problem: string };

export class Credentials {
  readonly #source: TokenSource | undefined;
  readonly #clock: Clock;
  readonly #waitMsMax: number;
  #current: Authorization | Promise<Authorization> | undefined;
  #subject: string | undefined;
  /** Of the latest token that was fit for use. Nothing here has verified them. */
  claims: JsonObject | undefined;

  constructor(source: TokenSource | undefined, clock: Clock, waitMsMax: number) {
    this.#source = source;
    this.#clock = clock;
    this.#waitMsMax = waitMsMax;
  }

  get renewable(): boolean {
    return typeof this.#source === "function";
  }

  current(): Authorization | Promise<Authorization> {
    const source = this.#source;
    if (typeof source === "function") this.#current ??= this.#fetch(source);
    else this.#current ??= source === undefined ? { ok: true, header: undefined } : this.#admit(source);
    return this.#current;
  }

  /** Many calls learn of one expiry. Only the first may discard, or each would fetch a token. */
  discard(turnedDown: Authorization): void {
    if (this.#current === turnedDown) this.#current = undefined;
  }

  /** From now on, no token of another subject is used. A user's keys are their own, so its resend would be a new write. */
  holdTo(subject: string): void {
    if (typeof subject !== "string") throw new TypeError("a subject is the text of a token's `sub`");
    const held = this.#subject ?? this.claims?.sub ?? subject;
    if (held !== subject)
      throw new TypeError(`this client is for ${JSON.stringify(held)}; connect anew for another subject`);
    this.#subject = subject;
  }

  #admit(token: string): Authorization {
    const claims = claimsOf(token);
    if (this.#subject !== undefined && claims && claims.sub !== this.#subject) {
      const [own, other] = [this.#subject, claims.sub].map((subject) => JSON.stringify(subject));
      return { ok: false, problem: `The token is for ${other}, but this client's outbox belongs to ${own}.` };
    }
    this.claims = claims;
    return bearer(token);
  }

  async #fetch(source: () => string | Promise<string>): Promise<Authorization> {
    const fetched = await new Promise<Authorization>((resolve) => {
      const fail = (cause: string): void =>
        resolve({ ok: false, problem: `The token function failed: ${cause}` });
      const stopTimer = this.#clock.after(this.#waitMsMax, () => fail(`no result in ${this.#waitMsMax} ms`));
      Promise.resolve()
        .then(source)
        .then((token) => resolve(this.#admit(token)))
        .catch((error) => fail(causeOf(error)))
        .finally(stopTimer);
    });
    this.#current = fetched;
    return fetched;
  }
}

function claimsOf(token: string): JsonObject | undefined {
  try {
    const payload = atob((token.split(".")[1] as string).replaceAll("-", "+").replaceAll("_", "/"));
    return JSON.parse(new TextDecoder().decode(Uint8Array.from(payload, (char) => char.charCodeAt(0))));
  } catch {
    return undefined;
  }
}

/** Checked here because the errors of HTTP libraries would quote the token. */
function bearer(token: string): Authorization {
  const trimmed = token.trim();
  if (/^[!-~]+$/.test(trimmed)) return { ok: true, header: `Bearer ${trimmed}` };
  return { ok: false, problem: "The token is empty or holds characters that no token has." };
}
