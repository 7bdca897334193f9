import { expect, test } from "vitest";
import { checkHistory } from "./check.ts";
import type { Lie, SagaHistory } from "./format.ts";

/** Run 1 is booked at its hotel's second attempt. Run 2's worker is lost in the card's step. */
function honest(): SagaHistory {
  const step = (status = "completed", attempts = 1, more = {}) => ({
    status,
    attempts,
    threw: [],
    lost: [],
    ...more,
  });
  const attempt = (write, step, began, more = {}) => ({
    ...{ write, step, number: 1, key: `${write}/${step}` },
    ...{ began, ended: began + 1, succeeded: true, ...more },
  });
  const start = (id) => ({
    ...{ id, action: { soldOut: false }, identified: true, call: id },
    answers: [{ outcome: "accepted" as const, position: 0, at: 10 + id }],
  });
  return {
    version: 1,
    surface: "sagas",
    terms: { hotel: { idempotent: true, concurrency: 1 }, card: { idempotent: false } },
    writes: [start(1), start(2)],
    reads: [{ via: "the router", call: 3, at: 4, position: 9, seen: { hotel: 1, card: 2 } }],
    told: { 1: "booked" },
    runs: [
      {
        ...{ write: 1, ending: "booked", wasCancelled: false },
        steps: { hotel: step("completed", 2, { threw: [1] }), card: step() },
      },
      {
        ...{ write: 2, ending: "compensated", wasCancelled: false },
        steps: {
          hotel: step(),
          card: step("unknown", 1, { lost: [1] }),
          "undo card": step(),
          "undo hotel": step(),
        },
      },
    ],
    attempts: [
      attempt(1, "hotel", 0, { succeeded: false }),
      attempt(1, "hotel", 10, { number: 2 }),
      attempt(1, "card", 20),
      attempt(2, "hotel", 30),
      attempt(2, "card", 40, { ended: undefined, succeeded: false }),
      attempt(2, "undo card", 50),
      attempt(2, "undo hotel", 60),
    ],
  };
}

function liesAfter(tamper: (history: SagaHistory) => unknown) {
  const history = honest();
  tamper(history);
  return [...new Set(checkHistory(history).map(({ lie }) => lie))];
}

test("an honest history passes, even if an attempt that was given up for lost overlaps another", () => {
  expect(liesAfter(() => {})).toEqual([]);
  const outlast = ({ runs, attempts }: SagaHistory) => {
    runs[0].steps.hotel = { status: "completed", attempts: 2, threw: [], lost: [1] };
    attempts[0].ended = 35;
  };
  expect(liesAfter(outlast)).toEqual([]);
});

test.each<[string, Lie, (history: SagaHistory) => unknown]>([
  ["a start that made two runs", "doubled", ({ runs }) => runs.push(runs[0])],
  ["a start that made none", "lost", ({ writes }) => writes.push({ ...writes[0], id: 3 })],
  [
    "a second attempt at a step that is not idempotent",
    "wrong effect",
    ({ runs, attempts }) => {
      runs[0].steps.card.attempts = 2;
      attempts.push({ ...attempts[2], number: 2 });
    },
  ],
  ["an attempt that is made twice", "wrong effect", ({ attempts }) => attempts.push({ ...attempts[5] })],
  ["an attempt that was never recorded", "wrong effect", ({ attempts }) => (attempts[2].number = 2)],
  ["an attempt under another key", "wrong effect", ({ attempts }) => (attempts[1].key = "other")],
  ["an attempt of no run", "wrong effect", ({ attempts }) => attempts.push({ ...attempts[2], write: 3 })],
  ["a booking that lacks a part", "broken saga", ({ attempts }) => attempts.splice(2, 1)],
  ["a part that was tried and not undone", "broken saga", ({ attempts }) => attempts.splice(5, 1)],
  ["a compensation with no cause", "broken saga", ({ runs }) => (runs[1].steps.card.status = "failed")],
  ["a run that did not end", "broken saga", ({ runs }) => (runs[1].ending = "waiting")],
  ["a result that was taken back", "changed answer", ({ told }) => (told[2] = "booked")],
  ["too many recorded attempts", "over the limit", ({ reads }) => (reads[0].seen.hotel = 2)],
  ["too many attempts that overlap", "over the limit", ({ attempts }) => (attempts[1].ended = 35)],
])("%s is found: %s", (_, lie, tamper) => expect(liesAfter(tamper)).toEqual([lie]));
