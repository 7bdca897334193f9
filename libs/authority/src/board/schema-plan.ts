// Works out what the steps of a schema change come to: the new catalog, and what must first be done to each row.
import { ruleLimits } from "#protocol/board/limits";
import { describeColumn, quote, Rejection } from "#protocol/board/rejection";
import type { ColumnType } from "#protocol/board/rows";
import type { Declaration, SchemaStep } from "#protocol/board/schema-steps";
import { converted, describeType, fits, widened } from "#protocol/board/values";
import type { Json } from "#protocol/json";
import { textOf } from "#protocol/json-text";
import type { Task } from "#protocol/task";
import type { EntityDraft } from "./catalog.ts";
import type { Edit, Pass } from "./passes.ts";
import { PolicyChanges } from "./policy/changes.ts";
import type { Effect } from "./record.ts";
import { indexLeadingWith, linkOf } from "./references.ts";
import {
  columnOriginsOf,
  type Entity,
  entities,
  indexPrefix,
  noRows,
  originOf,
  rowsPrefix,
  type StoredColumn,
  type StoredIndex,
  schemaFacts,
  schemaFactsOf,
  sequences,
  tableNameOf,
} from "./tables.ts";
import { columnBytes, type Workspace } from "./workspace.ts";

type StepOf<Kind extends SchemaStep["kind"]> = Extract<SchemaStep, { kind: Kind }>;

/** What has been done to one entity. */
interface Changes {
  edits: Edit[];
  /** The names in stored rows of the columns that are gone. */
  droppedFields: string[];
  /** Whether it has a new rule that its rows may break. */
  needsCheck: boolean;
}

export class SchemaPlan {
  /** For each entity whose rows must be gone through before the change can be published. */
  readonly passes: Pass[] = [];
  /** Whether it adds to the catalog. */
  grows = false;
  readonly #space: Workspace;
  readonly #policies: PolicyChanges;
  readonly #changed = new Map<EntityDraft, Changes>();
  readonly #cleared: string[] = [];
  /** Those that only a reference has named so far. */
  readonly #undeclared = new Set<EntityDraft>();
  #indexCount: number;

  private constructor(space: Workspace) {
    this.#space = space;
    this.#policies = new PolicyChanges(space);
    this.#indexCount = schemaFactsOf(space.base).indexCount;
  }

