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
    else this.#current ??= source === undefined ? { ok: true, header: undefined } : bearer(source);
    return this.#current;
  }

  /** Many calls learn of one expiry. Only the first may discard, or each would fetch a token. */
  discard(turnedDown: Authorization): void {
    if (this.#current === turnedDown) this.#current = undefined;
  }

  async #fetch(source: () => string | Promise<string>): Promise<Authorization> {
    const fetched = await new Promise<Authorization>((resolve) => {
      const fail = (cause: string): void =>
        resolve({ ok: false, problem: `The token function failed: ${cause}` });
      const stopTimer = this.#clock.after(this.#waitMsMax, () => fail(`no result in ${this.#waitMsMax} ms`));
      Promise.resolve()
        .then(source)
        .then((token) => resolve(bearer(token)))
        .catch((error) => fail(causeOf(error)))
        .finally(stopTimer);
    });
    this.#current = fetched;
    return fetched;
  }
}

/** Checked here because the errors of HTTP libraries would quote the token. */
function bearer(token: string): Authorization {
  const trimmed = token.trim();
  if (/^[!-~]+$/.test(trimmed)) return { ok: true, header: `Bearer ${trimmed}` };
  return { ok: false, problem: "The token is empty or holds characters that no token has." };
}
