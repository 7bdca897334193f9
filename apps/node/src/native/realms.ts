import type { ReplicaCache } from "#authority/replica/cache";
import type { Journal } from "#journal/journal";
import { BoundedClock } from "./clock.ts";
import { Keeper } from "./keeper.ts";
import { Sequencer } from "./sequencer.ts";
import type { NativeSettings } from "./settings.ts";
import { type Cancel, repeat, type Timers } from "./timers.ts";
import { Waits } from "./waits.ts";

export interface RealmsEnvironment {
  journal: Journal;
  replicas: ReplicaCache;
  timers: Timers;
  settings: NativeSettings & { ordinaryRequestsMax: number };
  /** Told of a fault in work that no request is waiting for. */
  report(cause: unknown): void;
}

/** All that the Transit surface works with. It has no socket, and takes its time from `timers`. */
export interface Realms extends RealmsEnvironment {
  clock: BoundedClock;
  sequencer: Sequencer;
  waits: Waits;
  keeper: Keeper;
  /** Ends the waits and the background work. */
  stop: Cancel;
}

/** The clock survives the loss of all but one of these. */
const samplesPerTrustedPeriod = 10;

export async function startRealms(environment: RealmsEnvironment): Promise<Realms> {
  const { journal, timers, settings } = environment;
  const clock = new BoundedClock(journal, timers, settings);
  await clock.sample();
  const waits = new Waits(timers);
  const keeper = new Keeper(environment, clock);
  const sequencer = new Sequencer(timers, {
    heldMax: Math.floor(settings.ordinaryRequestsMax / 2),
    heldMsMax: settings.earlyCommandMsMax,
  });
  const loops = [
    repeat(timers, settings.clockSampleMsMax / samplesPerTrustedPeriod, () => clock.sample()),
    repeat(timers, settings.realmSurveyMs, () => keeper.survey()),
  ];
  const stop = (): void => {
    for (const cancel of loops) cancel();
    keeper.stop();
    waits.stop();
  };
  return { ...environment, clock, sequencer, waits, keeper, stop };
}
