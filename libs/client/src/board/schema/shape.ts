// A board's schema as the client can work it out: from a declaration, from `schema.read`, or by following steps.
import {
  columnRenamed,
  entityRenamed,
  hasRule,
  type Names,
  type Policy,
  withNames,
} from "#protocol/board/policy";
import type { Value } from "#protocol/board/procedures";
import { describeColumn, describeRow, quote, Rejection } from "#protocol/board/rejection";
import type { ColumnType, Row } from "#protocol/board/rows";
import type { Declaration, SchemaStep } from "#protocol/board/schema-steps";
import { converted, describeType, field } from "#protocol/board/values";
import type { Json } from "#protocol/json";
import { stringify } from "#protocol/stringify";
import { finish } from "#protocol/task";

type Rules = Exclude<Declaration, string>;

export interface ColumnShape {
  rules: Rules;
  /** Its value after the steps, for a row as it was stored before them. Throws a `Rejection` if it has none. */
  valueIn(row: Row): Json;
  /** Whether the steps ask something new of the values that are stored. */
  needsCheck?: boolean;
}

export interface IndexShape {
  columns: string[];
  unique: boolean;
  isNew?: boolean;
}

export interface EntityShape {
  strict: boolean;
  columns: Map<string, ColumnShape>;
  indexes: Map<string, IndexShape>;
  policy?: Policy | undefined;
  /** As it was before the steps, if it was there. */
  stored?: { name: string; rowCount: number };
}

export class Shape {
  readonly entities = new Map<string, EntityShape>();

  static of({ entities }: Value<"schema.read">): Shape {
    const shape = new Shape();
    for (const { name, columns, strict = false, indexes = [], policy, rowCount } of entities) {
      const own = indexes.filter(({ implicit }) => !implicit);
      shape.entities.set(name, {
        strict,
        columns: new Map(
          columns.map((column) => [
            column.name,
            { rules: rulesOf(column), valueIn: (row) => field(row, column.name) },
          ]),
        ),
        indexes: new Map(own.map(({ name, columns, unique = false }) => [name, { columns, unique }])),
        policy,
        stored: { name, rowCount },
      });
    }
    return shape;
  }

  /** Throws a `Rejection` for a step that does not fit. A node has further rules, such as its limits. */
  follow(steps: Iterable<SchemaStep>): this {
    for (const step of steps) this.#step(step);
    return this;
  }

  /** Throws a `Rejection` if a policy names what does not exist. That may be so between the steps of one change. */
  checkPolicies(): this {
    for (const [owner, { policy = {} }] of this.entities) {
      const unknown = (what: string): never => {
        const message = `the policy of ${quote(owner)} names ${what}, which does not exist`;
        throw new Rejection("UnknownColumn", message, { policy: owner });
      };
      withNames(policy, owner, {
        entity: (name) => (this.entities.has(name) ? name : unknown(`the entity ${quote(name)}`)),
        column: (entity, name) =>
          name === "id" || name === "_seq" || this.entities.get(entity)?.columns.has(name)
            ? name
            : unknown(describeColumn(entity, name)),
      });
    }
    return this;
  }

