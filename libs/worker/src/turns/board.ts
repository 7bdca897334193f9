import type { BatchStep } from "#client/board/board";
import type { DeleteOptions, InsertOptions, Patch, UpdateOptions } from "#client/board/entity";
import { encodeValue } from "#client/transit/json-values";
import { type MutationProcedure, mutationInputs } from "#protocol/board/mutations";
import type { Row } from "#protocol/board/rows";
import type { Json } from "#protocol/json";
import { malformed } from "#protocol/transit/canonical";
import type { Draft } from "./draft.ts";

/** The bridge gives each write its identity. */
type Unkeyed<Options> = Omit<Options, "idempotencyKey" | "sentAt" | "cursor">;

/** Writes to one table of a board, as outputs of a turn. */
export class TurnEntity<Item extends { id: string } = Row> {
  protected readonly draft: Draft;
  protected readonly board: string;
  readonly #entity: string | undefined;

  constructor(draft: Draft, board: string, entity?: string) {
    this.draft = draft;
    this.board = board;
    this.#entity = entity;
  }

  insert(rows: readonly Item[], options?: Unkeyed<InsertOptions>): void {
    this.emit("mutate.insert", { entity: this.#entity, rows, ...options });
  }

  update(rows: readonly Patch<Item>[], options?: Unkeyed<UpdateOptions<Item>>): void {
    this.emit("mutate.update", { entity: this.#entity, rows, ...options });
  }

  delete(ids: readonly string[], options?: Unkeyed<DeleteOptions>): void {
    this.emit("mutate.delete", { entity: this.#entity, ids, ...options });
  }

  protected emit(procedure: MutationProcedure, input: object): void {
    const mutation = encodeValue({ procedure, input }, "the board write");
    const { error } = mutationInputs[procedure].safeParse(input);
    if (error) throw new TypeError(`the board write is not valid: ${malformed(error).problem}`);
    if ("idempotencyKey" in input || "cursor" in input) {
      throw new TypeError("a turn's board write takes no key or cursor: it is applied once without");
    }
    this.draft.open().outputs.push({ board: { board: this.board, mutation } });
  }
}

/** Its `insert`, `update` and `delete` are those of the entity `items`. */
export class TurnBoard<Item extends { id: string } = Row> extends TurnEntity<Item> {
  entity<Other extends { id: string } = Row>(name: string): TurnEntity<Other> {
    return new TurnEntity(this.draft, this.board, name);
  }

  batch(steps: BatchStep[], options?: { meta?: Json }): void {
    this.emit("mutate.batch", { steps, ...options });
  }
}
