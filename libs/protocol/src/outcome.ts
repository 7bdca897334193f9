/**
 * What a reply says about a request that may exist in several copies.
 *
 * - `settled`: true of every copy, whenever it arrives.
 * - `refused`: this copy did nothing. It says nothing of other copies.
 * - `uncertain`: this copy may have been applied, or still may be.
 */
export type Label = "settled" | "refused" | "uncertain";

/** A missing or unknown label proves nothing, so it reads as uncertain. */
export function readLabel(value: unknown): Label {
  return value === "settled" || value === "refused" ? value : "uncertain";
}

/** How a write ends for its caller. */
export type Outcome<Value, Failure> =
  | { outcome: "accepted"; value: Value } // Durable, and applied once.
  | { outcome: "rejected"; error: Failure } // Never applied, by any copy, ever.
  | { outcome: "uncertain"; error: Failure }; // Send the same request again, or resolve it.
