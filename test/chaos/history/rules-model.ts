// A board with a schema, as plainly as it can be said: no index and no job, and every rule judged by a full scan.
import type { Column, Returned, Row, RowStep, RulesAction, SchemaStep, Where } from "./format.ts";

interface Entity {
  columns: Record<string, Column>;
  /** The columns of each unique index. */
  unique: Record<string, string[]>;
  rows: Record<string, Row>;
  /** The last time that all its rows became others. */
  reshapedAt: number;
}

export interface Model {
  position: number;
  isDropped: boolean;
  entities: Record<string, Entity>;
  sequences: Record<string, number>;
}

export const emptyModel: Model = { position: 0, isDropped: false, entities: {}, sequences: {} };

export function matching({ entities }: Model, entity: string, where: Where): Row[] {
  const holds = (row: Row) =>
    Object.entries(where).every(([column, wanted]) => {
      const value = row[column] ?? null;
      return wanted === null || typeof wanted !== "object"
        ? value === wanted
        : value !== null && value >= wanted.gte;
    });
  return Object.values(entities[entity]?.rows ?? {})
    .filter(holds)
    .sort((a, b) => (a.id < b.id ? -1 : 1));
}

/** Whether the same rows match, none of them written in between. */
export function isSameRange(a: Model, b: Model, entity: string, where: Where): boolean {
  const versions = (model: Model) =>
    `${model.entities[entity]?.reshapedAt} ${matching(model, entity, where).map(({ id, _seq }) => `${id}@${_seq}`)}`;
  return versions(a) === versions(b);
}

const typeOf = (value: unknown) => ({ string: "text", number: "integer" })[typeof value] ?? "boolean";

/** What an action comes to. It goes on past a fault, so `errors` has every tag that it could be rejected with. */
export class Attempt {
  readonly model: Model;
  readonly errors = new Set<string>();
  readonly values: Returned = {};

  /** `modelAt` gives the board as it was at a watermark. */
  constructor(
    before: Model,
    action: RulesAction,
    position: number,
    private readonly modelAt: (position: number) => Model,
  ) {
    const entities = Object.entries(before.entities).map(([name, entity]) => [
      name,
      { ...entity, rows: { ...entity.rows } },
    ]);
    this.model = {
      ...before,
      position,
      entities: Object.fromEntries(entities),
      sequences: { ...before.sequences },
    };
    const isCreated = entities.length > 0;
    if (action.kind === "drop") this.model = { ...emptyModel, position, isDropped: true };
    else if (action.kind === "reopen") this.model.isDropped = false;
    else if (before.isDropped) this.errors.add("BoardDeleted");
    else if (action.kind === "create" && isCreated) this.errors.add("CheckFailed");
    else if (action.kind === "batch" && !isCreated) this.errors.add("SchemaBehind");
    else if (action.kind === "change" && !isCreated) this.errors.add("UnknownColumn");
    else if ("steps" in action) this.#perform(action);
  }

