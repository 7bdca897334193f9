// The board as a transaction's writes would leave it. The node still judges those writes: this only lets reads see them.
import { decimalOf } from "#protocol/board/decimal";
import { bind, evaluate, partsOf } from "#protocol/board/filter";
import type { Amounts, Step } from "#protocol/board/mutations";
import { Order } from "#protocol/board/order";
import type { Value } from "#protocol/board/procedures";
import { describeColumn, describeRow, Rejection } from "#protocol/board/rejection";
import type { Column, ColumnType, Row, StoredRow } from "#protocol/board/rows";
import { describeType, field, fits, sum, typeOf } from "#protocol/board/values";
import type { Where } from "#protocol/board/where";
import type { Json } from "#protocol/json";
import { idLists } from "../steps.ts";
import { mentions, type ReadSet, type Search } from "./read-set.ts";

type StepOf<Kind extends Step["kind"]> = Extract<Step, { kind: Kind }>;

/** Stands for a number that a sequence gives only at the commit. */
const undrawn: Json = Object.freeze({});
const defaultLimit = 1000;

class DraftEntity {
  readonly columns: Map<string, Column>;
  /** The stored form of each row that a write has named. Undefined where there is none. */
  readonly stored = new Map<string, StoredRow | undefined>();
  /** Undefined for a row that has been deleted. */
  readonly written = new Map<string, StoredRow | undefined>();

  constructor(
    readonly name: string,
    columns: Column[],
  ) {
    this.columns = new Map(columns.map((column) => [column.name, column]));
  }

  typeOf(column: string): ColumnType | undefined {
    return column === "id" ? "text" : column === "_seq" ? "integer" : this.columns.get(column)?.type;
  }

  row(id: string): StoredRow | undefined {
    return (this.written.has(id) ? this.written : this.stored).get(id);
  }

  write(row: Row, amounts: Amounts = {}): void {
    const fields = new Map(Object.entries(row));
    for (const [column, amount] of Object.entries(amounts))
      fields.set(column, this.#sum(row, column, amount));
    fields.set("_seq", 0);
    for (const [name, value] of fields) {
      const type = this.typeOf(name);
      if (value === null) fields.delete(name);
      else if (!type) this.columns.set(name, { name, type: value === undrawn ? "number" : typeOf(value) });
      else if (value !== undrawn && !fits(value, type))
        throw this.#misfit(row.id, name, `holds ${describeType(type)}, not ${typeOf(value)}`);
    }
    this.written.set(row.id, Object.fromEntries(fields) as StoredRow);
  }

  /** Throws if a written row's value in one of these columns is not known yet. */
  checkKnown(columns: string[], rows: Iterable<Row | undefined> = this.written.values()): void {
    for (const row of rows) {
      const column = row && columns.find((name) => name === "_seq" || field(row, name) === undrawn);
      if (column === undefined) continue;
      const what = `${describeColumn(this.name, column)} gets its value in ${describeRow(this.name, row?.id ?? "")}`;
      throw new TypeError(`${what} only at the commit, so the transaction cannot read it`);
    }
  }

  #sum(row: Row, column: string, given: number | string): Json {
    const isDecimal = this.typeOf(column) === "decimal";
    const amount = isDecimal && typeof given === "number" ? decimalOf(given) : given;
    const current = field(row, column) ?? (isDecimal ? "0" : 0);
    if (current === undrawn) return undrawn;
    const suits = fits(current, isDecimal ? "decimal" : "float") && typeof amount === typeof current;
    const total = suits ? sum(current as number | string, amount as number | string) : undefined;
    if (total !== undefined) return total;
    throw this.#misfit(row.id, column, `cannot be incremented by ${JSON.stringify(given)}`);
  }

  #misfit(id: string, column: string, problem: string): Rejection {
    const message = `${describeColumn(this.name, column)} ${problem}, in row ${JSON.stringify(id)}`;
    return new Rejection("TypeMismatch", message, { entity: this.name, id, column });
  }
}

/** Its methods must not run at the same time. They throw a `Rejection` where a node would. */
export class Draft {
  readonly #reads: ReadSet;
  readonly #entities: Map<string, DraftEntity>;
  #watermark: number;