  /** The same steps on the same catalog and `space.seq` give the same plan. Throws a `Rejection`. */
  static *of(space: Workspace, steps: SchemaStep[]): Task<SchemaPlan> {
    const plan = new SchemaPlan(space);
    for (const step of steps) {
      yield* plan.#step(step);
      yield;
    }
    for (const { name } of plan.#undeclared) {
      const message = `a column refers to the entity ${quote(name)}, which does not exist`;
      throw new Rejection("ReferenceViolation", message, { references: name });
    }
    yield* plan.#policies.check();
    for (const entity of plan.#changed.keys()) yield plan.#settleIndexes(entity);
    for (const [entity, changes] of plan.#changed) yield plan.#planPass(entity, changes);
    return plan;
  }

  /** What publishes the change at `position`. `widest` has values that the passes wrote, by entity and column. */
  *publish(
    position: number,
    version: number | undefined,
    widest: [string, string, Json][],
  ): Task<Required<Omit<Effect, "adopts">>> {
    const { tx, catalog, base } = this.#space;
    const drops: Effect["drops"] & {} = [];
    for (const [name, column, value] of widest) {
      const entity = catalog.findOrEmpty(name);
      entity.put(widened(entity.column(column) as StoredColumn, value));
    }
    for (const [fold, draft] of catalog.found) {
      const changes = draft && this.#changed.get(draft);
      if (!draft) tx.delete(entities, fold);
      if (!draft || !changes) continue;
      const { entity, stored } = draft;
      const isReshaped = stored ? changes.edits.length > 0 || stored.name !== entity.name : "table" in entity;
      tx.set(entities, fold, isReshaped ? { ...entity, reshapedAt: position } : entity);
      for (const field of changes.droppedFields) drops.push([tableNameOf(entity), field]);
      yield;
    }
    const before = schemaFactsOf(base);
    const { hasStoredNames } = catalog;
    const facts = { version: version ?? before.version, indexCount: this.#indexCount, hasStoredNames };
    if (JSON.stringify(facts) !== JSON.stringify(before)) tx.set(schemaFacts, "board", facts);
    return { clears: this.#cleared, drops, writes: yield* tx.netWrites() };
  }

  *#step(step: SchemaStep): Task {
    const { catalog, tx } = this.#space;
    if (step.kind === "setSequence") return tx.set(sequences, step.name, step.last);
    const entity = step.kind === "declare" ? catalog.findOrCreate(step.entity) : catalog.find(step.entity);
    if (!entity) {
      if (step.kind.startsWith("drop")) return;
      throw new Rejection("UnknownColumn", `there is no entity ${quote(step.entity)}`, {
        entity: step.entity,
      });
    }
    switch (step.kind) {
      case "declare":
        this.grows ||= !entity.stored;
        this.#undeclared.delete(entity);
        this.#edit(entity, step.strict === undefined ? {} : { strict: step.strict || undefined });
        for (const [name, given] of Object.entries(step.columns)) yield this.#declare(entity, name, given);
        return;
      case "policy": {
        const { kind: _, entity: name, ...policy } = step;
        if (yield* this.#policies.set(name, policy)) this.grows = true;
        return;
      }
      case "dropColumn":
        yield* this.#policies.reshape(entity.name);
        return this.#dropColumn(entity, step);
      case "renameColumn":
        this.#renameColumn(entity, step);
        return yield* this.#policies.renameColumn(entity.name, step.column, step.to);
      case "retypeColumn":
        yield* this.#policies.reshape(entity.name);
        return this.#retype(entity, step);
      case "createIndex":
        return this.#createIndex(entity, step);
      case "dropIndex":
        return this.#keepIndexes(entity, ({ name, implicit }) => name !== step.name || !!implicit);
      case "dropEntity":
        yield* this.#policies.dropEntity(entity.name);
        return yield* this.#dropEntity(entity);
      case "renameEntity":
        yield* this.#policies.renameEntity(entity.name, step.to);
        return yield* this.#renameEntity(entity, step.to);
    }
  }

  /** Every entity that changes goes through here. */
  #edit(entity: EntityDraft, shape: Partial<Entity> = {}): Changes {
    entity.shape = { ...entity.shape, ...shape };
    let changes = this.#changed.get(entity);
    if (!changes) {
      changes = { edits: [], droppedFields: [], needsCheck: false };
      this.#changed.set(entity, changes);
      this.#space.charge(JSON.stringify(entity.stored ?? "").length);
    }
    return changes;
  }

  #declare(entity: EntityDraft, name: string, given: Declaration): void {
    const { type, ...rules } = typeof given === "string" ? { type: given } : given;
    const fault = (problem: string, details = {}): Rejection =>
      new Rejection("TypeMismatch", `${describeColumn(entity.name, name)} ${problem}`, {
        entity: entity.name,
        column: name,
        ...details,
      });
    const known = entity.column(name);
    const held = name === "id" ? { name, type: "text" as const } : (known ?? entity.add({ name, type }));
    this.grows ||= !known && name !== "id";
    if (held.type !== type) {
      const problem = `already holds ${held.type}; retype it, or drop it before declaring it as ${type}`;
      throw fault(problem, { expected: held.type, actual: type });
    }
    if (typeof given === "string") return;
    const { required, references, default: text } = rules as Exclude<Declaration, string>;
    const value: Json = JSON.parse(textOf(text ?? null));
    if (name === "id" && (references || value !== null)) throw fault("can have no default and no reference");
    if (name === "id") return;
    if (value !== null && !fits(value, type))
      throw fault(`holds ${describeType(type)}, which its default is not`);
    if (references && type !== "text") throw fault("must hold text to refer to ids");
    if (references?.onDelete === "setNull" && required)
      throw fault("is required, so a delete cannot set it to null");

    const { required: wasRequired, references: was, default: _, ...bare } = held as StoredColumn;
    const column: StoredColumn = value === null ? bare : { ...widened(bare, value), default: value };
    entity.put({ ...column, ...(required && { required }), ...(references && { references }) });
    const changes = this.#edit(entity);
    if (value !== null && (!known || (required && !wasRequired))) {
      changes.edits.push({ kind: "fill", column: name, value });
      this.#rebuildIndexes(entity, name, type);
    }
    changes.needsCheck ||=
      (!!required && !wasRequired) || (!!references && references.entity !== was?.entity);
    if (references) this.#link(entity, references.entity);
    if (was) this.#unlink(entity, was.entity);
  }

  #column(entity: EntityDraft, name: string): StoredColumn {
    const column = entity.column(name);
    if (column) return column;
    throw entity.unknown(name);
  }

  #dropColumn(entity: EntityDraft, { column: name }: StepOf<"dropColumn">): void {
    const column = entity.column(name);
    if (!column) return;
    const changes = this.#edit(entity);
    entity.drop(column);
    changes.edits.push({ kind: "drop", column: name });
    changes.droppedFields.push(column.storedAs ?? name);
    this.#keepIndexes(entity, ({ columns }) => !columns.includes(name));
    if (column.references) this.#unlink(entity, column.references.entity);
  }

