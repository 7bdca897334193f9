import { z } from "zod";
import { transitLimits } from "./limits.ts";
import { source } from "./outputs.ts";
import {
  counter,
  key,
  list,
  listOf,
  name,
  nonce,
  oneOf,
  orNull,
  pageOf,
  paging,
  positive,
  reason,
  share,
  value,
} from "./values.ts";

/** No delay or window is longer, so that every time which follows from one is a safe integer. */
export const delayMsMax = 3650 * 86_400_000;
export const delay = z.int().min(0).max(delayMsMax);

/** Effects with the same `key`, anywhere in the realm, begin their attempts in order and within these bounds. */
export const flowLimit = z
  .strictObject({
    key,
    /** Attempts that are under way at once. */
    concurrency: orNull(positive),
    /** Attempts that begin in any span of `per_ms`. */
    rate: orNull(z.strictObject({ count: positive, per_ms: delay.min(1) })),
  })
  .meta({ id: "FlowLimit" });
export type FlowLimit = z.output<typeof flowLimit>;

/** A worker that began a step in a turn knows its name, but not the id that it got. */
export const effectReference = oneOf("EffectReference", {
  output: positive,
  step: z.strictObject({ pid: positive, step: key }),
});
export type EffectReference = z.output<typeof effectReference>;

export const effectStatus = z.enum(["ok", "failed", "unknown"]);
export type EffectStatus = z.output<typeof effectStatus>;

export const effectCommands = {
  /**
   * Needs `effect` on the source. Ends attempt `attempt` of an idempotent effect with no result, and hides the
   * effect for `after_ms`. The source is not told.
   */
  defer: z.strictObject({ effect: effectReference, attempt: positive, after_ms: delay, error: reason }),
  /**
   * Needs `effect` on the source. Hides an effect that this worker cannot run, after `attempts` attempts. With a
   * `stuck` reason its process shows as stuck meanwhile.
   */
  decline: z.strictObject({ output: positive, attempts: counter, after_ms: delay, stuck: orNull(reason) }),
  /** Like `complete`, but any status has a value, and an effect that nobody has attempted ends with `attempt` 0. */
  conclude: z.strictObject({ effect: effectReference, attempt: counter, status: effectStatus, value }),
  /** Needs `admin`. The process's pending effects get no further attempt. */
  cancel_effects: z.strictObject({ pid: positive, nonce }),
  /** Needs `admin`. Ends the wait of the process's deferred and declined effects. */
  expedite: z.strictObject({ pid: positive, nonce }),
};

const dueEffect = z.strictObject({
  id: positive,
  source,
  name,
  /** These two are set if the effect is a step of a run. */
  step: key.nullable(),
  timeout_ms: counter.nullable(),
  value,
  idempotent: z.boolean(),
  attempts: counter,
  /** Who recorded the latest attempt, unless that has ended. */
  running_by: counter.nullable(),
  /** Since the first attempt. */
  age_ms: counter,
  /** Of the latest attempt that was deferred. */
  error: reason.nullable(),
  /** It gets no further attempt, and waits to be concluded. */
  cancelled: z.boolean(),
  source_retired: z.boolean(),
});
export type DueEffect = z.output<typeof dueEffect>;

const effectsSelector = z.strictObject({
  kinds: listOf(name, 32),
  share: orNull(share),
  except: listOf(positive, 512),
  /** Whether to list the attempts that the caller itself has under way. */
  own: z.boolean().default(true),
  ...paging,
});

export const effectQueries = {
  /** Needs `effect`. Takes the wait hint. The effects that `outputs` lists, with what a retry policy needs. */
  effects: effectsSelector,
  /** The same for a worker of this version. It leaves out those of a process whose version is higher, unless they are cancelled. */
  effects_at: effectsSelector.extend({ version: positive }),
  /** Needs `effect`. Every pending effect, oldest first, even one that is deferred, held back or of a suspended process. */
  pending_effects: z.strictObject({ kinds: listOf(name, 32), ...paging }),
  /** Needs `effect`. Whether each of these attempts is still wanted. */
  attempts: z.strictObject({
    attempts: list(z.strictObject({ effect: effectReference, attempt: positive }))
      .min(1)
      .max(transitLimits.pageItemsMax),
  }),
};

export const effectBodies = {
  effects: pageOf(dueEffect),
  effects_at: pageOf(dueEffect),
  pending_effects: pageOf(dueEffect),
  /** In the order asked. False if the effect is cancelled, has ended or has gone on to another attempt. */
  attempts: z.strictObject({ wanted: z.array(z.boolean()) }),
};
