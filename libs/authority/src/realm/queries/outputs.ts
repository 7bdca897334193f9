import { action } from "#protocol/transit/authorization";
import type { DueEffect } from "#protocol/transit/effects";
import type { OutputClass, PendingOutput } from "#protocol/transit/outputs";
import { inShare } from "#protocol/transit/values";
import type { Tables } from "#state/state";
import { may, slotsInScope } from "../access/rights.ts";
import { endOf, part } from "../keys.ts";
import { isBeforeLoss, markOf, previousWrite } from "../outputs/board-writes.ts";
import { isStopped, writesBridge } from "../outputs/bridges.ts";
import { findEffect, isEffectCancelled } from "../outputs/effects.ts";
import { destinationOf, hasRoom, isNextOfPair } from "../outputs/messages.ts";
import { type OutputOf, queueOf } from "../outputs/pending.ts";
import { scopes } from "../records.ts";
import { type Output, outputs, pendingOutputs, processes } from "../tables.ts";
import { reject, required } from "../transaction.ts";
import { type Candidate, isEmpty, paginate, rowsUnder, scan } from "./pages.ts";
import { type Found, isStale, type Reading, type Selector } from "./reading.ts";

const actionFor = { message: action.delivery, effect: action.effect, board: action.effect };

/** These bound the cost of `delivery`: it looks among the realm's oldest outputs, and then by destination. */
const oldestSearchedMax = 1024;
const destinationsComparedMax = 256;

function prefixesOf(
  { state, rights }: Reading,
  outputClass: OutputClass,
  kinds: readonly string[],
): string[] {
  return slotsInScope(state, rights, actionFor[outputClass], kinds).map((slot) => part(outputClass) + slot);
}

function isActionable({ state, rights }: Reading, output: Output): boolean {
  if (output.class === "message") {
    return may(rights, action.delivery, destinationOf(state, output)) && hasRoom(state, output);
  }
  const isHeld =
    output.class === "board"
      ? isStopped(state, writesBridge, output.board)
      : required(state, processes, output.source.pid).phase === "suspended";
  return !isHeld && may(rights, action.effect, output.source);
}

/** Walks the pending outputs. Where `endsQueue` says so, it seeks past the rest of that output's queue. */
function* walk(
  state: Tables,
  prefixes: readonly string[],
  start: string | null,
  endsQueue: (output: Output) => boolean,
): Iterable<[cursor: string, output: Output]> {
  const endOfQueue = (id: number): string | undefined => {
    const output = required(state, outputs, id);
    return endsQueue(output) ? endOf(queueOf(output)) : undefined;
  };
  for (const [cursor, id] of rowsUnder(state, pendingOutputs, prefixes, start, endOfQueue))
    yield [cursor, required(state, outputs, id)];
}

export function readDelivery(reading: Reading): Found<"delivery"> {
  if (!may(reading.rights, action.delivery, undefined)) return reject("AccessDenied");
  const next = amongOldest(reading) ?? amongDestinations(reading);
  return { body: { next }, scopes: [scopes.outputs("message")], idle: next === null };
}

function amongOldest(reading: Reading): number | undefined {
  let searched = 0;
  for (const [id, output] of reading.state.entries(outputs)) {
    if (searched++ === oldestSearchedMax) break;
    if (output.class === "message" && isActionable(reading, output) && isNextOfPair(reading.state, output))
      return id;
  }
  return undefined;
}

function amongDestinations(reading: Reading): number | null {
  const heads: number[] = [];
  for (const [, output] of walk(reading.state, prefixesOf(reading, "message", []), null, () => true)) {
    if (isActionable(reading, output) && heads.push(output.id) === destinationsComparedMax) break;
  }
  return heads.length > 0 ? Math.min(...heads) : null;
}

export function readOutputs(reading: Reading, selector: Selector<"outputs">): Found<"outputs"> {
  const { state, rights } = reading;
  const classes = selector.classes.filter((outputClass) => may(rights, actionFor[outputClass], undefined));
  if (classes.length === 0) return reject("AccessDenied");
  if (isStale(reading, selector.cut)) return reject("CutExpired");
  const prefixes = classes.flatMap((outputClass) => prefixesOf(reading, outputClass, selector.kinds));
  const except = new Set(selector.except);
  const endsQueue = (output: Output): boolean =>
    output.class === "board" || (output.class === "message" && !hasRoom(state, output));
  function* candidates(): Iterable<Candidate<PendingOutput>> {
    for (const [cursor, output] of walk(state, prefixes, selector.after, endsQueue)) {
      const wanted = inShare(output.source.pid, selector.share) && !except.has(output.id);
      yield [cursor, wanted && isActionable(reading, output) ? describePending(state, output) : undefined];
    }
  }
  const body = paginate(candidates(), selector);
  return { body, scopes: classes.map(scopes.outputs), idle: isEmpty(body) };
}

