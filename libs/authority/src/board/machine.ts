import type { SchemaStep } from "#protocol/board/mutations";
import { type ColumnType, foldName } from "#protocol/board/rows";
import { JsonText } from "#protocol/json-text";
import { stringify } from "#protocol/stringify";
import { finish, type Task } from "#protocol/task";
import { renamed } from "#state/fields";
import { adopt } from "#state/manifest";
import type { Draft, State } from "#state/state";
import { ifLoaded, type Need } from "#state/stored-table";
import { table } from "#state/table";
import { applyWrites, type Write } from "#state/transaction";
import type { IncarnationStart, Machine, Removal } from "../machine.ts";
import { eventsOf, mayHaveEvents } from "./events.ts";
import {
  boardKeys,
  convertKeys,
  forgetCursors,
  forgetRejectionTexts,
  forgetReplyTexts,
  remember,
} from "./identities.ts";
import { doomJob, forgetJob, jobs, runningJob } from "./job.ts";
import { expireKeys } from "./key-expiry.ts";
import { type BoardRecord, decodeRecord, type Effect, type RecordedStep } from "./record.ts";
import {
  type Entity,
  entities,
  facts,
  factsOf,
  findEntity,
  idOf,
  isContent,
  noteFacts,
  policies,
  positionOf,
  rowsOf,
  schemaFacts,
  schemaFactsOf,
  WrittenRow,
} from "./tables.ts";

export const boardMachine: Machine<BoardRecord> = {
  definition: "lakefront.board.v1",
  resident: [facts.name, schemaFacts.name],
  encode: stringify,
  decode: decodeRecord,

  *apply(state: Draft, record: BoardRecord, position: number): Task {
    const { verdict, identity, forget = 0, ahead = {}, at } = record;
    if (ahead.dropSentAt !== undefined) {
      noteFacts(state, { lastDrop: { ...factsOf(state).lastDrop, sentAt: ahead.dropSentAt } });
    }
    yield* applyVerdict(state, record, position);
    if (record.effect) yield* applyEffect(state, record.effect);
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
    forgetJob(state);
  },

  discard(state: Draft, { position, at }: IncarnationStart, sentThrough: number): void {
    noteFacts(state, { dropped: true, lastDrop: { position, sentAt: at }, cursorsLostThrough: sentThrough });
    boardKeys.raiseHorizon(state, sentThrough);
  },

  eraseThrough: (state) => factsOf(state).lastDrop.position,
  summarize: (state) => ({
    dropped: factsOf(state).dropped || undefined,
    historyMs: factsOf(state).historyMs,
  }),
  convert: convertKeys,
  removal: removalOf,
  skips: ({ verdict }) => (verdict.kind === "restored" ? (verdict.skips ?? 0) : 0),
  past: {
    termsOf: (state) => ({ historyMs: factsOf(state).historyMs, job: schemaFactsOf(state).storageJob }),
    *apply(state: Draft, record: BoardRecord, position: number): Task {
      yield* applyVerdict(state, record, position);
      if (record.effect) yield* applyEffect(state, record.effect);
    },
    isVisible: (name) =>
      isContent(name) || [facts, schemaFacts, policies, jobs].some((each) => each.name === name),
    timeOf: ({ at }) => at,
    needsOf: rowsReplacedBy,
    eventsOf,
    mayHaveEvents,
  },
};

function* rowsReplacedBy(state: State, { verdict, effect }: BoardRecord): Iterable<Need | undefined> {
  for (const step of verdict.kind === "rows" ? verdict.steps : []) {
    const rows = ifLoaded(() => rowsOf(state, step.entity));
    if (!rows) continue;
    if (step.kind === "delete") for (const id of step.ids) yield state.needForRow(rows, id);
    else
      for (const row of step.rows)
        yield state.needForRow(rows, row instanceof JsonText ? finish(idOf(row.text)) : row.id);
  }
  for (const [name, key] of effect?.writes ?? []) yield state.needForRow(table(name), key);
}

/** The rejection or the repeat of a delete counts too, since its caller can get no answer without that record. */
function removalOf({ procedure, verdict, effect }: BoardRecord): Removal | undefined {
  if (verdict.kind === "dropped") return "drop";
  const onlyRemoves =
    procedure === "mutate.delete" ||
    procedure.startsWith("history.") ||
    ("steps" in verdict
      ? verdict.steps.every(({ kind }) => kind === "delete" || kind.startsWith("drop"))
      : procedure === "cursors.collect" ||
        procedure === "board.drop" ||
        (procedure === "schema.change" && verdict.kind === "rejected" && !!effect?.clears));
  return onlyRemoves ? "delete" : undefined;
}

