import { action } from "#protocol/transit/authorization";
import type { Input, ProcessInfo, RunnableProcess } from "#protocol/transit/processes";
import { inShare } from "#protocol/transit/values";
import type { Tables } from "#state/state";
import { workerActions } from "../access/permissions.ts";
import { may, slotsInScope } from "../access/rights.ts";
import { lifetime } from "../context.ts";
import { part, within } from "../keys.ts";
import { pastLoss } from "../lost-history.ts";
import { queuedCount } from "../processes/directory.ts";
import { inputKey } from "../processes/inbox.ts";
import { scopes } from "../records.ts";
import { inputs, type Process, processes, runnable, states, workers } from "../tables.ts";
import { isRejection, type Rejection, reject, required } from "../transaction.ts";
import { fitting, isEmpty, pageBytesMax, scan } from "./pages.ts";
import type { Found, Reading, Selector } from "./reading.ts";

export function describeProcess(state: Tables, process: Process): ProcessInfo {
  const { pid, kind, key, phase, revision, owner, generation, failure } = pastLoss(state, process);
  return {
    pid,
    kind,
    key,
    phase,
    revision,
    owner,
    generation,
    next_input: process.next,
    queued: queuedCount(process),
    pending_outputs: process.outputs,
    expires_at: process.expiresAt,
    failure,
  };
}

export function withState(state: Tables, process: Process): Omit<RunnableProcess, "inputs"> {
  return { process: describeProcess(state, process), state: state.get(states, process.pid) ?? "" };
}

/** The process, if the caller holds any of these actions on it. */
export function visibleProcess({ state, rights }: Reading, pid: number, mask: number): Process | Rejection {
  const process = state.get(processes, pid);
  if (!may(rights, mask, process)) return reject("AccessDenied");
  return process ?? reject("ProcessNotFound");
}

function* queuedInputs(state: Tables, process: Process, from: number, limit: number): Iterable<Input> {
  const start = Math.max(from, process.next);
  const end = Math.min(start + limit, process.next + queuedCount(process));
  for (let number = start; number < end; number++) {
    const { origin, value } = required(state, inputs, inputKey(process.pid, number));
    yield { number, origin, value };
  }
}

export function readProcess(reading: Reading, pid: number): Found<"process"> {
  const { state, interval } = reading;
  const process = visibleProcess(reading, pid, action.execute | action.inspect);
  if (isRejection(process)) return process;
  const life = process.phase === "ready" ? lifetime(process.expiresAt, interval) : "over";
  if (life === "uncertain") return reject("TimeUncertain");
  const [input = null] = life === "live" ? queuedInputs(state, process, 0, 1) : [];
  return {
    body: { ...withState(state, process), input },
    scopes: [scopes.process(pid)],
    idle: input === null,
  };
}

export function readInputs(reading: Reading, { pid, from, limit }: Selector<"inputs">): Found<"inputs"> {
  const process = visibleProcess(reading, pid, action.execute | action.inspect);
  if (isRejection(process)) return process;
  return { body: { inputs: fitting(queuedInputs(reading.state, process, from, limit), pageBytesMax) } };
}

export function readRunnable(reading: Reading, selector: Selector<"runnable">): Found<"runnable"> {
  const found = readRunnableAt(reading, { ...selector, version: 1 });
  if (isRejection(found)) return found;
  return {
    ...found,
    body: { ...found.body, items: found.body.items.map(({ version: _, ...item }) => item) },
  };
}

export function readRunnableAt(reading: Reading, selector: Selector<"runnable_at">): Found<"runnable_at"> {
  const { state, rights, principal, interval } = reading;
  if (!may(rights, action.execute, undefined)) return reject("AccessDenied");
  const { kinds, share } = selector;
  const except = new Set(selector.except);
  const prefixes = slotsInScope(state, rights, action.execute, kinds);
  const body = scan(state, runnable, prefixes, selector, (pid) => {
    if (!inShare(pid, share) || except.has(pid)) return undefined;
    const process = required(state, processes, pid);
    const mine = (process.owner ?? principal.id) === principal.id && may(rights, action.execute, process);
    const { version = 1 } = process;
    if (!mine || version > selector.version || lifetime(process.expiresAt, interval) !== "live")
      return undefined;
    const queued = fitting(queuedInputs(state, process, 0, selector.inputs), pageBytesMax / 2);
    return { ...withState(state, process), inputs: queued, version };
  });
  return { body, scopes: (kinds.length > 0 ? kinds : [""]).map(scopes.runnable), idle: isEmpty(body) };
}

export function readWorkers({ state, rights }: Reading, { group }: Selector<"workers">): Found<"workers"> {
  if (!may(rights, workerActions, undefined)) return reject("AccessDenied");
  const prefix = part(group);
  const rows = [...within(state, workers, prefix)];
  return {
    body: { members: rows.map(([key, position]) => ({ member: key.slice(prefix.length), position })) },
  };
}
