import { createHmac, timingSafeEqual } from "node:crypto";

/** Begins the name of each callback's signal. No token can send such a signal. */
export const callbackSignalPrefix = "callback/";
export const callbacksPath = "v1/callbacks/";

/** What a callback's URL stands for. URLs outlive builds, so their form never changes. */
export interface CallbackTarget {
  workflow: string;
  id: string;
  /** No other callback has it. */
  signal: string;
  issuedAt: number;
}

function signatureOf(payload: string, secret: Uint8Array): string {
  // A token has no space, so neither kind of signature can pass for the other, though they share a secret.
  return createHmac("sha256", secret).update(`lakefront callback ${payload}`).digest("base64url");
}

/** The last part of the URL. */
export function signCallback({ workflow, id, signal, issuedAt }: CallbackTarget, secret: Uint8Array): string {
  const payload = Buffer.from(JSON.stringify([workflow, id, signal, issuedAt])).toString("base64url");
  return `${payload}.${signatureOf(payload, secret)}`;
}

/** Undefined unless one of the secrets signed it. */
export function readCallback(signed: string, secrets: Uint8Array[]): CallbackTarget | undefined {
  const [, payload, signature = ""] = /^([\w-]+)\.([\w-]{43})$/.exec(signed) ?? [];
  if (payload === undefined) return undefined;
  const given = Buffer.from(signature);
  if (!secrets.some((secret) => timingSafeEqual(given, Buffer.from(signatureOf(payload, secret)))))
    return undefined;
  const [workflow, id, signal, issuedAt] = JSON.parse(Buffer.from(payload, "base64url").toString());
  return { workflow, id, signal, issuedAt };
}
