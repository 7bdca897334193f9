import type { HistoryStep, RunSummary } from "#client/node";
import { printable } from "#operator/messages";
import type { JsonObject } from "#protocol/json";
import { textTable } from "../terminal.ts";
import { joinKind } from "./arguments.ts";

/** A result can have 1 MiB. `--json` shows it whole. */
const resultCharsMax = 60;

const units = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
] as const;

function timeOf(ms: number): string {
  return new Date(ms).toISOString();
}

function tookOf({ startedAt, endedAt }: RunSummary | HistoryStep): string {
  if (endedAt === undefined) return "";
  const ms = Math.max(endedAt - startedAt, 0);
  const unit = units.find(([, size]) => ms >= size);
  return unit ? `${(ms / unit[1]).toFixed(1)}${unit[0]}` : `${ms}ms`;
}

function brief(value: unknown): string {
  const text = JSON.stringify(value) ?? "";
  return text.length > resultCharsMax ? `${text.slice(0, resultCharsMax - 1).toWellFormed()}…` : text;
}

function statusOf({ status, endedAt, cancelRequested, shielded }: RunSummary): string {
  if (endedAt !== undefined) return status;
  return status + (cancelRequested ? ", cancelling" : shielded ? ", shielded" : "");
}

export function runRow(run: RunSummary): JsonObject {
  return {
    run: joinKind(run.workflow, run.id),
    status: statusOf(run),
    started: timeOf(run.startedAt),
    took: tookOf(run),
    labels: Object.entries(run.labels)
      .map(([name, value]) => `${name}=${value}`)
      .join(" "),
    reason: run.reason ?? "",
  };
}

function idOf({ name, occurrence }: HistoryStep): string {
  return `${name}#${occurrence}`;
}

/**
 * Only a `run` step makes attempts, and the history counts one when it ends. So 0 would be untrue of a step whose
 * first is under way or was lost in a restore, and is shown only for one that was cancelled before it.
 */
function attemptsOf({ type, status, attempts }: HistoryStep): number | "" {
  return type === "run" && (attempts > 0 || status === "cancelled") ? attempts : "";
}

/** The run, a table of its steps, and one of their errors. `ending` is its result or its error. */
export function describeRun(run: RunSummary, ending: JsonObject, steps: HistoryStep[]): string {
  const facts = {
    ...runRow(run),
    parent: run.parent && joinKind(run.parent.workflow, run.parent.id),
    trace: run.traceparent?.split("-")[1],
    ...ending,
  };
  const head = Object.entries(facts).flatMap(([name, value]) =>
    value ? printable(`${name.padEnd(8)} ${value}`) : [],
  );
  const hasAttempts = steps.some((step) => attemptsOf(step) !== "");
  const stepRows = steps.map((step) => ({
    step: idOf(step),
    type: step.target ? `${step.type} ${step.target}` : step.type,
    status: step.status,
    started: timeOf(step.startedAt),
    took: tookOf(step),
    ...(hasAttempts && { attempts: attemptsOf(step) }),
    ...(step.traceparent && { span: step.traceparent.split("-")[2] as string }),
    result: brief(step.result),
  }));
  const errorRows = steps.flatMap((step) =>
    step.errors.map(({ attempt, at, message }) => ({
      step: idOf(step),
      attempt: attempt || "",
      at: timeOf(at),
      error: message,
    })),
  );
  const tables = [stepRows, errorRows].flatMap((rows: JsonObject[]) =>
    rows[0] ? [textTable(Object.keys(rows[0]), rows)] : [],
  );
  return [head, ...tables].map((lines) => lines.join("\n")).join("\n\n");
}
