// What a schema change does to policies: it sets them, keeps their names current, and may not leave one broken.
import { ruleLimits } from "#protocol/board/limits";
import { actions, fillSequence, type Policy } from "#protocol/board/policy";
import { quote, Rejection } from "#protocol/board/rejection";
import { rewrite, rowColumnOf, withOperands } from "#protocol/board/rewrite";
import type { Where } from "#protocol/board/where";
import { stringify } from "#protocol/json-text";
import type { Task } from "#protocol/task";
import { policies } from "../tables.ts";
import type { Workspace } from "../workspace.ts";
import { declaredType, entitiesIn, fillRule } from "./rules.ts";

interface Renaming {
  entity(name: string): string;
  column(entity: string, name: string): string;
}

/** Its methods throw a `Rejection`. */
export class PolicyChanges {
  readonly #space: Workspace;
  /** The entities whose policies must be checked against the catalog that the change leaves. */
  readonly #unchecked = new Set<string>();

  constructor(space: Workspace) {
    this.#space = space;
  }

  /** Answers whether that takes more room than before. */
  *set(entity: string, given: Policy): Task<boolean> {
    const { tx } = this.#space;
    const text = yield* stringify(given);
    const max = ruleLimits.policyCharsMax;
    if (text.length > max) {
      const message = `the policy of ${quote(entity)} is past the limit of ${max} characters`;
      throw new Rejection("LimitExceeded", message, { entity, limit: "policyCharsMax", max });
    }
    const hasRule = actions.some((action) => given[action]);
    const isNew = hasRule && !tx.get(policies, entity);
    this.#put(entity, hasRule ? JSON.parse(text) : undefined);
    return isNew;
  }

  /** For an entity that loses a column, or a column's type. */
  *reshape(entity: string): Task {
    for (const [owner] of yield* this.#naming(entity)) this.#unchecked.add(owner);
  }

  *dropEntity(entity: string): Task {
    this.#put(entity, undefined);
    yield* this.reshape(entity);
  }

  renameColumn(entity: string, from: string, to: string): Task {
    const column = (of: string, name: string): string => (of === entity && name === from ? to : name);
    return this.#rename(entity, { entity: (name) => name, column });
  }

  *renameEntity(from: string, to: string): Task {
    yield* this.#rename(from, { entity: (name) => (name === from ? to : name), column: (_, name) => name });
    const own = this.#space.tx.get(policies, from);
    this.#put(from, undefined);
    this.#put(to, own);
  }

  /** After the last step, so that a change can replace a policy together with the columns that it named. */
  *check(): Task {
    const { tx, catalog } = this.#space;
    for (const name of this.#unchecked) {
      const [policy, entity] = [tx.get(policies, name), catalog.find(name)];
      if (!policy || !entity) continue;
      try {
        for (const action of actions) yield void fillRule(catalog, entity, policy[action] ?? {}, {});
        withColumns(policy, (column) => declaredType(entity, column) && column);
      } catch (error) {
        if (!(error instanceof Rejection)) throw error;
        const { _tag, message, details } = error.error;
        const problem = `the policy of ${quote(name)} would not fit the schema: ${message}`;
        throw new Rejection(_tag, problem, { ...details, policy: name });
      }
    }
  }

  *#rename(entity: string, renaming: Renaming): Task {
    for (const [owner, policy] of yield* this.#naming(entity)) {
      const next = withColumns(policy, (column) => renaming.column(owner, column));
      for (const action of actions) {
        const rule = policy[action];
        if (rule) next[action] = renamedRule(rule, renaming, owner, owner);
      }
      yield* this.set(owner, next);
    }
  }

  #put(entity: string, policy: Policy | undefined): void {
    const { tx } = this.#space;
    if (!policy) return tx.delete(policies, entity);
    this.#space.charge(policyFactor * JSON.stringify(policy).length);
    tx.set(policies, entity, policy);
    this.#unchecked.add(entity);
  }

  /** The entity's own policy, and those that name it in `$exists`. */
  *#naming(entity: string): Task<[string, Policy][]> {
    const found: [string, Policy][] = [];
    for (const [owner, policy] of this.#space.tx.stateFor(policies).entries(policies)) {
      yield this.#space.charge(JSON.stringify(policy).length);
      const names = actions.flatMap((action) => entitiesIn(policy[action] ?? {}));
      if (owner === entity || names.includes(entity)) found.push([owner, policy]);
    }
    return found;
  }
}

/** A policy is in the record twice: as a step, and as a write. */
const policyFactor = 2;

/** A copy, with the columns of `writable` and `sequences` replaced. */
function withColumns(policy: Policy, replace: (column: string) => string): Policy {
  const { writable, sequences } = policy;
  const drawn = Object.entries(sequences ?? {}).map(([column, pattern]) => [
    replace(column),
    fillSequence(pattern, (name) => `{${replace(name)}}`),
  ]);
  return { ...policy, writable: writable?.map(replace), sequences: sequences && Object.fromEntries(drawn) };
}

function renamedRule(rule: Where, renaming: Renaming, entity: string, outer: string): Where {
  return rewrite(rule, {
    comparison: (given) =>
      withOperands({ ...given, column: renaming.column(entity, given.column) }, (operand) => {
        const column = rowColumnOf(operand);
        return column === undefined ? operand : { $row: renaming.column(outer, column) };
      }),
    exists: (inner) => ({
      entity: renaming.entity(inner.entity),
      where: renamedRule(inner.where, renaming, inner.entity, entity),
    }),
  });
}