  /** The steps that would make this shape into `wanted`. They cannot tell a rename from a drop and an addition. */
  stepsToward(wanted: Shape, extras: "drop" | "keep"): SchemaStep[] {
    const steps: SchemaStep[] = [];
    const extraIn = (own: Map<string, unknown> | undefined, other: Map<string, unknown>): string[] =>
      extras === "keep" ? [] : [...(own?.keys() ?? [])].filter((name) => !other.has(name));
    for (const [entity, want] of wanted.entities) {
      const have = this.entities.get(entity);
      const columns: [string, Declaration][] = [];
      for (const name of extraIn(have?.indexes, want.indexes))
        steps.push({ kind: "dropIndex", entity, name });
      for (const column of extraIn(have?.columns, want.columns))
        steps.push({ kind: "dropColumn", entity, column });
      for (const [column, { rules }] of want.columns) {
        const held = have?.columns.get(column)?.rules;
        if (held && held.type !== rules.type) {
          // A column that refers to ids must stay text.
          if (held.references)
            steps.push({
              kind: "declare",
              entity,
              columns: { [column]: { ...held, references: undefined } },
            });
          steps.push({ kind: "retypeColumn", entity, column, to: rules.type });
        }
        if (!held) columns.push([column, isSame(rules, { type: rules.type }) ? rules.type : rules]);
        else if (!isSame({ ...held, type: rules.type }, rules)) columns.push([column, rules]);
      }
      const strict = want.strict === (have?.strict ?? true) ? undefined : want.strict;
      if (!have || columns.length > 0 || strict !== undefined)
        steps.push({ kind: "declare", entity, columns: Object.fromEntries(columns), strict });
      for (const [name, { columns, unique }] of want.indexes) {
        const held = have?.indexes.get(name);
        if (held && isSame([held.columns, held.unique], [columns, unique])) continue;
        if (held) steps.push({ kind: "dropIndex", entity, name });
        steps.push({ kind: "createIndex", entity, name, columns, unique: unique || undefined });
      }
      const [held, policy] = [have?.policy ?? {}, want.policy ?? {}];
      const plain = (given: Policy): Policy => withNames(given, entity, entityRenamed(entity, entity));
      if ((want.policy || extras === "drop") && !isSame(plain(held), plain(policy)))
        steps.push({ kind: "policy", entity, ...policy });
    }
    const dropped = extraIn(this.entities, wanted.entities);
    // An entity cannot go while another refers to it, and two may refer to each other.
    for (const [at, parent] of dropped.entries())
      for (const referrer of this.#referrersOf(parent))
        if (dropped.indexOf(referrer.entity) > at) steps.push({ kind: "dropColumn", ...referrer });
    for (const entity of dropped) steps.push({ kind: "dropEntity", entity });
    return steps;
  }

  /** The columns of other entities that refer to this one. */
  #referrersOf(parent: string): { entity: string; column: string }[] {
    return [...this.entities].flatMap(([entity, { columns }]) =>
      [...columns].flatMap(([column, { rules }]) =>
        entity !== parent && rules.references?.entity === parent ? { entity, column } : [],
      ),
    );
  }

  #step(step: SchemaStep): void {
    if (step.kind === "setSequence") return;
    if (step.kind === "declare" && !this.entities.has(step.entity))
      this.entities.set(step.entity, { strict: false, columns: new Map(), indexes: new Map() });
    const entity = this.entities.get(step.entity);
    if (!entity && step.kind.startsWith("drop")) return;
    if (!entity)
      throw new Rejection("UnknownColumn", `there is no entity ${quote(step.entity)}`, {
        entity: step.entity,
      });
    const { columns, indexes } = entity;
    const columnOf = (column: string): ColumnShape => {
      const found = columns.get(column);
      if (found) return found;
      throw new Rejection("UnknownColumn", `${quote(step.entity)} has no column ${quote(column)}`, {
        entity: step.entity,
        column,
      });
    };
    switch (step.kind) {
      case "declare":
        entity.strict = step.strict ?? entity.strict;
        for (const [name, given] of Object.entries(step.columns))
          if (name !== "id") columns.set(name, declared(step.entity, name, columns.get(name), given));
        break;
      case "policy": {
        const { kind: _, entity: __, ...policy } = step;
        entity.policy = hasRule(policy) ? policy : undefined;
        break;
      }
      case "retypeColumn":
        columns.set(step.column, retyped(step.entity, step.column, columnOf(step.column), step.to));
        break;
      case "renameColumn":
        columnOf(step.column);
        rename(columns, step.column, step.to);
        this.#renameInPolicies(columnRenamed(step.entity, step.column, step.to));
        for (const index of indexes.values())
          index.columns = index.columns.map((name) => (name === step.column ? step.to : name));
        break;
      case "dropColumn":
        columns.delete(step.column);
        for (const [name, index] of indexes) if (index.columns.includes(step.column)) indexes.delete(name);
        break;
      case "createIndex": {
        const { name, unique = false } = step;
        const held = indexes.get(name);
        for (const column of step.columns) if (column !== "id" && column !== "_seq") columnOf(column);
        if (!held) indexes.set(name, { columns: step.columns, unique, isNew: true });
        else if (!isSame([held.columns, held.unique], [step.columns, unique]))
          throw new Rejection("NameConflict", `${quote(step.entity)} has another index ${quote(name)}`, {
            entity: step.entity,
            index: name,
          });
        break;
      }
      case "dropIndex":
        indexes.delete(step.name);
        break;
      case "dropEntity": {
        const [child] = this.#referrersOf(step.entity);
        if (child) {
          const message = `entity ${quote(step.entity)} cannot be dropped while ${quote(child.entity)} refers to it`;
          throw new Rejection("ReferenceViolation", message, {
            entity: child.entity,
            references: step.entity,
          });
        }
        this.entities.delete(step.entity);
        break;
      }
      case "renameEntity":
        this.#renameInPolicies(entityRenamed(step.entity, step.to));
        rename(this.entities, step.entity, step.to);
        for (const { rules } of [...this.entities.values()].flatMap((each) => [...each.columns.values()]))
          if (rules.references?.entity === step.entity) rules.references.entity = step.to;
        break;
    }
  }

  #renameInPolicies(names: Names): void {
    for (const [name, entity] of this.entities) entity.policy &&= withNames(entity.policy, name, names);
  }
}

