import type { SchemaStep } from "#protocol/board/mutations";
import { type Column, foldName } from "#protocol/board/rows";
import { JsonText, stringify } from "#protocol/json-text";
import type { Task } from "#protocol/task";
import type { Draft } from "#state/state";
import type { IncarnationStart, Machine, Removal } from "../machine.ts";
import {
  boardKeys,
  convertKeys,
  expireKeys,
  forgetCursors,
  forgetRejectionMessages,
  remember,
} from "./identities.ts";
import { type BoardRecord, decodeRecord, type RecordedStep, type Verdict } from "./record.ts";
import {
  entities,
  facts,
  factsOf,
  findEntity,
  idOf,
  noteFacts,
  positionOf,
  rowsOf,
  WrittenRow,
} from "./tables.ts";

export const boardMachine: Machine<BoardRecord> = {
  definition: "lakefront.board.v1",
  resident: [facts.name],
  encode: stringify,
  decode: decodeRecord,

  *apply(state: Draft, record: BoardRecord, position: number): Task {
    const { verdict, identity, forget = 0, ahead = {}, at } = record;
    if (ahead.dropSentAt !== undefined) {
      noteFacts(state, { lastDrop: { ...factsOf(state).lastDrop, sentAt: ahead.dropSentAt } });
    }
    yield* applyVerdict(state, verdict, position);
    if (identity) remember(state, identity, verdict, position, at);
    expireKeys(state, { oldest: forget, ahead });
  },

  reincarnate(
    state: Draft,
    { position, at }: { position: number; at: number },
    survivedThrough: number,
  ): void {
    if (survivedThrough === positionOf(state, 0)) noteFacts(state, { origin: position });
    noteFacts(state, { feedFloor: position, incarnatedAt: position });
    boardKeys.raiseHorizon(state, at);
  },

  discard(state: Draft, { position, at }: IncarnationStart, sentThrough: number): void {
    noteFacts(state, { dropped: true, lastDrop: { position, sentAt: at }, cursorsLostThrough: sentThrough });
    boardKeys.raiseHorizon(state, sentThrough);
  },

  eraseThrough: (state) => factsOf(state).lastDrop.position,
  summarize: (state) => ({ dropped: factsOf(state).dropped || undefined }),
  convert: convertKeys,
  removal: removalOf,
};

/** The rejection or the repeat of a delete counts too, since its caller can get no answer without that record. */
function removalOf({ procedure, verdict }: BoardRecord): Removal | undefined {
  if (verdict.kind === "dropped") return "drop";
  const onlyRemoves =
    "steps" in verdict
      ? verdict.steps.every(({ kind }) => kind === "delete" || kind === "dropColumn" || kind === "dropEntity")
      : procedure === "mutate.delete" || procedure === "cursors.collect" || procedure === "board.drop";
  return onlyRemoves ? "delete" : undefined;
}

function* applyVerdict(state: Draft, verdict: Verdict, position: number): Task {
  switch (verdict.kind) {
    case "rows":
      for (const { name, columns } of verdict.columns ?? []) yield mergeColumns(state, name, columns);
      for (const step of verdict.steps) yield* applyRows(state, step);
      break;
    case "schema":
      for (const step of verdict.steps) yield* applySchema(state, step);
      break;
    case "dropped":
      for (const [, { name }] of [...state.entries(entities)]) yield dropEntity(state, name);
      forgetRejectionMessages(state);
      noteFacts(state, {
        dropped: true,
        lastDrop: { position, sentAt: verdict.sentAt },
        feedFloor: position,
      });
      break;
    case "reopened":
      noteFacts(state, { dropped: false });
      break;
    case "collected":
      forgetCursors(state, verdict);
      break;
    case "mended":
      noteFacts(state, { horizon: verdict.horizon, closed: verdict.closed });
      break;
    case "rejected":
    case "repeated":
      break;
  }
}

function* applyRows(state: Draft, step: RecordedStep): Task {
  const rows = rowsOf(step.entity);
  if (step.kind === "delete") {
    for (const id of step.ids) yield state.delete(rows, id);
    return;
  }
  for (const row of step.rows) {
    if (row instanceof WrittenRow) state.set(rows, row.id, row.text);
    else if (row instanceof JsonText) state.set(rows, yield* idOf(row.text), row.text);
    else state.set(rows, row.id, JSON.stringify(row));
    yield;
  }
}

function* applySchema(state: Draft, step: SchemaStep): Task {
  yield;
  switch (step.kind) {
    case "declare": {
      const known = new Set([
        "id",
        ...(findEntity(state, step.entity)?.columns ?? []).map(({ name }) => name),
      ]);
      const declared = Object.entries(step.columns).map(([name, type]) => ({ name, type }));
      const added = declared.filter(({ name }) => !known.has(name));
      return mergeColumns(state, step.entity, added);
    }
    case "dropColumn":
      return dropColumn(state, step.entity, step.column);
    case "dropEntity":
      if (findEntity(state, step.entity)) dropEntity(state, step.entity);
  }
}

function mergeColumns(state: Draft, name: string, changed: Column[]): void {
  const byName = new Map(
    [...(findEntity(state, name)?.columns ?? []), ...changed].map((each) => [each.name, each]),
  );
  state.set(entities, foldName(name), { name, columns: [...byName.values()] });
}

function dropColumn(state: Draft, name: string, column: string): void {
  const columns = findEntity(state, name)?.columns;
  if (!columns?.some((each) => each.name === column)) return;
  state.set(entities, foldName(name), { name, columns: columns.filter((each) => each.name !== column) });
  state.dropField(rowsOf(name), column);
}

function dropEntity(state: Draft, name: string): void {
  state.delete(entities, foldName(name));
  state.clear(rowsOf(name));
}
