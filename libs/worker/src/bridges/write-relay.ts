import { hexToBytes } from "@noble/hashes/utils.js";
import { z } from "zod";
import type { Board } from "#client/board/board";
import { ReadError } from "#client/board/replies";
import type { WriteOutcome } from "#client/board/writer";
import type { ReadOptions } from "#client/transit/api";
import { encodeLarge, encodeValue } from "#client/transit/json-values";
import type { BoardError } from "#protocol/board/errors";
import { type Cursor, mutationInputs, processSource } from "#protocol/board/mutations";
import { jsonObject } from "#protocol/board/rows";
import { parseStrictJson } from "#protocol/json";
import { malformed } from "#protocol/transit/canonical";
import { transitLimits } from "#protocol/transit/limits";
import type { PendingBoardWrite } from "#protocol/transit/outputs";
import type { Page } from "#protocol/transit/values";
import { FairShare } from "#server/fair-share";
import { pollerLimits, type Selection, type Work } from "../poller.ts";
import { bridgeLimits } from "./limits.ts";
import { type Relay, reportDelay, stopAt, tookEffect } from "./relay.ts";

/** No board has this id. */
const probes = "";

/**
 * Carries the writes of processes to their boards. The realm shows only the oldest write of a process to a board,
 * which keeps them in order, and the board's cursor makes a repeat harmless.
 */
export class WriteRelay implements Work<PendingBoardWrite> {
  readonly what = "board writes";
  readonly tasksMax = bridgeLimits.writesInFlightMax;
  readonly #relay: Relay;
  /** Boards whose last write failed, with the end of their rest. The one that failed longest ago is first. */
  readonly #failing = new Map<string, number>();
  /** By failing board, the one write that is being tried. */
  readonly #probes = new Map<string, number>();
  /** Each board has a share, and the probes have one between them. */
  readonly #places = new FairShare(this.tasksMax);

  constructor(relay: Relay) {
    this.#relay = relay;
  }

