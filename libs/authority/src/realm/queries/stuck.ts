import { action } from "#protocol/transit/authorization";
import { realmLimits } from "#protocol/transit/limits";
import { may } from "../access/rights.ts";
import { endOf, pad, part, slotOf, take, unpad, within } from "../keys.ts";
import { type OutputOf, queueOf } from "../outputs/pending.ts";
import { isRunnable, sourceOf } from "../processes/directory.ts";
import { outputs, type Process, pendingOutputs, processes, runnable, type Source, stuck } from "../tables.ts";
import { reject, required } from "../transaction.ts";
import { type Candidate, type Paging, paginate, rowsUnder } from "./pages.ts";
import type { Found, Reading } from "./reading.ts";

/** Each process takes several reads, so a page looks at few of them, and at the oldest effects of each. */
export const pageProcessesMax = 512;
const effectsExaminedMax = 4;

/** Why no worker is serving a process that needs one, or null. */
export function whyStuck({ state, now }: Reading, process: Process): string | null {
  const { pid, phase, version = 1, runnableAt = now } = process;
  const declined = state.get(stuck, pad(pid));
  if (declined) return declined.reason;
  const overdueBefore = now - realmLimits.stuckAfterMs;
  const worker = version > 1 ? `worker of version ${version} or later` : "worker";
  if (isRunnable(process) && runnableAt < overdueBefore) return `no ${worker} has taken its next input`;
  if (phase === "suspended" || process.outputs === 0) return null;
  for (const [, id] of take(
    within(state, pendingOutputs, part("effect") + slotOf(process)),
    effectsExaminedMax,
  )) {
    const effect = required(state, outputs, id) as OutputOf<"effect">;
    if (effect.source.pid === pid && (effect.expectedAt ?? now) < overdueBefore)
      return `no ${worker} has taken its ${effect.step ? `step ${effect.step}` : `effect ${effect.name}`}`;
  }
  return null;
}

/** The processes that may be stuck, by what they wait for. One can be under several. */
function* suspects({ state }: Reading, after: string | null): Iterable<[cursor: string, pid: number]> {
  const sources: ((after: string | null) => Iterable<[string, number]>)[] = [
    function* declined(from) {
      for (const [key] of within(state, stuck, "", from)) yield [key, unpad(key)];
    },
    (from) => within(state, runnable, "", from),
    function* withEffects(from) {
      const endOfQueue = (id: number): string => endOf(queueOf(required(state, outputs, id)));
      for (const [key, id] of rowsUnder(state, pendingOutputs, [part("effect")], from, endOfQueue))
        yield [key, required(state, outputs, id).source.pid];
    },
  ];
  const first = Number(after?.[0] ?? 0);
  for (const [index, source] of sources.entries()) {
    if (index < first) continue;
    for (const [key, pid] of source(index === first && after ? after.slice(1) : null))
      yield [index + key, pid];
  }
}

export function listStuck(reading: Reading, { after, limit }: Paging): Found<"inspection"> {
  const { state, rights } = reading;
  if (!may(rights, action.inspect, undefined)) return reject("AccessDenied");
  function* candidates(): Iterable<Candidate<{ source: Source; reason: string }>> {
    for (const [cursor, pid] of suspects(reading, after)) {
      const process = required(state, processes, pid);
      const listedUnder = state.get(stuck, pad(pid)) ? "0" : isRunnable(process) ? "1" : "2";
      const isWanted = cursor.startsWith(listedUnder) && may(rights, action.inspect, process);
      const reason = isWanted ? whyStuck(reading, process) : null;
      yield [cursor, reason === null ? undefined : { source: sourceOf(process), reason }];
    }
  }
  let seen = 0;
  return { body: { stuck: paginate(candidates(), { limit, isSpent: () => ++seen === pageProcessesMax }) } };
}
