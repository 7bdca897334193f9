import { realmLimits } from "#protocol/transit/limits";
import type { Origin } from "#protocol/transit/processes";
import type { Table } from "#state/table";
import { pad } from "../keys.ts";
import { scopes } from "../records.ts";
import { scheduleCleanup } from "../schedule.ts";
import {
  deadLetters,
  inputs,
  type Process,
  processes,
  type QueuedInput,
  type Reply,
  replies,
  replyAges,
} from "../tables.ts";
import { type RealmTransaction, required } from "../transaction.ts";
import { queuedCount, sourceOf, updateProcess } from "./directory.ts";

export interface Queued {
  queued: { pid: number; number: number; duplicate: boolean };
}

export function inputKey(pid: number, number: number): string {
  return pad(pid) + pad(number);
}

/** The caller has checked that the process is live and has room. */
export function enqueue(tx: RealmTransaction, pid: number, input: QueuedInput): Queued {
  const number = required(tx, processes, pid).end;
  tx.set(inputs, inputKey(pid, number), input);
  updateProcess(tx, pid, () => ({ end: number + 1 }));
  return { queued: { pid, number, duplicate: false } };
}

/** Tells a process what became of its own output. There is always room for that. A retired one is not told. */
export function notify(tx: RealmTransaction, pid: number, input: QueuedInput): void {
  const process = required(tx, processes, pid);
  if (process.phase !== "retired") return void enqueue(tx, pid, input);
  const output = failedOutput(input.origin);
  if (output === undefined) return;
  tx.set(deadLetters, pad(output), { ...input, source: sourceOf(process), at: tx.now });
  scheduleCleanup(tx, tx.now + realmLimits.deadLetterMsKept, { kind: "letter", key: pad(output) });
  if (tx.size(deadLetters) > realmLimits.deadLettersKept)
    tx.delete(deadLetters, (tx.first(deadLetters) as [string, unknown])[0]);
}

function failedOutput(origin: Origin): number | undefined {
  if ("effect" in origin) return origin.effect.status === "ok" ? undefined : origin.effect.output;
  if ("undelivered" in origin) return origin.undelivered.output;
  return "board_rejection" in origin ? origin.board_rejection.output : undefined;
}

/** Lets a principal that has repeated a send read its reply. The first sender always keeps its place. */
export function shareReply(
  tx: RealmTransaction,
  { pid, number }: { pid: number; number: number },
  sender: number,
): void {
  const key = inputKey(pid, number);
  const admit = <Row extends { senders?: number[] }>(table: Table<string, Row>): void => {
    const row = tx.get(table, key);
    if (!row?.senders || row.senders.includes(sender)) return;
    const senders = row.senders.toSpliced(1, Number(row.senders.length === realmLimits.replySendersMax));
    tx.set(table, key, { ...row, senders: [...senders, sender] });
  };
  admit(inputs);
  admit(replies);
}

/** Removes the next input and keeps the reply for its sender. The caller moves the process's `next` past it. */
export function consume(tx: RealmTransaction, process: Process, reply: Omit<Reply, "senders">): QueuedInput {
  const key = inputKey(process.pid, process.next);
  const input = required(tx, inputs, key);
  const { senders } = input;
  tx.delete(inputs, key);
  if (queuedCount(process) === realmLimits.inboxDeliveriesMax) tx.wake(scopes.outputs("message"));
  if (!senders) return input;
  tx.set(replies, key, { senders, ...reply });
  tx.set(replyAges, pad(tx.position) + key, key);
  while (tx.size(replies) > realmLimits.repliesKept || tx.bytes(replies) > realmLimits.replyBytesKept) {
    const [age, oldest] = tx.first(replyAges) as [string, string];
    tx.delete(replyAges, age);
    tx.delete(replies, oldest);
  }
  return input;
}
