import { hash } from "node:crypto";
import { claimAt } from "#protocol/board/filter";
import { conditionsOf, rewrite, withOperands } from "#protocol/board/rewrite";
import { isVariable, type Operand, type Where } from "#protocol/board/where";
import type { JsonObject } from "#protocol/json";
import type { Task } from "#protocol/task";
import type { Snapshot } from "../../machine.ts";
import { entitiesIn, ruleFor } from "../policy/rules.ts";
import { type Asker, Workspace } from "../workspace.ts";
import type { FindInput } from "./query.ts";

/**
 * Queries with one key have the same results and errors, until the schema changes. A user's rules stay apart from
 * the query's own conditions, since an error may name any row that the rules allow.
 */
export function* keyOf({ state, position }: Snapshot, input: FindInput, asker: Asker): Task<string> {
  const { entity, where = {}, orderBy = [], limit, cursor, select, count = false } = input;
  const space = new Workspace(state, position, asker);
  const rules: Where[] = [];
  for (const name of asker.user ? new Set([entity, ...entitiesIn(where)].sort()) : [])
    yield void rules.push(ruleFor(space, space.entity(name), "read"));
  const own = conditionsOf(withClaims(where, asker.claims ?? {})).map((each) => JSON.stringify(each));
  const parts = [entity, own.sort(), rules, orderBy, limit, cursor, select?.toSorted(), count];
  return hash("sha256", JSON.stringify(parts), "base64url");
}

function withClaims(where: Where, claims: JsonObject): Where {
  const filled = (operand: Operand): Operand => {
    if (!isVariable(operand) || "$row" in operand) return operand;
    const claim = claimAt(claims, operand.$claim);
    // An object could pass for a variable, so a query that has one is shared only by tokens with the same claims.
    const isPlain = [claim].flat().every((value) => value === null || typeof value !== "object");
    return isPlain ? (claim as Operand) : { $claim: JSON.stringify([operand.$claim, claims]) };
  };
  return rewrite(where, {
    comparison: (given) => withOperands(given, filled),
    exists: (inner) => ({ ...inner, where: withClaims(inner.where, claims) }),
  });
}
