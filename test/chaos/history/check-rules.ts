import { isDeepStrictEqual } from "node:util";
import { statelessErrors } from "./check-board.ts";
import { checkOutcomes } from "./check-outcomes.ts";
import {
  type Invariant,
  type Lie,
  type RulesAction,
  type RulesEntry,
  type RulesHistory,
  type Violation,
  verdictOf,
  type Write,
} from "./format.ts";
import { Attempt, emptyModel, isSameRange, type Model, matching } from "./rules-model.ts";
import { countWhile, never, type Placed, placeRead, Timeline } from "./timeline.ts";

/** A `CheckFailed` that says that the records since its watermark are gone. */
export const tooLate = "CheckFailed, too late";

/** What it is to apply a write that the model rejects with this. */
const lies: Record<string, Lie> = {
  UniqueViolation: "duplicate",
  ReferenceViolation: "orphan",
  CheckFailed: "stale range",
};

/** The board after each entry of the feed. */
class Models {
  readonly all = [emptyModel];

  readonly at = (position: number): Model => this.between(position, position)[0];

  between(low: number, high: number): Model[] {
    const upTo = (position: number) => countWhile(this.all, (model) => model.position <= position);
    return this.all.slice(upTo(low) - 1, upTo(high));
  }
}

/** Replays the feed on a model that knows the rules, and holds every answer, receipt and read to it. */
export function* checkRules(history: RulesHistory): Generator<Violation> {
  const { writes, reads, feed, invariants } = history;
  yield* checkOutcomes(
    writes,
    feed.map(({ write }) => write),
  );

  const byId = new Map(writes.map((write) => [write.id, write]));
  const lastDrop = feed.findLast(({ write }) => byId.get(write)?.action.kind === "drop")?.position ?? 0;
  const models = new Models();
  const placed: Placed[] = reads.map(placeRead);
  for (const entry of feed) {
    const { position } = entry;
    const write = byId.get(entry.write);
    if (!write) continue;
    const verdict = verdictOf(write);
    const before = models.all.at(-1) as Model;
    const { model, errors, values } = new Attempt(before, write.action, position, models.at);
    const found = (lie: Lie, note: string) => ({
      lie,
      detail: `${note}: the feed has ${JSON.stringify(entry)} for ${JSON.stringify(write)}`,
    });
    if (position <= before.position || (verdict?.outcome === "accepted" && verdict.position !== position))
      yield found("wrong position", `after ${before.position}`);
    for (const error of errors) yield found(lies[error] ?? "wrong change", `the model gives ${error}`);
    if (write.action.kind === "batch") {
      // From here on the feed's rows count, so that one fault is not found again in all that follows.
      const expected = model.entities;
      model.entities = withRows(before, entry);
      if (errors.size === 0 && !isDeepStrictEqual(expected, model.entities))
        yield found("wrong change", "the model leaves other rows");
      // A drop erases the values with the rows.
      const isWrong = ({ values: given }) =>
        given ? !isDeepStrictEqual(given, values) : position > lastDrop;
      if (write.answers.some((answer) => answer.outcome === "accepted" && isWrong(answer)))
        yield found("wrong values", `the model gives ${JSON.stringify(values)}`);
    }
    for (const invariant of model.isDropped ? [] : invariants) {
      if (holds(invariant, before) && !holds(invariant, model))
        yield found(invariant.lie, `it breaks ${JSON.stringify(invariant)}`);
    }
    placed.push({ subject: write, call: write.call, at: verdict?.at ?? never, position, writes: true });
    models.all.push(model);
  }

  const timeline = new Timeline(placed);
  yield* timeline.check();

  for (const { via, position, seen } of reads) {
    const held = matching(models.at(position), seen.entity, seen.where);
    if (seen.rows ? isDeepStrictEqual(seen.rows, held) : seen.count === held.length) continue;
    const detail = `${via} at ${position} gave ${JSON.stringify(seen)}, not ${JSON.stringify(held)}`;
    yield { lie: "wrong read", detail };
  }

  for (const write of writes) {
    const verdict = verdictOf(write);
    if (verdict?.outcome !== "rejected" || statelessErrors.has(verdict.error)) continue;
    const [low, high] = [timeline.floor(write.call), timeline.ceiling(verdict.at)];
    if (verdict.error === tooLate ? history.trimsHistory : hasGround(write, verdict.error, models, low, high))
      continue;
    yield { lie: "groundless rejection", detail: `between ${low} and ${high}: ${JSON.stringify(write)}` };
  }
}

function hasGround({ action }: Write<RulesAction>, error: string, models: Models, low: number, high: number) {
  // A drop shuts out the writes that were sent before it, even once the board is open again.
  if (error === "BoardDeleted") return models.between(0, high).some(({ isDropped }) => isDropped);
  const rejects = (model: Model) =>
    new Attempt(model, action, model.position + 1, models.at).errors.has(error);
  if (models.between(low, high).some(rejects)) return true;
  // A range that has changed and changed back may count as changed.
  return (error === "CheckFailed" && action.kind === "batch" ? action.steps : []).some(
    (step) =>
      step.kind === "check" &&
      step.unchangedSince !== undefined &&
      models
        .between(step.unchangedSince, high)
        .some((model, _, [first]) => !isSameRange(first, model, step.entity, step.where)),
  );
}

function withRows({ entities }: Model, entry: RulesEntry): Model["entities"] {
  const changed = { ...entities };
  for (const [name, row] of entry.rows) {
    const rows = { ...changed[name]?.rows };
    if (typeof row === "string") delete rows[row];
    else rows[row.id] = row;
    changed[name] = { columns: {}, unique: {}, reshapedAt: 0, ...changed[name], rows };
  }
  return changed;
}

function holds({ entity, where, sum, min, max }: Invariant, model: Model): boolean {
  const total = matching(model, entity, where).reduce((all, row) => all + (sum ? Number(row[sum]) : 1), 0);
  return min <= total && total <= max;
}
