import { hash } from "node:crypto";
import {
  decideCollection,
  decideMutation,
  decideResolve,
  fromTheFuture,
  mendBoard,
} from "#authority/board/decide";
import { boardMachine } from "#authority/board/machine";
import { entities, rowsOf } from "#authority/board/tables";
import { countersOf, describeEntity } from "#authority/board/views";
import { boardLimits } from "#protocol/board/limits";
import { mutationContent, mutationInputs } from "#protocol/board/mutations";
import { finish } from "#protocol/task";
import { State } from "#state/state";
import { table } from "#state/table";

export const second = 1000;
export const day = 86_400 * second;

const roomyLimits = {
  ...boardLimits,
  changeBytesMax: 2 ** 24,
  boardBytesMax: 2 ** 30,
  keysMax: 1_000_000,
  keyMsMax: day,
  sentAtAheadMsMax: 30 * second,
};

/** A reply in short: the receipt's `seq`, or else the error's tag. */
export const brief = (reply) => reply.value?.seq ?? reply.error._tag;

export const rows = (...ids: string[]) => ids.map((id) => ({ id }));

/** A board with no node and no journal. Its clock moves a millisecond with each request that is made. */
export class LocalBoard {
  state = new State().fork();
  position = 0;
  now = 1_800_000_000_000;
  /** Each record as a journal would hold it. */
  readonly log: Buffer[] = [];
  readonly limits;

  constructor(limits = {}) {
    this.limits = { ...roomyLimits, ...limits };
  }

  /** A request, which can be sent any number of times. */
  prepare(procedure: string, input: object, sentAt = ++this.now) {
    const mutation = { procedure, input: mutationInputs[procedure].parse(input) };
    return { mutation, sentAt, digest: hash("sha256", finish(mutationContent(mutation))) };
  }

  send(request) {
    const { idempotencyKey: key } = request.mutation.input;
    return (
      fromTheFuture(this.state, { key, sentAt: request.sentAt }, this.#context) ??
      this.#commit(finish(decideMutation(this, request, this.#context, () => {})))
    );
  }

  write(procedure: string, input: object) {
    return this.send(this.prepare(procedure, input));
  }

  insert(rows, more = {}) {
    return this.write("mutate.insert", { rows, ...more });
  }

  resolve({ mutation, sentAt, digest }) {
    const asked = { key: mutation.input.idempotencyKey, sentAt, digest };
    return this.#commit(decideResolve(this.state, asked, this.#context));
  }

  collect(realm: string, cursors: { pid: number; position: number }[]) {
    this.#commit({
      reply: undefined,
      record: decideCollection(this.state, { realm, cursors }, this.#context),
    });
  }

  mend(wrongForMs: number, revises = false) {
    return mendBoard(this, { now: this.now, leadMs: this.limits.sentAtAheadMsMax, wrongForMs, revises });
  }

  emit(record) {
    this.state.at = ++this.position;
    finish(boardMachine.apply(this.state, record, this.position));
    this.log.push(Buffer.from(finish(boardMachine.encode(record))));
  }

  rows(entity = "items") {
    return Array.from(this.state.entries(rowsOf(entity)), ([, text]) => JSON.parse(text));
  }

  ids(entity?: string) {
    return this.rows(entity).map(({ id }) => id);
  }

  get entities() {
    return Array.from(this.state.entries(entities), ([, entity]) => describeEntity(this.state, entity));
  }

  get counters() {
    return countersOf(this);
  }

  /** The position up to which records must leave the journal. */
  get erasedThrough() {
    return boardMachine.eraseThrough(this.state);
  }

  /** Every table, with the bytes that it is counted as. */
  dump() {
    const { state } = this;
    const names = state.tableNames().toSorted();
    return names.map((name) => [name, state.bytes(table(name)), [...state.entries(table(name))]]);
  }

  /** Applies records that another node wrote. */
  read(log: Buffer[]) {
    for (const bytes of log) this.emit(finish(boardMachine.decode(bytes)));
  }

  /** The board of a node that has only read this one's records. */
  replay() {
    const copy = new LocalBoard(this.limits);
    copy.now = this.now;
    copy.read(this.log);
    return copy;
  }

  /** A copy as a backup would hold it. Calling the result restores it, above every position that was issued. */
  backUp() {
    const { state, position } = this;
    this.state = state.fork();
    return () => {
      this.state = state.fork();
      boardMachine.reincarnate(this.state, { position: ++this.position, at: this.now }, position);
    };
  }

  get #context() {
    return { now: this.now, steady: this.now, limits: this.limits };
  }

  #commit({ reply, record }) {
    if (record) this.emit(record);
    return reply;
  }
}
