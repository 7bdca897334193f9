import type { z } from "zod";
import { isLogName } from "#protocol/names";
import type { authorizationQuery } from "#protocol/transit/authorization";
import { type Invalid, malformed } from "#protocol/transit/canonical";
import {
  type CommandInput,
  command,
  type OperationInput,
  type RecordedOutcome,
} from "#protocol/transit/commands";
import type { Response } from "#protocol/transit/envelopes";
import type { inspectionQuery } from "#protocol/transit/inspection";
import { transitLimits } from "#protocol/transit/limits";
import type { SendReference } from "#protocol/transit/processes";
import type { BodyOf, QueryTag } from "#protocol/transit/queries";
import { type TagOf, untag, type Variant } from "#protocol/transit/values";
import { Endpoint } from "../http/endpoint.ts";
import { defaultRetryPolicy, type RetryPolicy } from "../retry.ts";
import { portableRuntime } from "../runtime.ts";
import { Batcher, type CheckedOperation, checkOperation } from "./batcher.ts";
import type { CommandStore } from "./command-store.ts";
import { type ReadOptions, RealmLink, type RealmRuntime, type Selector } from "./link.ts";
import {
  type CommandOutcome,
  itemOutcome,
  type PendingCommand,
  RealmError,
  rejection,
  rejectionOf,
} from "./outcomes.ts";
import { Policy } from "./policy.ts";
import { type KindContract, Process } from "./process.ts";
import { ReplyWatcher, type Watched } from "./reply-watcher.ts";
import { Resource, Snapshot } from "./resource.ts";
import { type Recovered, Sequencer } from "./sequencer.ts";
import { portableCryptography, readSecretKey, type Signer, secretKeyBytes } from "./signer.ts";

export interface RealmOptions {
  /** Of a router, or of a single node. */
  url: string;
  realm: string;
  /** 0, the root, by default. */
  principal?: number;
  /** A secret key in hex, or something that signs with one. */
  key: string | Signer;
  /** Saves each command before it is sent, so that the next program settles what this one could not. */
  store?: CommandStore | undefined;
  retry?: Partial<RetryPolicy> | undefined;
  runtime?: Partial<RealmRuntime> | undefined;
}

/** Masks over the parent's rights. The default is all of them. */
export interface SessionOptions {
  actions?: number;
  resourceActions?: number;
}

type Inspection = z.input<typeof inspectionQuery>;
type Authorization = z.input<typeof authorizationQuery>;

export function openRealm(options: RealmOptions): Realm {
  const { url, realm, principal = 0, key, store, retry } = options;
  if (typeof realm !== "string" || !isLogName(realm)) {
    throw new TypeError(
      `a realm's name is 1 to 64 ASCII letters, digits and underscores, not ${JSON.stringify(realm)}`,
    );
  }
  if (!Number.isSafeInteger(principal) || principal < 0) throw new TypeError("a principal is a whole number");
  const runtime = { ...portableRuntime, ...portableCryptography, ...options.runtime };
  const signer = typeof key === "object" ? key : runtime.signerOf(readSecretKey(key));
  const policy = { ...defaultRetryPolicy, attemptMsMax: transitLimits.requestTimeoutMs, ...retry };
  const link = new RealmLink({ realm, principal, signer }, new Endpoint(url, runtime), runtime, policy);
  return new Realm(link, new Sequencer(link, store, true));
}

/** One principal's view of one realm. Commands return their outcome; reads throw `RealmError`. */
export class Realm {
  readonly name: string;
  readonly principal: number;
  readonly runtime: RealmRuntime;
  readonly policy: Policy;
  readonly #link: RealmLink;
  readonly #sequencer: Sequencer;
  readonly #batcher: Batcher;
  readonly #replies: ReplyWatcher;
  #greeting: Promise<unknown> | undefined;
  /** Set while an operation waits for the time. Later ones wait on it too, or they would overtake that one. */
  #timing: Promise<number> | undefined;

  constructor(link: RealmLink, sequencer: Sequencer) {
    this.name = link.identity.realm;
    this.principal = link.identity.principal;
    this.runtime = link.runtime;
    this.policy = new Policy(this, link);
    this.#link = link;
    this.#sequencer = sequencer;
    this.#batcher = new Batcher(link, sequencer);
    this.#replies = new ReplyWatcher(link);
  }

  process<State = unknown, Message = unknown, Reply = unknown>(
    kind: string | KindContract<State, Message, Reply>,
    key: string,
  ): Process<State, Message, Reply> {
    return new Process(this, typeof kind === "string" ? kind : kind.name, key);
  }

