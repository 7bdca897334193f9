import { checkOptions } from "#client/options";
import type { KindContract } from "#client/transit/process";
import type { Change } from "#protocol/board/changes";
import type { BoardError } from "#protocol/board/errors";
import type { TransitErrorCode } from "#protocol/transit/errors";
import type { Address } from "#protocol/transit/values";
import { checkName, checkWhole } from "./checks.ts";
import { defineEffect, type Effect, type EffectOutcome } from "./effects/effect.ts";
import type { Turn } from "./turns/turn.ts";

type Handled<Value = void> = Value | Promise<Value>;

export interface Undelivered {
  to: Address;
  code: TransitErrorCode;
  message: unknown;
}

export interface BoardRejection {
  board: string;
  error: BoardError;
}

/**
 * A handler may run more than once for one input, and only one run is committed. So it must act through `turn`
 * alone. An input for which the kind has no handler blocks its process, so that it is not lost.
 */
export interface KindDefinition<State, Message, Reply, Effects extends Effect> {
  name: string;
  /** The state before the first turn. */
  initial?(key: string): State;
  /** Raise it when the state's shape changes. A process that a version has served is left alone by lower ones. */
  version?: number;
  /** Makes the state of an earlier version into this one's, before a handler sees it. */
  migrate?(state: unknown, from: number): NoInfer<State>;
  effects?: readonly Effects[];
  /** Runs of a handler that may fail on one input before the process is blocked. 5 by default. */
  tries?: number;
  /** A handler that takes longer has failed. 30 seconds by default. */
  timeoutMs?: number;
  /** Takes sends and timers. What it returns is the reply to a caller. */
  onMessage?(turn: Turn<State, Message>, message: Message): Handled<Reply>;
  /** May be left out while every effect ends `ok`. */
  onEffect?(turn: Turn<State, Message>, outcome: EffectOutcome<Effects>): Handled;
  onUndelivered?(turn: Turn<State, Message>, undelivered: Undelivered): Handled;
  onBoardChange?(
    turn: Turn<State, Message>,
    change: Change,
    from: { board: string; subscription: string },
  ): Handled;
  onBoardRejection?(turn: Turn<State, Message>, rejection: BoardRejection): Handled;
}

export interface Kind<State = unknown, Message = unknown, Reply = unknown>
  extends KindDefinition<State, Message, Reply, Effect>,
    KindContract<State, Message, Reply> {
  readonly name: string;
  version: number;
  effects: readonly Effect[];
  tries: number;
  timeoutMs: number;
}

const fields = [
  ...(["name", "initial", "version", "migrate", "effects", "tries", "timeoutMs"] as const),
  ...(["onMessage", "onEffect", "onUndelivered", "onBoardChange", "onBoardRejection"] as const),
];

export function defineKind<
  State = undefined,
  Message = unknown,
  Reply = void,
  Effects extends Effect = Effect,
>(definition: KindDefinition<State, Message, Reply, Effects>): Kind<State, Message, Reply> {
  const { name, version = 1, tries = 5, timeoutMs = 30_000 } = definition;
  checkName("a kind's name", name);
  checkOptions(`kind ${name}`, definition, fields);
  checkWhole(`version of kind ${name}`, version);
  checkWhole(`tries of kind ${name}`, tries);
  checkWhole(`timeoutMs of kind ${name}`, timeoutMs);
  // One that did not come from `defineEffect` would have no time limit to run in.
  const effects = (definition.effects ?? []).map(defineEffect);
  if (new Set(effects.map((effect) => effect.name)).size < effects.length) {
    throw new TypeError(`two effects of kind ${name} have the same name`);
  }
  return { ...definition, version, effects, tries, timeoutMs } as Kind<State, Message, Reply>;
}
