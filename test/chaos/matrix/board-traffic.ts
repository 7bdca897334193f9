import { BoardApi } from "#client/board/api";
import type { Board } from "#client/board/board";
import { Endpoint } from "#client/http/endpoint";
import { type Client, connect } from "#client/node";
import { nodeRuntime } from "#client/node-runtime";
import { nodeSockets } from "#client/node-sockets";
import { defaultRetryPolicy } from "#client/retry";
import { socketTransport } from "#client/socket/transport";
import type { Member } from "#harness/cluster";
import { until } from "#harness/until";
import { BoardCalls, feedEntryOf, pickAction, unlessUnreadable } from "../history/board-calls.ts";
import { type BoardAction, type BoardHistory, type FeedEntry, verdictOf } from "../history/format.ts";
import type { Random } from "../random.ts";
import { patience, type Rig } from "./rig.ts";
import { type Pace, Traffic } from "./traffic.ts";

/** Porcupine's search doubles with each operation that overlaps another on a row. */
const callersPerPair = 4;

type Style = "fresh key" | "prepared" | "unkeyed";

/** Callers of every style on a new entity of one board, and a watcher of it. */
export class BoardTraffic extends Traffic {
  readonly calls: BoardCalls;
  private readonly watched: FeedEntry[] = [];
  private readonly watching = new AbortController();
  private readonly patient: Board;
  private readonly unkeyed: BoardApi;
  /** Writes to send once more when the faults are over, which must get the answer that they had. */
  private readonly encores: (() => Promise<unknown>)[] = [];
  private seats = 0;

  private constructor(
    private readonly rig: Rig,
    private readonly board: string,
    private readonly start: number,
    random: Random,
  ) {
    super(random);
    const firstId = rig.reserveIds();
    this.calls = new BoardCalls(`round_${firstId}`, firstId);
    this.patient = connect({ url: rig.url, retry: patience.patient }).board(board);
    const policy = { ...defaultRetryPolicy, attemptMsMax: 2 * rig.hasty.attemptMsMax };
    const transport = socketTransport(rig.url, nodeRuntime.transport, nodeSockets);
    this.unkeyed = new BoardApi(new Endpoint(rig.url, { ...nodeRuntime, transport }), undefined, policy);
  }

  static async start(rig: Rig, board: string, random: Random, { bulkCallers, restMsMax }: Pace) {
    const { watermark } = await rig.client.board(board).get([]);
    const traffic = new BoardTraffic(rig, board, watermark, random);
    const hastyAt = (url: string) => connect({ url, retry: rig.hasty });
    const hasty = hastyAt(rig.url);
    void traffic.watch();
    traffic.seat("the router", connect({ url: rig.url, retry: patience.patient }), "fresh key", restMsMax);
    // Nodes race for the first board alone, since each lost race has a whole batch decided again.
    const index = rig.boards.indexOf(board);
    for (const node of index === 0 ? rig.cluster.nodes : [])
      traffic.seat(node.id, hastyAt(node.url), "fresh key", restMsMax);
    for (const style of ["fresh key", "prepared", "unkeyed"] as const) {
      traffic.seat("the router", hasty, style, restMsMax);
    }
    // The other callers share a socket.
    const overHttp = connect({ url: rig.url, retry: rig.hasty, runtime: nodeRuntime });
    traffic.seat("the router", overHttp, "fresh key", restMsMax);
    const brisk = connect({ url: rig.url, retry: { ...patience.patient, retryForMs: 100 } }).board(board);
    for (let caller = 0; caller < (bulkCallers[index] ?? 0); caller++) {
      const next = traffic.nextActions();
      traffic.repeat(0, () => traffic.write(brisk, "fresh key", next));
    }
    return traffic;
  }