  resource(name: string): Resource {
    return new Resource(this, this.#link, name);
  }

  async snapshot(resources: string[]): Promise<Snapshot> {
    const id = this.#link.nonce();
    const { body } = await this.query("open_snapshot", { id, resources });
    return new Snapshot(this.#link, id, body.cut);
  }

  /** Opens a principal of this program's own, with a fresh key and no store. It ends with its parent's key. */
  async session({ actions, resourceActions }: SessionOptions = {}): Promise<Realm> {
    const { endpoint, runtime, policy } = this.#link;
    const signer = runtime.signerOf(runtime.randomBytes(secretKeyBytes));
    const opened = await this.command({
      open_session: { key: signer.publicKey, actions, resource_actions: resourceActions },
    });
    if (opened.outcome !== "accepted") throw new RealmError(opened.error);
    const identity = { realm: this.name, principal: opened.value.position, signer };
    const link = new RealmLink(identity, endpoint, runtime, policy);
    return new Realm(link, new Sequencer(link, undefined, false));
  }

  /** Signs a command by itself, with a nonce if it takes one. `blocks` is the bytes that a turn describes. */
  async command(input: CommandInput, blocks?: Uint8Array): Promise<CommandOutcome> {
    const parsed = command.safeParse(input);
    if (!parsed.success) return rejectionOf(malformed(parsed.error));
    const { body } = untag(parsed.data);
    if (typeof body === "object" && "nonce" in body) body.nonce ||= this.#link.nonce();
    return (await this.#sequencer.submit(parsed.data, blocks)).outcome;
  }

  /** Like `command`, but concurrent operations share a batch. Each is still applied or rejected by itself. */
  async operate(input: OperationInput): Promise<CommandOutcome> {
    const checked = checkOperation(input);
    const submit = (): Promise<CommandOutcome> => this.#submit(checked);
    return this.#timing ? this.#timing.then(submit, submit) : submit();
  }

  async #submit(operation: CheckedOperation | Invalid): Promise<CommandOutcome> {
    if (!operation.ok) return rejectionOf(operation);
    return (await this.#batcher.submit([operation]))[0] as CommandOutcome;
  }

  /** Operations from `checkOperation` that must be in the same batch, as one process's successive turns must. */
  operateTogether(operations: readonly CheckedOperation[]): Promise<CommandOutcome[]> {
    return this.#batcher.submit(operations);
  }

  /** `operate`, for an operation that names the cluster's time. */
  async operateOnTime(build: (now: number) => OperationInput): Promise<CommandOutcome> {
    const submit = (now: number): Promise<CommandOutcome> => this.#submit(checkOperation(build(now)));
    const now = this.#timing ? undefined : this.#link.endpoint.clusterClock.now();
    if (now !== undefined) return submit(now);
    if (!this.#timing) {
      const end = (): void => {
        this.#timing = undefined;
      };
      this.#timing = this.time();
      this.#timing.then(end, end);
    }
    return this.#timing.then(submit, (error: unknown) => {
      if (error instanceof RealmError) return rejection(error);
      throw error;
    });
  }

  /** Turns an uncertain outcome into a certain one if it can, by sending the same bytes again. */
  async settle(pending: PendingCommand): Promise<CommandOutcome> {
    const outcome = await this.#sequencer.settle(pending.envelope);
    return pending.item === undefined ? outcome : itemOutcome(outcome, pending, pending.item);
  }

  /** Settles the commands that an earlier program left in the store. The first new command does so too. */
  recover(): Promise<Recovered[]> {
    return this.#sequencer.recover();
  }

  /** What took a sequence. Null proves nothing. Asking of another principal needs `admin`. */
  async outcome({
    principal,
    sequence,
  }: {
    principal?: number;
    sequence: number;
  }): Promise<RecordedOutcome | null> {
    return (await this.query("outcome", { principal, sequence })).body.outcome;
  }

  query<Tag extends QueryTag>(
    tag: Tag,
    selector: Selector<Tag>,
    options?: ReadOptions,
  ): Promise<Response<Tag>> {
    return this.#link.query(tag, selector, options);
  }

  async inspect<Tag extends TagOf<Inspection>>(
    tag: Tag,
    selector: Variant<Inspection, Tag>,
  ): Promise<Variant<BodyOf<"inspection">, Tag>> {
    const { body } = await this.query("inspection", { [tag]: selector } as unknown as Inspection);
    return untag(body).body as Variant<BodyOf<"inspection">, Tag>;
  }

  async authorization<Tag extends TagOf<Authorization>>(
    tag: Tag,
    selector: Variant<Authorization, Tag>,
  ): Promise<Variant<BodyOf<"authorization">, Tag>> {
    const { body } = await this.query("authorization", { [tag]: selector } as unknown as Authorization);
    return untag(body).body as Variant<BodyOf<"authorization">, Tag>;
  }

  /** Waits for a send's turn, in a query that concurrent waits share. The reply is in hex. */
  awaitReply(reference: SendReference, timeoutMs: number): Promise<Watched> {
    return this.#replies.watch(reference, timeoutMs);
  }

  /** The cluster's time in epoch milliseconds, never ahead of it. */
  async time(): Promise<number> {
    const { clusterClock } = this.#link.endpoint;
    if (clusterClock.now() === undefined) {
      this.#greeting ??= this.authorization("identity", {}).finally(() => {
        this.#greeting = undefined;
      });
    }
    await this.#greeting;
    const now = clusterClock.now();
    if (now === undefined)
      throw new RealmError({ code: "InvalidResponse", message: "No reply told the time." });
    return now;
  }
}
