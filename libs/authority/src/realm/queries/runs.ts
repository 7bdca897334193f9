import { action } from "#protocol/transit/authorization";
import { realmLimits } from "#protocol/transit/limits";
import type { HistoryEntry, RunInfo } from "#protocol/transit/runs";
import type { Address } from "#protocol/transit/values";
import { may } from "../access/rights.ts";
import { endOf, pad } from "../keys.ts";
import { findProcess, isRun, placeOf } from "../processes/directory.ts";
import { historyKey } from "../runs/history.ts";
import { labelPrefix, runOf, statusPrefix } from "../runs/lifecycle.ts";
import { history, type Process, processes, type Run, runIndex, runs } from "../tables.ts";
import { isRejection, reject, required } from "../transaction.ts";
import { type Candidate, fitting, pageBytesMax, paginate, rowsUnder } from "./pages.ts";
import { describeProcess, visibleProcess } from "./processes.ts";
import type { Found, Reading, Selector } from "./reading.ts";
import { pageProcessesMax, whyStuck } from "./stuck.ts";

function describeRun(reading: Reading, process: Process, run: Run): RunInfo {
  const { pid, kind, key, phase, failure, cancellation } = process;
  const { ended, parent } = run;
  const stuck = phase === "ready" ? whyStuck(reading, process) : null;
  const open = phase === "failed" ? "blocked" : phase === "suspended" ? phase : stuck ? "stuck" : "running";
  return {
    pid,
    kind,
    key: key as string,
    status: ended?.status ?? open,
    reason: failure ?? stuck,
    cancel_requested: cancellation?.input !== undefined,
    shielded: run.isShielded === true,
    started_at: Math.floor(run.startedAt),
    ended_at: ended ? Math.floor(ended.at) : null,
    labels: run.labels,
    traceparent: run.traceparent,
    parent: parent && { kind: parent.kind, key: parent.key },
  };
}

export function readRun(reading: Reading, address: Address): Found<"run"> {
  const { state, rights } = reading;
  const process = findProcess(state, address);
  if (!may(rights, action.send | action.inspect, process ?? placeOf(state, address)))
    return reject("AccessDenied");
  const run = process && isRun(process) ? describeRun(reading, process, runOf(state, process.pid)) : null;
  return { body: { run } };
}

export function readRuns(reading: Reading, selector: Selector<"runs">): Found<"runs"> {
  const { state, rights } = reading;
  if (!may(rights, action.inspect, undefined)) return reject("AccessDenied");
  const { kind, status, labels, started_after: after, started_before: before } = selector;
  const view = (run: Run): RunInfo | undefined => {
    if (run.startedAt <= (after ?? -1) || run.startedAt >= (before ?? Number.POSITIVE_INFINITY))
      return undefined;
    if (!labels.every((label) => run.labels.some((held) => labelPrefix(held) === labelPrefix(label))))
      return undefined;
    const process = required(state, processes, run.pid);
    if ((kind ?? process.kind) !== process.kind || !may(rights, action.inspect, process)) return undefined;
    const info = describeRun(reading, process, run);
    return (status ?? info.status) === info.status ? info : undefined;
  };
  function* candidates(): Iterable<Candidate<RunInfo>> {
    for (const [cursor, run] of newestFirst(reading, selector)) {
      // Nodes' clocks differ by less than this, so no older run started late enough.
      if (after !== null && run.startedAt < after - realmLimits.sentAtLeadMsMax) return;
      yield [cursor, view(run)];
    }
  }
  let seen = 0;
  return {
    body: paginate(candidates(), { limit: selector.limit, isSpent: () => ++seen === pageProcessesMax }),
  };
}

/** The runs in the narrowest index that serves the selector. */
function* newestFirst(
  { state }: Reading,
  { labels: [label], status, after }: Selector<"runs">,
): Iterable<[string, Run]> {
  const indexed = status === "failed" || status === "cancelled" ? status : "open";
  const prefix = label ? labelPrefix(label) : status && status !== "completed" && statusPrefix(indexed);
  if (!prefix) return yield* rowsUnder(state, runs, [""], after);
  for (const [cursor, pid] of rowsUnder(state, runIndex, [prefix], after)) yield [cursor, runOf(state, pid)];
}

export function readHistory(reading: Reading, { pid, from }: Selector<"history">): Found<"history"> {
  const process = visibleProcess(reading, pid, action.execute | action.inspect);
  if (isRejection(process)) return process;
  // A finished run that is being collected has lost the start of its history.
  if (!isRun(process) || (process.history > 0 && !reading.state.get(history, historyKey(pid, 0))))
    return reject("ProcessNotFound");
  function* entries(): Iterable<HistoryEntry> {
    for (const [, entry] of reading.state.entries(history, historyKey(pid, from), endOf(pad(pid))))
      yield { input: null, begun: [], error: null, ...entry, at: Math.floor(entry.at) };
  }
  const body = { process: describeProcess(reading.state, process), length: process.history };
  return { body: { ...body, entries: fitting(entries(), pageBytesMax) } };
}
