import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { until } from "#harness/until";
import { checkHistory } from "../history/check.ts";
import { checkLinearizable } from "../history/check-linearizable.ts";
import type { History, Violation } from "../history/format.ts";
import type { Random } from "../random.ts";
import { BoardTraffic } from "./board-traffic.ts";
import { RealmTraffic } from "./realm-traffic.ts";
import type { Rig } from "./rig.ts";
import { RulesTraffic } from "./rules-traffic.ts";
import { SagaTraffic } from "./saga-traffic.ts";
import type { Pace } from "./traffic.ts";

const failuresFolder = join(import.meta.dirname, "../../../.build/chaos");
const gentle: Pace = { bulkCallers: [], bulkSenders: 0, sagaCallers: 5, restMsMax: 20, stallMs: 60 };

/** Traffic on both surfaces, from its start to its check. */
export class Round {
  /** What was done to the cluster, and after how many of the first board's writes. */
  readonly diary: string[] = [];

  private constructor(
    readonly rig: Rig,
    readonly random: Random,
    readonly pace: Pace,
    readonly boards: BoardTraffic[],
    readonly realm: RealmTraffic,
    readonly rules: RulesTraffic | undefined,
    readonly sagas: SagaTraffic | undefined,
  ) {
    const onBoards = () => boards.reduce((sum, { operations }) => sum + operations, 0);
    // A board takes writes many times faster than workers take turns, and would leave the realm a small share.
    for (const board of boards) board.isAhead = () => onBoards() > 2 * realm.operations;
    realm.isAhead = () => realm.operations > onBoards() / 2 + pace.bulkSenders;
  }

  private static async start(rig: Rig, random: Random, pace: Pace) {
    const rules = rig.options.rules ? await RulesTraffic.start(rig, random, pace) : undefined;
    const boards = await Promise.all(rig.boards.map((board) => BoardTraffic.start(rig, board, random, pace)));
    const sagas = rig.options.gateways ? await SagaTraffic.start(rig, random, pace) : undefined;
    return new Round(rig, random, pace, boards, new RealmTraffic(rig, random, pace), rules, sagas);
  }

  /** Runs `body`, which must heal what it breaks, and then checks. It throws, and keeps the evidence, at any lie. */
  static async run(rig: Rig, random: Random, body: (round: Round) => Promise<unknown>, pace = gentle) {
    const round = await Round.start(rig, random, pace);
    let histories: History[] | undefined;
    try {
      await round.advance();
      await body(round);
      round.note("healed");
      await round.advance();
      await round.stop();
      histories = await Promise.all(round.traffic.map((traffic) => traffic.audit()));
      const violations = [...histories.flatMap(checkHistory), ...(await checkLinearizable(histories))];
      if (violations.length > 0) throw new Error(describe(violations));
      return histories;
    } catch (error) {
      round.stop().catch(() => {});
      for (const board of round.boards) board.abandon();
      throw new Error(`${error.message}\nThe history and the logs are in ${round.keep(histories)}`, {
        cause: error,
      });
    }
  }

  get traffic() {
    return [...this.boards, this.realm, this.rules, this.sagas].filter(Boolean);
  }

  /** How many have been recorded. */
  get operations() {
    return this.traffic.reduce((sum, { calls }) => sum + calls.writes.length + calls.reads.length, 0);
  }

  /** Answers a function that tells how many there have been on each surface from now on. */
  count(what: "doubts" | "setbacks") {
    const totals = () => [this.boards.reduce((sum, board) => sum + board[what], 0), this.realm[what]];
    const before = totals();
    return () => {
      const [board, realm] = totals().map((total, index) => total - before[index]);
      return { board, realm };
    };
  }

  /** Runs `cause`, and waits until both surfaces have had more of these. */
  async provoke<Result>(what: "doubts" | "setbacks", cause: () => Promise<Result>) {
    const since = this.count(what);
    const result = await cause();
    await until(`both surfaces have had ${what}`, () => since().board > 0 && since().realm > 0);
    return result;
  }

  note(event: string) {
    this.diary.push(
      `${new Date().toISOString()} after ${this.boards[0].calls.writes.length} writes: ${event}`,
    );
  }

  /** Waits until every board and the realm have accepted more writes, which shows that service goes on. */
  async advance(writes = 10) {
    await Promise.all(this.traffic.map((traffic) => traffic.advance(writes)));
  }

  async stop() {
    await Promise.all(this.traffic.map((traffic) => traffic.stop()));
  }

  private keep(histories: History[] | undefined) {
    mkdirSync(failuresFolder, { recursive: true });
    const folder = mkdtempSync(join(failuresFolder, "failure-"));
    const recorded = histories ?? this.traffic.map(({ calls: { writes, reads } }) => ({ writes, reads }));
    writeFileSync(join(folder, "histories.json"), JSON.stringify(recorded));
    writeFileSync(join(folder, "faults.txt"), this.diary.join("\n"));
    writeFileSync(join(folder, "toxiproxy.log"), this.rig.toxiproxy.output);
    const { router, nodes } = this.rig.cluster;
    for (const { id, program } of [router, ...nodes, ...this.rig.gateways])
      writeFileSync(join(folder, `${id}.log`), program.output);
    for (const [index, { program }] of this.rig.workers.entries()) {
      writeFileSync(join(folder, `worker${index + 1}.log`), program.output);
    }
    return folder;
  }
}

function describe(violations: Violation[]) {
  const lines = violations.slice(0, 8).map(({ lie, detail }) => `  ${lie}: ${detail.slice(0, 600)}`);
  return [`The history has ${violations.length} or more violations:`, ...lines].join("\n");
}
