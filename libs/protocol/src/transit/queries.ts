import { z } from "zod";
import { authorizationBody, authorizationQuery } from "./authorization.ts";
import { bridgeBodies, bridgeQueries } from "./bridges.ts";
import { recordedOutcome } from "./commands.ts";
import { effectBodies, effectQueries } from "./effects.ts";
import { inspectionBody, inspectionQuery } from "./inspection.ts";
import { largeValueBodies, largeValueQueries } from "./large-values.ts";
import { outputBodies, outputQueries } from "./outputs.ts";
import { processBodies, processQueries } from "./processes.ts";
import { resourceBodies, resourceQueries } from "./resources.ts";
import { runBodies, runQueries } from "./runs.ts";
import { counter, oneOf, orNull, positive, type TagOf } from "./values.ts";

export const queryKind = oneOf("QueryKind", {
  /**
   * Needs only a live key for the caller's own sequences and its sessions', and `admin` for another principal's.
   * An outcome that is no longer kept is `HistoryReclaimed`.
   */
  outcome: z.strictObject({ principal: orNull(counter), sequence: positive }),
  ...processQueries,
  ...outputQueries,
  inspection: inspectionQuery,
  authorization: authorizationQuery,
  ...resourceQueries,
  ...bridgeQueries,
  ...effectQueries,
  ...runQueries,
  ...largeValueQueries,
});
export type QueryKind = z.output<typeof queryKind>;
/** A query kind with its defaults left out. */
export type QueryKindInput = z.input<typeof queryKind>;
export type QueryTag = TagOf<QueryKind>;

/** The response's `body` for each kind of query. It does not repeat the kind's tag. */
export const queryBodies = {
  /** Null while the sequence is open, which proves nothing: the command may still be on its way. */
  outcome: z.strictObject({ outcome: recordedOutcome.nullable() }),
  ...processBodies,
  ...outputBodies,
  inspection: inspectionBody,
  authorization: authorizationBody,
  ...resourceBodies,
  ...bridgeBodies,
  ...effectBodies,
  ...runBodies,
  ...largeValueBodies,
} satisfies Record<QueryTag, z.ZodType>;

export type BodyOf<Tag extends QueryTag> = z.output<(typeof queryBodies)[Tag]>;
