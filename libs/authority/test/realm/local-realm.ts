import { createHash } from "node:crypto";
import { answerQuery } from "#authority/realm/answer";
import { decideCommand } from "#authority/realm/decide";
import { realmMachine } from "#authority/realm/machine";
import { decideMaintenance } from "#authority/realm/maintenance";
import { createRealm } from "#authority/realm/operator";
import { finish } from "#protocol/task";
import { descriptorsOf, splitBlocks } from "#protocol/transit/blocks";
import { buildQuery, buildRequest } from "#protocol/transit/canonical";
import { type CommandInput, receipt } from "#protocol/transit/commands";
import { transitErrors } from "#protocol/transit/errors";
import { transitLimits } from "#protocol/transit/limits";
import { type QueryKindInput, queryBodies } from "#protocol/transit/queries";
import { State } from "#state/state";

export const minute = 60_000;
export const hour = 60 * minute;
export const day = 24 * hour;

export const hex = (text: string) => Buffer.from(text).toString("hex");
export const text = (value: string) => Buffer.from(value, "hex").toString();
const sha256 = (words: string) => createHash("sha256").update(words).digest("hex");

/** Signatures are the node's business, so here a key is just a name. */
export const keyOf = sha256;
export const weakKey = "00".repeat(32);

export const named = (key: string, kind = "thing") => ({ named: { kind, key } });
export const on = (actions: number, scope: object = { realm: {} }) => ({ processes: { actions, scope } });
export const onKind = (actions: number, kind: string, prefix = "") => on(actions, { kind: { kind, prefix } });
export const onResources = (actions: number, scope: object = { prefix: "" }) => ({
  resources: { actions, scope },
});

function built(message) {
  if (!message.ok) throw new Error(`the test built an invalid message: ${message.problem}`);
  return message;
}

/** A realm with no node and no journal. It is its own overlay, and its clock moves only when told. */
export class LocalRealm {
  state = new State().fork();
  position = 0;
  now = 1_800_000_000_000;
  /** Half the width of the clock's interval. Undefined is a failed clock. */
  clockErrorMs: number | undefined = 10;
  oldestLease: number | undefined;
  readonly records = [];
  readonly blobs = new Map<string, Uint8Array>();
  lastAttachments;
  /** Runs each decision. */
  run = finish;
  readonly root = new Actor(this, 0, keyOf("root"));

  constructor(clockErrorMsMax: number | null = 100) {
    createRealm(this, { realm: "shop", rootKey: this.root.key, clockErrorMsMax, now: this.now });
  }

  emit(record, attachments = {}) {
    finish(realmMachine.apply(this.state, record, ++this.position));
    this.records.push(record);
    this.lastAttachments = attachments;
    if (attachments.clearsBlobs) this.blobs.clear();
    for (const key of attachments.deleteBlobs ?? []) this.blobs.delete(key);
    for (const { key, bytes } of attachments.putBlobs ?? []) this.blobs.set(key, bytes);
  }

  *emitting(record, attachments?) {
    yield;
    this.emit(record, attachments);
  }

  get clocks() {
    const { now, clockErrorMs: error, oldestLease } = this;
    return {
      now,
      oldestLease,
      interval: error === undefined ? undefined : { earliest: now - error, latest: now + error },
    };
  }

  /** Moves the clock, and does all the maintenance that a node then would. */
  pass(ms: number) {
    this.now += ms;
    while (this.run(decideMaintenance(this, this.clocks)));
  }

  /** A copy as a backup would hold it. Calling the result restores it, above every position that was issued. */
  backUp() {
    const { state: saved, position } = this;
    this.state = saved.fork();
    return (start = {}) => {
      this.state = saved.fork();
      this.position += 2 ** 32;
      realmMachine.reincarnate(this.state, { position: this.position, at: this.now, ...start }, position);
    };
  }

  /** A principal with a role of the same name, which holds these grants. */
  enroll(name: string, ...grants) {
    const key = keyOf(name);
    const id = this.root.change(
      { define_role: { role: name, grants } },
      { enroll: { name, key, roles: [name] } },
    );
    if (typeof id !== "number") throw new Error(`${name} was not enrolled: ${id}`);
    return new Actor(this, id, key);
  }
}

let proposals = 0;

/** A principal with one key. A command gives its receipt's position and a query its body, or else the error's code. */
export class Actor {
  constructor(
    readonly realm: LocalRealm,
    readonly id: number,
    readonly key: string,
    private readonly used = { sequence: 0 },
  ) {}

  get sequence() {
    return this.used.sequence;
  }

  withKey(key: string) {
    return new Actor(this.realm, this.id, key, this.used);
  }

  /** Learns its sequence from the realm, as a program does when it starts. */
  greet() {
    this.used.sequence = this.reply({ authorization: { identity: {} } }).response.principal_sequence;
    return this;
  }

