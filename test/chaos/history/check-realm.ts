import { checkOutcomes } from "./check-outcomes.ts";
import { type RealmHistory, type Violation, verdictOf } from "./format.ts";
import { countWhile, type Placed, placeRead, Timeline } from "./timeline.ts";

/** What a permitted, well-formed send to a process with room can be told, when it is not applied. */
const groundsForRejection = new Set([
  "Unreachable",
  "InvalidResponse",
  "Overloaded",
  "AuthorityUnavailable",
  "LogQuarantined",
  "SequenceGap",
  "Conflict",
  "ConflictingRetry",
]);

/** Holds every answer and read to the inputs that each process turned out to have been given. */
export function* checkRealm(history: RealmHistory): Generator<Violation> {
  const { writes, reads, inputs, inboxesFill, effects } = history;
  yield* checkOutcomes(writes, Object.values(inputs).flat());

  const byId = new Map(writes.map((write) => [write.id, write]));
  const placed: Placed[] = reads.map(placeRead);
  /** The inputs whose position is known, with their numbers from 1. */
  const known = new Map<string, { number: number; position: number }[]>();
  for (const [process, ids] of Object.entries(inputs)) {
    const numbered: { number: number; position: number }[] = [];
    known.set(process, numbered);
    for (const [index, id] of ids.entries()) {
      const write = byId.get(id);
      if (!write) continue;
      const about = () => `input ${index + 1} of ${process} is ${JSON.stringify(write)}`;
      if (write.action.process !== process) yield { lie: "wrong change", detail: about() };
      const verdict = verdictOf(write);
      if (verdict?.outcome !== "accepted") continue;
      // The sends of one batch share its position.
      const previous = numbered.at(-1)?.position ?? 0;
      if (verdict.position < previous)
        yield { lie: "wrong position", detail: `after ${previous}, ${about()}` };
      numbered.push({ number: index + 1, position: verdict.position });
      placed.push({
        subject: write,
        call: write.call,
        at: verdict.at,
        position: verdict.position,
        writes: true,
      });
    }
  }
  yield* new Timeline(placed).check();

  for (const read of reads) {
    const { process, received, consumed } = read.seen;
    const numbered = known.get(process) ?? [];
    const before = countWhile(numbered, ({ position }) => position <= read.position);
    const least = numbered[before - 1]?.number ?? 0;
    const most = numbered[before] ? numbered[before].number - 1 : (inputs[process]?.length ?? 0);
    if (received < least || received > most || consumed?.inputs !== consumed?.turns) {
      yield { lie: "wrong read", detail: `with ${least} to ${most} inputs given: ${JSON.stringify(read)}` };
    }
  }

  for (const write of writes) {
    const verdict = verdictOf(write);
    if (verdict?.outcome !== "rejected" || groundsForRejection.has(verdict.error)) continue;
    if (inboxesFill && verdict.error === "InboxFull") continue;
    yield { lie: "groundless rejection", detail: JSON.stringify(write) };
  }

  if (effects) yield* checkEffects(effects);
}

/** Each effect has one result. It ran once if that is `ok`, and at most once if it is `unknown`. */
function* checkEffects({
  ran,
  results,
  expected,
}: NonNullable<RealmHistory["effects"]>): Generator<Violation> {
  const seen = new Map<number, { runs: number; statuses: string[] }>();
  const of = (id: number) => seen.get(id) ?? seen.set(id, { runs: 0, statuses: [] }).get(id);
  for (const id of expected) of(id);
  for (const id of ran) of(id).runs++;
  for (const { write, status } of results) of(write).statuses.push(status);

  const owed = new Set(expected);
  for (const [id, { runs, statuses }] of seen) {
    const honest = `${statuses}` === "ok" ? runs === 1 : `${statuses}` === "unknown" && runs <= 1;
    if (owed.has(id) && honest) continue;
    yield {
      lie: "wrong effect",
      detail: `the effect of write ${id} ran ${runs} times, with results [${statuses}]`,
    };
  }
}
