import { checkOptions } from "#client/options";
import { decodeValue, encodeLarge, encodeValue, encodeWrapped } from "#client/transit/json-values";
import { addressOf, deadlineOf, type KindContract, type When } from "#client/transit/process";
import type { Realm } from "#client/transit/realm";
import type { Resource } from "#client/transit/resource";
import { labelList, nameOf, type StartOptions, type WorkflowContract } from "#client/transit/workflows/run";
import type { Row } from "#protocol/board/rows";
import { describeBlock } from "#protocol/transit/blocks";
import { transitLimits } from "#protocol/transit/limits";
import type { Input, Origin, ProcessInfo } from "#protocol/transit/processes";
import type { BlockWrite } from "#protocol/transit/resources";
import type { TurnOutput } from "#protocol/transit/turns";
import { BoardWrites, type EntityWrites } from "../board-writes.ts";
import type { Effect } from "../effects/effect.ts";
import { flowLimitOf } from "../effects/limit.ts";

type Recipient<Message> = string | KindContract<unknown, Message, unknown>;

/** A handler's view of its process. The state and all that is asked for here are committed together, or not at all. */
export class Turn<State = unknown, Own = unknown> {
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
  send<Message>(
    kind: Recipient<Message>,
    key: string,
    message: NoInfer<Message>,
    options: { ifExists?: boolean } = {},
  ): void {
    checkOptions("send", options, ["ifExists"]);
    const send = { to: addressOf(kind, key), value: encodeLarge(message, "the message") };
    this.#emit(options.ifExists ? { send_existing: send } : { send });
  }

  /** Starts a run, unless one with this id is kept. */
  start<Input>(
    workflow: string | WorkflowContract<Input>,
    id: string,
    input: NoInfer<Input>,
    options: Pick<StartOptions, "labels"> & { dueAt?: number | undefined } = {},
  ): void {
    checkOptions("start", options, ["labels", "dueAt"]);
    const value = encodeLarge(input, "the input");
    const labels = labelList(options.labels);
    this.#emit({ start: { kind: nameOf(workflow), key: id, value, labels, due_at: options.dueAt ?? null } });
  }

  /** Sends this process a message when it is due, or another process with `to`. Using a name again moves it. */
  setTimer(name: string, when: When, message: Own): void;
  setTimer<Message>(
    name: string,
    when: When,
    message: NoInfer<Message>,
    to: { kind: Recipient<Message>; key: string } | undefined,
  ): void;
  setTimer(name: string, when: When, message: unknown, to?: { kind: Recipient<unknown>; key: string }): void {
    const value = encodeLarge(message, "the timer's message");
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
    const terms = { name, idempotent, value: encodeWrapped({ tag }, "input", input, "the effect's input") };
    const limit = effect.limit?.(input);
    this.#emit(limit ? { limited_effect: { ...terms, limit: flowLimitOf(limit) } } : { effect: terms });
  }

  /** The effects asked for so far get no further attempt, and those under way are aborted. Each still has an outcome. */
  cancelEffects(): void {
    this.#emit({ cancel_effects: {} });
  }

  /** A bridge applies each write once and in order. One that the board rejects comes to `onBoardRejection`. */
  board<Item extends { id: string } = Row>(id: string): TurnBoard<Item> {
    return new BoardWrites((_, mutation) => this.#emit({ board: { board: id, mutation } }));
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

export type TurnEntity<Item extends { id: string } = Row> = EntityWrites<Item, void>;
export type TurnBoard<Item extends { id: string } = Row> = BoardWrites<Item, void>;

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
