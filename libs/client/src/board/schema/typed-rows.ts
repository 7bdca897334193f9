// The types that a schema gives to rows, to the steps of a batch, and to the feed.
import type { Change } from "#protocol/board/changes";
import type { Json } from "#protocol/json";
import type {
  Completing,
  FindInput,
  Increments,
  InsertRules,
  Patch,
  RowEdit,
  Stored,
  Where,
} from "../row-types.ts";
import type { BatchStep } from "../steps.ts";
import type { Schema } from "./define.ts";

export type EntityName<S extends Schema> = keyof S["entities"] & string;

interface Values {
  text: string;
  number: number;
  integer: number;
  float: number;
  decimal: string;
  boolean: boolean;
  json: Json;
  timestamp: string;
  date: string;
}

type TypeOf<Column> = Column extends { type: infer Type } ? Type : Column;
type Read<Column> = Values[TypeOf<Column> & keyof Values];
/** An interface is no `Json`, however plain its fields. */
type Written<Column> = TypeOf<Column> extends "json" ? Json | object : Read<Column>;
type NamesOf<Columns, Rule> = {
  [Name in keyof Columns]: Columns[Name] extends Rule ? Name : never;
}[keyof Columns];
type Flat<Fields> = { -readonly [Name in keyof Fields]: Fields[Name] } & {};
type Undeclared<Entity> = Entity extends { strict: false } ? { [column: string]: unknown } : unknown;

type ReadRow<Columns, Always extends keyof Columns = NamesOf<Columns, { required: true }>> = {
  id: string;
} & {
  [Name in Always]: Read<Columns[Name]>;
} & { [Name in Exclude<keyof Columns, Always | "id">]?: Read<Columns[Name]> };

type WrittenRow<
  Columns,
  Always extends keyof Columns = NamesOf<Columns, { required: true }>,
  Needed extends keyof Columns = Exclude<Always, NamesOf<Columns, { default: unknown }>>,
> = { id: string; _seq?: number } & { [Name in Needed]: Written<Columns[Name]> } & {
  [Name in Exclude<keyof Columns, Needed | "id">]?:
    | Written<Columns[Name]>
    | (Name extends Always ? never : null);
};

/** A row as reads give it. A column with no value is absent. */
export type RowOf<S extends Schema, Name extends EntityName<S>> = Flat<
  ReadRow<S["entities"][Name]["columns"]> & Undeclared<S["entities"][Name]>
> & { id: string };

/** A row as `insert` takes it. A required column with a default may be left out. */
export type NewRowOf<S extends Schema, Name extends EntityName<S>> = Flat<
  WrittenRow<S["entities"][Name]["columns"]>
> &
  (S["entities"][Name] extends { strict: false } ? object | { [column: string]: unknown } : unknown);

/** An id and the columns to set. Null clears one that is not required. */
export type PatchOf<S extends Schema, Name extends EntityName<S>> = Partial<NewRowOf<S, Name>> & {
  id: string;
};

export type SubqueryOf<S extends Schema> = {
  [Name in EntityName<S>]: { entity: Name; where?: WhereOf<S, Name> };
}[EntityName<S>];

export type WhereOf<S extends Schema, Name extends EntityName<S>> = Where<RowOf<S, Name>, SubqueryOf<S>>;

export type EditOf<S extends Schema, Name extends EntityName<S>> = Pick<
  RowEdit<RowOf<S, Name>>,
  "increment"
> & {
  set?: Partial<NewRowOf<S, Name>> & { id?: never };
};

type Expect = { expect?: Record<string, number> };
type Check = Omit<Extract<BatchStep, { kind: "check" }>, "kind" | "entity" | "where" | "page">;

/** The fields of each kind of step, besides `kind` and `entity`. */
interface StepFields<S extends Schema, Name extends EntityName<S>> {
  insert: InsertRules<RowOf<S, Name>> &
    ({ rows: readonly NewRowOf<S, Name>[] } | ({ rows: readonly PatchOf<S, Name>[] } & Completing));
  update: { rows?: readonly PatchOf<S, Name>[] } & Increments<RowOf<S, Name>> & Expect;
  delete: { ids: readonly string[] } & Expect;
  updateWhere: { where: WhereOf<S, Name> } & EditOf<S, Name>;
  deleteWhere: { where: WhereOf<S, Name> };
  check: Check & {
    where?: WhereOf<S, Name>;
    page?: Pick<FindInput<RowOf<S, Name>>, "orderBy"> & { after?: string; through?: string };
  };
}

export type StepKind = keyof StepFields<Schema, string>;

export type FieldsOf<S extends Schema, Kind extends StepKind> = {
  [Name in EntityName<S>]: { entity: Name } & StepFields<S, Name>[Kind];
}[EntityName<S>];

export type StepOf<S extends Schema> = { [Kind in StepKind]: { kind: Kind } & FieldsOf<S, Kind> }[StepKind];

type Changed<S extends Schema> = {
  [Name in EntityName<S>]: {
    entity: Name;
    rows: Stored<RowOf<S, Name>>[];
    before: Stored<Patch<RowOf<S, Name>>>[];
  };
}[EntityName<S>];

type Deleted<S extends Schema> = {
  [Name in EntityName<S>]: { entity: Name; ids: string[]; before: Stored<RowOf<S, Name>>[] };
}[EntityName<S>];

type Stamp = { at: string; meta?: Json };
type ChangeStep<S extends Schema> =
  ({ kind: "insert" | "update" } & Changed<S>) | ({ kind: "delete" } & Deleted<S>);

/** Test `entity` to get the type of its rows. */
export type ChangeOf<S extends Schema> =
  | Extract<Change, { kind: "schema" }>
  | (Pick<Change, "seq" | "actor"> &
      (
        | { kind: "insert" | "update"; payload: Changed<S> & Stamp }
        | { kind: "delete"; payload: Deleted<S> & Stamp }
        | { kind: "batch"; payload: { steps: ChangeStep<S>[] } & Stamp }
      ));
