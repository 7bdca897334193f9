import { until } from "#harness/until";
import { Random } from "../simulation/world/random.ts";
import type { Rig } from "./rig.ts";
import { Round } from "./round.ts";

export type Heal = () => Promise<unknown>;

export interface Fault {
  name: string;
  /** Whether it must leave writes in doubt, on both surfaces. */
  causesDoubt: boolean;
  /** It, or the function that it returns, throws unless there is evidence that the fault took effect. */
  inject(round: Round): Promise<Heal>;
}

/** A fault can miss: no write need be in flight when a process dies. */
const strikesMax = 20;
const doubtWaitMs = 1000;

/** Runs one checked round with this fault in it, and answers how many writes it left in doubt. */
export async function suffer(rig: Rig, fault: Fault, seed = 1) {
  const doubts = { board: 0, realm: 0 };
  await Round.run(rig, new Random(seed), async (round) => {
    for (let strike = 0; strike < strikesMax; strike++) {
      const before = { board: round.doubts.board - doubts.board, realm: round.doubts.realm - doubts.realm };
      const doubted = () => {
        doubts.board = round.doubts.board - before.board;
        doubts.realm = round.doubts.realm - before.realm;
        return doubts.board > 0 && doubts.realm > 0;
      };
      round.note(fault.name);
      const heal = await fault.inject(round);
      if (fault.causesDoubt) await until("writes are in doubt", doubted, doubtWaitMs).catch(() => {});
      await heal();
      if (doubted() || !fault.causesDoubt) return;
      await round.advance();
    }
    throw new Error(`${strikesMax} strikes of "${fault.name}" left only ${JSON.stringify(doubts)} in doubt`);
  });
  return doubts;
}
