import { rpc } from "#client/board/api";
import type { Board } from "#client/board/board";
import { Client } from "#client/board/client";
import type { SavedWrite } from "#client/board/saved-write";
import type { RetryPolicy } from "#client/retry";
import { header } from "#protocol/headers";
import { BoardCalls, feedEntryOf, pickAction, unlessUnreadable } from "../../history/board-calls.ts";
import { checkHistory } from "../../history/check.ts";
import {
  type BoardAction,
  type BoardHistory,
  isInDoubt,
  verdictOf,
  type Write,
} from "../../history/format.ts";
import { clientRuntime } from "../cluster/client-runtime.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { Watcher } from "./board-watcher.ts";
import { act, drawRetryPolicy, drawUrl, logName, patient, sendOnce, type Workload } from "./workload.ts";

const rows = ["a", "b"];

/** Writes with every kind of identity, and with none, to two rows: most depend on what went before. */
export class BoardWorkload extends BoardCalls implements Workload {
  readonly #clients: Board[];
  /** The writes that may be sent again. */
  readonly #saved = new Map<Write<BoardAction>, SavedWrite>();
  readonly #lastSeen: Record<string, number> = {};
  readonly #watcher: Watcher;
  readonly #poller: Watcher;
  /** Once its record is in the journal: where, and the objects that were stored by then. */
  #dropped: { position: number; objects: Promise<string[]> } | undefined;

  constructor(private readonly cluster: Cluster) {
    super("items");
    this.#clients = [0, 1, 2].map(() => this.#open(drawUrl(cluster), drawRetryPolicy(cluster)));
    const droppedAt = () => this.#dropped?.position ?? 0;
    this.#watcher = new Watcher(cluster, this.#open(drawUrl(cluster), patient), droppedAt);
    this.#poller = new Watcher(cluster, this.#open(drawUrl(cluster), patient), droppedAt);
  }

  async setUp() {
    const watcher = this.#watcher;
    watcher.watch().catch((error) => watcher.violations.push({ lie: "broken watch", detail: `${error}` }));
  }

