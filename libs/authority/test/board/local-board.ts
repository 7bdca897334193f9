import { hash } from "node:crypto";
import {
  decideCollection,
  decideJobStep,
  decideMutation,
  decideResolve,
  fromTheFuture,
  mendBoard,
} from "#authority/board/decide";
import { runningJob } from "#authority/board/job";
import { boardMachine } from "#authority/board/machine";
import { changeOf } from "#authority/board/record";
import { findRows } from "#authority/board/search/find";
import { entities, rowsOf } from "#authority/board/tables";
import { countersOf, describeEntity } from "#authority/board/views";
import { mutationContent } from "#protocol/board/content";
import { boardLimits } from "#protocol/board/limits";
import { mutationInputs } from "#protocol/board/mutations";
import { procedureInputs } from "#protocol/board/procedures";
import { Rejection } from "#protocol/board/rejection";
import { finish } from "#protocol/task";
import { renamed } from "#state/fields";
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
  #caller = {};

  constructor(limits = {}) {
    this.limits = { ...roomyLimits, ...limits };
  }

  /** Later requests come with this subject's token, or with none. */
  as(subject: string | undefined, verb: "user" | "write" = "user") {
    const claims = { sub: subject };
    this.#caller = subject
      ? { actor: subject, claims, user: verb === "user" ? { subject, claims } : undefined }
      : {};
    return this;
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
      this.#commit(finish(decideMutation(this, request, this.#context, () => {}, this.#past)))
    );
  }

  write(procedure: string, input: object) {
    return this.send(this.prepare(procedure, input));
  }

  insert(rows, more = {}) {
    return this.write("mutate.insert", { rows, ...more });
  }

  batch(...steps) {
    return this.write("mutate.batch", { steps });
  }

  /** Sends a schema change, and sees its job to the end. */
  migrate(...steps) {
    const request = this.prepare("schema.change", { steps, idempotencyKey: `change ${this.position}` });
    this.send(request);
    while (this.stepJob());
    return this.send(request);
  }

  /** Answers whether there was a job. */
  stepJob() {
    const running = runningJob(this.state);
    if (running) this.emit(finish(decideJobStep(this, running, this.#context, () => {})));
    return running !== undefined;
  }

  /** The value of `rows.find`, or its error. */
  find(input: object, snapshot = this) {
    try {
      const page = finish(
        findRows(snapshot, procedureInputs["rows.find"].parse(input), { ...this.#context, hold() {} }),
      );
      return { ...page, rows: page.rows.map((text) => JSON.parse(text)) };
    } catch (thrown) {
      if (thrown instanceof Rejection) return { error: thrown.error };
      throw thrown;
    }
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
    const rows = rowsOf(this.state, entity);
    return Array.from(this.state.entries(rows), ([, text]) => JSON.parse(renamed(text, rows.toShown)));
  }

  ids(entity?: string) {
    return this.rows(entity).map(({ id }) => id);
  }

  get entities() {
    return Array.from(this.state.entries(entities), ([, entity]) => describeEntity(this.state, entity));
  }

  /** The last record, as the feed shows it. */
  get lastChange() {
    const change = changeOf(finish(boardMachine.decode(this.log.at(-1))), this.position);
    return change && JSON.parse(JSON.stringify(change));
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

  readonly #past = (after: number) =>
    this.log.slice(after).map((bytes) => finish(boardMachine.decode(bytes)));

  get #context() {
    return { now: this.now, steady: this.now, limits: this.limits, ...this.#caller };
  }

  #commit({ reply, record }) {
    if (record) this.emit(record);
    return reply;
  }
}
