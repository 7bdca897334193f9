import type { TransitErrorCode } from "#protocol/transit/errors";
import { realmLimits } from "#protocol/transit/limits";
import type { OutputInfo } from "#protocol/transit/outputs";
import { endOf, pad, part, slotOf, take } from "../keys.ts";
import { sourceOf, updateProcess } from "../processes/directory.ts";
import { scopes } from "../records.ts";
import {
  messageOrder,
  type Output,
  type OutputBody,
  oldBoardWrites,
  outputs,
  pendingOutputs,
  processes,
  resolvedOutputs,
  type Source,
  sourceOutputs,
} from "../tables.ts";
import { type RealmTransaction, required } from "../transaction.ts";

export type OutputOf<Class extends Output["class"]> = Extract<Output, { class: Class }>;

/** The prefix, in `pendingOutputs`, of the outputs that queue together with this one. */
export function queueOf(output: Output): string {
  if (output.class === "message") return part(output.class) + slotOf(output.place);
  return queuesOf(output.source, output.class) + (output.class === "board" ? part(output.board) : "");
}

/** The same, for a process's effects or for its writes to all boards. */
export function queuesOf(source: Source, kind: Exclude<Output["class"], "message">): string {
  return part(kind) + slotOf(source) + (kind === "board" ? pad(source.pid) : "");
}

/** The prefix, in `messageOrder`, of the messages with this source and destination. */
export function pairOf({ source, place }: OutputOf<"message">): string {
  return pad(source.pid) + slotOf(place);
}

export function stepKey(pid: number, step: string): string {
  return endOf(pad(pid)) + step;
}

/** A field that is undefined is left out, as it would be by a replay. */
export function storeOutput(tx: RealmTransaction, output: Output): void {
  const row: Record<string, unknown> = {};
  for (const [field, value] of Object.entries(output)) if (value !== undefined) row[field] = value;
  tx.set(outputs, output.id, row as unknown as Output);
}

/** Stores an output, which no worker sees until it is offered. */
export function createOutput<Body extends OutputBody & { step?: string }>(
  tx: RealmTransaction,
  pid: number,
  value: string,
  body: Body,
): Output & Body {
  const id = tx.newId();
  const output = { id, source: sourceOf(required(tx, processes, pid)), value, ...body } as Output & Body;
  storeOutput(tx, output);
  tx.set(sourceOutputs, body.step === undefined ? pad(pid) + pad(id) : stepKey(pid, body.step), id);
  updateProcess(tx, pid, (process) => ({ outputs: process.outputs + 1 }));
  return output;
}

export function offer(tx: RealmTransaction, output: Output): void {
  const { id } = output;
  if (output.class === "effect") storeOutput(tx, { ...output, waits: undefined, expectedAt: tx.now });
  if (output.class === "board") storeOutput(tx, { ...output, expectedAt: tx.now });
  tx.set(pendingOutputs, queueOf(output) + pad(id), id);
  if (output.class === "message") tx.set(messageOrder, pairOf(output) + pad(id), id);
  tx.wake(scopes.outputs(output.class));
}

export function addOutput(
  tx: RealmTransaction,
  pid: number,
  value: string,
  body: OutputBody & { step?: string },
): void {
  offer(tx, createOutput(tx, pid, value, body));
}

export function describeOutput(
  output: Output,
  status: OutputInfo["status"],
  err: TransitErrorCode | null = null,
): OutputInfo {
  return { id: output.id, source: output.source.pid, target: targetOf(output), status, err };
}

function targetOf(output: Output): OutputInfo["target"] {
  switch (output.class) {
    case "message":
      return { message: output.to };
    case "effect":
      return { effect: output.name };
    case "board":
      return { board: output.board };
  }
}

/** Drops the payload at once, and keeps a note of the verdict until newer ones push it out. A step's is its history. */
export function resolveOutput(
  tx: RealmTransaction,
  output: Output,
  status: OutputInfo["status"],
  err: TransitErrorCode | null = null,
): void {
  const { id, source } = output;
  tx.delete(outputs, id);
  tx.delete(pendingOutputs, queueOf(output) + pad(id));
  if (output.class === "message") tx.delete(messageOrder, pairOf(output) + pad(id));
  if (output.class === "board") tx.delete(oldBoardWrites, part(output.board) + pad(id));
  updateProcess(tx, source.pid, (process) => ({ outputs: process.outputs - 1 }));
  if (output.step !== undefined) {
    tx.delete(sourceOutputs, stepKey(source.pid, output.step));
    return;
  }
  const excess = tx.size(resolvedOutputs) + 1 - realmLimits.resolvedOutputsKept;
  for (const [oldId, old] of take(tx.entries(resolvedOutputs), excess)) {
    tx.delete(resolvedOutputs, oldId);
    tx.delete(sourceOutputs, pad(old.source) + pad(oldId));
  }
  tx.set(resolvedOutputs, id, describeOutput(output, status, err));
}
