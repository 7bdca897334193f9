import { action } from "#protocol/transit/authorization";
import type { OutputInfo } from "#protocol/transit/outputs";
import type { Address, Variant } from "#protocol/transit/values";
import type { Tables } from "#state/state";
import { may, slotsInScope } from "../access/rights.ts";
import { pad, part } from "../keys.ts";
import { realmCounts } from "../operator.ts";
import { describeOutput } from "../outputs/pending.ts";
import { findProcess, placeOf } from "../processes/directory.ts";
import {
  blocked,
  catalog,
  deadLetters,
  outputs,
  processes,
  resolvedOutputs,
  sourceOutputs,
  timers,
} from "../tables.ts";
import { isRejection, reject, required } from "../transaction.ts";
import { intersect, type Paging, scan } from "./pages.ts";
import { describeProcess, visibleProcess, withState } from "./processes.ts";
import { type Found, isStale, type Reading, type Selector } from "./reading.ts";
import { listStuck } from "./stuck.ts";

export function readInspection(reading: Reading, selector: Selector<"inspection">): Found<"inspection"> {
  const { state, rights } = reading;
  if ("realm" in selector) {
    return rights.realm & action.inspect ? { body: { realm: realmCounts(state) } } : reject("AccessDenied");
  }
  if ("process" in selector) return inspectProcess(reading, selector.process);
  if ("processes" in selector) return listProcesses(reading, selector.processes);
  if ("stuck" in selector) return listStuck(reading, selector.stuck);
  if ("dead_letters" in selector) return listDeadLetters(reading, selector.dead_letters);

  const page = "outputs" in selector ? selector.outputs : selector.timers;
  const process = visibleProcess(reading, page.pid, action.inspect);
  if (isRejection(process)) return process;
  if (isStale(reading, page.cut)) return reject("CutExpired");
  const own = [pad(page.pid)];
  if ("outputs" in selector) {
    return { body: { outputs: scan(state, sourceOutputs, own, page, (id) => outputInfo(state, id)) } };
  }
  const set = scan(state, timers, own, page, ({ name, principal, dueAt, route }) => ({
    name,
    principal,
    due_at: dueAt,
    to: route?.to ?? null,
  }));
  return { body: { timers: set } };
}

function outputInfo(state: Tables, id: number): OutputInfo {
  return state.get(resolvedOutputs, id) ?? describeOutput(required(state, outputs, id), "pending");
}

function inspectProcess({ state, rights }: Reading, address: Address): Found<"inspection"> {
  const process = findProcess(state, address);
  if (!may(rights, action.inspect, process ?? placeOf(state, address))) return reject("AccessDenied");
  return { body: { process: process ? withState(state, process) : null } };
}

function listProcesses(
  reading: Reading,
  selector: Variant<Selector<"inspection">, "processes">,
): Found<"inspection"> {
  const { state, rights } = reading;
  const { kind, prefix, phase, cut } = selector;
  if (!may(rights, action.inspect, undefined)) return reject("AccessDenied");
  if (isStale(reading, cut)) return reject("CutExpired");
  const prefixes = intersect(slotsInScope(state, rights, action.inspect), kind ? part(kind) + prefix : "");
  const page = scan(state, phase === "failed" ? blocked : catalog, prefixes, selector, (pid) => {
    const process = required(state, processes, pid);
    const wanted = (phase ?? process.phase) === process.phase && may(rights, action.inspect, process);
    return wanted ? describeProcess(state, process) : undefined;
  });
  return { body: { processes: page } };
}

function listDeadLetters({ state, rights }: Reading, paging: Paging): Found<"inspection"> {
  if (!may(rights, action.inspect, undefined)) return reject("AccessDenied");
  const page = scan(state, deadLetters, [""], paging, ({ source, at, origin, value }) =>
    may(rights, action.inspect, source) ? { source, at: Math.floor(at), origin, value } : undefined,
  );
  return { body: { dead_letters: page } };
}
