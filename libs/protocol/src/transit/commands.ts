import { z } from "zod";
import { authorizationCommands } from "./authorization.ts";
import { bridgeCommands } from "./bridges.ts";
import { effectCommands } from "./effects.ts";
import { errorCode } from "./errors.ts";
import { largeValueCommands } from "./large-values.ts";
import { transitLimits } from "./limits.ts";
import { outputCommands } from "./outputs.ts";
import { processCommands } from "./processes.ts";
import { resourceCommands } from "./resources.ts";
import { runCommands } from "./runs.ts";
import { turnCommands } from "./turns.ts";
import { counter, digest, empty, list, nonce, oneOf, positive } from "./values.ts";

const operations = {
  ...processCommands,
  ...turnCommands,
  ...outputCommands,
  ...resourceCommands,
  ...bridgeCommands,
  ...effectCommands,
  ...runCommands,
};

/** A command that can also be an item of a batch. */
export const operation = oneOf("Operation", operations);
export type Operation = z.output<typeof operation>;
export type OperationInput = z.input<typeof operation>;

export const command = oneOf("Command", {
  /** Needs only a live key. Does nothing but use its sequence. */
  fence: empty,
  ...operations,
  /**
   * Independent operations under one signature and sequence, decided in order. Each is applied or rejected by
   * itself, for good, even for `AccessDenied` or `TimeUncertain`, and the receipt lists the rejected. Only a
   * batch in which every item is denied is refused as a whole.
   */
  batch: z.strictObject({
    items: list(operation)
      .min(1)
      .max(transitLimits.batchItemsMax)
      .refine(
        (items) => items.every((item) => !("turn" in item) || item.turn.blocks.length === 0),
        "expected no blocks in a batch",
      ),
    nonce,
  }),
  ...authorizationCommands,
  ...largeValueCommands,
  /** Needs `admin`. Does one bounded round of the maintenance that is due, even if nodes may not on their own. */
  maintain: z.strictObject({ nonce }),
});
export type Command = z.output<typeof command>;
/** A command with its defaults left out. */
export type CommandInput = z.input<typeof command>;

export const receipt = z
  .strictObject({
    position: positive,
    /** Present only for a batch of which some items were rejected. All its other items were applied. */
    rejected: z
      .array(z.strictObject({ item: counter, err: errorCode }))
      .min(1)
      .optional(),
  })
  .meta({ id: "Receipt" });
export type Receipt = z.output<typeof receipt>;

/** What a command, or an item of a batch, came to. */
export const result = oneOf("Result", {
  done: empty,
  /** Of `send`, `feed` and `deliver`. `duplicate` means that an earlier send with this key queued the input. */
  queued: z.strictObject({ pid: positive, number: positive, duplicate: z.boolean() }),
  spawned: z.strictObject({ pid: positive }),
  /** Of `open_session`, and of a `publish` that enrolled principals. */
  enrolled: z.strictObject({ principals: z.array(positive) }),
  /** Of a `deliver` that recorded a denial. */
  denied: errorCode,
  rejected: errorCode,
});
export type Result = z.output<typeof result>;

/**
 * What took a sequence. `digest` is the signing digest of that request: if it is not yours, yours was never
 * applied and never will be. `results` has one item, or one for each item of a batch.
 */
export const recordedOutcome = z
  .strictObject({ position: positive, digest, results: z.array(result) })
  .meta({ id: "Outcome" });
export type RecordedOutcome = z.output<typeof recordedOutcome>;
