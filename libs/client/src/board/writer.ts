import type { BoardError } from "#protocol/board/errors";
import { boardLimits } from "#protocol/board/limits";
import { type MutationProcedure, mutationInputs } from "#protocol/board/mutations";
import { type Input, procedureValues, type Value } from "#protocol/board/procedures";
import type { Procedure } from "#protocol/board/verbs";
import { header } from "#protocol/headers";
import { Batcher, type BatchLimits, waitingMax } from "../batcher.ts";
import type { ApiRequest } from "../http/endpoint.ts";
import { badTimeMessage, checkOptions, hasBadTime } from "../options.ts";
import { retry } from "../retry.ts";
import { type BoardApi, rpc } from "./api.ts";
import { type BoardAttempt, inDoubt, settled, unsettled } from "./replies.ts";
import { checkCursor, restore, type SavedWrite, serialise } from "./saved-write.ts";

export type WriteOutcome<P extends MutationProcedure = MutationProcedure> =
  | { outcome: "accepted"; value: Value<P> } // Durable, and applied once.
  | { outcome: "rejected"; error: BoardError } // Never applied, by any copy, ever.
  | { outcome: "uncertain"; error: BoardError; write: SavedWrite<P> }; // Pass `write` to `send` or `resolve`.

export type Prepared<P extends MutationProcedure> =
  { outcome: "prepared"; write: SavedWrite<P> } | { outcome: "rejected"; error: BoardError };

/** A mutation's input. `sentAt` goes with a key of the caller's own: when its first copy was sent. */
export type WriteInput<P extends MutationProcedure> = Omit<Input<P>, "idempotencyKey"> & {
  idempotencyKey?: string | undefined;
  sentAt?: number | undefined;
};

type StampedWrite = SavedWrite & { sentAt: number };
type Receipt = { seq: number; affected?: number | undefined };
type ItemOutcome = Value<"mutate.many">["outcomes"][number];
type Send = (write: StampedWrite) => Promise<BoardAttempt<Receipt>>;

export const writeBatchLimits: BatchLimits = {
  /** So that a full load of writes is spread over all the requests in flight. */
  itemsMax: boardLimits.manyMax / 4,
  /** UTF-16 units in a request. At three bytes each it is still far inside a node's limit. */
  sizeMax: boardLimits.mutationBytesMax / 16,
  /** For one board: enough to keep client, router and node busy at the same time. */
  inFlightMax: 4,
  partialInFlightMax: 4,
};

const batchable = new Set<MutationProcedure>([
  "mutate.insert",
  "mutate.update",
  "mutate.delete",
  "mutate.batch",
]);

const badTime: BoardError = { _tag: "InvalidInput", message: badTimeMessage };

/** Gives each write its identity and its bytes, once, and sees it through to an outcome. */
export class Writer {
  readonly #api: BoardApi;
  readonly #send: Send;
  #keysMade = 0;

  constructor(api: BoardApi, join: boolean) {
    const waitMsMax = api.policy.attemptMsMax;
    const messages = {
      full: `${waitingMax} writes to this board are waiting to be sent.`,
      late: `The write waited ${waitMsMax} ms behind others to this board.`,
    };
    // It batches single attempts, so a write that is retried may travel with others each time.
    const batcher = new Batcher<StampedWrite, BoardAttempt<Receipt>>({
      ...writeBatchLimits,
      clock: api.runtime.clock,
      waitMsMax,
      send: (writes) => sendTogether(api, writes),
      overloaded: (_, cause) => unsettled("refused", { _tag: "Overloaded", message: messages[cause] }),
    });
    this.#api = api;
    this.#send = (write) =>
      join && batchable.has(write.procedure)
        ? batcher.submit(write.board, write, 1, write.body.length)
        : sendAlone(api, write);
  }

