import { readFileSync, writeFileSync } from "node:fs";
import type { Realm } from "#client/node";
import { until } from "#harness/until";
import type { RealmHistory } from "../history/format.ts";
import { inboxOf, RealmCalls, unlessUnanswered } from "../history/realm-calls.ts";
import type { Random } from "../random.ts";
import type { Rig } from "./rig.ts";
import { type Pace, Traffic } from "./traffic.ts";
import { hasEffect } from "./workers.ts";

/** Porcupine's search doubles with each send that overlaps another to a process. */
const bulkSendersPerProcess = 4;

/** Senders to a few new processes, whose turns the rig's workers take. */
export class RealmTraffic extends Traffic {
  readonly calls: RealmCalls;
  private readonly firstId: number;
  private readonly processes: string[];
  /** Those that are not for bulk senders. */
  private readonly shared: string[];

  constructor(
    private readonly rig: Rig,
    random: Random,
    { bulkSenders, restMsMax }: Pace,
  ) {
    super(random);
    this.firstId = rig.reserveIds();
    this.calls = new RealmCalls("relay", this.firstId);
    this.shared = ["p", "q", "r"].map((name) => `${this.firstId}/${name}`);
    const bulk = Array.from(
      { length: bulkSenders },
      (_, sender) => `${this.firstId}/${Math.floor(sender / bulkSendersPerProcess)}`,
    );
    this.processes = [...this.shared, ...new Set(bulk)];
    writeFileSync(rig.effectsFile, "");

    const { patient, hasty, rivals, loners } = rig.senders;
    for (const realm of [patient, hasty, hasty, hasty]) this.seat("the router", realm, restMsMax);
    for (const process of bulk) this.repeat(0, () => this.send(patient, process));
    for (const [index, { id }] of rig.cluster.nodes.entries()) {
      this.seat(id, rivals[index], 2 * restMsMax);
      this.repeat(2 * restMsMax, () => this.send(loners[index]));
    }
  }

  /** Call it once the senders have stopped. It lets the workers finish, reads every node, and then the sinks. */
  async audit(): Promise<RealmHistory> {
    const { rig, calls, processes } = this;
    const { root } = rig;
    const live = await until("the workers have finished", async () => {
      const { items } = await root.inspect("processes", { phase: "ready", limit: 256 });
      return (
        items.every(
          ({ kind, queued, pending_outputs }) => kind === "sink" || queued + pending_outputs === 0,
        ) && items
      );
    });
    const reading = rig.cluster.nodes.flatMap((node) =>
      processes.map((process) => calls.inspect(node.id, rig.rootAt(node.url), process)),
    );
    await Promise.all(reading);

    const sinks = <Value>(suffix: string) =>
      Promise.all(processes.map((process) => inboxOf<Value>(root, "sink", process + suffix)));
    const [passedOn, results] = await Promise.all([
      sinks<number>(""),
      sinks<{ write: number; status: string }>("/effects"),
    ]);
    // A worker that was taken for dead may only now run an effect of an earlier round.
    const ran = readFileSync(rig.effectsFile, "utf8")
      .split("\n")
      .map(Number)
      .filter((write) => write >= this.firstId);
    await Promise.all(live.map(({ pid }) => root.operate({ retire: { pid } })));
    return {
      version: 1,
      surface: "realm",
      writes: calls.writes,
      reads: calls.reads,
      inputs: Object.fromEntries(processes.map((process, index) => [process, passedOn[index]])),
      effects: { ran, results: results.flat(), expected: passedOn.flat().filter(hasEffect) },
    };
  }

  private seat(via: string, realm: Realm, restMsMax: number) {
    const { calls, random } = this;
    this.repeat(restMsMax, () =>
      random.chance(0.2)
        ? calls.inspect(via, realm, random.pick(this.processes)).catch(unlessUnanswered)
        : this.send(realm),
    );
  }

  private async send(realm: Realm, process = this.random.pick(this.shared)) {
    const { calls, random } = this;
    const sentAt = random.chance(0.2) ? Date.now() : undefined;
    const { write, pending } = await calls.send(realm, process, sentAt);
    this.noteDoubt(write);
    const verdict = await this.conclude(write, pending && (() => calls.settle(realm, write, pending)));
    if (sentAt && verdict?.outcome === "accepted")
      await calls.duplicate(this.rig.senders.patient, write, sentAt);
  }
}
