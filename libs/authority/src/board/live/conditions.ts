// What can be told of a `where` from its shape, before it is bound to an entity.
import type { Row } from "#protocol/board/rows";
import { field } from "#protocol/board/values";
import { isVariable, type Subquery, type Where } from "#protocol/board/where";
import type { JsonObject } from "#protocol/json";

type Condition = [key: string, given: Where[string]];

/** Those that must all hold. */
export function conjunctsOf(where: Where): Condition[] {
  return Object.entries(where).flatMap(([key, given]): Condition[] =>
    key === "$and" ? (given as Where[]).flatMap(conjunctsOf) : [[key, given]],
  );
}

/** The conditions on columns and the subqueries, however they are combined. It does not enter a subquery. */
function leavesOf(where: Where): Condition[] {
  return conjunctsOf(where).flatMap(([key, given]): Condition[] =>
    key === "$or" || key === "$not" ? [given as Where | Where[]].flat().flatMap(leavesOf) : [[key, given]],
  );
}

export function subqueriesOf(where: Where): Subquery[] {
  return leavesOf(where).flatMap(([key, given]) => (key === "$exists" ? [given as Subquery] : []));
}

export function comparisonsOf(given: Where[string]): [operator: string, operand: unknown][] {
  if (given === null) return [["isNull", true]];
  return typeof given !== "object" || isVariable(given) ? [["eq", given]] : Object.entries(given);
}

/** The column that an operand names with `$row`, if it does. */
export function outerColumnIn(operand: unknown): string | undefined {
  return isVariable(operand) && "$row" in operand ? operand.$row : undefined;
}

/** The columns that a subquery's `where` reads of the row around it. */
export function outerColumnsOf(where: Where): string[] {
  return leavesOf(where)
    .flatMap(([key, given]) => (key === "$exists" ? [] : comparisonsOf(given)))
    .flatMap(([, operand]) => operand)
    .flatMap((operand) => outerColumnIn(operand) ?? []);
}

/** The columns of a row on which it depends whether the row matches. */
export function columnsOf(where: Where): string[] {
  const columns = leavesOf(where).flatMap(([key, given]) =>
    key === "$exists" ? outerColumnsOf((given as Subquery).where ?? {}) : key,
  );
  return [...new Set(columns)];
}

/** Two that have the same JSON match the same rows. Each value is tagged, so that no claim can pass for a condition. */
export function canonical(where: Where, claims: JsonObject): unknown {
  const resolved = (operand: unknown): unknown =>
    isVariable(operand) && !("$row" in operand) ? field(claims as Row, operand.$claim) : operand;
  const tagged = (operand: unknown): unknown => outerColumnIn(operand) ?? [resolved(operand)];
  const partsOf = ([key, given]: Condition): unknown => {
    if (key === "$or" || key === "$not")
      return [given as Where | Where[]].flat().map((part) => canonical(part, claims));
    if (key === "$exists") return [(given as Subquery).entity, canonical((given as Subquery).where ?? {}, claims)];
    return comparisonsOf(given).map(([operator, operand]) => {
      const list = operator === "in" && resolved(operand);
      return [operator, Array.isArray(list) ? { list: list.map(tagged) } : tagged(operand)];
    });
  };
  return conjunctsOf(where)
    .sort(([a], [b]) => (a < b ? -1 : Number(a > b)))
    .map((condition) => [condition[0], partsOf(condition)]);
}
