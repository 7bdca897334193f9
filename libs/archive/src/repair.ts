import { mendBoard } from "#authority/board/decide";
import { boardMachine } from "#authority/board/machine";
import type { Mended as Change, Mending } from "#authority/key-window";
import type { Machine, Overlay } from "#authority/machine";
import { realmMachine } from "#authority/realm/machine";
import { mendRealm } from "#authority/realm/mend";
import { type Environment, type ReplicaSettings, replicaSettings } from "#authority/replica/environment";
import { Replica } from "#authority/replica/replica";
import { systemRuntime } from "#authority/replica/runtime";
import type { LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { defaultsOf } from "#operator/settings";
import { clockSkewMsMax } from "#protocol/conditions";
import { realmLimits } from "#protocol/transit/limits";
import { Resources } from "#storage/resources";
import { clocksDisagree } from "./problems.ts";

/** Trimming is for the nodes, which know how much history the operator wants kept. Erasure overrides it. */
const settings: ReplicaSettings = {
  ...defaultsOf(replicaSettings),
  historyMs: Number.MAX_SAFE_INTEGER,
  historyBytesMax: Number.MAX_SAFE_INTEGER,
  retainRecords: Number.MAX_SAFE_INTEGER,
  retainBytes: Number.MAX_SAFE_INTEGER,
  checkpointBytesMin: Number.MAX_SAFE_INTEGER,
};

const resources = new Resources({});

/** A log as a command reads and writes it, beside the nodes. */
export function operatorReplica<Rec>(
  store: Store,
  log: LogId,
  machine: Machine<Rec>,
  observe: Environment["observe"] = () => {},
): Replica<Rec> {
  return new Replica({ store, resources, runtime: systemRuntime, settings, observe }, log, machine);
}

/**
 * The later of two clocks, since one that is behind would put a new incarnation among positions already issued.
 * But a time ahead of the journal's would shut out every new key until it came.
 */
export async function incarnationTime(store: Pick<Store, "time">): Promise<number> {
  const own = Date.now();
  const time = await store.time();
  if (own - time > clockSkewMsMax) throw clocksDisagree(own - time);
  return Math.max(time, own);
}

export type Mended = Change | { kind: "failed"; problem: string };

interface MendingTerms extends Pick<Mending, "wrongForMs" | "revises"> {
  /** Stands for the installation's `sentAtAheadMsMax` until a node has recorded one. */
  boardLeadMs: number;
}

/** Brings a log back from the times that clocks which ran ahead have left in it. It may be repeated. */
export async function mendClock(
  store: Store,
  log: LogId,
  { wrongForMs, revises, boardLeadMs }: MendingTerms,
): Promise<Mended> {
  // By a clock that is behind, a sound horizon would look like one to bring back.
  const askedAt = Date.now();
  const time = await store.time();
  const aheadMs = Math.min(Math.max(askedAt, time), Date.now()) - time;
  if (Math.abs(aheadMs) > clockSkewMsMax) throw clocksDisagree(aheadMs);

  const { sentAtAheadMsMax = boardLeadMs } = await store.limits({});
  const leadMs = log.kind === "board" ? sentAtAheadMsMax : realmLimits.sentAtLeadMsMax;
  const mend = async <Rec>(
    machine: Machine<Rec>,
    decide: (overlay: Overlay<Rec>, mending: Mending) => Change,
  ): Promise<Mended> => {
    // The time is read anew for each attempt, since it must be later than every record that the attempt sees.
    const result = await operatorReplica(store, log, machine).submit((overlay) =>
      decide(overlay, { now: Date.now() + Math.max(-aheadMs, 0), leadMs, wrongForMs, revises }),
    );
    return result.kind === "settled" ? result.reply : { kind: "failed", problem: result.message };
  };
  return log.kind === "board" ? mend(boardMachine, mendBoard) : mend(realmMachine, mendRealm);
}
