import { ruleLimits } from "#protocol/board/limits";
import type { Input } from "#protocol/board/procedures";
import type { Row } from "#protocol/board/rows";
import { checkOptions } from "../options.ts";

/** A step of `mutate.batch`, as on the wire. */
export type BatchStep = Input<"mutate.batch">["steps"][number];

type WireSchemaStep = Input<"schema.change">["steps"][number];

/** A step of `schema.change`. It may be written `as const`, which makes an index's columns read-only. */
export type GivenSchemaStep =
  | Exclude<WireSchemaStep, { kind: "createIndex" }>
  | (Omit<Extract<WireSchemaStep, { kind: "createIndex" }>, "columns"> & { columns: readonly string[] });

/** Takes rows that are typed by an interface, as `OrAnyRow` does. */
export type WithAnyRows<Given> = { [Field in keyof Given]: Loosened<Field, Given[Field]> };
type Loosened<Field, Value> = Field extends "rows"
  ? readonly (Row | { id: string })[]
  : Field extends "set"
    ? object
    : [Field, Value] extends ["steps", BatchStep[]]
      ? readonly AnyStep[]
      : Value;
export type AnyStep = WithAnyRows<BatchStep>;

export interface ConditionalStep {
  kind: "updateWhere" | "deleteWhere";
  entity: string | undefined;
  where: object;
}

export function updateStep(
  entity: string | undefined,
  where: object,
  edit: { set?: unknown; increment?: unknown },
): ConditionalStep {
  checkOptions("an update by condition", edit, ["set", "increment"]);
  return { kind: "updateWhere", entity, where, ...edit };
}

/** Splits ids into lists that each fit an `in`, and leave half of a `where` for other conditions. */
export function idLists(ids: readonly string[]): string[][] {
  const lists: string[][] = [];
  let chars = 0;
  for (const id of ids) {
    const own = JSON.stringify(id).length + 1;
    const last = lists.at(-1);
    chars += own;
    if (last && last.length < ruleLimits.inValuesMax && chars <= ruleLimits.whereCharsMax / 2) last.push(id);
    else {
      lists.push([id]);
      chars = own;
    }
  }
  return lists;
}
