import { expect } from "vitest";
import { until } from "#harness/until";
import { verdictOf } from "../history/format.ts";
import { Random } from "../random.ts";
import type { Fault } from "./fault.ts";
import type { Rig } from "./rig.ts";
import { Round } from "./round.ts";

/** Up to one strike in three misses a surface, which may have had only reads in flight. */
const strikesMax = 20;
/** Longer than any hasty caller waits. */
const doubtWaitMs = 700;

/** Runs one checked round with this fault in it. Where it is meant to cause doubt, it strikes until it has. */
export async function expectNoLie(rig: Rig, fault: Fault, seed = 1) {
  const doubted = new Set<string>();
  const histories = await Round.run(rig, new Random(seed), async (round) => {
    for (let strike = 0; strike < strikesMax; strike++) {
      const doubts = round.count("doubts");
      const hasHit = () => {
        for (const [surface, count] of Object.entries(doubts())) if (count > 0) doubted.add(surface);
        return !fault.causesDoubt || doubted.size === 2;
      };
      round.note(fault.name);
      const heal = await fault.inject(round);
      await until("writes are in doubt", hasHit, doubtWaitMs).catch(() => {});
      await heal();
      if (hasHit()) return;
      await round.advance();
    }
  });
  if (fault.causesDoubt) expect([...doubted].sort(), "surfaces left in doubt").toEqual(["board", "realm"]);
  // The checkers excuse `HistoryReclaimed`, but a round is too short for any identity to be forgotten.
  const unresolved = histories.flatMap(({ writes }) =>
    writes.filter((write) => write.identified && !verdictOf(write)),
  );
  expect(unresolved).toEqual([]);
}