  #renameColumn(entity: EntityDraft, { column, to }: StepOf<"renameColumn">): void {
    entity.rename(this.#column(entity, column), to);
    const indexes = entity.shape.indexes?.map((index) => ({
      ...index,
      columns: index.columns.map((name) => (name === column ? to : name)),
    }));
    this.#edit(entity, { indexes }).edits.push({ kind: "rename", column, to });
    this.#space.catalog.hasStoredNames = true;
  }

  #retype(entity: EntityDraft, { column: name, to }: StepOf<"retypeColumn">): void {
    const { fractional: _, scale: __, default: old, ...column } = this.#column(entity, name);
    if (column.type === to) return;
    const value = old === undefined ? null : converted(old, to);
    // The index of a reference that an earlier step removed is still listed.
    const isIndexed = entity.shape.indexes?.some((index) => !index.implicit && index.columns.includes(name));
    const obstacle =
      (column.references && "it refers to ids") ||
      (to === "json" && isIndexed && "it is in an index") ||
      (value === undefined && "its default has no such value");
    if (obstacle) {
      const message = `${describeColumn(entity.name, name)} cannot become ${to}, since ${obstacle}`;
      throw new Rejection("TypeMismatch", message, { entity: entity.name, column: name });
    }
    const retyped = { ...column, type: to };
    entity.put(value === null ? retyped : { ...widened(retyped, value as Json), default: value });
    this.#edit(entity).edits.push({ kind: "retype", column: name, to });
    this.#rebuildIndexes(entity, name, to);
  }

  #createIndex(entity: EntityDraft, { name, columns, unique }: StepOf<"createIndex">): void {
    const { indexes = [] } = entity.shape;
    const known = indexes.find((index) => index.name === name && !index.implicit);
    if (known && JSON.stringify([known.columns, !!known.unique]) === JSON.stringify([columns, !!unique]))
      return;
    const details = { entity: entity.name, index: name };
    if (known) {
      const message = `${quote(entity.name)} has another index ${quote(name)}; drop it first`;
      throw new Rejection("NameConflict", message, details);
    }
    const types = columns.map((column) => entity.typeOf(column) ?? this.#column(entity, column).type);
    if (types.includes("json"))
      throw new Rejection(
        "TypeMismatch",
        `index ${quote(name)} has a json column, which has no order`,
        details,
      );
    const index = { name, columns, ...(unique && { unique }), types, table: this.#newIndexTable() };
    this.#edit(entity, { indexes: [...indexes, index] });
    this.#checkIndexCount(entity, indexes.filter(({ implicit }) => !implicit).length + 1);
  }

  #newIndexTable(): string {
    this.grows = true;
    return indexPrefix + this.#space.catalog.newName();
  }

  #keepIndexes(entity: EntityDraft, isKept: (index: StoredIndex) => boolean): void {
    this.#edit(entity, { indexes: entity.shape.indexes?.filter(isKept) });
  }

  #rebuildIndexes(entity: EntityDraft, column: string, type: ColumnType): void {
    const indexes = entity.shape.indexes?.map((index) => {
      if (!index.columns.includes(column)) return index;
      const types = index.types.map((old, at) => (index.columns[at] === column ? type : old));
      return { ...index, types, table: this.#newIndexTable() };
    });
    this.#edit(entity, { indexes });
  }

  *#dropEntity(entity: EntityDraft): Task {
    const { name, shape, stored } = entity;
    const child = shape.referrers?.find((referrer) => referrer !== name);
    if (child !== undefined) {
      const message = `entity ${quote(name)} cannot be dropped while ${quote(child)} refers to it`;
      throw new Rejection("ReferenceViolation", message, { entity: child, references: name });
    }
    for (const column of entity.columns)
      if (column.references) yield this.#unlink(entity, column.references.entity, true);
    this.#space.catalog.drop(entity);
    this.#changed.delete(entity);
    this.#undeclared.delete(entity);
    if (!stored) return;
    this.#cleared.push(tableNameOf(stored), ...(stored.indexes ?? []).map(({ table }) => table));
    this.#indexCount -= stored.indexes?.length ?? 0;
  }

  *#renameEntity(entity: EntityDraft, to: string): Task {
    const { catalog } = this.#space;
    const from = entity.name;
    const children = (entity.shape.referrers ?? []).map((name) => catalog.findOrEmpty(name));
    const parents = entity.columns.flatMap(({ references }) =>
      references ? catalog.findOrEmpty(references.entity) : [],
    );
    this.#edit(entity);
    catalog.rename(entity, to);
    catalog.hasStoredNames = true;
    for (const parent of new Set(parents))
      this.#edit(parent, { referrers: parent.shape.referrers?.map((name) => (name === from ? to : name)) });
    for (const child of children) {
      this.#edit(child);
      const { columns } = child;
      for (const column of columns)
        if (column.references?.entity === from)
          child.put({ ...column, references: { ...column.references, entity: to } });
      yield this.#space.charge(columns.length);
    }
  }

  /** The parent may be declared by a later step. */
  #link(child: EntityDraft, name: string): void {
    const { catalog } = this.#space;
    if (!catalog.find(name)) this.#undeclared.add(catalog.findOrCreate(name));
    const parent = catalog.findOrEmpty(name);
    this.#edit(parent, { referrers: [...new Set(parent.shape.referrers).add(child.name)] });
  }

  #unlink(child: EntityDraft, name: string, isGone = false): void {
    if (!isGone && child.columns.some(({ references }) => references?.entity === name)) return;
    const parent = this.#space.catalog.findOrEmpty(name);
    const referrers = parent.shape.referrers?.filter((referrer) => referrer !== child.name);
    this.#edit(parent, { referrers: referrers?.length ? referrers : undefined });
  }

  /** Gives each reference an index, by which a delete finds the rows that refer to its own. */
  #settleIndexes(entity: EntityDraft): void {
    const { indexes: all = [] } = entity.shape;
    const indexes = all.filter(({ implicit }) => !implicit);
    const { columns: every } = entity;
    for (const { name, references } of every) {
      if (!references || indexLeadingWith(indexes, name)) continue;
      const table = indexLeadingWith(all, name)?.table ?? this.#newIndexTable();
      indexes.push({ name: `${name} (reference)`, columns: [name], implicit: true, types: ["text"], table });
      this.#checkIndexCount(entity, indexes.length);
    }
    const before = entity.stored?.indexes ?? [];
    for (const { table } of before)
      if (!indexes.some((index) => index.table === table)) this.#cleared.push(table);
    this.#indexCount += indexes.length - before.length;
    this.#edit(entity, { indexes: indexes.length > 0 ? indexes : undefined });
    this.#space.charge(columnBytes * Math.max(every.length - (entity.stored?.columns.length ?? 0), 0));
    const max = ruleLimits.indexesMax;
    if (this.#indexCount <= max || indexes.length <= before.length) return;
    throw new Rejection("LimitExceeded", `the board would pass the limit of ${max} indexes`, {
      limit: "indexesMax",
      max,
    });
  }

  #checkIndexCount({ name: entity }: EntityDraft, count: number): void {
    const max = ruleLimits.indexesPerEntityMax;
    if (count <= max) return;
    const message = `${quote(entity)} would pass the limit of ${max} indexes, of which each reference needs one`;
    throw new Rejection("LimitExceeded", message, { entity, limit: "indexesPerEntityMax", max });
  }

  #planPass(entity: EntityDraft, changes: Changes): void {
    const { catalog } = this.#space;
    const { stored, shape, columns } = entity;
    if (!stored) return;
    const { edits, needsCheck } = changes;
    const indexes = (shape.indexes ?? []).filter(
      ({ table }) => !stored.indexes?.some((old) => old.table === table),
    );
    const rewrites = edits.some(({ kind }) => kind === "fill" || kind === "retype");
    if (!rewrites && !needsCheck && indexes.length === 0) return;

    const checked = needsCheck ? columns : [];
    const links = checked.flatMap((column) => {
      const parent = column.references && catalog.findOrEmpty(column.references.entity);
      // Until the change is published, the parent's rows are where they were.
      const parentTable = parent?.stored ? tableNameOf(parent.stored) : noRows.name;
      return parent ? { ...linkOf(shape, column, parent.shape), parentTable } : [];
    });
    const required = checked.filter((column) => column.required).map(({ name }) => name);
    const pass: Pass = { from: stored.name, to: entity.name, edits, indexes, required, links };
    this.passes.push(pass);
    if (!rewrites) return;
    const widening = columns.filter(({ type }) => type === "number" || type === "decimal");
    pass.copy = {
      table: rowsPrefix + catalog.newName(),
      columns: widening.map(({ name, type }) => ({ name, type })),
    };
    const origin = {
      table: originOf(stored),
      columns: columnOriginsOf({ ...shape, columns }).filter(([name, first]) => name !== first),
    };
    this.#edit(entity, { table: pass.copy.table, origin }).droppedFields.length = 0;
    for (const { storedAs, ...column } of columns) if (storedAs !== undefined) entity.put(column);
    this.#cleared.push(tableNameOf(stored));
    catalog.hasStoredNames = this.grows = true;
  }
}
