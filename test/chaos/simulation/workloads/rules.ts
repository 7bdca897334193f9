import { rpc } from "#client/board/api";
import type { Board } from "#client/board/board";
import { Client } from "#client/board/client";
import type { SavedWrite } from "#client/board/saved-write";
import type { RetryPolicy } from "#client/retry";
import { unlessUnreadable } from "../../history/board-calls.ts";
import { checkHistory } from "../../history/check.ts";
import { isInDoubt, type RulesAction, verdictOf, type Write } from "../../history/format.ts";
import { RulesCalls, rulesEntryOf } from "../../history/rules-calls.ts";
import { drawBatch, drawChange, drawNoteBatch, firstRows, schema } from "../../history/tracker.ts";
import { clientRuntime } from "../cluster/client-runtime.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { crash, freeze, outageMsMax } from "../cluster/outages.ts";
import type { Host } from "../world/world.ts";
import { act, drawRetryPolicy, drawUrl, logName, patient, sendOnce, type Workload } from "./workload.ts";

/** It makes a job's step a kilobyte, and leaves room for every write. */
export const changeBytesMax = 32 * 1024;

/** Races on a board with rules, transactions, and schema changes that go through rows while those are written. */
export class RulesWorkload extends RulesCalls implements Workload {
  readonly #clients: Board[];
  /** The writes that may be sent again. */
  readonly #saved = new Map<Write<RulesAction>, SavedWrite>();
  #hasJob = false;

  constructor(private readonly cluster: Cluster) {
    super();
    this.#clients = [0, 1, 2, 3].map(() => this.#open(drawUrl(cluster), drawRetryPolicy(cluster)));
  }

  async setUp() {
    await this.#create();
    this.#followJobs();
  }