  /** Call it once the callers have stopped. It reads every node, in both ways, and then the feed. */
  async audit(): Promise<BoardHistory> {
    const { rig, calls } = this;
    await Promise.all(this.encores.map((encore) => encore()));
    const rows = [...new Set(calls.writes.map(({ action }) => action.row))];
    await Promise.all(
      rig.cluster.nodes.flatMap((node) => [calls.get(node.id, this.at(node), rows), this.scanOn(node)]),
    );

    const board = rig.client.board(this.board);
    const entries: FeedEntry[] = [];
    for (let after = this.start; ; ) {
      const { changes, watermark, resync } = await board.changes(after, { limit: 10_000 });
      if (resync) throw new Error(`the round's feed was trimmed through ${resync.from}`);
      if (changes.length === 0) break;
      for (const change of changes) entries.push(feedEntryOf(change));
      after = watermark;
    }
    const end = entries.at(-1)?.position ?? 0;
    // A watcher that never catches up is for the checker to report.
    await until("the watcher has caught up", () => (this.watched.at(-1)?.position ?? 0) >= end).catch(
      () => {},
    );
    this.watching.abort();

    const isOurs = ({ position, write }: FeedEntry) => position <= end && !rig.strays.has(write);
    const [feed, watcher] = [entries.filter(isOurs), this.watched.filter(isOurs)];
    const landed = new Set(feed.map(({ write }) => write));
    for (const write of calls.writes)
      if (!verdictOf(write) && !landed.has(write.id)) rig.strays.add(write.id);
    await board.changeSchema([{ kind: "dropEntity", entity: calls.entity }]);
    return {
      version: 1,
      surface: "board",
      writes: calls.writes,
      reads: calls.reads,
      feed,
      watched: { watcher },
    };
  }

  scanOn(node: Member) {
    return this.calls.scan(node.id, this.at(node));
  }

  abandon() {
    this.watching.abort();
  }

  /** It ends at a resync or an error, which the checker then finds as a watcher that stopped short. */
  private async watch() {
    try {
      for await (const event of this.patient.watch({ after: this.start, signal: this.watching.signal })) {
        if (event.kind === "resync") throw new Error(`told to resync from ${event.from}`);
        this.watched.push(feedEntryOf(event));
      }
    } catch (error) {
      console.error(`The watcher of ${this.board} ended: ${error}`);
    }
  }

  private at({ url }: Member) {
    return connect({ url, retry: patience.patient }).board(this.board);
  }

  private nextActions() {
    const pair = Math.floor(this.seats++ / callersPerPair);
    return { rows: [`a${pair}`, `b${pair}`], seen: {} as Record<string, number> };
  }

  private seat(via: string, client: Client, style: Style, restMsMax: number) {
    const board = client.board(this.board);
    const next = this.nextActions();
    this.repeat(restMsMax, async () => {
      const share = this.random.next();
      if (share < 0.02) await this.calls.scan(via, board).catch(unlessUnreadable);
      else if (share < 0.25) await this.calls.get(via, board, next.rows).catch(unlessUnreadable);
      else await this.write(board, style, next);
    });
  }

  private async write(board: Board, style: Style, { rows, seen }: ReturnType<typeof this.nextActions>) {
    const { calls, random, patient } = this;
    const action = pickAction(() => random.next(), rows, seen);
    const { write, saved } = await this.begin(board, style, action);
    if (style !== "prepared") this.noteDoubt(write);
    const again =
      saved && (() => calls.again(patient, random.chance(0.6) ? "resolve" : "send", write, saved));
    const verdict = await this.conclude(write, again);
    if (verdict?.outcome === "accepted") seen[action.row] = verdict.position;
    if (again && random.chance(style === "prepared" ? 0.5 : 0.2)) this.encores.push(again);
  }

  private begin(board: Board, style: Style, action: BoardAction) {
    if (style === "unkeyed") return this.calls.writeUnkeyed(this.unkeyed, this.board, action);
    return style === "prepared"
      ? this.calls.writePrepared(board, action, Date.now())
      : this.calls.write(board, action);
  }
}
