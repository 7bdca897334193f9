import type { BoardError } from "#protocol/board/errors";
import { Rejection } from "#protocol/board/rejection";
import { checkOptions } from "../../options.ts";
import type { AbortOptions } from "../api.ts";
import type { BoardLink } from "../link.ts";
import { errorOf, ReadError } from "../replies.ts";
import { type Schema, stepsBetween } from "./define.ts";
import { checkRows } from "./dry-run.ts";
import { Shape } from "./shape.ts";

export interface MigrateOptions extends AbortOptions {
  /** The version to stop at. By default, the schema's last. */
  to?: number | undefined;
  /** Reads the board's schema and rows, and gives the outcome that a migration would have now. */
  dryRun?: boolean | undefined;
}

export const migrateOptions = ["to", "dryRun", "signal"] as const;

export type MigrationOutcome =
  | { outcome: "accepted"; value: { from: number; to: number } } // They are equal if there was nothing to do.
  | { outcome: "rejected"; error: BoardError } // The board is as it was.
  | { outcome: "uncertain"; error: BoardError }; // Migrate it again.

export function targetOf(schema: Schema, { to = schema.version }: MigrateOptions): number {
  if (Number.isInteger(to) && to >= 1 && to <= schema.version) return to;
  throw new RangeError(`the schema has versions 1 to ${schema.version}, and not ${to}`);
}

/**
 * Sends all the migrations that a board lacks as one change, so that it has all of them or none. Each call has a key of
 * its own, since a rejection uses one up. It is the board's version that makes a repeat or a late copy harmless.
 */
export async function migrateBoard(
  link: BoardLink,
  schema: Schema,
  options: MigrateOptions,
): Promise<MigrationOutcome> {
  checkOptions("migrate", options, migrateOptions);
  const { dryRun, signal } = options;
  const to = targetOf(schema, options);
  try {
    // Each further round follows someone else's migration, so there are at most `to`.
    for (;;) {
      const found = await link.api.read(link.board, "schema.read", {}, signal);
      const { version: from = 0 } = found;
      if (from > to) return { outcome: "accepted", value: { from, to: from } };
      const steps = stepsBetween(schema, from, to);
      const shape = Shape.of(found).follow(steps).checkPolicies();
      checkReached(shape, schema, to);
      if (dryRun) await checkRows(link, shape, signal);
      if (dryRun || from === to) return { outcome: "accepted", value: { from, to } };

      const result = await link.write("schema.change", { steps, migration: { from, to } });
      if (result.outcome === "accepted") return { outcome: "accepted", value: { from, to } };
      const { error } = result;
      // The change that is under way may be this very migration, from a run that was killed.
      if (result.outcome === "uncertain" || error.details?.job) return { outcome: "uncertain", error };
      if (error._tag !== "CheckFailed") return result;
    }
  } catch (error) {
    if (error instanceof Rejection) return { outcome: "rejected", error: error.error };
    if (error instanceof ReadError) return { outcome: "rejected", error: errorOf(error) };
    throw error;
  }
}

/** A board may have more than the schema, but its version must never vouch for something that it lacks. */
function checkReached(shape: Shape, schema: Schema, version: number): void {
  const missing = shape.stepsToward(new Shape().follow(stepsBetween(schema, 0, version)), "keep");
  if (missing.length === 0) return;
  const cause = "a migration was edited after the board had it, or the board was changed by hand";
  const message = `the board would not match version ${version}: ${cause}. It lacks ${JSON.stringify(missing)}`;
  throw new Rejection("CheckFailed", message, { reason: "drift" });
}
