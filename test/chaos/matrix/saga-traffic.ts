import { readFileSync, writeFileSync } from "node:fs";
import type { Realm } from "#client/node";
import type { RunSummary } from "#client/transit/workflows/run";
import type { Outcome, SagaAction, SagaAttempt, SagaHistory, SagaRun, SagaSeen } from "../history/format.ts";
import { unlessUnanswered } from "../history/realm-calls.ts";
import { Recorder } from "../history/recorder.ts";
import type { Random } from "../random.ts";
import { gatewayToken } from "./gateways.ts";
import type { Rig } from "./rig.ts";
import { type Pace, Traffic } from "./traffic.ts";

/** Of each caller. Starts go on for a while when workers are away, and leave no long backlog. */
const unendedMax = 4;
const resultWaitMs = 250;
const restMsMax = 50;
const endMsMax = 120_000;
const runsReadAtOnce = 32;

type Started = { write: number; id: string; unanswered: number };

/** A caller soon leaves a gateway that is frozen, and yet outwaits one that is only slow. */
function patienceMs(unanswered: number) {
  return Math.min(1000 * 2 ** unanswered, 30_000);
}

/** Callers that start sagas through any gateway, and cancel some. The rig's workers take the steps. */
export class SagaTraffic extends Traffic {
  readonly calls: Recorder<SagaAction, SagaSeen>;
  private readonly told: SagaHistory["told"] = {};

  private constructor(
    private readonly rig: Rig,
    random: Random,
    private readonly firstId: number,
    private readonly token: string,
  ) {
    super(random);
    this.calls = new Recorder(firstId);
  }

  static async start(rig: Rig, random: Random, { sagaCallers }: Pace) {
    const firstId = rig.reserveIds();
    const traffic = new SagaTraffic(rig, random, firstId, await gatewayToken(`${firstId}`));
    writeFileSync(rig.attemptsFile, "");
    for (let caller = 0; caller < sagaCallers; caller++) {
      const unended: Started[] = [];
      traffic.repeat(restMsMax, () =>
        unended.length < unendedMax ? traffic.book(unended) : traffic.awaitOldest(unended),
      );
    }
    const observer = rig.rootAt(rig.url);
    traffic.repeat(4 * restMsMax, () => traffic.countRunning(observer).catch(unlessUnanswered));
    return traffic;
  }

  /** Call it once the callers have stopped. It waits for every run that the realm has of them. */
  async audit(): Promise<SagaHistory> {
    const listed: RunSummary[] = [];
    for await (const run of this.rig.root.runs({ labels: { subject: `${this.firstId}` } })) listed.push(run);
    const runs: SagaRun[] = [];
    while (listed.length > 0)
      runs.push(...(await Promise.all(listed.splice(-runsReadAtOnce).map(({ id }) => this.endOf(id)))));
    const { told, calls } = this;
    const [writes, reads, attempts] = [calls.writes, calls.reads, this.attempts()];
    return { version: 1, surface: "sagas", terms: this.rig.sagaTerms, writes, reads, told, runs, attempts };
  }

  private async book(unended: Started[]) {
    const { rig, calls, random } = this;
    const write = calls.begin({ soldOut: random.chance(0.25) });
    const request = {
      method: "POST",
      headers: { "idempotency-key": `${write.id}` },
      body: JSON.stringify({ write: write.id, ...write.action, isBusy: random.chance(0.2) }),
    };
    let id: string;
    const start = async (ms: number) => {
      const reply = await this.ask("", ms, request);
      id ??= reply?.id;
      calls.answer(write, outcomeOf(reply));
    };
    const startAgain = () => start(patienceMs(write.answers.length - 1));
    await start(rig.hasty.attemptMsMax);
    this.noteDoubt(write);
    if ((await this.conclude(write, startAgain))?.outcome !== "accepted") return;
    if (random.chance(0.1)) await startAgain();
    if (random.chance(0.1)) await rig.senders.patient.workflow("saga", id).cancel();
    unended.push({ write: write.id, id, unanswered: 0 });
  }

  private async awaitOldest(unended: Started[]) {
    const [oldest] = unended;
    const { write, id, unanswered } = oldest;
    const reply = await this.ask(`/${encodeURIComponent(id)}?waitMs=${resultWaitMs}`, patienceMs(unanswered));
    if (!reply) oldest.unanswered++;
    if (reply?.result?.outcome !== "completed") return;
    this.told[write] = reply.result.value.ending;
    unended.shift();
  }

  /** Undefined if no whole reply came in time. */
  private ask(path: string, ms: number, request: { method?: string; headers?: object; body?: string } = {}) {
    const headers = { ...request.headers, authorization: `Bearer ${this.token}` };
    const url = `${this.random.pick(this.rig.gateways).url}/v1/workflows/saga/runs${path}`;
    return fetch(url, { ...request, headers, signal: AbortSignal.timeout(ms) })
      .then((response) => response.json())
      .catch(() => undefined);
  }

  private countRunning(observer: Realm) {
    return this.calls.read("the router", async () => {
      const { position, body } = await observer.query("effects", { kinds: ["saga"], own: true, limit: 256 });
      const seen: SagaSeen = {};
      for (const { step, running_by } of body.items) {
        const [name] = step.split("#");
        if (running_by !== null) seen[name] = (seen[name] ?? 0) + 1;
      }
      return { position, seen };
    });
  }

  private async endOf(id: string): Promise<SagaRun> {
    const run = this.rig.root.workflow("saga", id);
    const result = await run.result({ timeoutMs: endMsMax });
    const [info, history] = await Promise.all([run.info(), run.history()]);
    if (result.outcome !== "completed")
      throw new Error(`a saga did not end: ${JSON.stringify({ result, info, history })}`);
    const steps = history.map(({ name, status, attempts, errors }) => {
      const numbers = (isOwn: boolean) =>
        errors.filter(({ message }) => (message === "busy") === isOwn).map(({ attempt }) => attempt);
      return [name, { status, attempts, threw: numbers(true), lost: numbers(false) }];
    });
    const { write, ending } = result.value as Pick<SagaRun, "write" | "ending">;
    return { write, ending, wasCancelled: info.cancelRequested, steps: Object.fromEntries(steps) };
  }

  /** A worker that was taken for dead may only now make an attempt of an earlier round. */
  private attempts(): SagaAttempt[] {
    const attempts = new Map<string, SagaAttempt>();
    const lines = readFileSync(this.rig.attemptsFile, "utf8").split("\n").slice(0, -1);
    for (const [at, line] of lines.entries()) {
      const { id, succeeded, ...attempt } = JSON.parse(line);
      if (attempt.write < this.firstId) continue;
      if (succeeded === undefined) attempts.set(id, { ...attempt, began: at, succeeded: false });
      else Object.assign(attempts.get(id), { ended: at, succeeded });
    }
    return [...attempts.values()];
  }
}

/** A refusal says nothing of other copies. The gateway discloses no position. */
function outcomeOf(reply: { outcome: string; error?: { code: string } } | undefined): Outcome {
  if (reply?.outcome === "accepted") return { outcome: "accepted", position: 0 };
  const error = reply?.error?.code ?? "Unreachable";
  return { outcome: reply?.outcome === "rejected" ? "rejected" : "uncertain", error };
}