export function readEffects(
  reading: Reading,
  selector: Selector<"effects"> | Selector<"effects_at">,
): Found<"effects"> {
  const { state, rights, principal } = reading;
  if (!may(rights, action.effect, undefined)) return reject("AccessDenied");
  const except = new Set(selector.except);
  const isWanted = ({ id, source, attemptedBy }: OutputOf<"effect">): boolean =>
    inShare(source.pid, selector.share) && !except.has(id) && (selector.own || attemptedBy !== principal.id);
  const version = "version" in selector ? selector.version : Number.POSITIVE_INFINITY;
  // Ending a cancelled effect takes none of the kind's code.
  const isServed = (effect: OutputOf<"effect">): boolean =>
    (required(state, processes, effect.source.pid).version ?? 1) <= version ||
    isEffectCancelled(state, effect);
  const body = scan(state, pendingOutputs, prefixesOf(reading, "effect", selector.kinds), selector, (id) => {
    const effect = required(state, outputs, id) as OutputOf<"effect">;
    return isWanted(effect) && isServed(effect) && isActionable(reading, effect)
      ? describeDue(reading, effect)
      : undefined;
  });
  return { body, scopes: [scopes.outputs("effect")], idle: isEmpty(body) };
}

export function readPendingEffects(
  reading: Reading,
  selector: Selector<"pending_effects">,
): Found<"pending_effects"> {
  const { state, rights } = reading;
  const { kinds, after } = selector;
  if (!may(rights, action.effect, undefined)) return reject("AccessDenied");
  function* candidates(): Iterable<Candidate<DueEffect>> {
    for (const [id, output] of state.entries(outputs, (Number(after) || 0) + 1)) {
      const { source } = output;
      const isWanted =
        (kinds.length === 0 || kinds.includes(source.kind)) && may(rights, action.effect, source);
      yield [String(id), output.class === "effect" && isWanted ? describeDue(reading, output) : undefined];
    }
  }
  return { body: paginate(candidates(), selector) };
}

function describeDue({ state, now }: Reading, effect: OutputOf<"effect">): DueEffect {
  const { id, source, name, step = null, value, idempotent, attempts, firstAttemptAt = now } = effect;
  return {
    id,
    source,
    name,
    step,
    timeout_ms: effect.timeoutMs ?? null,
    value,
    idempotent,
    attempts,
    running_by: effect.attemptedBy,
    age_ms: Math.max(Math.floor(now - firstAttemptAt), 0),
    error: effect.error ?? null,
    cancelled: isEffectCancelled(state, effect),
    source_retired: required(state, processes, source.pid).phase === "retired",
  };
}

export function readAttempts(
  { state, rights }: Reading,
  { attempts }: Selector<"attempts">,
): Found<"attempts"> {
  if (!may(rights, action.effect, undefined)) return reject("AccessDenied");
  const wanted = attempts.map(({ effect: reference, attempt }) => {
    const effect = findEffect(state, reference);
    if (!effect || !may(rights, action.effect, effect.source)) return false;
    return effect.attempts === attempt && effect.attemptedBy !== null && !isEffectCancelled(state, effect);
  });
  return { body: { wanted } };
}

function describePending(state: Tables, output: Output): PendingOutput {
  const { id, source, value } = output;
  switch (output.class) {
    case "message":
      return { message: { id } };
    case "effect": {
      const { name, idempotent, attempts, attemptedBy } = output;
      return { effect: { id, source, name, value, idempotent, attempts, attempted_by: attemptedBy } };
    }
    case "board":
      return {
        board: {
          id,
          source,
          board: output.board,
          mutation: value,
          previous: previousWrite(state, output),
          since: markOf(state, output.board),
          before_loss: isBeforeLoss(state, output),
        },
      };
  }
}
