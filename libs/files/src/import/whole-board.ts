// A whole board is imported as its columns, then its rows, then its rules. So rows may refer to each other in any order.
import type { Board, SchemaChange } from "#client/node";
import { OperatorError, quoted } from "#operator/messages";
import type { Column } from "#protocol/board/rows";
import type { Manifest } from "../manifest.ts";

type Listed = Manifest["entities"][number];

export interface SchemaWrite {
  /** For a message, as in `Declaring "items"`. */
  what: string;
  input: { steps: SchemaChange[]; migration?: { from: number; to: number } };
}

export interface BoardImport {
  before: SchemaWrite[];
  /** Each after those that it refers to, where no circle prevents that, for a board that already has the rules. */
  entities: Listed[];
  after: SchemaWrite[];
}

/** Their names keep a request well within a mutation's size. */
const sequencesPerChange = 1000;

/** Each write can be repeated, so a second run finishes what a first began. */
export async function planBoardImport(board: Board, manifest: Manifest): Promise<BoardImport> {
  const { entities, schemaVersion } = manifest;
  const held = await readCounters(board);
  if (held.schemaVersion !== 0 && held.schemaVersion !== schemaVersion) {
    throw new OperatorError(
      `the export has had migration ${schemaVersion}, and the board ${held.schemaVersion}; import it into a new board. Nothing was imported.`,
    );
  }
  const before = entities.map(({ entity, columns }): SchemaWrite => {
    const types = Object.fromEntries(columns.map(({ name, type }) => [name, type]));
    return {
      what: `Declaring ${quoted(entity)}`,
      input: { steps: [{ kind: "declare", entity, columns: types }] },
    };
  });
  // Never back, or a number would be given twice.
  const behind = manifest.sequences.filter(({ name, last }) => last > (held.sequences.get(name) ?? 0));
  for (let at = 0; at < behind.length; at += sequencesPerChange) {
    const steps = behind
      .slice(at, at + sequencesPerChange)
      .map((each) => ({ kind: "setSequence" as const, ...each }));
    before.push({ what: "Setting the sequences", input: { steps } });
  }
  const after = entities.map(
    (listed): SchemaWrite => ({
      what: `Giving ${quoted(listed.entity)} its rules`,
      input: { steps: rulesOf(listed) },
    }),
  );
  // Last, so that no user sees a board that is not whole.
  for (const { entity, policy } of entities) {
    const steps = [{ kind: "policy" as const, entity, ...policy }];
    if (policy) after.push({ what: `Giving ${quoted(entity)} its policy`, input: { steps } });
  }
  const last = after.at(-1);
  if (last && held.schemaVersion < schemaVersion) last.input.migration = { from: 0, to: schemaVersion };
  return { before, entities: parentsFirst(entities), after };
}

/** An export has these before its first entity. */
async function readCounters(
  board: Board,
): Promise<{ schemaVersion: number; sequences: Map<string, number> }> {
  const held = { schemaVersion: 0, sequences: new Map<string, number>() };
  for await (const line of board.export({ sequences: true })) {
    if (line.kind === "begin") held.schemaVersion = line.schemaVersion ?? 0;
    else if (line.kind === "sequence") held.sequences.set(line.name, line.last);
    else break;
  }
  return held;
}

function rulesOf({ entity, columns, strict, indexes = [] }: Listed): SchemaChange[] {
  const declarationOf = ({ name, fractional: _, scale: __, ...rules }: Column) => [name, rules] as const;
  const ruled = columns.filter(
    (column) => column.required || column.references || column.default !== undefined,
  );
  return [
    { kind: "declare", entity, columns: Object.fromEntries(ruled.map(declarationOf)), strict },
    ...indexes
      .filter(({ implicit }) => !implicit)
      .map(({ name, columns, unique }) => ({ kind: "createIndex" as const, entity, name, columns, unique })),
  ];
}

function parentsFirst(entities: Listed[]): Listed[] {
  const waiting = new Map(entities.map((listed) => [listed.entity, listed]));
  const withParents = (name: string): Listed[] => {
    const listed = waiting.get(name);
    if (!listed) return [];
    waiting.delete(name);
    return [
      ...listed.columns.flatMap(({ references }) => (references ? withParents(references.entity) : [])),
      listed,
    ];
  };
  return entities.flatMap(({ entity }) => withParents(entity));
}