  async run() {
    const { cluster } = this;
    const { random } = cluster.world;
    const steps: ((board: Board) => Promise<unknown>)[] = [
      (board) => this.#write(board),
      (board) => Promise.all([this.#write(board), this.#write(board), this.#write(board)]),
      (board) => this.#writeSaved(board, "key"),
      (board) => this.#writeSaved(board, random.pick(["key", "cursor"])),
      () => this.#writeOnce(true),
      () => this.#writeOnce(false),
      (board) => this.#repeat(board),
      (board) => this.#repeat(board),
      (board) => this.#read(board),
      (board) => this.#read(board),
    ];
    await Promise.all([
      act(cluster, 4, 8, (actor) => random.pick(steps)(this.#clients[actor % this.#clients.length])),
      act(cluster, 1, 3, () => this.#poller.poll()),
    ]);
  }

  /** Drops the board some time from now, and opens it again. It keeps trying for as long as faults prevent that. */
  async dropAndReopen() {
    const { cluster } = this;
    const { outside, journal, audit, world } = cluster;
    const log = { kind: "board", name: logName } as const;
    journal.onAppend = () => {
      const position = 1 + journal.tape.findIndex((text) => JSON.parse(text).verdict.kind === "dropped");
      if (position > 0) this.#dropped ??= { position, objects: audit.objects.list(log) };
    };
    await outside.sleep(world.random.scale(20, 2000));
    const board = this.#open(drawUrl(cluster), patient);
    const write = this.begin({ kind: "drop", row: "a", to: "b" });
    const prepared = await board.prepare("board.drop", {}).catch(unlessUnreadable);
    if (prepared?.outcome !== "prepared")
      return this.answer(write, { outcome: "rejected", error: "NodeUnavailable" });
    do await this.again(board, "send", write, prepared.write);
    while (isInDoubt(write));
    if (this.#dropped && verdictOf(write)?.outcome === "accepted") {
      world.count("drop");
      await audit.checkErased(log, this.#dropped.position, await this.#dropped.objects);
    }
    while ((await board.reopen()).outcome !== "accepted") await outside.sleep(50);
  }

  async takesNewKey() {
    const board = this.#open(this.cluster.routers[0], patient);
    const { write } = await this.write(board, { kind: "put", row: "a", value: 0 });
    return verdictOf(write)?.outcome === "accepted";
  }

  async resolve() {
    const board = this.#open(this.cluster.routers[0], patient);
    const doubts = [...this.#saved.keys()].filter((write) => !verdictOf(write));
    await Promise.all(doubts.map((write) => this.#askAgain(board, write)));
  }

  async repeatAt(node: string) {
    const board = this.#open(node, patient);
    const keyed = [...this.#saved].filter(([, saved]) => saved.idempotencyKey !== undefined);
    await Promise.all(keyed.map(([write, saved]) => this.again(board, "send", write, saved)));
  }

  async conclude() {
    const { cluster, writes, reads } = this;
    for (const node of cluster.nodes) {
      const board = this.#open(node, patient);
      await this.get(node, board, rows);
      const { write } = await this.write(board, { kind: "put", row: "a", value: 0 });
      if (verdictOf(write)?.outcome !== "accepted") throw new Error(`${node} took no write after healing`);
    }
    while (await this.#poller.poll());
    // From what the journal stored, so that trimming hides nothing from the checks.
    const feed = cluster.journal.tape.flatMap((text, index) => {
      const { meta, verdict } = JSON.parse(text);
      if (verdict.kind === "dropped") {
        const drop = writes.find(({ action }) => action.kind === "drop") as Write<BoardAction>;
        return { position: index + 1, write: drop.id, rows: { a: null, b: null } };
      }
      const change = { seq: index + 1, payload: { meta, steps: verdict.steps } };
      return verdict.kind === "rows" ? feedEntryOf(change as never) : [];
    });
    const end = feed.at(-1)?.position ?? 0;
    for (let waits = 50; waits > 0 && this.#watcher.position < end; waits--) await cluster.outside.sleep(100);

    const watched = { "/watch": this.#watcher.entries(feed), "changes.read": this.#poller.entries(feed) };
    const history: BoardHistory = { version: 1, surface: "board", writes, reads, feed, watched };
    const violations = [...checkHistory(history), ...this.#watcher.violations, ...this.#poller.violations];
    return { history, violations };
  }

  #open(url: string, retry: Partial<RetryPolicy>): Board {
    return new Client({ url, retry, runtime: clientRuntime(this.cluster.outside) }).board(logName);
  }

  /** Rows come and go often, so that a write which was rejected would often succeed a little later. */
  #drawAction(): BoardAction {
    const { random } = this.cluster.world;
    if (random.chance(0.6)) return pickAction(() => random.next(), rows, this.#lastSeen);
    const row = random.pick(rows);
    return random.chance(0.6)
      ? { kind: "insert", row, value: random.whole(1, 999) }
      : { kind: "delete", row };
  }

  async #write(board: Board) {
    const { write, saved } = await this.write(board, this.#drawAction());
    if (saved) this.#saved.set(write, saved);
  }

  /** As a program does that stores a write before it sends it. Others may ask about it while it is on its way. */
  async #writeSaved(board: Board, identity: "key" | "cursor") {
    const write = this.begin(this.#drawAction());
    const [procedure, input] = this.request(write);
    const cursor = identity === "cursor" ? { source: "source", position: write.id } : undefined;
    const prepared = await board.prepare(procedure, { ...input, cursor } as never).catch(unlessUnreadable);
    if (!prepared) return this.answer(write, { outcome: "rejected", error: "NodeUnavailable" });
    if (prepared.outcome !== "prepared") throw new Error(prepared.error.message);
    this.#saved.set(write, prepared.write);
    await this.again(board, "send", write, prepared.write);
  }

  /** Its doubt is left alone. */
  async #writeOnce(keyed: boolean) {
    const write = this.begin(this.#drawAction(), false);
    const [procedure, input] = this.request(write);
    const idempotencyKey = keyed ? this.cluster.world.uniqueId() : undefined;
    const call = rpc(logName, procedure, JSON.stringify({ ...input, idempotencyKey }));
    if (keyed) call.headers[header.idempotent] = "1";
    this.answer(write, (await sendOnce(this.cluster, call, "NodeUnavailable")).outcome);
  }

  async #repeat(board: Board) {
    const write = this.cluster.world.random.pick([...this.#saved.keys()]);
    if (write) await this.#askAgain(board, write);
  }

  #askAgain(board: Board, write: Write<BoardAction>) {
    const saved = this.#saved.get(write) as SavedWrite;
    const resolves = saved.idempotencyKey !== undefined && this.cluster.world.random.chance(0.5);
    return this.again(board, resolves ? "resolve" : "send", write, saved);
  }

  async #read(board: Board) {
    const seen = await this.get("a client", board, rows).catch(unlessUnreadable);
    for (const [row, { position }] of Object.entries(seen?.rows ?? {})) this.#lastSeen[row] = position;
  }
}