/** In one form for each meaning, so that two can be compared. */
function rulesOf({ type, required, default: value, references }: Rules): Rules {
  return {
    type,
    required: required || undefined,
    default: value ?? undefined,
    references: references && { entity: references.entity, onDelete: references.onDelete ?? "restrict" },
  };
}

function isSame(a: object, b: object): boolean {
  return finish(stringify(a, true)) === finish(stringify(b, true));
}

function rename<Item>(items: Map<string, Item>, from: string, to: string): void {
  const item = items.get(from) as Item;
  items.delete(from);
  if (items.has(to))
    throw new Rejection("NameConflict", `${quote(from)} cannot be renamed to ${quote(to)}, which exists`, {
      existing: to,
    });
  items.set(to, item);
}

function declared(
  entity: string,
  column: string,
  held: ColumnShape | undefined,
  given: Declaration,
): ColumnShape {
  const rules = rulesOf(typeof given === "string" ? { type: given } : given);
  if (held && held.rules.type !== rules.type) {
    const message = `${describeColumn(entity, column)} already holds ${held.rules.type}; retype it to make it ${rules.type}`;
    throw new Rejection("TypeMismatch", message, { entity, column });
  }
  if (held && typeof given === "string") return held;
  const fills = !held || (rules.required && !held.rules.required);
  return {
    rules,
    valueIn: (row) => held?.valueIn(row) ?? (fills ? (rules.default ?? null) : null),
    needsCheck: held?.needsCheck || !!rules.required || !!rules.references,
  };
}

function retyped(entity: string, column: string, held: ColumnShape, type: ColumnType): ColumnShape {
  const convert = (value: Json, id?: string): Json => {
    const next = value === null ? null : converted(value, type);
    if (next !== undefined) return next;
    const holder =
      id === undefined
        ? `the default of ${describeColumn(entity, column)} is`
        : `column ${quote(column)} of ${describeRow(entity, id)} holds`;
    const message = `${holder} ${JSON.stringify(value).slice(0, 80)}, which cannot become ${describeType(type)}`;
    throw new Rejection("TypeMismatch", message, { entity, column, ...(id && { id }) });
  };
  return {
    rules: rulesOf({ ...held.rules, type, default: convert(held.rules.default ?? null) }),
    valueIn: (row) => convert(held.valueIn(row), row.id),
    needsCheck: true,
  };
}
