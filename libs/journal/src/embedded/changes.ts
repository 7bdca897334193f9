import type { LogId } from "../journal.ts";
import { commitCheckpoint, startLogAt, trimStep } from "./checkpoints.ts";
import { append, quarantine, releaseClaim } from "./entries.ts";
import { closeLease, openLease, renewLease } from "./leases.ts";
import { type Context, keyOf, takeRoom } from "./log-state.ts";
import { deleteObjects, putObject } from "./objects.ts";
import { limitsKey, markerKey, type Table } from "./table.ts";

/** Every write to the table, by name, so that another process can be asked to make it. */
const changes = {
  append,
  releaseClaim,
  quarantine,
  commitCheckpoint,
  trimStep,
  startLogAt,
  putObject,
  deleteObjects,
  openLease,
  renewLease,
  closeLease,
  putBlob(context: Context, name: string, bytes: Buffer): void {
    takeRoom(context);
    context.transaction.put(keyOf("blob", context.log, name), bytes);
  },
  deleteBlobs(context: Context, names: readonly string[]): void {
    takeRoom(context);
    for (const name of names) context.transaction.remove(keyOf("blob", context.log, name));
  },
  setLimits({ transaction }: Context, changed: Record<string, number>): void {
    transaction.put(limitsKey, { ...transaction.get<object>(limitsKey), ...changed });
  },
};

export type ChangeName = keyof typeof changes;
export type ArgumentsOf<Name extends ChangeName> =
  Parameters<(typeof changes)[Name]> extends [Context, ...infer Rest] ? Rest : never;
export type ResultOf<Name extends ChangeName> = ReturnType<(typeof changes)[Name]>;

export interface Change {
  /** The change is made only while the store bears this marker. */
  markerText: string;
  name: ChangeName;
  log: LogId;
  args: unknown[];
  /** About how much it adds. */
  bytes: number;
}

export type Applied = { kind: "made"; result: unknown } | { kind: "otherMarker"; found: string | undefined };

/** Makes changes durably, each alone. It throws `Declined` only for one that was not made and never will be. */
export interface Writer {
  apply(change: Change): Promise<Applied>;
  close(): Promise<void>;
}

export function applyChange(table: Table, change: Change, now: () => number): Promise<Applied> {
  return table.write((transaction, shortage): Applied => {
    const found = transaction.get<string>(markerKey);
    if (found !== change.markerText) return { kind: "otherMarker", found };
    const make = changes[change.name] as (context: Context, ...args: unknown[]) => unknown;
    return {
      kind: "made",
      result: make({ transaction, log: change.log, now: now(), shortage }, ...change.args),
    };
  }, change.bytes);
}
