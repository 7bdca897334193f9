// The events of `POST /live`. Clients import only the types.
import { z } from "zod";
import { position, storedRow } from "./rows.ts";

const standing = {
  watermark: position,
  /** Names the result. A stream that is opened with it as `have` leaves out the rows if they are still the same. */
  digest: z.string(),
  count: position.optional(),
  cursor: z.string().optional(),
};

/** The data of `result`. */
export const liveResult = z.object({ ...standing, rows: z.array(storedRow) });

/** The data of `diff`. Each edit, in turn, is `splice(at, remove, ...rows)` on the rows so far. */
export const liveDiff = z.object({
  ...standing,
  edits: z.array(z.object({ at: position, remove: position, rows: z.array(storedRow) })),
});

export type LiveEvent = z.output<typeof liveResult> | z.output<typeof liveDiff>;