  async write<P extends MutationProcedure>(
    board: string,
    procedure: P,
    input: WriteInput<P>,
  ): Promise<WriteOutcome<P>> {
    const made = this.compose(board, procedure, input);
    if (made.outcome === "rejected") return made;
    if (hasBadTime(input)) return { outcome: "uncertain", error: badTime, write: made.write };
    // An identity that the caller chose may have been sent before, by an earlier run of the program.
    return this.#conclude(made.write, this.#send, hasIdentity(input));
  }

  async prepare<P extends MutationProcedure>(
    board: string,
    procedure: P,
    input: WriteInput<P>,
  ): Promise<Prepared<P>> {
    const made = this.compose(board, procedure, input);
    if (made.outcome === "prepared") made.write.sentAt ??= await this.#api.retryRead(() => this.#api.time());
    return made;
  }

  async send<P extends MutationProcedure>(board: string, write: SavedWrite<P>): Promise<WriteOutcome<P>> {
    const mutation = restore(write, board);
    if (mutation.status === "error") return { outcome: "uncertain", error: mutation.error, write };
    return this.#conclude({ ...write }, this.#send, true);
  }

  async resolve<P extends MutationProcedure>(board: string, write: SavedWrite<P>): Promise<WriteOutcome<P>> {
    const mutation = restore(write, board);
    if (mutation.status === "error") return { outcome: "uncertain", error: mutation.error, write };
    if (write.idempotencyKey === undefined) {
      const message = "A write with a cursor and no key cannot be resolved. Send it again.";
      return { outcome: "uncertain", error: { _tag: "InvalidInput", message }, write };
    }
    const loaded = await import("./digest.ts").catch(() => undefined);
    if (!loaded) {
      const message = "The page could not load the code that resolves a write.";
      return { outcome: "uncertain", error: { _tag: "NodeUnavailable", message }, write };
    }
    const digest = loaded.digestOf(mutation.value);
    return this.#conclude({ ...write }, (stamped) => this.#ask(stamped, digest), true);
  }

  /** For a write whose key no other content can have used. It needs no digest, and so no code that is still to load. */
  resolveOwn<P extends MutationProcedure>(write: SavedWrite<P>): Promise<WriteOutcome<P>> {
    return this.#conclude({ ...write }, (stamped) => this.#ask(stamped), true);
  }

  async #ask(
    { board, idempotencyKey, sentAt }: StampedWrite,
    digest?: string,
  ): Promise<BoardAttempt<Receipt>> {
    const body = JSON.stringify({ idempotencyKey, sentAt, digest });
    const call = idempotentRpc(board, "mutate.resolve", body, sentAt);
    const result = await this.#api.attempt(call, procedureValues["mutate.resolve"]);
    if (result.outcome === "accepted") return attemptOf(result.value);
    // That the question failed says nothing of the write.
    return result.outcome === "rejected" ? unsettled("uncertain", result.error) : result;
  }

  /** Fixes a write's key and bytes, but not its time. */
  compose<P extends MutationProcedure>(board: string, procedure: P, given: WriteInput<P>): Prepared<P> {
    const { sentAt, ...input } = given;
    checkOptions<Record<string, unknown>>(procedure, given, [
      ...Object.keys(mutationInputs[procedure].shape),
      "sentAt",
    ]);
    checkCursor(procedure, given);
    if (hasBadTime(given) && !hasIdentity(given)) return { outcome: "rejected", error: badTime };
    const idempotencyKey = hasIdentity(given) ? given.idempotencyKey : this.#newKey();
    const body = serialise(procedure, Object.assign(input, { idempotencyKey }));
    if (body.status === "error") return { outcome: "rejected", error: body.error };
    return {
      outcome: "prepared",
      write: { version: 1, board, procedure, body: body.value, idempotencyKey, sentAt },
    };
  }

  /** The random part makes it unique. The count puts it beside the last in the board's index, which is cheaper. */
  #newKey(): string {
    return `${(this.#keysMade++).toString(36).padStart(6, "0")}${this.#api.runtime.uniqueId()}`;
  }

  async #conclude<P extends MutationProcedure>(
    write: SavedWrite<P>,
    send: Send,
    otherCopies: boolean,
  ): Promise<WriteOutcome<P>> {
    const api = this.#api;
    let mayRestamp = write.sentAt === undefined;
    // The cluster's clock may have been set back. While every copy was refused, none holds the write to its time.
    const restampIfAhead = (result: BoardAttempt<Receipt>): BoardAttempt<Receipt> => {
      if (result.outcome !== "refused") mayRestamp = false;
      else if (mayRestamp && result.error.details?.limit === "sentAtAheadMsMax") {
        write.sentAt = undefined;
        return { ...result, retry: "once" };
      }
      return result;
    };
    const attempt = (): Promise<BoardAttempt<Receipt>> => {
      write.sentAt ??= api.endpoint.clusterTime();
      if (write.sentAt !== undefined) return send(write as StampedWrite).then(restampIfAhead);
      return api.time().then((time) => (time.outcome === "accepted" ? attempt() : time));
    };
    const result = await retry(api, attempt, { otherCopies });
    return result.outcome === "uncertain" ? { ...result, write } : (result as WriteOutcome<P>);
  }
}

