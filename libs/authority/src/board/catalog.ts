import { describeColumn, quote, Rejection } from "#protocol/board/rejection";
import { type ColumnType, foldName } from "#protocol/board/rows";
import { describeType, fits, typeOf, widened } from "#protocol/board/values";
import type { Json } from "#protocol/json";
import type { State } from "#state/state";
import {
  type Entity,
  entities,
  noRows,
  type RowTable,
  rowsIn,
  rowsPrefix,
  type StoredColumn,
  schemaFactsOf,
} from "./tables.ts";

export interface CatalogLimits {
  columnsMax: number;
  entitiesMax: number;
}

const builtIn = new Map<string, ColumnType>([
  ["id", "text"],
  ["_seq", "integer"],
]);
/** What a column takes in the maps by which it is found. */
const indexedColumnBytes = 128;

/** What each write needs of an entity, worked out once. */
interface Lookups {
  columns: Map<string, StoredColumn>;
  /** Those that are required, or have a default or a reference. */
  ruled: StoredColumn[];
}

const lookups = new WeakMap<Entity, Lookups>();

function lookupsOf(entity: Entity): Lookups {
  let found = lookups.get(entity);
  if (!found) {
    found = {
      columns: new Map(entity.columns.map((column) => [column.name, column])),
      ruled: entity.columns.filter((column) => column.required || column.references || "default" in column),
    };
    lookups.set(entity, found);
  }
  return found;
}

/** One entity as the mutation that is being decided would leave it. Its methods throw a `Rejection`. */
export class EntityDraft {
  /** All but its columns. */
  shape: Omit<Entity, "columns">;
  /** As the mutation found it, if it was there. */
  readonly stored: Entity | undefined;
  /** As they were stored. No row changes them. */
  readonly ruledColumns: StoredColumn[];
  /** The columns that are new or changed; undefined while the stored entity needs no change at all. */
  changed: Map<string, StoredColumn> | undefined;
  readonly #catalog: Catalog;
  #columns: Map<string, StoredColumn>;
  /** Names by their fold, and the names in stored rows. Once these are built, `#columns` is a private copy. */
  #taken: { folds: Map<string, string>; inRows: Set<string> } | undefined;
  #rows: RowTable | undefined;

  constructor(catalog: Catalog, entity: Entity, isStored: boolean) {
    const { columns, ruled } = lookupsOf(entity);
    this.#catalog = catalog;
    this.shape = entity;
    this.stored = isStored ? entity : undefined;
    this.ruledColumns = ruled;
    this.#columns = columns;
    this.#rows = rowsIn(entity);
    if (!isStored) this.changed = new Map();
  }

  get name(): string {
    return this.shape.name;
  }

  get columns(): StoredColumn[] {
    return [...this.#columns.values()];
  }

  get entity(): Entity {
    return { ...this.shape, columns: this.columns };
  }

  /** For row steps, which change no name. */
  get rows(): RowTable {
    this.#rows ??= rowsIn(this.entity);
    return this.#rows;
  }

  column(name: string): StoredColumn | undefined {
    return this.#columns.get(name);
  }

  /** `id` and `_seq` have one too. Undefined for a column that nothing has written, unless the entity is strict. */
  typeOf(name: string): ColumnType | undefined {
    const type = this.#columns.get(name)?.type ?? builtIn.get(name);
    if (type === undefined && this.shape.strict) throw this.unknown(name);
    return type;
  }

  unknown(column: string): Rejection {
    const message = `${quote(this.name)} has no column ${quote(column)}`;
    return new Rejection("UnknownColumn", message, { entity: this.name, column });
  }

  /** `value` is not null. */
  admitValue(id: string, name: string, value: Json): void {
    let column = this.#columns.get(name);
    if (!column && this.shape.strict) throw this.unknown(name);
    column ??= this.add({ name, type: typeOf(value) });
    if (!fits(value, column.type)) {
      throw new Rejection(
        "TypeMismatch",
        `${describeColumn(this.name, name)} holds ${describeType(column.type)}, but row ${quote(id)} gives it ${typeOf(value)}`,
        { entity: this.name, id, column: name, expected: column.type, actual: typeOf(value) },
      );
    }
    const wider = widened(column, value);
    if (wider !== column) this.put(wider);
  }

  add(column: StoredColumn): StoredColumn {
    const { name } = column;
    const { columnsMax } = this.#catalog.limits;
    const { inRows } = this.#own();
    this.#takeName(name);
    if (this.#columns.size >= columnsMax) {
      throw new Rejection(
        "LimitExceeded",
        `column ${quote(name)} would take ${quote(this.name)} past the limit of ${columnsMax} columns`,
        { entity: this.name, column: name, limit: "columnsMax", max: columnsMax },
      );
    }
    // A renamed column has kept its first name in stored rows.
    const added = inRows.has(name) ? { ...column, storedAs: this.#catalog.newName() } : column;
    if (added !== column) this.#rows = undefined;
    inRows.add(added.storedAs ?? name);
    return this.put(added);
  }

  /** In place of the column of that name. */
  put(column: StoredColumn): StoredColumn {
    this.#own();
    this.#columns.set(column.name, column);
    this.changed ??= new Map();
    this.changed.set(column.name, column);
    return column;
  }

  rename(column: StoredColumn, to: string): void {
    const { name, storedAs = name } = column;
    this.#own().folds.delete(foldName(name));
    this.#takeName(to);
    const renamed = { ...column, name: to, storedAs: storedAs === to ? undefined : storedAs };
    this.#columns = new Map(
      this.columns.map((each) => (each === column ? [to, renamed] : [each.name, each])),
    );
  }

  drop({ name, storedAs = name }: StoredColumn): void {
    const { folds, inRows } = this.#own();
    folds.delete(foldName(name));
    inRows.delete(storedAs);
    this.#columns.delete(name);
  }

  #takeName(name: string): void {
    const { folds } = this.#own();
    const fold = foldName(name);
    const holder = builtIn.has(fold) ? fold : folds.get(fold);
    if (holder === undefined) return void folds.set(fold, name);
    const why =
      holder === name ? "already exists" : `cannot stand beside ${quote(holder)}, since SQL ignores case`;
    throw new Rejection("NameConflict", `${describeColumn(this.name, name)} ${why}`, {
      entity: this.name,
      column: name,
      existing: holder,
    });
  }

