import { z } from "zod";
import { outputInfo, source } from "./outputs.ts";
import { origin, phase, processInfo } from "./processes.ts";
import {
  address,
  counter,
  cut,
  empty,
  instant,
  key,
  name,
  oneOf,
  orNull,
  pageOf,
  paging,
  positive,
  prefix,
  processState,
  reason,
  value,
} from "./values.ts";

/** Each needs `inspect`, and shows only what is in its scope. */
export const inspectionQuery = oneOf("InspectionQuery", {
  /** Needs `inspect` over the whole realm. */
  realm: empty,
  /** A name finds the latest process that had it, retired or not. */
  process: address,
  /** By kind and key. `prefix` applies only with a `kind`. */
  processes: z.strictObject({
    kind: orNull(name),
    prefix: prefix.default(""),
    phase: orNull(phase),
    cut,
    ...paging,
  }),
  /** A process's pending outputs, and those lately resolved. */
  outputs: z.strictObject({ pid: positive, cut, ...paging }),
  timers: z.strictObject({ pid: positive, cut, ...paging }),
  /** Processes whose next input or effect no worker takes. */
  stuck: z.strictObject(paging),
  /** Failures of the outputs of processes that had retired, and so could not be told. Oldest first. */
  dead_letters: z.strictObject(paging),
});

const realmCounts = z.strictObject({
  processes: counter,
  runnable: counter,
  blocked: counter,
  inputs: counter,
  pending_outputs: counter,
  timers: counter,
  principals: counter,
  resources: counter,
  blocks: counter,
  stopped_bridges: counter,
});
export type RealmCounts = z.output<typeof realmCounts>;

/** The body has the tag of the selector that was asked. */
export const inspectionBody = oneOf("InspectionBody", {
  realm: realmCounts,
  process: z.strictObject({ process: processInfo, state: processState }).nullable(),
  processes: pageOf(processInfo),
  outputs: pageOf(outputInfo),
  timers: pageOf(
    z.strictObject({ name: key, principal: counter.nullable(), due_at: instant, to: address.nullable() }),
  ),
  stuck: pageOf(z.strictObject({ source, reason })),
  dead_letters: pageOf(z.strictObject({ source, at: instant, origin, value })),
});
