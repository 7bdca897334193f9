import type { Board } from "#client/board/board";
import type { SavedWrite } from "#client/board/saved-write";
import { connect } from "#client/node";
import { unlessUnreadable } from "../history/board-calls.ts";
import { type RulesAction, type RulesHistory, verdictOf, type Write } from "../history/format.ts";
import { RulesCalls, rulesEntryOf } from "../history/rules-calls.ts";
import { drawBatch, firstRows, schema } from "../history/tracker.ts";
import type { Random } from "../random.ts";
import { patience, type Rig } from "./rig.ts";
import { type Pace, Traffic } from "./traffic.ts";

/** Races on a new board that has rules. Each is a request to every node at once, with no router in between. */
export class RulesTraffic extends Traffic {
  readonly calls = new RulesCalls();
  private readonly name: string;
  private readonly patient: Board;
  /** Writes to send once more when the faults are over, which must get the answer that they had. */
  private readonly encores: (() => Promise<unknown>)[] = [];

  private constructor(
    private readonly rig: Rig,
    random: Random,
  ) {
    super(random);
    this.name = `rules_${rig.reserveIds()}`;
    this.patient = connect({ url: rig.url, retry: patience.patient }).board(this.name);
  }

  static async start(rig: Rig, random: Random, { restMsMax }: Pace) {
    const traffic = new RulesTraffic(rig, random);
    await traffic.send([traffic.patient], { kind: "create", steps: schema });
    await traffic.send([traffic.patient], { kind: "batch", steps: firstRows });
    const nodes = rig.cluster.nodes.map(({ url }) => connect({ url, retry: rig.hasty }).board(traffic.name));
    const write = (boards: Board[]) =>
      traffic.send(boards, { kind: "batch", steps: drawBatch(random, traffic.calls.fresh) });
    traffic.repeat(2 * restMsMax, () =>
      random.chance(0.3) ? write(nodes) : Promise.all(nodes.map((node) => write([node]))),
    );
    traffic.repeat(2 * restMsMax, () => Promise.all(nodes.map((node) => traffic.transact(node))));
    return traffic;
  }

  /** Call it once the callers have stopped. */
  async audit(): Promise<RulesHistory> {
    await Promise.all(this.encores.map((encore) => encore()));
    const node = this.random.pick(this.rig.cluster.nodes);
    const board = connect({ url: node.url, retry: patience.patient }).board(this.name);
    await this.calls.readAll(node.id, board);
    const feed: RulesHistory["feed"] = [];
    for (;;) {
      const { changes, resync } = await board.changes(feed.at(-1)?.position ?? 0);
      if (resync) throw new Error(`the round's feed was trimmed through ${resync.from}`);
      if (changes.length === 0) return this.calls.history(feed);
      for (const { seq, payload } of changes) feed.push(rulesEntryOf(seq, payload.meta, payload.steps));
    }
  }

  /** A copy to each of `boards`. */
  private async send(boards: Board[], action: RulesAction) {
    const { write, saved } = await this.calls.prepare(this.patient, action, { sentAt: Date.now() });
    await Promise.all(boards.map((board) => this.calls.again(board, "send", write, saved)));
    await this.settle(write, saved);
  }

  private async transact(node: Board) {
    const { calls, random } = this;
    if (random.chance(0.7)) {
      const { write, saved } = await calls.transact("a transaction", node, random);
      return this.settle(write, saved);
    }
    const action = await calls.decide("a read for a check", node, random).catch(unlessUnreadable);
    if (action) await this.send([node], action);
  }

  private async settle(write: Write<RulesAction>, saved: SavedWrite | undefined) {
    const { calls, random, patient } = this;
    const again =
      saved && (() => calls.again(patient, random.chance(0.5) ? "resolve" : "send", write, saved));
    await this.conclude(write, again);
    if (again && verdictOf(write) && random.chance(0.3)) this.encores.push(again);
  }
}
