import { checkBoard } from "./check-board.ts";
import { checkRealm } from "./check-realm.ts";
import { checkRules } from "./check-rules.ts";
import { checkSagas } from "./check-sagas.ts";
import { type History, type Violation, verdictOf } from "./format.ts";

/** One fault tends to cause many, and the first tell the story. */
const violationsMax = 50;

function violationsIn(history: History): Iterable<Violation> {
  if (history.surface === "rules") return checkRules(history);
  if (history.surface === "sagas") return checkSagas(history);
  return history.surface === "board" ? checkBoard(history) : checkRealm(history);
}

/** Every check but Porcupine's, which is a program of its own: see `checkLinearizable`. */
export function checkHistory(history: History): Violation[] {
  const found: Violation[] = [];
  for (const violation of violationsIn(history)) {
    if (found.push(violation) === violationsMax) break;
  }
  return found;
}

function appliedIn(history: History): number[] {
  if (history.surface === "realm") return Object.values(history.inputs).flat();
  return (history.surface === "sagas" ? history.runs : history.feed).map(({ write }) => write);
}

/** Writes by their first answer, and what became of the uncertain ones. */
export function countOperations(history: History) {
  const applied = new Set(appliedIn(history));
  const counts = { reads: history.reads.length, accepted: 0, rejected: 0, uncertain: 0 };
  const doubts = { uncertainApplied: 0, uncertainUnresolved: 0 };
  for (const write of history.writes) {
    const first = write.answers[0]?.outcome ?? "uncertain";
    counts[first]++;
    if (first !== "uncertain") continue;
    if (applied.has(write.id)) doubts.uncertainApplied++;
    if (!verdictOf(write)) doubts.uncertainUnresolved++;
  }
  return { ...counts, ...doubts };
}
