// A policy's rules, as they stand for one user: plain conditions, with no claim left in them.
import { bind, claimAt, type Scope } from "#protocol/board/filter";
import type { Action } from "#protocol/board/policy";
import { quote, Rejection } from "#protocol/board/rejection";
import { type Comparison, rewrite, whereOf, withOperands } from "#protocol/board/rewrite";
import type { ColumnType } from "#protocol/board/rows";
import { isVariable, type Operand, type Where } from "#protocol/board/where";
import type { Json, JsonObject } from "#protocol/json";
import type { Catalog, EntityDraft } from "../catalog.ts";
import { policies } from "../tables.ts";
import type { Workspace } from "../workspace.ts";

export const noRow: Where = { $or: [] };

/** Unlike a search, a policy may name only what exists: under `$not`, a misspelt name would allow every row. */
export function declaredType(entity: EntityDraft, column: string): ColumnType {
  const type = entity.typeOf(column);
  if (type === undefined) throw entity.unknown(column);
  return type;
}

/**
 * Fills claims into a rule. One that is absent, or does not suit its column, counts as null. Throws a `Rejection` if
 * the rule does not fit the catalog, whatever the claims. `outer` is the entity around an `$exists`.
 */
export function fillRule(
  catalog: Catalog,
  entity: EntityDraft,
  rule: Where,
  claims: JsonObject,
  outer?: EntityDraft,
): Where {
  const typeOf = (column: string): ColumnType => declaredType(entity, column);
  const scope: Scope = { entity: entity.name, typeOf, lists: new Map() };
  const suits = (comparison: Comparison): boolean => orElse(false, () => !!bind(whereOf(comparison), scope));
  const fill = (comparison: Comparison, operand: Operand, isItem: boolean): Comparison["operand"] => {
    if (!isVariable(operand)) return operand;
    if ("$row" in operand) {
      declaredType(outer as EntityDraft, operand.$row);
      return operand;
    }
    const claim = claimAt(claims, operand.$claim);
    // An object would be read as an operator or a variable.
    const values = comparison.operator === "in" && !isItem && Array.isArray(claim) ? claim : [claim];
    const filled = claim as Comparison["operand"];
    return values.every(isScalar) && suits({ ...comparison, operand: filled }) ? filled : null;
  };
  return rewrite(rule, {
    comparison(given) {
      // A variable binds as null, which suits any operator.
      const isUnfit = !takes(typeOf(given.column), given.operator);
      bind(whereOf(isUnfit ? { ...given, operand: "" } : given), scope);
      return withOperands(given, (operand, isItem) => fill(given, operand, isItem));
    },
    exists({ entity: name, where }) {
      const inner = catalog.find(name);
      if (inner) return { entity: name, where: fillRule(catalog, inner, where, claims, entity) };
      throw new Rejection("UnknownColumn", `there is no entity ${quote(name)}`, { entity: name });
    },
  });
}

/** The rows that the workspace's user may act on. After a restore, a rule may not fit the board: it then allows none. */
export function ruleFor(space: Workspace, entity: EntityDraft, action: Action): Where {
  const rule = space.base.get(policies, entity.name)?.[action];
  const { claims = {} } = space.asker.user ?? {};
  return rule && entity.stored ? orElse(noRow, () => fillRule(space.catalog, entity, rule, claims)) : noRow;
}

/**
 * What a user's `where` comes to: one that gives the same rows to a token that may read all, and the entities that
 * it reads through `$exists`. The user's own conditions keep their `$claim`s. It is for telling which changes concern
 * a search, and never for running it, since its errors and its cost would tell of hidden rows.
 */
export function whereInForce(
  space: Workspace,
  entity: string,
  own: Where = {},
): { where: Where; entities: string[] } {
  const guarded = (name: string, given: Where): Where => ({
    $and: [
      rewrite(given, { exists: (inner) => ({ ...inner, where: guarded(inner.entity, inner.where) }) }),
      ruleFor(space, space.entity(name), "read"),
    ],
  });
  const where = space.asker.user ? guarded(entity, own) : own;
  return { where, entities: [...new Set(entitiesIn(where))] };
}

/** Those that a `where` names in `$exists`, at any depth. */
export function entitiesIn(where: Where): string[] {
  const names: string[] = [];
  rewrite(where, {
    exists(inner) {
      names.push(inner.entity, ...entitiesIn(inner.where));
      return inner;
    },
  });
  return names;
}

function takes(type: ColumnType, operator: Comparison["operator"]): boolean {
  if (operator === "contains") return type === "text" || type === "json";
  return operator === "startsWith" ? type === "text" : type !== "json" || operator === "isNull";
}

function isScalar(value: Json): boolean {
  return value === null || typeof value !== "object";
}

function orElse<Value>(fallback: Value, work: () => Value): Value {
  try {
    return work();
  } catch (error) {
    if (error instanceof Rejection) return fallback;
    throw error;
  }
}
