import type { Policy } from "#protocol/board/policy";
import type { Value } from "#protocol/board/procedures";
import type { State } from "#state/state";
import type { Snapshot } from "../machine.ts";
import { keyCount } from "./identities.ts";
import { type Entity, entities, rowsIn, rowsPrefix, schemaFactsOf } from "./tables.ts";

/** Without what only storage needs. */
export function describeEntity(
  state: State,
  entity: Entity,
  policy?: Policy,
): Value<"schema.read">["entities"][number] {
  const { name, columns, strict, indexes } = entity;
  return {
    name,
    columns: columns.map(({ storedAs: _, ...column }) => column),
    ...(strict && { strict }),
    ...(indexes && { indexes: indexes.map(({ table: _, types: __, ...index }) => index) }),
    ...(policy && { policy }),
    rowCount: state.size(rowsIn(entity)),
  };
}

/** Without what a column has held, or a reference to an entity that is not shown: a user may see neither. */
export function describeColumns(
  { name, columns }: Entity,
  isShown: (entity: string) => boolean,
): Value<"columns.read">["entities"][number] {
  return {
    name,
    columns: columns.map(({ storedAs: _, fractional: __, scale: ___, references, ...column }) =>
      references && isShown(references.entity) ? { ...column, references } : column,
    ),
  };
}

/** It loads nothing. */
export function countersOf({ state, position }: Snapshot): Record<string, number> {
  const { jobTables } = schemaFactsOf(state);
  const rowTables = state
    .tableNames()
    .filter((name) => name.startsWith(rowsPrefix) && !jobTables?.includes(name));
  return {
    watermark: position,
    entities: state.size(entities),
    rows: rowTables.reduce((total, name) => total + state.size({ name }), 0),
    keys: keyCount(state),
    bytes: state.bytes(),
  };
}