  constructor(reads: ReadSet, { entities, watermark }: Value<"columns.read">) {
    this.#reads = reads;
    this.#entities = new Map(entities.map(({ name, columns }) => [name, new DraftEntity(name, columns)]));
    this.#watermark = watermark;
  }

  async apply(step: Step): Promise<void> {
    const entity = this.#entity(step.entity);
    switch (step.kind) {
      case "insert":
        return this.#insert(entity, step);
      case "update":
        for (const patch of await this.#named(entity, step.rows, step.increment)) {
          const { id } = patch;
          const old = entity.row(id);
          if (!old)
            throw new Rejection("RowNotFound", `${describeRow(entity.name, id)} does not exist`, {
              entity: entity.name,
              id,
            });
          entity.write({ ...old, ...patch }, own(step.increment, id));
        }
        return;
      case "updateWhere":
        for (const row of await this.#matches(entity, step.where))
          entity.write({ ...row, ...step.set }, step.increment);
        return;
      case "delete":
        await this.#load(entity, step.ids);
        return this.#delete(
          entity,
          step.ids.flatMap((id) => entity.row(id) ?? []),
        );
      case "deleteWhere":
        return this.#delete(entity, await this.#matches(entity, step.where));
    }
  }

  async get(name: string, ids: string[]): Promise<Value<"rows.get">> {
    const entity = this.#entity(name);
    await this.#load(entity, ids);
    const rows = [...new Set(ids)].flatMap((id) => entity.row(id) ?? []);
    return { rows: shown(entity, rows), watermark: this.#watermark };
  }

  async find(search: Search): Promise<Value<"rows.find">> {
    const { where = {}, orderBy, cursor, select, limit = defaultLimit } = search;
    const entity = this.#entity(search.entity);
    const { written, stored } = entity;
    if (this.#isUntouched(entity, where)) return this.#reads.find(search);

    // The node goes first, since it names the faults of a search.
    const rows: StoredRow[] = [];
    const page: Value<"rows.find"> = { rows: [], scanned: 0, watermark: 0 };
    for await (const found of this.#reads.all(
      { ...search, select: undefined },
      limit && limit + written.size + 1,
    )) {
      rows.push(...found.rows.filter(({ id }) => !written.has(id)));
      page.count ??= found.count;
      Object.assign(page, {
        index: found.index,
        scanned: found.scanned === undefined ? undefined : (page.scanned ?? 0) + found.scanned,
        watermark: found.watermark,
      });
      if (rows.length > limit) break;
    }
    const matching = matcherOf(entity, where);
    const ownRows = matching(written.values());
    if (page.count !== undefined)
      page.count += ownRows.length - matching([...written.keys()].map((id) => stored.get(id))).length;

    const order = new Order(entity, orderBy);
    entity.checkKnown(
      order.terms.map(({ column }) => column),
      ownRows,
    );
    const start = cursor === undefined ? undefined : order.placeAt(cursor).place;
    const merged = [...rows, ...ownRows]
      .map((row) => ({ row, place: order.placeOf(row) }))
      .filter(({ place }) => !start || order.compare(place, start) > 0)
      .sort((a, b) => order.compare(a.place, b.place))
      .map(({ row }) => row);
    const last = merged[limit - 1];
    const next = last && merged.length > limit ? order.cursorAt(last) : undefined;
    return { ...page, rows: shown(entity, merged.slice(0, limit), select), cursor: next };
  }

  #entity(name: string): DraftEntity {
    const entity = this.#entities.get(name) ?? new DraftEntity(name, []);
    this.#entities.set(name, entity);
    return entity;
  }

  /** Whether the stored rows alone answer a search. */
  #isUntouched(entity: DraftEntity, where: Where): boolean {
    return (mentions(where, "$exists") ? [...this.#entities.values()] : [entity]).every(
      ({ written }) => written.size === 0,
    );
  }

