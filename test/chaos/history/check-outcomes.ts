import { type Answer, isInDoubt, type Violation, verdictOf, type Write } from "./format.ts";

const sameVerdict = (a: Answer, b: Answer) =>
  a.outcome === "accepted" ? b.outcome === "accepted" && a.position === b.position : a.outcome === b.outcome;

/** The promise itself: accepted once, rejected never, and uncertain at most once, as it is later resolved. */
export function* checkOutcomes(writes: Write<unknown>[], applied: number[]): Generator<Violation> {
  const times = new Map<number, number>();
  for (const id of applied) times.set(id, (times.get(id) ?? 0) + 1);

  for (const write of writes) {
    const count = times.get(write.id) ?? 0;
    times.delete(write.id);
    const verdict = verdictOf(write);
    const found = (lie: Violation["lie"]) => ({
      lie,
      detail: `applied ${count} times: ${JSON.stringify(write)}`,
    });
    if (count > 1) yield found("doubled");
    if (verdict?.outcome === "accepted" && count === 0) yield found("lost");
    if (verdict?.outcome === "rejected" && count > 0) yield found("falsely rejected");
    if (verdict) {
      const later = write.answers.filter(({ outcome }) => outcome !== "uncertain");
      if (!later.every((answer) => sameVerdict(verdict, answer))) yield found("changed answer");
    } else if (write.identified && isInDoubt(write)) yield found("unresolved");
  }
  for (const id of times.keys()) yield { lie: "phantom", detail: `write ${id} was applied, but never sent` };
}
