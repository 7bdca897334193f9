import type { Board } from "#client/board/board";
import type { Page } from "#client/board/row-types";
import type { SavedWrite } from "#client/board/saved-write";
import type { Transaction } from "#client/board/transaction/transaction";
import type { WriteOutcome } from "#client/board/writer";
import type { Random } from "../random.ts";
import { unlessUnreadable } from "./board-calls.ts";
import { tooLate } from "./check-rules.ts";
import type {
  Outcome,
  Row,
  RowStep,
  RulesAction,
  RulesEntry,
  RulesHistory,
  RulesSeen,
  Where,
  Write,
} from "./format.ts";
import { Recorder } from "./recorder.ts";
import { drawTransaction, invariants } from "./tracker.ts";

function outcomeOf(result: WriteOutcome): Outcome {
  if (result.outcome === "accepted")
    return { outcome: "accepted", position: result.value.seq, values: result.value.values };
  const { _tag, message } = result.error;
  return {
    outcome: result.outcome,
    error: _tag === "CheckFailed" && /too late/.test(message) ? tooLate : _tag,
  };
}

/** `steps` are those of a change, or of its record. */
export function rulesEntryOf(position: number, write: number, steps): RulesEntry {
  const rows = steps.flatMap(({ entity, rows, ids }) => (rows ?? ids ?? []).map((row) => [entity, row]));
  return { position, write, rows };
}

/** Below every value of its type. */
const lowest = { text: "", integer: Number.MIN_SAFE_INTEGER };

/** Makes and records calls on a board that has the tracker's schema, through whichever client it is handed. */
export class RulesCalls extends Recorder<RulesAction, RulesSeen> {
  /** A number that no earlier write has had. */
  get fresh() {
    return this.writes.length + 1;
  }

  history(feed: RulesEntry[]): RulesHistory {
    return { version: 1, surface: "rules", writes: this.writes, reads: this.reads, feed, invariants };
  }

  /** Prepared first, so that it can be sent again whatever its outcome. */
  async prepare(board: Board, action: RulesAction, more: object = {}) {
    const write = this.begin(action);
    const [procedure, input] = this.request(write);
    const prepared = await board.prepare(procedure, { ...input, ...more });
    if (prepared.outcome !== "prepared") throw new Error(prepared.error.message);
    return { write, saved: prepared.write as SavedWrite };
  }

  async again(board: Board, how: "send" | "resolve", write: Write<RulesAction>, saved: SavedWrite) {
    this.answer(write, outcomeOf(await board[how](saved)));
  }

  /** Reads for a transaction, and answers its batch: with either kind of check, and with no second try. */
  async decide(via: string, board: Board, random: Random): Promise<RulesAction | undefined> {
    const { entity, where, decide } = drawTransaction(random);
    const { rows, watermark } = await this.find(via, board, entity, where);
    const step = decide(rows);
    const count = random.chance(0.5) ? { eq: rows.length } : undefined;
    const check: RowStep = { kind: "check", entity, where, count, unchangedSince: watermark };
    return step && { kind: "batch", steps: [check, step] };
  }

  /** By the client's own `transaction`. All its runs count as one write, since only the last may be applied. */
  async transact(via: string, board: Board, random: Random) {
    const { entity, where, decide } = drawTransaction(random);
    const write = this.begin({ kind: "batch", steps: [] });
    const work = async (tx: Transaction) => {
      const own = tx.entity(entity);
      const { rows, watermark } = await this.#page(via, { entity, where }, () => own.find({ where }));
      const step = decide(rows);
      if (!step) throw new Error(`${via} found no row of ${entity}`);
      write.action = {
        kind: "batch",
        steps: [{ kind: "check", entity, where, unchangedSince: watermark }, step],
      };
      if (step.kind === "insert") own.insert(step.rows, { onConflict: step.onConflict });
      if (step.kind === "update") own.update(step.rows);
      if (step.kind === "delete") own.delete(step.ids);
    };
    const options = { meta: write.id, returning: true, attemptsMax: 3 };
    const result = await board.transaction(work, options).catch(unlessUnreadable);
    this.answer(write, result ? outcomeOf(result) : { outcome: "rejected", error: "NodeUnavailable" });
    return { write, saved: result?.outcome === "uncertain" ? result.write : undefined };
  }

  find(via: string, board: Board, entity: string, where: Where, onlyCounts = false) {
    const input = { where, ...(onlyCounts && { limit: 0, count: true }) };
    return this.#page(via, { entity, where }, () => board.entity(entity).find(input));
  }

  async #page(via: string, asked: RulesSeen, ask: () => Promise<Page<Row>>) {
    let page: Page<Row>;
    await this.read(via, async () => {
      page = await ask();
      const { rows, count, watermark } = page;
      return { position: watermark, seen: { ...asked, ...(count === undefined ? { rows } : { count }) } };
    });
    return page;
  }

  /**
   * Reads each entity, and each index in such a way that any wrong entry shows: a row must be found under its own
   * value, and a count of the entries, which reads no row, must find no others. Nothing may be written meanwhile.
   */
  async readAll(via: string, board: Board) {
    const readEntity = async ({ name: entity, columns, indexes = [] }) => {
      const { rows } = await this.find(via, board, entity, {});
      for (const {
        name,
        columns: [column],
      } of indexes) {
        const { type } = columns.find((each) => each.name === column);
        const through = async (condition: Where[string], onlyCounts = false) => {
          const { index } = await this.find(
            `${via}, by ${name}`,
            board,
            entity,
            { [column]: condition },
            onlyCounts,
          );
          if (index !== name)
            throw new Error(`${JSON.stringify(condition)} was not read from the index ${name}`);
        };
        for (const value of new Set(rows.map((row) => row[column] ?? null))) await through(value);
        for (const range of [null, ...(type === "boolean" ? [true, false] : [{ gte: lowest[type] }])])
          await through(range, true);
      }
    };
    await Promise.all((await board.schema()).entities.map(readEntity));
  }

  protected request({ id: meta, action }: Write<RulesAction>) {
    switch (action.kind) {
      case "batch":
        return ["mutate.batch", { steps: action.steps, schemaVersion: 1, returning: true, meta }] as const;
      case "create":
        return ["schema.change", { steps: action.steps, migration: { from: 0, to: 1 }, meta }] as const;
      case "change":
        return ["schema.change", { steps: action.steps, meta }] as const;
      default:
        return [`board.${action.kind}`, {}] as const;
    }
  }
}
