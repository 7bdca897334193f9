// Makes one `where` from another, a condition at a time.
import { type Comparisons, isVariable, type Operand, type Subquery, type Where } from "./where.ts";

/** One operator on one column. */
export interface Comparison {
  column: string;
  operator: keyof Comparisons;
  operand: Operand | readonly Operand[];
}

export interface Rewriter {
  comparison?(given: Comparison): Comparison;
  /** What lies inside is not visited, since it speaks of another entity. */
  exists?(given: Required<Subquery>): Subquery;
}

/** The conditions that must all hold, each with one key and, on a column, one operator. */
export function conditionsOf(where: Where): Where[] {
  return Object.entries(where).flatMap(([key, given]): Where[] => {
    if (key === "$and") return (given as Where[]).flatMap(conditionsOf);
    if (key === "$or" || key === "$not" || key === "$exists") return [{ [key]: given }];
    if (given === null) return [{ [key]: { isNull: true } }];
    if (typeof given !== "object" || isVariable(given)) return [{ [key]: { eq: given } }];
    return Object.entries(given).map(([operator, operand]) => ({ [key]: { [operator]: operand } }));
  });
}

/** `condition` is one of `conditionsOf`. Undefined if it is not on a column. */
export function comparisonIn(condition: Where): Comparison | undefined {
  const [[column, given]] = Object.entries(condition) as [[string, Comparisons]];
  if (column === "$or" || column === "$not" || column === "$exists") return undefined;
  const [[operator, operand]] = Object.entries(given) as [[keyof Comparisons, Operand]];
  return { column, operator, operand };
}

export function whereOf({ column, operator, operand }: Comparison): Where {
  return { [column]: { [operator]: operand } };
}

/** The result means what `where` does, but for the rewriter's changes. */
export function rewrite(where: Where, rewriter: Rewriter): Where {
  const parts = conditionsOf(where).map((condition): Where => {
    const comparison = comparisonIn(condition);
    if (comparison) return whereOf(rewriter.comparison?.(comparison) ?? comparison);
    const { $or, $not, $exists } = condition;
    if ($or) return { $or: $or.map((part) => rewrite(part, rewriter)) };
    if ($not) return { $not: rewrite($not, rewriter) };
    const subquery = { where: {}, ...($exists as Subquery) };
    return { $exists: rewriter.exists?.(subquery) ?? subquery };
  });
  return parts.length > 1 ? { $and: parts } : (parts[0] ?? {});
}

/** The same comparison, with its operand or each item of its list replaced. */
export function withOperands(
  given: Comparison,
  replace: (operand: Operand, isItem: boolean) => Comparison["operand"],
): Comparison {
  const { operand } = given;
  return {
    ...given,
    operand: Array.isArray(operand)
      ? operand.map((item) => replace(item, true) as Operand)
      : replace(operand as Operand, false),
  };
}

/** The column that an operand names with `$row`. */
export function rowColumnOf(operand: unknown): string | undefined {
  return isVariable(operand) && "$row" in operand ? operand.$row : undefined;
}

/** The columns of the row around it that the `where` of an `$exists` reads. */
export function outerColumnsOf(where: Where): string[] {
  const columns: string[] = [];
  rewrite(where, {
    comparison(given) {
      columns.push(...[given.operand].flat().flatMap((each) => rowColumnOf(each) ?? []));
      return given;
    },
  });
  return columns;
}