  async poll(selection: Selection, options: ReadOptions): Promise<Page<PendingBoardWrite>> {
    const { context } = this.#relay;
    const { body } = await context.realm.query("outputs", { classes: ["board"], ...selection }, options);
    const items = body.items
      .flatMap((item) => ("board" in item ? item.board : []))
      .filter((write) => this.#takePlace(write));
    // The realm does not wait while it has something to show.
    const isAllHeldBack = items.length === 0 && body.items.length > 0;
    if (isAllHeldBack && body.next === null) await context.rest(pollerLimits.emptyPassMs);
    return { items, next: body.next };
  }

  #takePlace({ id, board }: PendingBoardWrite): boolean {
    const restsUntil = this.#failing.get(board);
    if (restsUntil === undefined) return this.#places.tryTake(board, 1);
    if (restsUntil > this.#relay.context.runtime.clock.now()) return false;
    if (this.#probes.has(board) || !this.#places.tryTake(probes, 1)) return false;
    this.#probes.set(board, id);
    return true;
  }

  #givePlaceBack({ id, board }: PendingBoardWrite): void {
    const wasProbe = this.#probes.get(board) === id && this.#probes.delete(board);
    this.#places.giveBack(wasProbe ? probes : board, 1);
  }

  idOf(write: PendingBoardWrite): number {
    return write.id;
  }

  async handle(write: PendingBoardWrite): Promise<void> {
    const { context } = this.#relay;
    const { board } = write;
    try {
      const whole = { ...write, mutation: await context.values.load(write.mutation) };
      await this.#record(write, await writeToBoard(this.#relay.board(board), context.realm.name, whole));
      this.#failing.delete(board);
    } catch (error) {
      reportDelay(context, { writes: { board } }, error);
      this.#failing.delete(board);
      const [oldest] = this.#failing.set(board, context.runtime.clock.now() + bridgeLimits.restMs).keys();
      if (this.#failing.size > bridgeLimits.boardsRememberedMax) this.#failing.delete(oldest as string);
    } finally {
      this.#givePlaceBack(write);
    }
  }

  async #record(write: PendingBoardWrite, written: WriteResult): Promise<void> {
    const { context } = this.#relay;
    const { id: output, board, previous, source } = write;
    if (written.kind === "applied" || written.kind === "rejected") {
      const result =
        written.kind === "applied"
          ? {
              receipt: {
                seq: written.receipt.seq,
                value: await context.values.store(asResult(written.receipt)),
              },
            }
          : { rejected: { error: asInput(written.error) } };
      tookEffect(await context.realm.operate({ acknowledge: { output, result } }));
    } else if (written.kind === "passed" && write.before_loss) {
      if (tookEffect(await context.realm.operate({ acknowledge: { output, result: { unknown: {} } } })))
        context.report(`write ${output} of process ${source.pid} ended unknown: board ${board} is past it`);
    } else {
      // Most often a quicker relay has gone on to the next write. Then this one is not pending, and nothing stops.
      const detail =
        written.kind === "gap"
          ? `The board refused write ${output} of process ${source.pid}: ${written.message}.`
          : `The board's cursor for process ${source.pid} is past its pending write ${output}.`;
      const stop = { cause: "history_lost", detail } as const;
      await stopAt(context, { writes: { board } }, stop, { write: { output, previous } });
    }
  }
}

/** JSON may take six bytes for a character, and the tag needs some room. */
const shortMessageLength = (transitLimits.valueBytesMax - 144) / 6;

function asInput(error: BoardError): string {
  const { _tag, message } = error;
  const fits = Buffer.byteLength(JSON.stringify(error)) <= transitLimits.valueBytesMax;
  const short = { _tag, message: `${message.slice(0, shortMessageLength).toWellFormed()}…` };
  return encodeValue(fits ? error : short, "the board's error");
}

/** A receipt that is too large to keep is cut to its `seq`, since the write has happened. */
function asResult(receipt: { seq: number }): string {
  const fits = Buffer.byteLength(JSON.stringify(receipt)) <= transitLimits.largeValueBytesMax;
  return encodeLarge(fits ? receipt : { seq: receipt.seq }, "the receipt");
}

type WriteResult =
  | { kind: "applied"; receipt: { seq: number } }
  | { kind: "rejected"; error: BoardError }
  /** The board's cursor for this source is past the write, or other content has its place. */
  | { kind: "passed" }
  /** The board lacks the write before this one, or has begun a new incarnation. */
  | { kind: "gap"; message: string };

const emitted = z.strictObject({
  procedure: z.enum(["mutate.insert", "mutate.update", "mutate.delete", "mutate.batch"]),
  input: jsonObject.refine(
    (input) => !("idempotencyKey" in input || "cursor" in input),
    "the bridge gives the write its identity, so it takes no idempotencyKey or cursor",
  ),
});

/**
 * Every board rejects this, and journals the rejection. Relays of any version must send exactly this content, so
 * that each knows a place that another closed.
 */
const closingSteps = [{ kind: "check" as const, exists: ["closed"], absent: ["closed"] }];

/** Sends a process's write under its cursor. Throws if the result is not known yet: it is always safe to send again. */
async function writeToBoard(board: Board, realm: string, write: PendingBoardWrite): Promise<WriteResult> {
  const cursor: Cursor = {
    source: processSource(realm, write.source.pid),
    position: write.id,
    previous: write.previous ?? undefined,
    since: write.since ?? undefined,
  };
  const sent = await send(board, write.mutation, cursor);
  if (sent.outcome === "accepted" || !(isInvalid(sent.error) || isTaken(sent.error))) return resultOf(sent);

  // Another node's limits, or another relay's version, may let the write through. It can be called rejected only
  // once something else has its place.
  const closed = await board.batch(closingSteps, { cursor });
  if (closed.outcome !== "rejected") return resultOf(closed);
  if (!isTaken(closed.error))
    return { kind: "rejected", error: isTaken(sent.error) ? invalid("a node refused it") : sent.error };
  if (isTaken(sent.error)) return { kind: "passed" };
  throw new ReadError(sent.error);
}

async function send(board: Board, hex: string, cursor: Cursor): Promise<WriteOutcome> {
  const refuse = (problem: string): WriteOutcome => ({ outcome: "rejected", error: invalid(problem) });
  // This is far past any limit on nesting that a board has, so that limit is left to the board.
  const json = parseStrictJson(hexToBytes(hex), { depthMax: transitLimits.valueBytesMax });
  if (!json.ok) return refuse(json.problem);
  const mutation = emitted.safeParse(json.value);
  if (!mutation.success) return refuse(malformed(mutation.error).problem);
  const { procedure, input } = mutation.data;
  const checked = mutationInputs[procedure].safeParse(input);
  if (!checked.success) return refuse(malformed(checked.error).problem);
  return board.write(procedure, { ...checked.data, cursor });
}

function invalid(problem: string): BoardError {
  return { _tag: "InvalidInput", message: `The mutation is not valid: ${problem}` };
}

/** A clock that is ahead is no fault of the mutation's. */
function isInvalid({ _tag, details }: BoardError): boolean {
  return _tag === "PayloadTooLarge" || (_tag === "InvalidInput" && details?.limit !== "sentAtAheadMsMax");
}

function isTaken({ _tag }: BoardError): boolean {
  return _tag === "IdempotencyKeyReused";
}

/** `Forbidden` is thrown like any refusal: a relay with another token may apply the write. */
function resultOf(sent: WriteOutcome): WriteResult {
  if (sent.outcome === "accepted") return { kind: "applied", receipt: sent.value };
  if (sent.outcome === "rejected") return { kind: "rejected", error: sent.error };
  if (sent.error._tag === "HistoryReclaimed") return { kind: "passed" };
  if (sent.error._tag === "CursorGap") return { kind: "gap", message: sent.error.message };
  throw new ReadError(sent.error);
}
