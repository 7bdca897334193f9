import { action } from "#protocol/transit/authorization";
import { realmLimits } from "#protocol/transit/limits";
import { may } from "../access/rights.ts";
import { endOf, pad, part, take, unpad, within } from "../keys.ts";
import { type OutputOf, queuesOf } from "../outputs/pending.ts";
import { isRun, isRunnable, sourceOf } from "../processes/directory.ts";
import { outputs, type Process, pendingOutputs, processes, runnable, type Source, stuck } from "../tables.ts";
import { reject, required } from "../transaction.ts";
import { type Candidate, type Paging, paginate, rowsUnder } from "./pages.ts";
import type { Found, Reading } from "./reading.ts";

/** Each process takes several reads, so a page looks at few of them, and at the oldest outputs of each. */
export const pageProcessesMax = 512;
const outputsExaminedMax = 4;

/** The outputs that wait for a worker or a bridge. */
type Served = "effect" | "board";

/** Why no worker is serving a process that needs one, or null. */
export function whyStuck({ state, now }: Reading, process: Process): string | null {
  const { pid, phase, runnableAt = now } = process;
  const declined = state.get(stuck, pad(pid));
  if (declined) return declined.reason;
  const overdueBefore = now - realmLimits.stuckAfterMs;
  if (isRunnable(process) && runnableAt < overdueBefore) return unserved(process, "next input");
  if (phase === "suspended" || process.outputs === 0) return null;
  const isOverdue = ({ expectedAt = now }: { expectedAt?: number }): boolean => expectedAt < overdueBefore;
  const effect = oldestPending(state, process, "effect").find(isOverdue);
  if (effect) return unserved(process, effect.step ? `step ${effect.step}` : `effect ${effect.name}`);
  const write = oldestPending(state, process, "board").find(isOverdue);
  return write
    ? `no bridge has delivered its write to board ${write.board}; start one with \`lakefront bridge run\`, or see the log of the one that is running`
    : null;
}

/** The realm sees only that nobody takes the work, so the remedy also covers a worker that runs and cannot. */
function unserved(process: Process, work: string): string {
  const { kind, version = 1 } = process;
  const sort = isRun(process) ? "workflow" : "kind";
  const wanted = version > 1 ? `${kind} at version ${version} or later` : kind;
  return `no worker is serving ${sort} ${wanted}, so its ${work} is waiting; start a worker that has this ${sort}, or see the log of the one that should`;
}

function oldestPending<Kind extends Served>(
  state: Reading["state"],
  process: Process,
  kind: Kind,
): OutputOf<Kind>[] {
  const queued = take(within(state, pendingOutputs, queuesOf(sourceOf(process), kind)), outputsExaminedMax);
  return Array.from(queued, ([, id]) => required(state, outputs, id)).filter(
    ({ source }) => source.pid === process.pid,
  ) as OutputOf<Kind>[];
}

/** The processes that may be stuck, by what they wait for. One can be under several. */
function* suspects({ state }: Reading, after: string | null): Iterable<[cursor: string, pid: number]> {
  function* withPending(kind: Served, from: string | null): Iterable<[string, number]> {
    const endOfQueues = (id: number): string => endOf(queuesOf(required(state, outputs, id).source, kind));
    for (const [key, id] of rowsUnder(state, pendingOutputs, [part(kind)], from, endOfQueues))
      yield [key, required(state, outputs, id).source.pid];
  }
  const sources: ((after: string | null) => Iterable<[string, number]>)[] = [
    function* declined(from) {
      for (const [key] of within(state, stuck, "", from)) yield [key, unpad(key)];
    },
    (from) => within(state, runnable, "", from),
    (from) => withPending("effect", from),
    (from) => withPending("board", from),
  ];
  const first = Number(after?.[0] ?? 0);
  for (const [index, source] of sources.entries()) {
    if (index < first) continue;
    for (const [key, pid] of source(index === first && after ? after.slice(1) : null))
      yield [index + key, pid];
  }
}

/** The first of the sources of `suspects` that has the process. */
function listedUnder(state: Reading["state"], process: Process): string {
  if (state.get(stuck, pad(process.pid))) return "0";
  if (isRunnable(process)) return "1";
  return oldestPending(state, process, "effect").length > 0 ? "2" : "3";
}

export function listStuck(reading: Reading, { after, limit }: Paging): Found<"inspection"> {
  const { state, rights } = reading;
  if (!may(rights, action.inspect, undefined)) return reject("AccessDenied");
  function* candidates(): Iterable<Candidate<{ source: Source; reason: string }>> {
    for (const [cursor, pid] of suspects(reading, after)) {
      const process = required(state, processes, pid);
      const isWanted = cursor.startsWith(listedUnder(state, process)) && may(rights, action.inspect, process);
      const reason = isWanted ? whyStuck(reading, process) : null;
      yield [cursor, reason === null ? undefined : { source: sourceOf(process), reason }];
    }
  }
  let seen = 0;
  return { body: { stuck: paginate(candidates(), { limit, isSpent: () => ++seen === pageProcessesMax }) } };
}