  submit(command: CommandInput, { sequence = this.sequence + 1, body = new Uint8Array() } = {}) {
    const { realm } = this;
    const { value: request, text } = built(
      buildRequest({ realm: "shop", principal: this.id, sequence }, command),
    );
    const before = realm.position;
    const deciding = decideCommand(
      realm,
      { request, signature: "" },
      {
        ...realm.clocks,
        digest: sha256(text),
        signedBy: (key) => key === this.key,
        isValidKey: (key) => key !== weakKey,
        blocks: splitBlocks(descriptorsOf(request.command), body),
      },
    );
    const reply = realm.run(deciding);
    if (realm.position > before) this.used.sequence = sequence;
    if (reply.kind === "receipt") return receipt.parse(reply.receipt);
    if (transitErrors[reply.err].label === "refused" && realm.position > before)
      throw new Error("a refusal was journaled");
    return reply.err;
  }

  try(command: CommandInput, options = {}) {
    const reply = this.submit(command, options);
    return typeof reply === "string" ? reply : reply.position;
  }

  /** A command that must be accepted whole. */
  do(command: CommandInput, options = {}): number {
    const reply = this.submit(command, options);
    if (typeof reply === "string" || reply.rejected)
      throw new Error(`${Object.keys(command)}: ${JSON.stringify(reply)}`);
    return reply.position;
  }

  /** Runs any number of operations, in batches small enough to sign. */
  doMany(count: number, operation: (index: number) => object, size = 64) {
    for (let from = 0; from < count; from += size) {
      const items = Array.from({ length: Math.min(size, count - from) }, (_, index) =>
        operation(from + index),
      );
      this.do({ batch: { items } });
    }
  }

  /** Holds every answer to its schema and to the bound on a response. */
  reply(kind: QueryKindInput, lease?) {
    const { value } = built(buildQuery({ realm: "shop", principal: this.id }, kind));
    const reply = answerQuery(this.realm, value, {
      ...this.realm.clocks,
      lease,
      signedBy: (key) => key === this.key,
    });
    if (reply.kind !== "answer") return reply;
    queryBodies[Object.keys(kind)[0]].parse(reply.response.body);
    const base64 = 4 * Math.ceil(reply.blocks.reduce((bytes, { length }) => bytes + length, 0) / 3);
    const bytes = Buffer.byteLength(JSON.stringify({ response: reply.response, blocks: "" })) + base64;
    if (bytes > transitLimits.bodyBytesMax) throw new Error(`a response has ${bytes} bytes`);
    return reply;
  }

  ask(kind: QueryKindInput, lease?) {
    const reply = this.reply(kind, lease);
    return reply.kind === "error" ? reply.err : reply.response.body;
  }

  /** The items of every page. `path` leads to the selector, as in `inspection.processes`. */
  list(path: string, selector = {}) {
    const [tag, inner] = path.split(".");
    const items = [];
    let after = null;
    do {
      const paged = { ...selector, after };
      const body = this.ask({ [tag]: inner ? { [inner]: paged } : paged });
      if (typeof body === "string") return body;
      const page = inner ? body[inner] : body;
      items.push(...page.items);
      after = page.next;
    } while (after !== null);
    return items;
  }

  stage(...changes) {
    const id = `p${++proposals}`;
    const revision = this.ask({ authorization: { identity: {} } }).identity.policy_revision;
    return { id, outcome: this.try({ authorization: { stage: { id, revision, changes } } }) };
  }

  change(...changes) {
    const { id, outcome } = this.stage(...changes);
    return typeof outcome === "string" ? outcome : this.try({ authorization: { publish: { id } } });
  }

  session(name: string, masks = {}) {
    return new Actor(this.realm, this.do({ open_session: { key: keyOf(name), ...masks } }), keyOf(name));
  }

  spawn(key: string | null = null, fields = {}) {
    return this.do({ spawn: { kind: "thing", key, state: "", ...fields } });
  }

  send(to, words = "", fields = {}) {
    return this.try({
      send: { to: typeof to === "number" ? { pid: to } : to, value: hex(words), ...fields },
    });
  }

  process(pid: number) {
    return this.realm.root.ask({ inspection: { process: { pid } } }).process?.process;
  }

  /** Where a worker would find the process now. */
  basis(pid: number) {
    const { revision, next_input: input, generation } = this.process(pid);
    return { pid, revision, input, generation };
  }

  /** Takes a turn, on a new input if none is queued. */
  turn(pid: number, fields = {}, body?: Uint8Array) {
    if (this.process(pid).queued === 0) this.realm.root.send(pid);
    return this.try({ turn: { ...this.basis(pid), ...fields } }, { body });
  }

  inputs(pid: number) {
    return this.ask({ inputs: { pid, limit: 256 } }).inputs;
  }

  inbox(pid: number) {
    return this.inputs(pid).map(({ value }) => text(value));
  }

  lastResults() {
    return this.ask({ outcome: { sequence: this.sequence } }).outcome.results;
  }
}

export const accepted = (outcome: unknown) => typeof outcome === "number";
