import type { Value } from "#protocol/board/procedures";
import type { State } from "#state/state";
import type { Snapshot } from "../machine.ts";
import { keyCount } from "./identities.ts";
import { type Entity, entities, rowsOf } from "./tables.ts";

export function describeEntity(state: State, entity: Entity): Value<"schema.read">["entities"][number] {
  return { ...entity, rowCount: state.size(rowsOf(entity.name)) };
}

/** It loads nothing. */
export function countersOf({ state, position }: Snapshot): Record<string, number> {
  const rowTables = state.tableNames().filter((name) => name.startsWith(rowsOf("").name));
  return {
    watermark: position,
    entities: state.size(entities),
    rows: rowTables.reduce((total, name) => total + state.size({ name }), 0),
    keys: keyCount(state),
    bytes: state.bytes(),
  };
}
