import { checkOptions } from "#client/options";
import { checkName, checkWhole } from "../checks.ts";
import type { Limit } from "./limit.ts";
import { type Retries, type RetryOptions, retriesOf } from "./retries.ts";

export const attemptMsDefault = 30_000;

export interface EffectAttempt {
  /** The same for every attempt of one effect, on any worker, and used by no other effect of this installation. */
  idempotencyKey: string;
  /** From 1. Only an idempotent effect gets a second. */
  attempt: number;
  /** The process that asked for the effect. */
  source: { pid: number; kind: string; key: string | null };
  /** Aborts when the attempt has run out of time, or is cancelled. */
  signal: AbortSignal;
  /** For a step of a run that was started with one. */
  traceparent?: string | undefined;
}

export interface EffectDefinition<Name extends string, Input, Result> {
  name: Name;
  /** Says that running it again with the same `idempotencyKey` does no harm. False by default. */
  idempotent?: boolean;
  /** Attempts of an idempotent effect before it ends `unknown`. 20 by default. */
  tries?: number;
  retry?: RetryOptions;
  limit?(input: Input): Limit | undefined;
  /** For one attempt. 30 seconds by default. */
  timeoutMs?: number;
  /** Throw `EffectFailed` only if no attempt, this or an earlier one, had any effect. Other errors leave doubt. */
  run(input: Input, attempt: EffectAttempt): Result | Promise<Result>;
}

export interface Effect<Name extends string = string, Input = unknown, Result = unknown>
  extends EffectDefinition<Name, Input, Result> {
  idempotent: boolean;
  tries: number;
  retry: Retries;
  timeoutMs: number;
}

/** How an effect ended. `tag` is the one that the turn gave it. */
export type EffectOutcome<Of extends Effect = Effect> = Of extends unknown
  ? { name: Of["name"]; tag: string | undefined } & (
      | { status: "ok"; value: Awaited<ReturnType<Of["run"]>> }
      | { status: "failed"; reason: string; ran?: true } // It did not happen, unless it `ran` and its result was too large.
      | { status: "unknown"; reason?: string } // It may have happened. This is its last error.
    )
  : never;

export class EffectFailed extends Error {
  override readonly name = "EffectFailed";
}

export function defineEffect<const Name extends string, Input, Result>(
  definition: EffectDefinition<Name, Input, Result>,
): Effect<Name, Input, Result> {
  const { name, idempotent = false, tries, timeoutMs = attemptMsDefault } = definition;
  checkName("an effect's name", name);
  checkOptions(`effect ${name}`, definition, [
    "name",
    "idempotent",
    "tries",
    "retry",
    "limit",
    "timeoutMs",
    "run",
  ]);
  if (tries !== undefined) checkWhole(`tries of effect ${name}`, tries, Number.MAX_SAFE_INTEGER);
  if (definition.limit !== undefined && typeof definition.limit !== "function")
    throw new TypeError(`limit of effect ${name} must be a function of its input`);
  const retry = retriesOf(`effect ${name}`, { ...definition.retry, tries: tries ?? definition.retry?.tries });
  checkWhole(`timeoutMs of effect ${name}`, timeoutMs);
  if (typeof definition.run !== "function") throw new TypeError(`effect ${name} needs a run function`);
  return { ...definition, idempotent, tries: retry.tries, retry, timeoutMs };
}
