// What a schema change does to policies: it sets them, keeps their names current, and may not leave one broken.
import { ruleLimits } from "#protocol/board/limits";
import {
  actions,
  columnRenamed,
  entityRenamed,
  hasRule,
  type Names,
  type Policy,
  withNames,
} from "#protocol/board/policy";
import { quote, Rejection } from "#protocol/board/rejection";
import { stringify } from "#protocol/stringify";
import type { Task } from "#protocol/task";
import { policies } from "../tables.ts";
import type { Workspace } from "../workspace.ts";
import { declaredType, entitiesIn, fillRule } from "./rules.ts";

/** Its methods throw a `Rejection`. */
export class PolicyChanges {
  readonly #space: Workspace;
  /** The entities whose policies must be checked against the catalog that the change leaves. */
  readonly #unchecked = new Set<string>();

  constructor(space: Workspace) {
    this.#space = space;
  }

  /** Answers whether the entity had none and now has one. */
  *set(entity: string, given: Policy): Task<boolean> {
    const { tx } = this.#space;
    const text = yield* stringify(given);
    const max = ruleLimits.policyCharsMax;
    if (text.length > max) {
      const message = `the policy of ${quote(entity)} is past the limit of ${max} characters`;
      throw new Rejection("LimitExceeded", message, { entity, limit: "policyCharsMax", max });
    }
    const isNew = hasRule(given) && !tx.get(policies, entity);
    this.#put(entity, hasRule(given) ? JSON.parse(text) : undefined);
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
    return this.#rename(entity, columnRenamed(entity, from, to));
  }

  *renameEntity(from: string, to: string): Task {
    yield* this.#rename(from, entityRenamed(from, to));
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
        withNames(policy, name, {
          entity: (same) => same,
          column: (of, column) => declaredType(catalog.findOrEmpty(of), column) && column,
        });
      } catch (error) {
        if (!(error instanceof Rejection)) throw error;
        const { _tag, message, details } = error.error;
        const problem = `the policy of ${quote(name)} would not fit the schema: ${message}`;
        throw new Rejection(_tag, problem, { ...details, policy: name });
      }
    }
  }

  *#rename(entity: string, names: Names): Task {
    for (const [owner, policy] of yield* this.#naming(entity))
      yield* this.set(owner, withNames(policy, owner, names));
  }

  #put(entity: string, policy: Policy | undefined): void {
    const { tx } = this.#space;
    if (!policy) {
      tx.delete(policies, entity);
      return;
    }
    this.#space.charge(policyFactor * JSON.stringify(policy).length);
    tx.set(policies, entity, policy);
    this.#unchecked.add(entity);
  }

  /** The entity's own policy, and those that name it in `$exists`. */
  *#naming(entity: string): Task<[string, Policy][]> {
    const found: [string, Policy][] = [];
    for (const [owner, policy] of this.#space.tx.entries(policies)) {
      yield this.#space.charge(JSON.stringify(policy).length);
      const names = actions.flatMap((action) => entitiesIn(policy[action] ?? {}));
      if (owner === entity || names.includes(entity)) found.push([owner, policy]);
    }
    return found;
  }
}

/** A policy is in the record twice: as a step, and as a write. */
const policyFactor = 2;
