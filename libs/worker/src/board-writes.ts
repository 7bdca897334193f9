import type { DeleteOptions, InsertOptions, UpdateOptions } from "#client/board/entity";
import type { Patch } from "#client/board/row-types";
import type { Schema } from "#client/board/schema/define";
import type { RowWrites } from "#client/board/schema/typed-board";
import type { EntityName, RowOf, StepOf } from "#client/board/schema/typed-rows";
import type { BatchStep } from "#client/board/steps";
import { encodeLarge } from "#client/transit/json-values";
import { type MutationProcedure, mutationInputs } from "#protocol/board/mutations";
import type { Row } from "#protocol/board/rows";
import type { Json } from "#protocol/json";
import { malformed } from "#protocol/transit/canonical";

/** The bridge gives each write its identity. */
type Unkeyed<Options> = Omit<Options, "idempotencyKey" | "sentAt" | "cursor">;

/** Takes a write: a few words that name it, its mutation in hex, and what that was made from. */
type Emit<Returned> = (
  what: string,
  mutation: string,
  procedure: MutationProcedure,
  input: object,
) => Returned;

/** Writes to one table of a board, as outputs of a turn or steps of a run. */
export class EntityWrites<Item extends { id: string }, Returned> {
  protected readonly emit: Emit<Returned>;
  readonly #entity: string | undefined;

  constructor(emit: Emit<Returned>, entity?: string) {
    this.emit = emit;
    this.#entity = entity;
  }

  insert(rows: readonly Item[], options?: Unkeyed<InsertOptions>): Returned {
    return this.write("mutate.insert", { entity: this.#entity, rows, ...options });
  }

  update(rows: readonly Patch<Item>[], options?: Unkeyed<UpdateOptions<Item>>): Returned {
    return this.write("mutate.update", { entity: this.#entity, rows, ...options });
  }

  delete(ids: readonly string[], options?: Unkeyed<DeleteOptions>): Returned {
    return this.write("mutate.delete", { entity: this.#entity, ids, ...options });
  }

  protected write(procedure: MutationProcedure, input: object): Returned {
    const mutation = encodeLarge({ procedure, input }, "the board write");
    const { error } = mutationInputs[procedure].safeParse(input);
    if (error) throw new TypeError(`the board write is not valid: ${malformed(error).problem}`);
    if ("idempotencyKey" in input || "cursor" in input) {
      throw new TypeError("a turn's board write takes no key or cursor: it is applied once without");
    }
    return this.emit(procedure.replace("mutate", this.#entity ?? "items"), mutation, procedure, input);
  }
}

/** Its `insert`, `update` and `delete` are those of the entity `items`. */
export class BoardWrites<Item extends { id: string }, Returned> extends EntityWrites<Item, Returned> {
  entity<Other extends { id: string } = Row>(name: string): EntityWrites<Other, Returned> {
    return new EntityWrites(this.emit, name);
  }

  batch(steps: BatchStep[], options?: { meta?: Json }): Returned {
    return this.write("mutate.batch", { steps, ...options });
  }
}

/** `BoardWrites`, with the entities and columns of a schema. */
export interface TypedBoardWrites<S extends Schema, Returned> {
  entity<Name extends EntityName<S>>(
    name: Name,
  ): Pick<EntityWrites<Row, Returned>, "delete"> &
    RowWrites<
      S,
      Name,
      Unkeyed<InsertOptions<RowOf<S, Name>>>,
      Unkeyed<UpdateOptions<RowOf<S, Name>>>,
      Returned,
      Returned
    >;
  batch(steps: readonly StepOf<S>[], options?: { meta?: Json }): Returned;
}
