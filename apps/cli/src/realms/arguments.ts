import { encodeValue, ValueError, type When } from "#client/node";
import { OperatorError, printable, quoted } from "#operator/messages";
import { type Json, parseStrictJson } from "#protocol/json";
import { transitLimits } from "#protocol/transit/limits";
import { type Address, key, name, positive } from "#protocol/transit/values";
import { checked, secondsOf } from "../arguments.ts";

export const addressHelp = "A process: KIND/KEY, or its PID.";
const valueNestingMax = 256;

export function nameOf(what: string, word: string): string {
  return checked(what, name, word);
}

export function idOf(what: string, word: string): number {
  return checked(what, positive, /^\d+$/.test(word) ? Number(word) : word);
}

/** Cuts `KIND/REST` at the first slash. A slash in a kind is written `%2F`, which no name can hold. */
export function splitKind(word: string): { kind: string; rest: string | undefined } {
  const [kind = "", ...rest] = word.split("/");
  return {
    kind: nameOf("a kind", kind.replaceAll("%2F", "/")),
    rest: rest.length > 0 ? rest.join("/") : undefined,
  };
}

export function joinKind(kind: string, rest: string | null): string {
  return kind.replaceAll("/", "%2F") + (rest ? `/${rest}` : "");
}

export function namedOf(word: string): { kind: string; key: string } {
  const { kind, rest } = splitKind(word);
  if (rest === undefined) throw new OperatorError(`a process is named KIND/KEY, not ${quoted(word)}`);
  return { kind, key: checked("a key", key, rest) };
}

export function addressOf(word: string): Address {
  return /^\d+$/.test(word) ? { pid: idOf("a PID", word) } : { named: namedOf(word) };
}

export function delayOf(flag: string, duration: string | undefined): When | undefined {
  return duration === undefined ? undefined : { afterMs: 1000 * secondsOf(flag, duration) };
}

export function waitMsOf(wait: string | undefined): number | undefined {
  if (wait === undefined) return undefined;
  const seconds = secondsOf("--wait", wait);
  if (seconds > secondsOf("--wait", "1d")) throw new OperatorError("--wait must be at most 1d");
  return 1000 * seconds;
}

/** JSON that survives the trip exactly, and fits a value. */
export function jsonOf(what: string, word: string, bytesMax?: number): Json {
  const parsed = parseStrictJson(word, { depthMax: valueNestingMax });
  if (!parsed.ok) throw new OperatorError(printable(`${what} must be JSON: ${parsed.problem}`));
  try {
    encodeValue(parsed.value, what, bytesMax);
    return parsed.value;
  } catch (error) {
    throw error instanceof ValueError ? new OperatorError(error.message) : error;
  }
}

/** For what the client stages as blocks if it is long. */
export function largeJsonOf(what: string, word: string | undefined): Json | undefined {
  return word === undefined ? undefined : jsonOf(what, word, transitLimits.largeValueBytesMax);
}

export type Shown = { json: Json } | { hex: string };

/** The realm's values are opaque bytes. Those that are exact JSON are shown as such. */
export function shown(hex: string): Shown {
  const parsed = parseStrictJson(Buffer.from(hex, "hex"), { depthMax: valueNestingMax });
  return parsed.ok ? { json: parsed.value } : { hex };
}

export function cellOf(value: Shown): string {
  return "json" in value ? JSON.stringify(value.json) : `hex:${value.hex}`;
}