function hasIdentity(input: { idempotencyKey?: unknown; cursor?: unknown }): boolean {
  return input.idempotencyKey !== undefined || input.cursor !== undefined;
}

/** `body` must carry a key or a cursor, because the router will hedge it. */
function idempotentRpc(board: string, procedure: Procedure, body: string, sentAt: number): ApiRequest {
  const call = rpc(board, procedure, body);
  call.headers[header.idempotent] = "1";
  call.headers[header.sentAt] = String(sentAt);
  return call;
}

function sendAlone(api: BoardApi, write: StampedWrite): Promise<BoardAttempt<Receipt>> {
  const { board, procedure, body, sentAt } = write;
  return api.attempt<Receipt>(idempotentRpc(board, procedure, body, sentAt), procedureValues[procedure]);
}

/** One attempt for each of `writes`, which are keyed, of one board, and at least one. Results are in the same order. */
async function sendTogether(api: BoardApi, writes: StampedWrite[]): Promise<BoardAttempt<Receipt>[]> {
  const [first] = writes as [StampedWrite];
  if (writes.length === 1) return [await sendAlone(api, first)];

  const items = writes.map(
    ({ procedure, body, sentAt }) => `{"procedure":"${procedure}","input":${body},"sentAt":${sentAt}}`,
  );
  const call = idempotentRpc(first.board, "mutate.many", `{"mutations":[${items.join(",")}]}`, first.sentAt);
  const result = await api.attempt(call, procedureValues["mutate.many"], { itemised: true });
  if (result.outcome === "accepted") {
    const { outcomes } = result.value;
    if (outcomes.length === writes.length) return outcomes.map(attemptOf);
    return writes.map(() =>
      inDoubt(`The reply has ${outcomes.length} outcomes for ${writes.length} writes.`),
    );
  }
  const { _tag, message, details } = result.error;
  // Only a write's own outcome settles it, since another request may carry it too.
  if (result.outcome === "rejected") return writes.map(() => inDoubt(message));
  const mayBeOfOne = _tag === "InvalidInput" || _tag === "PayloadTooLarge" || details?.index !== undefined;
  if (result.outcome !== "refused" || !mayBeOfOne) return writes.map(() => result);
  // One write can get the whole request refused. Halving finds it and lets the others through.
  const middle = writes.length >> 1;
  const halves = [writes.slice(0, middle), writes.slice(middle)];
  return (await Promise.all(halves.map((half) => sendTogether(api, half)))).flat();
}

function attemptOf(item: ItemOutcome): BoardAttempt<Receipt> {
  if (item.outcome === "accepted") return item;
  return item.outcome === "rejected" ? settled(item.error) : unsettled("uncertain", item.error);
}
