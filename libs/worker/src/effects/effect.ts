import { checkOptions } from "#client/options";
import { checkName, checkWhole } from "../checks.ts";

export interface EffectAttempt {
  /** The same for every attempt of one effect, on any worker, and used by no other effect of this installation. */
  idempotencyKey: string;
  /** From 1. Only an idempotent effect gets a second. */
  attempt: number;
  /** The process that asked for the effect. */
  source: { pid: number; kind: string; key: string | null };
  /** Aborts when the attempt has run out of time. */
  signal: AbortSignal;
}

export interface EffectDefinition<Name extends string, Input, Result> {
  name: Name;
  /** Says that running it again with the same `idempotencyKey` does no harm. False by default. */
  idempotent?: boolean;
  /** Attempts of an idempotent effect before it ends `unknown`. 20 by default. */
  tries?: number;
  /** For one attempt. 30 seconds by default. */
  timeoutMs?: number;
  /** Throw `EffectFailed` only if no attempt, this or an earlier one, had any effect. Other errors leave doubt. */
  run(input: Input, attempt: EffectAttempt): Result | Promise<Result>;
}

export type Effect<Name extends string = string, Input = unknown, Result = unknown> = Required<
  EffectDefinition<Name, Input, Result>
>;

/** How an effect ended. `tag` is the one that the turn gave it. */
export type EffectOutcome<Of extends Effect = Effect> = Of extends unknown
  ? { name: Of["name"]; tag: string | undefined } & (
      | { status: "ok"; value: Awaited<ReturnType<Of["run"]>> }
      | { status: "failed"; reason: string } // It did not happen.
      | { status: "unknown" } // It may have happened.
    )
  : never;

/** The JSON of an effect's payload, and of its result. */
export interface EffectRecord {
  tag?: string | undefined;
  input?: unknown;
  value?: unknown;
  reason?: string;
}

export class EffectFailed extends Error {
  override readonly name = "EffectFailed";
}

export function defineEffect<const Name extends string, Input, Result>(
  definition: EffectDefinition<Name, Input, Result>,
): Effect<Name, Input, Result> {
  const { name, idempotent = false, tries = 20, timeoutMs = 30_000 } = definition;
  checkName("an effect's name", name);
  checkOptions(`effect ${name}`, definition, ["name", "idempotent", "tries", "timeoutMs", "run"]);
  checkWhole(`tries of effect ${name}`, tries);
  checkWhole(`timeoutMs of effect ${name}`, timeoutMs);
  if (typeof definition.run !== "function") throw new TypeError(`effect ${name} needs a run function`);
  return { ...definition, idempotent, tries, timeoutMs };
}