  #own(): { folds: Map<string, string>; inRows: Set<string> } {
    if (!this.#taken) {
      const { columns } = this;
      this.#columns = new Map(this.#columns);
      this.#taken = {
        folds: new Map(columns.map(({ name }) => [foldName(name), name])),
        inRows: new Set(columns.map(({ name, storedAs = name }) => storedAs)),
      };
    }
    return this.#taken;
  }
}

/** A board's entities as the mutation that is being decided would leave them. Its methods throw a `Rejection`. */
export class Catalog {
  readonly limits: CatalogLimits;
  /** By folded name, each entity that has been asked for; null where there is none. */
  readonly found = new Map<string, EntityDraft | null>();
  /** While it is false, a new entity's table can be named after it. */
  hasStoredNames: boolean;
  readonly #state: State;
  readonly #seq: number;
  readonly #hold: (bytes: number) => void;
  #count: number;
  #namesMade = 0;

  /** `seq` is a position that no other mutation has, from which names are made. */
  constructor(state: State, seq: number, limits: CatalogLimits, hold: (bytes: number) => void) {
    this.#hold = hold;
    this.#state = state;
    this.#seq = seq;
    this.limits = limits;
    this.#count = state.size(entities);
    this.hasStoredNames = schemaFactsOf(state).hasStoredNames;
  }

  /** For a table or a stored field. No caller can give it, since it has a control character. */
  newName(): string {
    return `\t${this.#seq.toString(36)}.${this.#namesMade++}`;
  }

  /** Refuses a name that differs only in case from an entity's, lest a typo pass for an empty entity. */
  find(name: string): EntityDraft | undefined {
    const found = this.#byFold(name);
    if (!found || found.name === name) return found;
    const message = `entity ${quote(name)} differs only in case from ${quote(found.name)}`;
    throw new Rejection("NameConflict", message, { entity: name, existing: found.name });
  }

  /** An entity that does not exist reads as one that has no rows. Nothing may be written to it. */
  findOrEmpty(name: string): EntityDraft {
    return this.find(name) ?? this.empty(name);
  }

  empty(name: string): EntityDraft {
    return new EntityDraft(this, { name, columns: [], table: noRows.name }, false);
  }

  findOrCreate(name: string): EntityDraft {
    const found = this.find(name);
    if (found) return found;
    const max = this.limits.entitiesMax;
    if (++this.#count > max) {
      const message = `entity ${quote(name)} is past the limit of ${max} entities`;
      throw new Rejection("LimitExceeded", message, { entity: name, limit: "entitiesMax", max });
    }
    const own = this.hasStoredNames && { table: rowsPrefix + this.newName(), reshapedAt: this.#seq };
    const created = new EntityDraft(this, { name, columns: [], ...own }, false);
    this.found.set(foldName(name), created);
    return created;
  }

  drop({ name }: EntityDraft): void {
    this.found.set(foldName(name), null);
    this.#count--;
  }

  rename(entity: EntityDraft, to: string): void {
    this.found.set(foldName(entity.name), null);
    const holder = this.#byFold(to)?.name;
    if (holder !== undefined) {
      const message = `entity ${quote(entity.name)} cannot be renamed to ${quote(to)}, since ${quote(holder)} exists`;
      throw new Rejection("NameConflict", message, { entity: to, existing: holder });
    }
    entity.shape = { ...entity.shape, name: to, table: entity.rows.name };
    this.found.set(foldName(to), entity);
  }

  /** What rows have done to the catalog: each new entity, and each column that is new or wider. */
  changedColumns(): Entity[] | undefined {
    let changes: Entity[] | undefined;
    for (const entity of this.found.values()) {
      if (!entity?.changed) continue;
      changes ??= [];
      changes.push({
        ...(entity.stored ? { name: entity.name } : entity.shape),
        columns: [...entity.changed.values()],
      });
    }
    return changes;
  }

  #byFold(name: string): EntityDraft | undefined {
    const fold = foldName(name);
    let found = this.found.get(fold);
    if (found === undefined) {
      const stored = this.#state.get(entities, fold);
      this.#hold((stored?.columns.length ?? 0) * indexedColumnBytes);
      found = stored ? new EntityDraft(this, stored, true) : null;
      this.found.set(fold, found);
    }
    return found ?? undefined;
  }
}
