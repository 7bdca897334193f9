import { checkOutcomes } from "./check-outcomes.ts";
import { type SagaAttempt, type SagaHistory, type SagaRun, type Violation, verdictOf } from "./format.ts";

/** Holds each run to what its steps did outside, and the attempts together to their limits. */
export function* checkSagas(history: SagaHistory): Generator<Violation> {
  const { writes, reads, runs, attempts, told, terms } = history;
  yield* checkOutcomes(
    writes,
    runs.map(({ write }) => write),
  );
  for (const write of writes) {
    if (verdictOf(write)?.outcome === "rejected")
      yield { lie: "groundless rejection", detail: JSON.stringify(write) };
  }

  const made = new Map<number, SagaAttempt[]>(runs.map(({ write }) => [write, []]));
  for (const attempt of attempts) {
    if (made.has(attempt.write)) made.get(attempt.write).push(attempt);
    else yield { lie: "wrong effect", detail: `no run has ${JSON.stringify(attempt)}` };
  }
  const actions = new Map(writes.map(({ id, action }) => [id, action]));
  for (const run of runs) {
    const own = made.get(run.write);
    const found = (lie: Violation["lie"]) => ({ lie, detail: JSON.stringify({ run, attempts: own }) });
    if (!areHonest(own, run, history)) yield found("wrong effect");
    if (!isWhole(run, own, actions.get(run.write)?.soldOut, history)) yield found("broken saga");
    if ((told[run.write] ?? run.ending) !== run.ending) yield found("changed answer");
  }

  for (const [step, { concurrency = Number.POSITIVE_INFINITY }] of Object.entries(terms)) {
    for (const read of reads) {
      if (read.seen[step] > concurrency) yield { lie: "over the limit", detail: JSON.stringify(read) };
    }
    const most = mostAtOnce(history, step);
    if (most > concurrency) yield { lie: "over the limit", detail: `${most} attempts at ${step} overlap` };
  }
}

/** Each attempt was recorded, and made once. Only an idempotent step has several, and they share a key. */
function areHonest(attempts: SagaAttempt[], { steps }: SagaRun, { terms }: SagaHistory): boolean {
  return attempts.every((attempt) => {
    const others = attempts.filter((other) => other !== attempt && other.step === attempt.step);
    if (others.length > 0 && terms[attempt.step]?.idempotent === false) return false;
    if (others.some(({ number, key }) => number === attempt.number || key !== attempt.key)) return false;
    return attempt.number <= (steps[attempt.step]?.attempts ?? 0);
  });
}

/** Booked: every part was done, and none undone. Compensated, for a cause: whatever was tried was undone. */
function isWhole(run: SagaRun, attempts: SagaAttempt[], soldOut: boolean, { terms }: SagaHistory): boolean {
  const parts = Object.keys(terms);
  const wasTried = (step: string) => attempts.some((attempt) => attempt.step === step);
  const wasDone = (step: string) => attempts.some((attempt) => attempt.step === step && attempt.succeeded);
  if (run.ending === "booked") return parts.every((part) => wasDone(part) && !wasTried(`undo ${part}`));
  const isInDoubt = parts.some((part) => !terms[part].idempotent && run.steps[part]?.status === "unknown");
  if (run.ending !== "compensated" || !(soldOut || run.wasCancelled || isInDoubt)) return false;
  return parts.every((part) => !wasTried(part) || wasDone(`undo ${part}`));
}

/**
 * How many attempts at a step were really under way together. One counts if the realm took its worker's word for how it
 * ended, since it then held its place throughout. One that was given up for lost may go on without a place.
 */
export function mostAtOnce({ runs, attempts }: SagaHistory, name: string): number {
  const steps = new Map(runs.map(({ write, steps }) => [write, steps[name]]));
  const changes = attempts.flatMap(({ write, step, number, began, ended, succeeded }) => {
    const recorded = step === name && ended !== undefined ? steps.get(write) : undefined;
    if (!recorded || recorded.lost.includes(number)) return [];
    const isLast = number === recorded.attempts;
    if (succeeded ? !isLast || recorded.status !== "completed" : !recorded.threw.includes(number)) return [];
    return [
      { at: began, by: 1 },
      { at: ended, by: -1 },
    ];
  });
  let [running, most] = [0, 0];
  for (const { by } of changes.sort((a, b) => a.at - b.at)) {
    running += by;
    most = Math.max(most, running);
  }
  return most;
}
