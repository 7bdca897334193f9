import type { Result } from "#protocol/transit/commands";
import { digestsIn } from "#protocol/transit/large-values";
import { realmLimits } from "#protocol/transit/limits";
import type { Tables } from "#state/state";
import { table } from "#state/table";
import type { Arguments } from "./invocation.ts";
import { scheduleCleanup } from "./schedule.ts";
import * as tables from "./tables.ts";
import { done, type RealmTransaction } from "./transaction.ts";

/** The tables whose rows hold a value that a client gave. */
const holders = new Set(
  [
    ...[tables.states, tables.inputs, tables.replies, tables.outputs, tables.timers],
    ...[tables.runs, tables.history, tables.deadLetters],
  ].map(({ name }) => name),
);

type Holder = string | { value?: string | null; input?: { value: string } | null } | undefined;

function digestsOf(row: Holder): string[] {
  const value = typeof row === "string" ? row : (row?.value ?? row?.input?.value);
  return value ? digestsIn(value) : [];
}

export function stageBlocks(tx: RealmTransaction, { blocks }: Arguments<"stage_blocks">): Result {
  for (const { digest, length } of blocks) {
    const known = tx.get(tables.valueBlocks, digest);
    if (!known) tx.count(tables.blobs, digest, 1);
    keep(tx, digest, known ?? { length, holders: 0, keptUntil: 0 }, realmLimits.stagedMsKept);
  }
  return done;
}

type ValueBlock = NonNullable<(typeof tables.valueBlocks)["types"]>[1];

function keep(tx: RealmTransaction, digest: string, block: ValueBlock, ms: number): void {
  const keptUntil = Math.max(block.keptUntil, tx.now + ms);
  tx.set(tables.valueBlocks, digest, { ...block, keptUntil });
  scheduleCleanup(tx, keptUntil, { kind: "block", key: digest });
}

/** Whether every value that was written since `mark`, a `writeCount`, refers only to blocks that are kept. */
export function refersToKeptBlocks(tx: RealmTransaction, mark: number): boolean {
  return tx
    .keysWrittenSince(mark)
    .filter(([name]) => holders.has(name))
    .flatMap(([name, key]) => digestsOf(tx.get(table<typeof key, Holder>(name), key)))
    .every((digest) => tx.get(tables.valueBlocks, digest) !== undefined);
}

/**
 * Counts the references that a decision has made and ended, wherever it moved its values. It must be the decision's
 * last step, and `before` the state that it began on.
 */
export function countReferences(tx: RealmTransaction, before: Tables): void {
  if (tx.size(tables.valueBlocks) === 0) return;
  const changes = new Map<string, number>();
  const add = (row: Holder, change: number): void => {
    for (const digest of digestsOf(row)) changes.set(digest, (changes.get(digest) ?? 0) + change);
  };
  for (const [name, key] of tx.keysWritten()) {
    if (!holders.has(name)) continue;
    add(before.get(table<typeof key, Holder>(name), key), -1);
    add(tx.get(table<typeof key, Holder>(name), key), 1);
  }
  for (const [digest, change] of changes) {
    const block = tx.get(tables.valueBlocks, digest);
    if (!block || change === 0) continue;
    const counted = { ...block, holders: block.holders + change };
    if (counted.holders > 0) tx.set(tables.valueBlocks, digest, counted);
    // Someone may just have read the reference.
    else keep(tx, digest, counted, realmLimits.supersededMsKept);
  }
}

export function collectBlock(tx: RealmTransaction, digest: string): void {
  const block = tx.get(tables.valueBlocks, digest);
  if (!block || block.holders > 0 || block.keptUntil > tx.now) return;
  tx.delete(tables.valueBlocks, digest);
  tx.count(tables.blobs, digest, -1);
}