  async run() {
    const { cluster } = this;
    const { random } = cluster.world;
    const steps: ((board: Board) => Promise<unknown>)[] = [
      (board) => this.#send(board, { kind: "batch", steps: drawBatch(random, this.fresh) }),
      (board) =>
        Promise.all(
          [0, 1].map(() => this.#send(board, { kind: "batch", steps: drawBatch(random, this.fresh) })),
        ),
      (board) => this.#transact(board),
      (board) => Promise.all([this.#transact(board), this.#transact(board)]),
      (board) => this.#writeNotes(board),
      (board) => this.#repeat(board),
      (board) =>
        this.find(
          "a client",
          board,
          "notes",
          random.pick([{}, { code: { gte: "" } }, { team: "home" }]),
        ).catch(unlessUnreadable),
    ];
    await Promise.all([
      act(cluster, 4, 7, (actor) => random.pick(steps)(this.#clients[actor])),
      act(cluster, 1, 4, () => this.#changeSchema(random.pick(this.#clients))),
    ]);
  }

  /** Drops the board some time from now, often in the middle of a job, and sets it up again. */
  async dropAndReopen() {
    const { outside, world } = this.cluster;
    await outside.sleep(world.random.scale(10, 500));
    for (let waits = 100; waits > 0 && !this.#hasJob; waits--) await outside.sleep(3);
    await this.#insist({ kind: "drop" });
    while ((await this.#insist({ kind: "reopen" })) !== "accepted") await outside.sleep(50);
    await this.#create();
  }

  async takesNewKey() {
    return (
      (await this.#insist({ kind: "batch", steps: [{ kind: "delete", entity: "notes", ids: [] }] })) ===
      "accepted"
    );
  }

  async resolve() {
    const board = this.#open(this.cluster.routers[0], patient);
    const doubts = [...this.#saved.keys()].filter((write) => !verdictOf(write));
    await Promise.all(doubts.map((write) => this.#askAgain(board, write)));
  }

  async repeatAt(node: string) {
    const board = this.#open(node, patient);
    await Promise.all([...this.#saved].map(([write, saved]) => this.again(board, "send", write, saved)));
  }

  async conclude() {
    const { cluster } = this;
    const { journal, nodes, outside, world } = cluster;
    if (!(await this.takesNewKey())) throw new Error("the board took no write after healing");
    // That write has had a node take up any job which nobody is waiting for.
    for (let waits = 100; this.#hasJob; waits--) {
      if (waits === 0) throw new Error("a job never ended");
      await outside.sleep(100);
    }
    const node = world.random.pick(nodes);
    await this.readAll(node, this.#open(node, patient));

    const byKey = new Map([...this.#saved].map(([{ id }, { idempotencyKey }]) => [idempotencyKey, id]));
    const feed = journal.tape.flatMap((text, index) => {
      const { meta, identity, verdict } = JSON.parse(text);
      const isChange = ["rows", "schema", "dropped", "reopened"].includes(verdict.kind);
      return isChange ? rulesEntryOf(index + 1, meta ?? byKey.get(identity.key), verdict.steps ?? []) : [];
    });
    const history = { ...this.history(feed), trimsHistory: cluster.nodeSettings.retainRecords < feed.length };
    return { history, violations: checkHistory(history) };
  }

  #open(url: string, retry: Partial<RetryPolicy>): Board {
    return new Client({ url, retry, runtime: clientRuntime(this.cluster.outside) }).board(logName);
  }

  async #create() {
    const { outside } = this.cluster;
    const isDone = (outcome = "") => ["accepted", "CheckFailed", "DuplicateId"].includes(outcome);
    for (const action of [
      { kind: "create", steps: schema },
      { kind: "batch", steps: firstRows },
    ] as const)
      while (!isDone(await this.#insist(action))) await outside.sleep(50);
  }

  /** Answers "accepted" or the rejection's tag, unless the write has been forgotten. */
  async #insist(action: RulesAction) {
    const board = this.#open(this.cluster.routers[0], patient);
    const write = await this.#send(board, action);
    while (isInDoubt(write)) await this.again(board, "send", write, this.#saved.get(write) as SavedWrite);
    const verdict = verdictOf(write);
    return verdict?.outcome === "rejected" ? verdict.error : verdict?.outcome;
  }

  async #send(board: Board, action: RulesAction) {
    const { outside, world } = this.cluster;
    const cursor = action.kind !== "create" && "steps" in action && world.random.chance(0.15);
    const identity = cursor ? { cursor: { source: `source ${this.fresh}`, position: 1 } } : {};
    const { write, saved } = await this.prepare(board, action, { ...identity, sentAt: outside.wallClock() });
    this.#saved.set(write, saved);
    await this.again(board, "send", write, saved);
    return write;
  }

  async #transact(board: Board) {
    const action = await this.decide("a transaction", board, this.cluster.world.random).catch(
      unlessUnreadable,
    );
    if (action) await this.#send(board, action);
  }

  #writeNotes(board: Board) {
    return this.#send(board, { kind: "batch", steps: drawNoteBatch(this.cluster.world.random, this.fresh) });
  }

  /** A job takes milliseconds, so some writes are sent along with it. */
  async #changeSchema(board: Board) {
    const { outside, world } = this.cluster;
    const action: RulesAction = { kind: "change", steps: drawChange(world.random) };
    const beside = this.#clients.map(async (client) => {
      await outside.sleep(world.random.scale(1, 30));
      await this.#writeNotes(client);
    });
    await Promise.all([
      world.random.chance(0.2) ? this.#sendUnkeyed(action) : this.#send(board, action),
      ...beside,
    ]);
  }

  async #sendUnkeyed(action: RulesAction) {
    const write = this.begin(action, false);
    const [procedure, input] = this.request(write);
    const call = rpc(logName, procedure, JSON.stringify(input));
    this.answer(write, (await sendOnce(this.cluster, call, "NodeUnavailable")).outcome);
  }

  async #repeat(board: Board) {
    const write = this.cluster.world.random.pick([...this.#saved.keys()].slice(-10));
    await this.#askAgain(board, write);
  }

  #askAgain(board: Board, write: Write<RulesAction>) {
    const saved = this.#saved.get(write) as SavedWrite;
    const resolves = saved.idempotencyKey !== undefined && this.cluster.world.random.chance(0.5);
    if (resolves && this.#hasJob && write.action.kind === "change")
      this.cluster.world.count("resolve during a job");
    return this.again(board, resolves ? "resolve" : "send", write, saved);
  }

  /** Counts what happens to jobs, and has some of the nodes that take their steps killed or frozen. */
  #followJobs() {
    const { cluster } = this;
    const { world, journal, faults } = cluster;
    const strikeChance = world.random.pick([0, 0.05, 0.2]);
    let stepper: Host | undefined;
    journal.onAppend = (records, host) => {
      for (const { procedure, verdict, effect } of records.map((text) => JSON.parse(text))) {
        if (verdict.kind === "rejected") world.count(`rejected: ${verdict.error._tag}`);
        if (verdict.kind === "job") {
          if (this.#hasJob && host !== stepper) world.count("job taken over", host.name);
          [this.#hasJob, stepper] = [true, host];
          if (!faults.active || !host.alive || !world.random.chance(strikeChance)) continue;
          const [how, begin] = world.random.pick([["killed", crash] as const, ["frozen", freeze] as const]);
          world.count(`node ${how} in a job`, host.name);
          begin(cluster, `http://${host.name}`, host, world.random.scale(10, outageMsMax));
        } else if (this.#hasJob && procedure === "schema.change" && effect) {
          const cause = verdict.error?._tag === "BoardDeleted" ? "a drop" : "a rule";
          world.count(verdict.kind === "schema" ? "job published" : `job rejected by ${cause}`);
          this.#hasJob = false;
        } else if (this.#hasJob && verdict.kind === "rows") world.count("write during a job");
      }
    };
  }
}
