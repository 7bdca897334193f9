import type { Board } from "#client/board/board";
import type { SavedWrite } from "#client/board/saved-write";
import { connect } from "#client/node";
import { Cluster, type Member } from "#harness/cluster";
import type { PostgresServer } from "#harness/postgres";
import { BoardCalls, feedEntryOf, unlessUnreadable } from "../history/board-calls.ts";
import { checkHistory } from "../history/check.ts";
import { checkLinearizable } from "../history/check-linearizable.ts";
import { type BoardAction, type BoardHistory, isInDoubt, type Write } from "../history/format.ts";
import type { Rig } from "./rig.ts";

/** It tells its sessions from those of the other nodes. */
export const witnessRole = "witness";
const row = "row";

/**
 * One more node, with a board and a history of its own. It knows of no server but the primary that is about to be lost,
 * and waits too long to notice that this has no standby. So nothing but the barrier keeps it from telling of what a
 * failover then takes back.
 */
export class Witness {
  private readonly calls = new BoardCalls("items");
  private readonly inDoubt = new Map<Write<BoardAction>, SavedWrite>();
  private readonly direct: Board;

  private constructor(
    private readonly node: Member,
    private readonly routed: Board,
    board: string,
  ) {
    this.direct = connect({ url: node.url, retry: { retryForMs: 0, attemptMsMax: 60_000 } }).board(board);
  }

  static async start(rig: Rig, primary: PostgresServer, dist?: string) {
    await primary.sql(`DO $$ BEGIN
      CREATE ROLE ${witnessRole} LOGIN PASSWORD 'secret' IN ROLE lakefront;
    EXCEPTION WHEN duplicate_object THEN END $$`);
    const node = await new Cluster({
      journal: primary.url.replace("lakefront:", `${witnessRole}:`),
      journalFlags: ["--replicas", "1", "--journal-timeout-ms", "600000"],
      nodeFlags: ["--surface", "boards", "--append-ms-max", "250"],
      dist,
    }).addNode("witness");
    const board = `witness_${rig.reserveIds()}`;
    const witness = new Witness(node, rig.client.board(board), board);
    await witness.write();
    return witness;
  }

  async write(via: "direct" | "routed" = "direct") {
    const value = this.calls.writes.length;
    const { write, saved } = await this.calls.write(this[via], { kind: "put", row, value });
    if (saved) this.inDoubt.set(write, saved);
  }

  /** Reads, and sends again what is in doubt. A few times, since a call can share a statement that fails. */
  async insist() {
    for (let count = 0; count < 3; count++) {
      await this.calls.get("the witness", this.direct, [row]).catch(unlessUnreadable);
      for (const [write, saved] of this.inDoubt) await this.calls.again(this.direct, "send", write, saved);
    }
  }

  kill() {
    return this.node.kill();
  }

  /** Holds all that it has said against what the cluster has now. */
  async audit() {
    const { calls, routed } = this;
    for (const [write, saved] of this.inDoubt)
      if (isInDoubt(write)) await calls.again(routed, "resolve", write, saved);
    await calls.get("the router", routed, [row]);
    const feed = (await routed.changes(0)).changes.map(feedEntryOf);
    const { writes, reads } = calls;
    const history: BoardHistory = { version: 1, surface: "board", writes, reads, feed, watched: {} };
    return [...checkHistory(history), ...(await checkLinearizable([history]))];
  }
}
