import { defaultEntity } from "#protocol/board/limits";
import type { Row } from "#protocol/board/rows";
import type { Subquery } from "#protocol/board/where";
import { checkOptions } from "../../options.ts";
import {
  type ColumnOf,
  type Completing,
  type Covariant,
  type FindInput,
  findFields,
  type Increments,
  type InsertRules,
  type OrAnyRow,
  type Page,
  type Patch,
  type RowEdit,
  type Rows,
  type Selection,
  type Stored,
  type Where,
} from "../row-types.ts";
import { updateStep } from "../steps.ts";
import type { Attempt } from "./attempt.ts";
import type { Search } from "./read-set.ts";

/** An entity inside a transaction. Writes are kept until the commit, and later reads see them. */
export class TransactionEntity<Item extends { id: string } = Row, Exists = Subquery> {
  declare protected readonly variance?: Covariant<Item>;
  protected readonly attempt: Attempt;
  readonly #entity: string;

  constructor(attempt: Attempt, entity: string = defaultEntity) {
    this.attempt = attempt;
    this.#entity = entity;
  }

  get(ids: readonly string[]): Promise<Rows<Stored<Item>>> {
    return this.attempt.get(this.#entity, ids) as Promise<unknown> as Promise<Rows<Stored<Item>>>;
  }

  /** The transaction's own signal aborts its reads. */
  async find<Selected extends ColumnOf<Item> = ColumnOf<Item>>(
    input: FindInput<Item, Selected, Exists> & { signal?: never } = {},
  ): Promise<Page<Selection<Item, Selected>>> {
    checkOptions("find", input, findFields);
    const page = await this.attempt.find({ entity: this.#entity, ...input } as Search);
    return page as unknown as Page<Selection<Item, Selected>>;
  }

  insert(rows: readonly OrAnyRow<Item, Patch<Item>>[], options: InsertRules<Item> & Completing): void;
  insert(rows: readonly OrAnyRow<Item, Item>[], options?: InsertRules<Item>): void;
  insert(rows: readonly object[], options: InsertRules<Item> = {}): void {
    checkOptions("insert", options, ["onConflict", "increment", "next"]);
    this.attempt.write({ kind: "insert", entity: this.#entity, rows, ...options });
  }

  update(rows: readonly OrAnyRow<Item, Patch<Item>>[], options: Increments<Item> = {}): void {
    checkOptions("update", options, ["increment"]);
    this.attempt.write({ kind: "update", entity: this.#entity, rows, ...options });
  }

  delete(ids: readonly string[]): void {
    this.attempt.write({ kind: "delete", entity: this.#entity, ids });
  }

  updateWhere(where: Where<Item, Exists>, edit: RowEdit<Item>): void {
    this.attempt.write(updateStep(this.#entity, where, edit));
  }

  deleteWhere(where: Where<Item, Exists>): void {
    this.attempt.write({ kind: "deleteWhere", entity: this.#entity, where });
  }
}

/** As on a board, its own methods are those of the entity `items`. */
export class Transaction<Item extends { id: string } = Row> extends TransactionEntity<Item> {
  entity<Other extends { id: string } = Row>(name: string): TransactionEntity<Other> {
    return new TransactionEntity(this.attempt, name);
  }
}