  async #load({ name, stored }: DraftEntity, ids: string[]): Promise<void> {
    const missing = ids.filter((id) => !stored.has(id));
    if (missing.length === 0) return;
    const { rows, watermark } = await this.#reads.get(name, missing);
    for (const id of missing) stored.set(id, undefined);
    for (const row of rows) stored.set(row.id, row);
    this.#watermark = watermark;
  }

  /** The rows of a step, and an empty one for each further id that its maps name. */
  async #named(entity: DraftEntity, rows: Row[], ...maps: (object | undefined)[]): Promise<Row[]> {
    const byId = new Map<string, Row>(
      maps.flatMap((map) => Object.keys(map ?? {})).map((id) => [id, { id }]),
    );
    for (const row of rows) byId.set(row.id, row);
    await this.#load(entity, [...byId.keys()]);
    return [...byId.values()];
  }

  async #insert(entity: DraftEntity, { rows, onConflict, increment, next }: StepOf<"insert">): Promise<void> {
    const columns = [...entity.columns.values()];
    const defaults = Object.fromEntries(columns.map((column) => [column.name, column.default ?? null]));
    for (const given of await this.#named(entity, rows, increment, next)) {
      const { id } = given;
      const kept = onConflict === "replace" ? undefined : entity.row(id);
      if (kept && onConflict === "skip") continue;
      if (kept && onConflict === "reject")
        throw new Rejection("DuplicateId", `${describeRow(entity.name, id)} already exists`, {
          entity: entity.name,
          id,
        });
      const numbers = Object.keys(own(next, id) ?? {}).map((column) => [
        column,
        (kept && field(kept, column)) ?? undrawn,
      ]);
      entity.write(
        { id, ...(kept ?? defaults), ...(given as object), ...Object.fromEntries(numbers) },
        own(increment, id),
      );
    }
  }

  async #delete(parent: DraftEntity, rows: Row[]): Promise<void> {
    for (const { id } of rows) parent.written.set(id, undefined);
    for (const child of [...this.#entities.values()]) {
      for (const { name, references } of child.columns.values()) {
        if (references?.entity !== parent.name || (references.onDelete ?? "restrict") === "restrict")
          continue;
        for (const ids of idLists(rows.map(({ id }) => id))) {
          const referring = await this.#matches(child, { [name]: { in: ids } });
          if (references.onDelete === "cascade") await this.#delete(child, referring);
          else for (const row of referring) child.write({ ...row, [name]: null });
        }
      }
    }
  }

  async #matches(entity: DraftEntity, where: Where): Promise<StoredRow[]> {
    const rows = this.#isUntouched(entity, where) ? [] : matcherOf(entity, where)(entity.written.values());
    for await (const page of this.#reads.all({ entity: entity.name, where })) {
      for (const row of page.rows) {
        if (entity.written.has(row.id)) continue;
        entity.stored.set(row.id, row);
        rows.push(row);
      }
    }
    return rows;
  }
}

function matcherOf(
  entity: DraftEntity,
  where: Where,
): (rows: Iterable<StoredRow | undefined>) => StoredRow[] {
  if (mentions(where, "$exists") || mentions(where, "$claim"))
    throw new TypeError(
      "a transaction cannot judge $exists or $claim on its own writes; read before you write",
    );
  const filter = bind(where, { entity: entity.name, typeOf: (column) => entity.typeOf(column) });
  entity.checkKnown(partsOf(filter).flatMap((part) => ("column" in part ? part.column : [])));
  return (rows) => [...rows].filter((row): row is StoredRow => !!row && evaluate(filter, row) === true);
}

/** Copies, since the caller may change them. */
function shown(entity: DraftEntity, rows: StoredRow[], select?: string[]): StoredRow[] {
  const wanted = select && new Set(["id", "_seq", ...select]);
  return rows.map((row) => {
    const fields = Object.entries(row).filter(([column]) => wanted?.has(column) ?? true);
    entity.checkKnown(
      fields.flatMap(([column, value]) => (value === undrawn ? column : [])),
      [row],
    );
    return structuredClone(Object.fromEntries(fields) as StoredRow);
  });
}

function own<Value>(byId: Record<string, Value> | undefined, id: string): Value | undefined {
  return byId && Object.hasOwn(byId, id) ? byId[id] : undefined;
}