function* applyVerdict(state: Draft, { verdict, effect }: BoardRecord, position: number): Task {
  switch (verdict.kind) {
    case "rows":
      for (const changed of verdict.columns ?? []) yield mergeColumns(state, changed);
      for (const step of verdict.steps) yield* applyRows(state, step);
      break;
    case "schema":
      for (const step of effect ? [] : verdict.steps) yield applyFormat1Step(state, step);
      break;
    case "dropped":
      yield* empty(state);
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
    case "job":
      if (verdict.erases !== undefined) hideErased(state, verdict.erases);
      break;
    case "restored":
      noteFacts(state, { feedFloor: position, restoredAt: position });
      break;
    case "retained":
      noteFacts(state, { historyMs: verdict.ms ?? undefined });
      break;
    case "erased":
    case "rejected":
    case "repeated":
      break;
  }
}

/** From here on no route shows what the job goes on to remove. */
function hideErased(state: Draft, through: number): void {
  const { feedFloor, erasedThrough = 0 } = factsOf(state);
  noteFacts(state, {
    feedFloor: Math.max(feedFloor, through),
    erasedThrough: Math.max(erasedThrough, through),
  });
  forgetRejectionTexts(state);
}

function* applyRows(state: Draft, step: RecordedStep): Task {
  const rows = rowsOf(state, step.entity);
  if (step.kind === "delete") {
    for (const id of step.ids) yield state.delete(rows, id);
    return;
  }
  for (const row of step.rows) {
    const isText = row instanceof JsonText;
    const id = !isText || row instanceof WrittenRow ? row.id : yield* idOf(row.text);
    yield state.set(rows, id, renamed(isText ? row.text : JSON.stringify(row), rows.toStored));
  }
}

function* applyEffect(state: Draft, { clears = [], adopts, drops = [], writes = [] }: Effect): Task {
  for (const name of clears) state.clear(table(name));
  if (adopts !== undefined) yield* adopt(state, JSON.parse(adopts));
  for (const [name, field] of drops) yield state.dropField(table(name), field);
  const parsed: Write[] = [];
  for (const write of writes) {
    const [name, key, value] = write;
    parsed.push(value instanceof JsonText ? [name, key, value.toJSON()] : write);
    if (value instanceof JsonText) yield;
  }
  yield* applyWrites(state, parsed);
}

/** Leaves only what tells a retry from a new write. */
function* empty(state: Draft): Task {
  const job = runningJob(state);
  for (const name of state.tableNames()) if (isContent(name)) yield state.clear(table(name));
  for (const each of [policies, schemaFacts]) state.clear(each);
  forgetReplyTexts(state);
  if (job) doomJob(state, job);
}

function mergeColumns(state: Draft, changed: Entity): void {
  const known = findEntity(state, changed.name);
  const columns = changed.columns.map((column) =>
    column.default instanceof JsonText ? { ...column, default: column.default.toJSON() } : column,
  );
  const byName = new Map([...(known?.columns ?? []), ...columns].map((each) => [each.name, each]));
  state.set(entities, foldName(changed.name), { ...(known ?? changed), columns: [...byName.values()] });
}

function applyFormat1Step(state: Draft, step: SchemaStep): void {
  if (!("entity" in step)) return;
  const { entity: name } = step;
  const known = findEntity(state, name)?.columns;
  if (step.kind === "declare") {
    const taken = new Set(["id", ...(known ?? []).map((column) => column.name)]);
    const declared = Object.entries(step.columns).map(([name, type]) => ({ name, type: type as ColumnType }));
    mergeColumns(state, { name, columns: declared.filter((column) => !taken.has(column.name)) });
  } else if (step.kind === "dropColumn" && known?.some((column) => column.name === step.column)) {
    state.set(entities, foldName(name), {
      name,
      columns: known.filter((column) => column.name !== step.column),
    });
    state.dropField(rowsOf(state, name), step.column);
  } else if (step.kind === "dropEntity" && known) {
    state.clear(rowsOf(state, name));
    state.delete(entities, foldName(name));
  }
}