  #perform(action: RulesAction & { steps: unknown }) {
    for (const step of action.steps) {
      if (action.kind !== "batch") this.#changeSchema(step as SchemaStep);
      else {
        this.#changeRows(step as RowStep);
        this.#checkUnique();
      }
    }
    this.#checkUnique();
    for (const { rows, column, entity } of this.#references()) {
      const isOrphan = (row: Row) =>
        row[column] !== undefined && !this.model.entities[entity].rows[`${row[column]}`];
      if (Object.values(rows).some(isOrphan)) this.errors.add("ReferenceViolation");
    }
  }

  #changeRows(step: RowStep) {
    const { model } = this;
    const { entity } = step;
    const { rows } = model.entities[entity];
    switch (step.kind) {
      case "insert":
        for (const given of step.rows) {
          const { id } = given;
          if (rows[id] && !step.onConflict) this.errors.add("DuplicateId");
          const row = { ...rows[id], ...given };
          for (const [column, sequence] of Object.entries(step.next?.[id] ?? {})) {
            if (row[column] === undefined)
              row[column] = model.sequences[sequence] = (model.sequences[sequence] ?? 0) + 1;
            this.values[id] = { ...this.values[id], [column]: row[column] as number };
          }
          this.#write(entity, row, step.increment?.[id]);
        }
        return;
      case "update":
        for (const given of step.rows) {
          if (rows[given.id]) this.#write(entity, { ...rows[given.id], ...given });
          else this.errors.add("RowNotFound");
        }
        return;
      case "updateWhere":
        for (const row of matching(model, entity, step.where))
          this.#write(entity, { ...row, ...step.set }, step.increment);
        return;
      case "delete":
        for (const id of step.ids) this.#delete(entity, id);
        return;
      case "deleteWhere":
        for (const { id } of matching(model, entity, step.where)) this.#delete(entity, id);
        return;
      case "check": {
        const { where, count: { eq, lte = eq } = {}, unchangedSince: since } = step;
        const found = matching(model, entity, where).length;
        const isStale = since !== undefined && !isSameRange(this.modelAt(since), model, entity, where);
        if (isStale || found > (lte ?? found) || found < (eq ?? found)) this.errors.add("CheckFailed");
      }
    }
  }

  #write(entity: string, row: Row, amounts: Record<string, number> = {}) {
    const { rows, columns } = this.model.entities[entity];
    for (const [column, amount] of Object.entries(amounts)) {
      row[column] = Number(row[column] ?? 0) + amount;
      this.values[row.id] = { ...this.values[row.id], [column]: row[column] };
    }
    for (const [column, { type }] of Object.entries(columns)) {
      if ((row[column] ?? null) === null) delete row[column];
      else if (typeOf(row[column]) !== type) this.errors.add("TypeMismatch");
    }
    rows[row.id] = { ...row, _seq: this.model.position };
  }

  #delete(from: string, id: string) {
    const { rows } = this.model.entities[from];
    if (!rows[id]) return;
    delete rows[id];
    for (const { child, column, entity, onDelete } of this.#references()) {
      for (const row of entity === from ? matching(this.model, child, { [column]: id }) : []) {
        if (onDelete === "cascade") this.#delete(child, row.id);
        if (onDelete === "setNull") this.#write(child, { ...row, [column]: null });
      }
    }
  }

  #changeSchema(step: SchemaStep) {
    const { entities, position } = this.model;
    entities[step.entity] ??= { columns: {}, unique: {}, rows: {}, reshapedAt: position };
    const entity = entities[step.entity];
    if (step.kind === "declare") entity.columns = { ...entity.columns, ...step.columns };
    else if (step.kind === "createIndex") {
      if (step.unique) entity.unique = { ...entity.unique, [step.name]: step.columns };
    } else if (step.kind === "dropIndex") {
      const { [step.name]: _, ...unique } = entity.unique;
      entity.unique = unique;
    } else if (entity.columns[step.column].type !== step.to) {
      const { column, to } = step;
      entity.columns = { ...entity.columns, [column]: { type: to } };
      entity.reshapedAt = position;
      for (const row of Object.values(entity.rows).filter((each) => column in each)) {
        const value = to === "text" ? String(row[column]) : Number(row[column]);
        if (Number.isNaN(value)) this.errors.add("TypeMismatch");
        entity.rows[row.id] = { ...row, [column]: value };
      }
    }
  }

  #checkUnique() {
    for (const { unique, rows } of Object.values(this.model.entities)) {
      for (const columns of Object.values(unique)) {
        const keys = Object.values(rows)
          .filter((row) => columns.every((column) => column in row))
          .map((row) => JSON.stringify(columns.map((column) => row[column])));
        if (new Set(keys).size < keys.length) this.errors.add("UniqueViolation");
      }
    }
  }

  #references() {
    return Object.entries(this.model.entities).flatMap(([child, { columns, rows }]) =>
      Object.entries(columns).flatMap(([column, { references }]) =>
        references ? { child, rows, column, ...references } : [],
      ),
    );
  }
}
