// Changes more rows than one mutation may, in the order of their ids, with one write for each stretch of them.
import type { BoardError } from "#protocol/board/errors";
import { ruleLimits } from "#protocol/board/limits";
import type { Where } from "#protocol/board/where";
import type { Json } from "#protocol/json";
import { checkOptions } from "../options.ts";
import type { AbortOptions } from "./api.ts";
import { digestOf } from "./digest.ts";
import type { BoardLink } from "./link.ts";
import { errorOf, ReadError } from "./replies.ts";
import { restore, type SavedWrite, serialise } from "./saved-write.ts";
import { type ConditionalStep, idLists } from "./steps.ts";

/** Where a bulk change stands: just before `write` is sent. It is plain JSON, so it can be stored. */
export interface BulkProgress {
  /** Of the condition and the edit, so that no other change can be resumed from here. */
  digest: string;
  /** Each write's key is made of these two. So a run from older progress, or beside another, meets the other's keys. */
  run: string;
  writes: number;
  /** The rows that were changed before `write`. */
  affected: number;
  /** `write` takes the ids after the first of these, up to and with the second. */
  after: string;
  through: string;
  write: SavedWrite<"mutate.batch">;
}

export interface BulkOptions extends AbortOptions {
  /** Is awaited before each write. To survive a crash, store what it is given. */
  save?(progress: BulkProgress): void | Promise<void>;
  /** The last progress that was saved. */
  resume?: BulkProgress | undefined;
  meta?: Json;
}

export type BulkOutcome =
  | { outcome: "accepted"; affected: number }
  // The outcome is that of the last write. Those before it stand. Without `progress`, nothing has been sent.
  | {
      outcome: "rejected" | "uncertain";
      error: BoardError;
      affected: number;
      progress: BulkProgress | undefined;
    };

export async function changeAll(
  link: BoardLink,
  step: ConditionalStep,
  options: BulkOptions,
): Promise<BulkOutcome> {
  checkOptions(step.kind === "updateWhere" ? "updateAll" : "deleteAll", options, [
    "save",
    "resume",
    "meta",
    "signal",
  ]);
  const { save, resume, meta, signal } = options;
  const digest = digestOfStep(link.board, step);
  if (resume && resume.digest !== digest)
    throw new TypeError("`resume` is not the progress of a change with this entity, condition and edit");

  const finder = new Finder(link, step, signal);
  let progress = resume;
  let { after = "", affected = 0, writes = 0, run = link.api.runtime.uniqueId() } = resume ?? {};
  let rowsMax: number = ruleLimits.inValuesMax;
  const stopped = (outcome: "rejected" | "uncertain", error: BoardError): BulkOutcome => ({
    outcome,
    error,
    affected,
    progress,
  });

  if (resume) {
    const result = await link.writer.send(link.board, resume.write);
    if (result.outcome === "accepted") [after, affected] = [resume.through, affected + result.value.affected];
    // After any other rejection its rows are as they were, and its cause may have been mended since.
    else if (result.outcome === "uncertain" || result.error._tag === "IdempotencyKeyReused")
      return stopped(result.outcome, result.error);
  }
  try {
    for (
      let ids = await finder.next(after, rowsMax);
      ids.length > 0;
      ids = await finder.next(after, rowsMax)
    ) {
      const steps = [{ ...step, where: among(ids, step.where) }];
      const prepared = await link.prepare("mutate.batch", {
        steps,
        meta,
        idempotencyKey: `${run}/${++writes}`,
      });
      if (prepared.outcome === "rejected") return stopped("rejected", prepared.error);
      const through = ids.at(-1) as string;
      progress = { digest, run, writes, affected, after, through, write: prepared.write };
      await save?.(progress);
      const result = await link.writer.send(link.board, prepared.write);
      if (result.outcome === "accepted") [after, affected] = [through, affected + result.value.affected];
      else if (result.outcome === "rejected" && isTooMuch(result.error) && ids.length > 1)
        rowsMax = ids.length >> 1;
      else return stopped(result.outcome, result.error);
    }
    return { outcome: "accepted", affected };
  } catch (error) {
    if (error instanceof ReadError) return stopped("rejected", errorOf(error));
    throw error;
  }
}

/** Throws if no node would take the step. That is no outcome, since the call may resume one that has changed rows. */
function digestOfStep(board: string, step: ConditionalStep): string {
  const [procedure, idempotencyKey] = ["mutate.batch", "digest"] as const;
  const body = serialise(procedure, { steps: [step], idempotencyKey });
  const mutation =
    body.status === "ok"
      ? restore({ version: 1, board, procedure, body: body.value, idempotencyKey }, board)
      : body;
  if (mutation.status === "error") throw new TypeError(mutation.error.message.replace("steps[0].", ""));
  return digestOf(mutation.value);
}

function among(ids: string[], where: object): Where {
  return { id: { in: ids }, $and: [where as Where] };
}

const sizeLimits: unknown[] = ["matchedRowsMax", "scannedRowsMax", "changeBytesMax"];

function isTooMuch({ _tag, details }: Pick<BoardError, "_tag" | "details">): boolean {
  return _tag === "ResultTooLarge" || sizeLimits.includes(details?.limit);
}

/** Finds the next ids that match. If one search cannot, it goes through the whole entity a stretch at a time. */
class Finder {
  #isWalking = false;
  #rowsMax: number = ruleLimits.inValuesMax;

  constructor(
    private readonly link: BoardLink,
    private readonly step: ConditionalStep,
    private readonly signal: AbortSignal | undefined,
  ) {}

  /** It is empty only at the end. */
  async next(after: string, rowsMax: number): Promise<string[]> {
    const { where } = this.step;
    for (let from = after; ; ) {
      const limit = Math.min(rowsMax, this.#rowsMax);
      try {
        if (!this.#isWalking) return await this.#ids({ id: { gt: from }, $and: [where as Where] }, limit);
        const stretch = await this.#ids({ id: { gt: from } }, limit);
        const matches = stretch.length > 0 ? await this.#ids(among(stretch, where), limit) : [];
        if (matches.length > 0 || stretch.length === 0) return matches;
        from = stretch.at(-1) as string;
      } catch (error) {
        if (!(error instanceof ReadError && isTooMuch(error)) || (this.#isWalking && limit === 1))
          throw error;
        if (this.#isWalking) this.#rowsMax = limit >> 1;
        this.#isWalking = true;
      }
    }
  }

  async #ids(where: Where, limit: number): Promise<string[]> {
    const input = { entity: this.step.entity, where, limit, select: [] };
    const { rows } = await this.link.read("rows.find", input, this.signal);
    return idLists(rows.map(({ id }) => id))[0] ?? [];
  }
}
