import type { DeleteOptions, InsertOptions, UpdateOptions } from "#client/board/entity";
import type { Patch } from "#client/board/row-types";
import type { BatchStep } from "#client/board/steps";
import { checkOptions } from "#client/options";
import { decodeValue, encodeValue } from "#client/transit/json-values";
import { addressOf, deadlineOf, type KindContract, type When } from "#client/transit/process";
import type { Realm } from "#client/transit/realm";
import type { Resource } from "#client/transit/resource";
import { type MutationProcedure, mutationInputs } from "#protocol/board/mutations";
import type { Row } from "#protocol/board/rows";
import type { Json } from "#protocol/json";
import { describeBlock } from "#protocol/transit/blocks";
import { malformed } from "#protocol/transit/canonical";
import { transitLimits } from "#protocol/transit/limits";
import type { Input, Origin, ProcessInfo } from "#protocol/transit/processes";
import type { BlockWrite } from "#protocol/transit/resources";
import type { TurnOutput } from "#protocol/transit/turns";
import type { Effect } from "../effects/effect.ts";

type Recipient<Message> = string | KindContract<unknown, Message, unknown>;

/** A handler's view of its process. The state and all that is asked for here are committed together, or not at all. */
export class Turn<State = unknown> {
  /** Change it in place, or assign another. It is stored as JSON. */
  state: State;
  readonly pid: number;
  /** Empty for a process that was spawned without one. */
  readonly key: string;
  /** Of the input. A process numbers its inputs from 1. */
  readonly number: number;
  /** Who made the input. The realm sets it, so it can be trusted. */
  readonly origin: Origin;
  readonly #draft: Draft;
  readonly #effects: readonly Effect[];

  constructor(draft: Draft, effects: readonly Effect[], process: ProcessInfo, input: Input, state: State) {
    this.state = state;
    this.pid = process.pid;
    this.key = process.key ?? "";
    this.number = input.number;
    this.origin = input.origin;
    this.#draft = draft;
    this.#effects = effects;
  }

  /** Arrives once, and after this process's earlier messages to the same one. */
  send<Message>(kind: Recipient<Message>, key: string, message: NoInfer<Message>): void {
    this.#emit({ send: { to: addressOf(kind, key), value: encodeValue(message, "the message") } });
  }

  /** Sends this process a message when it is due, or another process with `to`. Using a name again moves it. */
  setTimer(name: string, when: When, message: unknown, to?: { kind: Recipient<unknown>; key: string }): void {
    const value = encodeValue(message, "the timer's message");
    this.#emit({ timer: { name, due: deadlineOf(when), value, to: to ? addressOf(to.kind, to.key) : null } });
  }

  /** A timer that has already fired is in the inbox, and still arrives. */
  cancelTimer(name: string): void {
    this.#emit({ cancel_timer: { name } });
  }

  /** Runs after the turn is committed. Its outcome comes to `onEffect`, with this `tag`. */
  effect<Input>(effect: Effect<string, Input>, input: NoInfer<Input>, options: { tag?: string } = {}): void {
    checkOptions("effect", options, ["tag"]);
    const { tag } = options;
    const { name, idempotent } = effect;
    if (!this.#effects.some((listed) => listed.name === name)) {
      throw new TypeError(`${name} is not among this kind's effects`);
    }
    if (tag !== undefined && !(typeof tag === "string" && tag.length <= transitLimits.keyLengthMax)) {
      throw new TypeError(`an effect's tag is text of at most ${transitLimits.keyLengthMax} characters`);
    }
    this.#emit({ effect: { name, idempotent, value: encodeValue({ tag, input }, "the effect's input") } });
  }

  /** A bridge applies each write once and in order. One that the board rejects comes to `onBoardRejection`. */
  board<Item extends { id: string } = Row>(id: string): TurnBoard<Item> {
    return new TurnBoard(this.#draft, id);
  }

  resource(name: string): TurnResource {
    return new TurnResource(this.#draft, name);
  }

  /** Ends the process with this turn. Its outputs still go out; its timers and later inputs are discarded. */
  retire(): void {
    this.#draft.open().retires = true;
  }

  #emit(output: TurnOutput): void {
    this.#draft.open().outputs.push(output);
  }
}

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

/** A resource within a turn. If anyone writes to it after the turn has read it, the handler runs again. */
export class TurnResource {
  readonly #draft: Draft;
  readonly #name: string;

  constructor(draft: Draft, name: string) {
    this.#draft = draft;
    this.#name = name;
  }

  async get<Value = unknown>(key: string): Promise<Value | undefined> {
    const written = this.#draft.writes.get(entryId(this.#name, key));
    return written ? decodeValue(written.value ?? "", "the entry") : (await this.#pinned()).get<Value>(key);
  }

  /** Undefined deletes. */
  set(key: string, value: unknown): void {
    const resource = this.#name;
    const hex = value === undefined ? null : encodeValue(value, "the entry");
    this.#draft.open().writes.set(entryId(resource, key), { resource, key, value: hex });
  }

  async block(key: string): Promise<Uint8Array | undefined> {
    const written = this.#draft.blocks.get(entryId(this.#name, key));
    return written ? written.bytes?.slice() : (await this.#pinned()).block(key);
  }

  /** Undefined deletes. */
  setBlock(key: string, given: Uint8Array | undefined): void {
    if (given !== undefined && !(given instanceof Uint8Array)) throw new TypeError("a block is a Uint8Array");
    const resource = this.#name;
    const bytes = given && new Uint8Array(given);
    const descriptor = bytes ? describeBlock(bytes) : null;
    this.#draft.open().blocks.set(entryId(resource, key), { resource, key, descriptor, bytes });
  }

  /** The revision is taken before any read, so if it still holds at the commit, every read saw it. */
  async #pinned(): Promise<Resource> {
    const { revisions, realmForReading } = this.#draft.open();
    const resource = (await realmForReading()).resource(this.#name);
    const revision = revisions.get(this.#name) ?? resource.info().then((info) => info.revision);
    revisions.set(this.#name, revision);
    await revision;
    return resource;
  }
}

/** What one run of a handler has asked for. None of it exists until the turn is committed. */
export class Draft {
  readonly outputs: TurnOutput[] = [];
  /** These two are keyed by `entryId`, so the last write of a key wins. */
  readonly writes = new Map<string, { resource: string; key: string; value: string | null }>();
  readonly blocks = new Map<string, BlockWrite & { bytes: Uint8Array | undefined }>();
  /** The revision of each resource from before the handler first read it. */
  readonly revisions = new Map<string, Promise<number>>();
  retires = false;
  isOver = false;
  /** Commits the process's earlier turns first, so that a read sees what they wrote. */
  readonly realmForReading: () => Promise<Realm>;

  constructor(realmForReading: () => Promise<Realm>) {
    this.realmForReading = realmForReading;
  }

  /** Returns itself, unless whatever were added now would be lost. */
  open(): this {
    if (this.isOver)
      throw new Error("this turn is over: its handler has returned, thrown or run out of time");
    return this;
  }
}

/** Neither a resource's name nor a key can hold a NUL. */
function entryId(resource: string, key: string): string {
  return `${resource}\0${key}`;
}
