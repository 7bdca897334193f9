import type { Cursor } from "#protocol/board/mutations";
import type { Input, Value } from "#protocol/board/procedures";
import type { Row } from "#protocol/board/rows";
import type { Subquery } from "#protocol/board/where";
import type { Json } from "#protocol/json";
import { checkAddedOptions, checkOptions } from "../options.ts";
import type { AbortOptions, PastOptions } from "./api.ts";
import type { BulkOptions, BulkOutcome } from "./bulk.ts";
import type { BoardLink } from "./link.ts";
import { type Live, type LiveOptions, live } from "./live.ts";
import {
  type ColumnOf,
  type Completing,
  type Covariant,
  type FindOptions,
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
} from "./row-types.ts";
import { updateStep } from "./steps.ts";
import type { WriteOutcome } from "./writer.ts";

export interface KeyOptions {
  /** By default, a fresh one for each call. */
  idempotencyKey?: string;
  /** With a key of your own: when its first copy was sent, by the cluster's clock. */
  sentAt?: number;
}

export interface WriteOptions extends KeyOptions {
  cursor?: Cursor;
  /** Passed on to the change feed. */
  meta?: Json;
}

export interface ReturningOptions extends WriteOptions {
  /** The receipt gets `values`: what each increment and `next` came to. */
  returning?: boolean;
}

export interface InsertOptions<Item = Row> extends ReturningOptions, InsertRules<Item> {}

export interface DeleteOptions extends WriteOptions {
  /** The `_seq` that each of these rows must have. */
  expect?: Record<string, number>;
}

export interface UpdateOptions<Item> extends DeleteOptions, ReturningOptions, Increments<Item> {}

/** `row` is as it was written, under the schema of that time, or null where it was deleted. */
export type RowVersion<Item> = Omit<Value<"rows.history">["versions"][number], "row"> & {
  row: Stored<Item> | null;
};

/** One table of a board. Without a schema, `Item` is the caller's word for its rows, and is not checked against them. */
export class Entity<Item extends { id: string } = Row, Exists = Subquery> {
  declare protected readonly variance?: Covariant<Item>;
  readonly boardId: string;
  protected readonly link: BoardLink;
  readonly #entity: string | undefined;

  constructor(link: BoardLink, entity?: string) {
    this.boardId = link.board;
    this.link = link;
    this.#entity = entity;
  }

