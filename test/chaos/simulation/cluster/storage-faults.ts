import type { Checkpoint } from "#journal/journal";
import type { Store } from "#journal/store";
import { pointerOf } from "#storage/checkpoint";
import type { Host } from "../world/world.ts";
import type { Cluster } from "./cluster.ts";
import { crash, freeze, outageMsMax } from "./outages.ts";

/** The calls of a flush, a merge, a collection and an erasure that change what is stored, and a sweep's listing. */
export const storageSteps = [
  "put of segments",
  "put of history",
  "put of root",
  "commit of a flush",
  "commit of a merge",
  "commit of a mark",
  "trim",
  "listing",
  "deletion",
] as const;
export type Step = (typeof storageSteps)[number];

/** Has the node killed or frozen at some of the fatal steps: just before the call leaves, or just after. */
export function strikingAtSteps(cluster: Cluster, address: string, host: Host, store: Store): Store {
  const { world, faults, journal } = cluster;
  const { random } = world;

  async function at<Result>(step: Step, call: () => Promise<Result>): Promise<Result> {
    // Few merges come as far as their commit while the faults last.
    const chance = step === "commit of a merge" ? 0.8 : 0.3;
    if (faults.active && cluster.fatalSteps.includes(step) && random.chance(chance)) {
      const [how, begin] = random.pick([["killed", crash] as const, ["frozen", freeze] as const]);
      world.count(`node ${how} at a ${step}`, host.name);
      begin(cluster, address, host, random.scale(10, outageMsMax));
      if (random.chance(0.5)) await host.sleep(0);
    }
    return call();
  }

  async function kindOfCommit(log, next: Checkpoint): Promise<Step> {
    const { checkpoint } = await journal.store.journal.read(log, 0, 0);
    if (checkpoint?.head.position !== next.head.position) return "commit of a flush";
    return pointerOf(checkpoint)?.root[0] === pointerOf(next)?.root[0]
      ? "commit of a mark"
      : "commit of a merge";
  }

  const { objects } = store;
  return overriding(store, {
    journal: overriding(store.journal, {
      commitCheckpoint: async (log, checkpoint, replaces) =>
        at(await kindOfCommit(log, checkpoint), () =>
          store.journal.commitCheckpoint(log, checkpoint, replaces),
        ),
      trim: (log, through) => at("trim", () => store.journal.trim(log, through)),
    }),
    objects: overriding(objects, {
      put: (log, name, ...rest) =>
        at(`put of ${name.split(".")[1]}` as Step, () => objects.put(log, name, ...rest)),
      list: (log) => at("listing", () => objects.list(log)),
      delete: (log, names) => at("deletion", () => objects.delete(log, names)),
    }),
  });
}

export function overriding<Whole extends object>(whole: Whole, parts: Partial<Whole>): Whole {
  return new Proxy(whole, { get: (_, name) => Reflect.get(name in parts ? parts : whole, name) });
}

/** Shorter than the wait before a sweep, in a run that has failovers. */
export const failoverMsMax = 100;

/** Has the journal lose some commits and trims soon after it acknowledged them, if no entry is lost with them. */
export function takeCommitsBack({ journal, faults, world, audit }: Cluster): void {
  const { store, tape, host } = journal;
  const { commitCheckpoint } = store.journal;
  let isPending = false;
  store.journal.commitCheckpoint = (log, checkpoint, replaces) => {
    if (!isPending && faults.active && world.random.chance(0.3)) {
      isPending = true;
      const [restore, records] = [store.savepoint(), tape.length];
      host.after(world.random.scale(1, failoverMsMax), async () => {
        isPending = false;
        if (tape.length > records) return;
        const lost = (await store.journal.read(log, 0, 0)).checkpoint;
        restore();
        if (lost?.id !== (await store.journal.read(log, 0, 0)).checkpoint?.id)
          world.count("commit taken back");
        await audit.checkNamedObjects(log);
      });
    }
    return commitCheckpoint(log, checkpoint, replaces);
  };
}
