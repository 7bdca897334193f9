import type { BoardError } from "#protocol/board/errors";
import type { Row, StoredRow } from "#protocol/board/rows";
import type { Subquery } from "#protocol/board/where";
import type { Json } from "#protocol/json";
import { checkOptions } from "../../options.ts";
import type { Live, LiveOptions } from "../live.ts";
import {
  type ColumnOf,
  type Completing,
  type Covariant,
  type FindInput,
  findFields,
  type Increments,
  type InsertRules,
  type OrAnyRow,
  type Patch,
  type RowEdit,
  type Selection,
  type Where,
} from "../row-types.ts";
import { updateStep } from "../steps.ts";
import type { OutboxOutcome, RowProcedure } from "./contents.ts";
import type { Search } from "./predict.ts";

export type Queued =
  | { outcome: "queued"; key: string; settled: Promise<OutboxOutcome> } // Stored, and to be applied at most once.
  | { outcome: "rejected"; error: BoardError }; // Not stored, and never sent.

/** A write of an outbox takes no identity from the caller. */
export interface QueueOptions {
  meta?: Json;
  returning?: boolean;
}

export interface Expect {
  /** The `_seq` that each of these rows must have. */
  expect?: Record<string, number>;
}

export const queueOptions = ["meta", "returning"] as const;

export interface OutboxCalls {
  write(procedure: RowProcedure, input: object): Promise<Queued>;
  live(input: Search["input"], options: LiveOptions): Live<StoredRow>;
}

/** An entity whose writes go through an outbox, and whose live results show them at once. */
export class OutboxEntity<Item extends { id: string } = Row, Exists = Subquery> {
  declare protected readonly variance?: Covariant<Item>;
  protected readonly calls: OutboxCalls;
  readonly #entity: string;

  constructor(calls: OutboxCalls, entity: string) {
    this.calls = calls;
    this.#entity = entity;
  }

  insert(
    rows: readonly OrAnyRow<Item, Patch<Item>>[],
    options: InsertRules<Item> & QueueOptions & Completing,
  ): Promise<Queued>;
  insert(rows: readonly OrAnyRow<Item, Item>[], options?: InsertRules<Item> & QueueOptions): Promise<Queued>;
  async insert(rows: readonly object[], options: InsertRules<Item> & QueueOptions = {}): Promise<Queued> {
    checkOptions("insert", options, ["onConflict", "increment", "next", ...queueOptions]);
    return this.calls.write("mutate.insert", { entity: this.#entity, rows, ...options });
  }

  async update(
    rows: readonly OrAnyRow<Item, Patch<Item>>[],
    options: Increments<Item> & Expect & QueueOptions = {},
  ): Promise<Queued> {
    checkOptions("update", options, ["increment", "expect", ...queueOptions]);
    return this.calls.write("mutate.update", { entity: this.#entity, rows, ...options });
  }

  async delete(ids: readonly string[], options: Expect & QueueOptions = {}): Promise<Queued> {
    checkOptions("delete", options, ["expect", ...queueOptions]);
    return this.calls.write("mutate.delete", { entity: this.#entity, ids, ...options });
  }

  async updateWhere(
    where: Where<Item, Exists>,
    edit: RowEdit<Item>,
    options?: QueueOptions,
  ): Promise<Queued> {
    return this.queueSteps([updateStep(this.#entity, where, edit)], options);
  }

  deleteWhere(where: Where<Item, Exists>, options?: QueueOptions): Promise<Queued> {
    return this.queueSteps([{ kind: "deleteWhere", entity: this.#entity, where }], options);
  }

  /** As on a board, with the outbox's writes laid over it. A row that one of them has written has `_seq` 0. */
  live<Selected extends ColumnOf<Item> = ColumnOf<Item>>(
    options: FindInput<Item, Selected, Exists> & LiveOptions = {},
  ): Live<Selection<Item, Selected>> {
    checkOptions("live", options, [...findFields, "signal", "silenceMsMax", "onInterrupted"]);
    const { signal, silenceMsMax, onInterrupted, ...given } = options;
    const input = { entity: this.#entity, ...given } as Search["input"];
    const results = this.calls.live(input, { signal, silenceMsMax, onInterrupted });
    return results as unknown as Live<Selection<Item, Selected>>;
  }

  protected async queueSteps(steps: readonly object[], options: QueueOptions = {}): Promise<Queued> {
    checkOptions("a write to an outbox", options, queueOptions);
    return this.calls.write("mutate.batch", { steps, ...options });
  }
}
