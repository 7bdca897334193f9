import type { BoardError } from "#protocol/board/errors";
import { mutationInputs, type Step } from "#protocol/board/mutations";
import type { Value } from "#protocol/board/procedures";
import { Rejection } from "#protocol/board/rejection";
import { findInputLoss } from "../input-loss.ts";
import type { BoardLink } from "../link.ts";
import { ReadError } from "../replies.ts";
import { serialise } from "../saved-write.ts";
import { Draft } from "./draft.ts";
import { mentions, ReadSet, type Search } from "./read-set.ts";

/** One run of a transaction's function: what it has read, and the writes that wait for the commit. */
export class Attempt {
  readonly reads: ReadSet;
  readonly steps: Step[] = [];
  /** Set once a write is known to be wrong. Catching that does not let the others commit without it. */
  failure: BoardError | undefined;
  hasEnded = false;
  readonly #link: BoardLink;
  readonly #signal: AbortSignal | undefined;
  #draft: Draft | undefined;
  #stepsInDraft = 0;
  #lastDraftRead: Promise<unknown> = Promise.resolve();

  constructor(link: BoardLink, signal: AbortSignal | undefined) {
    this.reads = new ReadSet(link, signal);
    this.#link = link;
    this.#signal = signal;
  }

  write(step: object): void {
    this.#checkOpen();
    const body = serialise("mutate.batch", { steps: [step] });
    if (body.status === "error") throw this.#fail(body.error);
    this.steps.push(...mutationInputs["mutate.batch"].parse(JSON.parse(body.value)).steps);
  }

  async get(entity: string, given: readonly string[]): Promise<Value<"rows.get">> {
    this.#checkOpen();
    const ids = copyOf({ ids: given as string[] }).ids;
    return this.#mayBeWritten(entity)
      ? this.#readDraft((draft) => draft.get(entity, ids))
      : this.reads.get(entity, ids);
  }

  async find(given: Search): Promise<Value<"rows.find">> {
    this.#checkOpen();
    const search = copyOf(given);
    const needsDraft = mentions(search.where, "$exists")
      ? this.steps.length > 0
      : this.#mayBeWritten(search.entity);
    return needsDraft ? this.#readDraft((draft) => draft.find(search)) : this.reads.find(search);
  }

  /** A delete may cascade to any entity. */
  #mayBeWritten(name: string): boolean {
    return this.steps.some(({ kind, entity }) => entity === name || kind.startsWith("delete"));
  }

  /** Writes reach the draft only when a read needs them, so that one which is never read back reads nothing itself. */
  #readDraft<Found>(read: (draft: Draft) => Promise<Found>): Promise<Found> {
    const stepCount = this.steps.length;
    const { api, board } = this.#link;
    const found = this.#lastDraftRead.then(async () => {
      if (this.failure) throw new ReadError(this.failure);
      this.#draft ??= new Draft(this.reads, await api.read(board, "columns.read", {}, this.#signal));
      await this.#catchUp(this.#draft, stepCount);
      return read(this.#draft).catch((error: unknown) => {
        throw error instanceof Rejection ? new ReadError(error.error) : error;
      });
    });
    this.#lastDraftRead = found.catch(() => {});
    return found;
  }

  async #catchUp(draft: Draft, stepCount: number): Promise<void> {
    try {
      for (; this.#stepsInDraft < stepCount; this.#stepsInDraft++)
        await draft.apply(this.steps[this.#stepsInDraft] as Step);
    } catch (error) {
      // A step may be half applied.
      this.#draft = undefined;
      this.#stepsInDraft = 0;
      throw error instanceof Rejection ? this.#fail(error.error) : error;
    }
  }

  #fail(error: BoardError): ReadError {
    this.failure ??= error;
    return new ReadError(error);
  }

  #checkOpen(): void {
    if (this.hasEnded)
      throw new TypeError("the transaction has ended; its function must await all that it begins");
  }
}

/** A read's input is used again in its checks, by when the caller may have changed it. */
function copyOf<Input extends object>(input: Input): Input {
  const loss = findInputLoss(input);
  if (loss) throw new ReadError({ _tag: "InvalidInput", message: loss });
  return JSON.parse(JSON.stringify(input));
}