  insert(
    rows: readonly OrAnyRow<Item, Patch<Item>>[],
    options: InsertOptions<Item> & Completing,
  ): Promise<WriteOutcome<"mutate.insert">>;
  insert(
    rows: readonly OrAnyRow<Item, Item>[],
    options?: InsertOptions<Item> | InsertOptions,
  ): Promise<WriteOutcome<"mutate.insert">>;
  insert(rows: readonly object[], options?: object): Promise<WriteOutcome<"mutate.insert">> {
    return this.link.write("mutate.insert", { entity: this.#entity, rows, ...options });
  }

  update(
    rows: readonly OrAnyRow<Item, Patch<Item>>[],
    options?: UpdateOptions<Item>,
  ): Promise<WriteOutcome<"mutate.update">> {
    return this.link.write("mutate.update", { entity: this.#entity, rows, ...options });
  }

  delete(ids: readonly string[], options?: DeleteOptions): Promise<WriteOutcome<"mutate.delete">> {
    return this.link.write("mutate.delete", { entity: this.#entity, ids, ...options });
  }

  /** Changes every row that matches, or none. */
  async updateWhere(
    where: Where<Item, Exists>,
    edit: RowEdit<Item>,
    options?: ReturningOptions,
  ): Promise<WriteOutcome<"mutate.batch">> {
    const step = updateStep(this.#entity, where, edit);
    return this.link.write("mutate.batch", { ...options, steps: [step] });
  }

  /** Deletes every row that matches, or none. */
  deleteWhere(where: Where<Item, Exists>, options?: WriteOptions): Promise<WriteOutcome<"mutate.batch">> {
    const step = { kind: "deleteWhere", entity: this.#entity, where };
    return this.link.write("mutate.batch", { ...options, steps: [step] });
  }

  /** Like `updateWhere`, for any number of rows. It takes many writes, and changes no row twice. */
  async updateAll(
    where: Where<Item, Exists>,
    edit: RowEdit<Item>,
    options: BulkOptions = {},
  ): Promise<BulkOutcome> {
    return changeAll(this.link, updateStep(this.#entity, where, edit), options);
  }

  /** Like `deleteWhere`, for any number of rows. It takes many writes. */
  deleteAll(where: Where<Item, Exists>, options: BulkOptions = {}): Promise<BulkOutcome> {
    return changeAll(this.link, { kind: "deleteWhere", entity: this.#entity, where }, options);
  }

  /** The rows that exist, in the order asked. */
  async get(ids: readonly string[], options: AbortOptions & PastOptions = {}): Promise<Rows<Stored<Item>>> {
    checkAddedOptions("get", options, ["at", "signal"]);
    const found = await this.link.get(
      { entity: this.#entity, ids: ids as string[], at: options.at },
      options.signal,
    );
    return found as unknown as Rows<Stored<Item>>;
  }

  /** One page of the rows that match. */
  async find<Selected extends ColumnOf<Item> = ColumnOf<Item>>(
    options: FindOptions<Item, Selected, Exists> & Pick<Input<"rows.find">, "asUser"> = {},
  ): Promise<Page<Selection<Item, Selected>>> {
    checkOptions("find", options, [...findFields, "at", "asUser", "signal"]);
    const { signal, ...given } = options;
    const input = { entity: this.#entity, ...given } as Input<"rows.find">;
    return (await this.link.read("rows.find", input, signal)) as unknown as Page<Selection<Item, Selected>>;
  }

  /** The same page now, and again whenever it changes. */
  live<Selected extends ColumnOf<Item> = ColumnOf<Item>>(
    options: Omit<FindOptions<Item, Selected, Exists>, "at"> & LiveOptions = {},
  ): Live<Selection<Item, Selected>> {
    checkOptions("live", options, [...findFields, "signal", "silenceMsMax", "onInterrupted"]);
    const { signal, silenceMsMax, onInterrupted, ...given } = options;
    const input = { entity: this.#entity, ...given } as Input<"rows.find">;
    const results = live(this.link, input, { signal, silenceMsMax, onInterrupted } as LiveOptions);
    return results as unknown as Live<Selection<Item, Selected>>;
  }

  /** Every version of a row that is still kept, the newest first. It reads `limit` of them at a time. */
  async *history(
    id: string,
    options: AbortOptions & { limit?: number } = {},
  ): AsyncGenerator<RowVersion<Item>> {
    checkOptions("history", options, ["limit", "signal"]);
    const { api, board } = this.link;
    let cursor: string | undefined;
    do {
      const input = { entity: this.#entity, id, limit: options.limit, cursor };
      const page = await api.read(board, "rows.history", input, options.signal);
      yield* page.versions as RowVersion<Item>[];
      cursor = page.cursor;
    } while (cursor !== undefined);
  }

  /** Every page, each at a watermark of its own unless `at` is given. Only the first has `count`. */
  async *findPages<Selected extends ColumnOf<Item> = ColumnOf<Item>>(
    options: FindOptions<Item, Selected, Exists> = {},
  ): AsyncGenerator<Page<Selection<Item, Selected>>> {
    let page = await this.find(options);
    yield page;
    while (page.cursor !== undefined) {
      page = await this.find({ ...options, count: undefined, cursor: page.cursor });
      yield page;
    }
  }
}

/** Loaded at first use, since few pages change rows in bulk. */
const changeAll: typeof import("./bulk.ts").changeAll = async (...given) =>
  (await import("./bulk.ts")).changeAll(...given);
