import type { z } from "zod";
import { isLogName } from "#protocol/headers";
import type { authorizationQuery } from "#protocol/transit/authorization";
import type { CommandInput, OperationInput, RecordedOutcome } from "#protocol/transit/commands";
import type { Response } from "#protocol/transit/envelopes";
import type { inspectionQuery } from "#protocol/transit/inspection";
import { transitLimits } from "#protocol/transit/limits";
import type { BodyOf, QueryTag } from "#protocol/transit/queries";
import type { TagOf, Variant } from "#protocol/transit/values";
import { Endpoint } from "../http/endpoint.ts";
import { checkOptions, withDefaults } from "../options.ts";
import { defaultRetryPolicy, type RetryPolicy, retryPolicyOf } from "../retry.ts";
import { portableRuntime } from "../runtime.ts";
import { type ReadOptions, RealmApi, type RealmRuntime, type Selector } from "./api.ts";
import { Operations } from "./operations.ts";
import { type CommandOutcome, itemOutcome, type PendingCommand, RealmError } from "./outcomes.ts";
import { Policy } from "./policy.ts";
import { addressOf, type KindContract, Process } from "./process.ts";
import { ReplyWatcher } from "./reply-watcher.ts";
import { Resource, Snapshot } from "./resource.ts";
import { type Recovered, Sequencer } from "./sequencer.ts";
import type { CommandStore } from "./signed-command.ts";
import { portableCryptography, readSecretKey, type Signer, secretKeyBytes } from "./signer.ts";
import { nameOf, type WorkflowContract, WorkflowRun } from "./workflows/run.ts";
import { type RunFilter, RunList } from "./workflows/run-list.ts";
import { Schedule, scheduleKindOf } from "./workflows/schedule.ts";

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

/** The key of what workers need of a `Realm`. No entry point exports it, so none of that is public. */
export const internals = Symbol("internals");

type Inspection = z.input<typeof inspectionQuery>;
type Authorization = z.input<typeof authorizationQuery>;

export function openRealm(options: RealmOptions, platform: Partial<RealmRuntime> = {}): Realm {
  checkOptions("connectRealm", options, ["url", "realm", "principal", "key", "store", "retry", "runtime"]);
  const { url, realm, principal = 0, key, store, retry } = options;
  if (typeof realm !== "string" || !isLogName(realm)) {
    throw new TypeError(
      `a realm's name is 1 to 64 ASCII letters, digits and underscores, not ${JSON.stringify(realm)}`,
    );
  }
  if (!Number.isSafeInteger(principal) || principal < 0) throw new TypeError("a principal is a whole number");
  const runtime = withDefaults({ ...portableRuntime, ...portableCryptography, ...platform }, options.runtime);
  const signer = typeof key === "object" ? key : runtime.signerOf(readSecretKey(key));
  const policy = retryPolicyOf(retry, {
    ...defaultRetryPolicy,
    attemptMsMax: transitLimits.requestTimeoutMs,
  });
  const api = new RealmApi({ realm, principal, signer }, new Endpoint(url, runtime), runtime, policy);
  return new Realm(api, new Sequencer(api, store, true));
}

/** One principal's view of one realm. Commands return their outcome; reads throw `RealmError`. */
export class Realm {
  readonly name: string;
  readonly principal: number;
  readonly policy: Policy;
  readonly [internals]: { runtime: RealmRuntime; operations: Operations };
  readonly #api: RealmApi;
  readonly #sequencer: Sequencer;
  readonly #replies: ReplyWatcher;

  constructor(api: RealmApi, sequencer: Sequencer) {
    this.name = api.identity.realm;
    this.principal = api.identity.principal;
    this.policy = new Policy(api, sequencer);
    this.#api = api;
    this.#sequencer = sequencer;
    this.#replies = new ReplyWatcher(api);
    this[internals] = { runtime: api.runtime, operations: new Operations(api, sequencer) };
  }

  process<State = unknown, Message = unknown, Reply = unknown>(
    kind: string | KindContract<State, Message, Reply>,
    key: string,
  ): Process<State, Message, Reply> {
    return new Process(this.#api, this[internals].operations, this.#replies, addressOf(kind, key));
  }

  workflow<Input = unknown, Result = unknown>(
    workflow: string | WorkflowContract<Input, Result>,
    id: string,
  ): WorkflowRun<Input, Result> {
    return new WorkflowRun(this.#api, this[internals].operations, this.#replies, nameOf(workflow), id);
  }

  runs(filter: RunFilter = {}): RunList {
    return new RunList(this.#api, this[internals].operations, filter);
  }

  schedule<Input = unknown>(workflow: string | WorkflowContract<Input>, id: string): Schedule<Input> {
    return new Schedule(this.process(scheduleKindOf(nameOf(workflow)), id));
  }

  resource(name: string): Resource {
    return new Resource(this.#api, this[internals].operations, name);
  }

  async snapshot(resources: string[]): Promise<Snapshot> {
    const id = this.#api.nonce();
    const { body } = await this.query("open_snapshot", { id, resources });
    return new Snapshot(this.#api, id, body.cut);
  }

  /** Opens a principal of this program's own, with a fresh key and no store. It ends with its parent's key. */
  async session(options: SessionOptions = {}): Promise<Realm> {
    checkOptions("session", options, ["actions", "resourceActions"]);
    const { actions, resourceActions } = options;
    const { endpoint, runtime, policy } = this.#api;
    const signer = runtime.signerOf(runtime.randomBytes(secretKeyBytes));
    const opened = await this.command({
      open_session: { key: signer.publicKey, actions, resource_actions: resourceActions },
    });
    if (opened.outcome !== "accepted") throw new RealmError(opened.error);
    const identity = { realm: this.name, principal: opened.value.position, signer };
    const api = new RealmApi(identity, endpoint, runtime, policy);
    return new Realm(api, new Sequencer(api, undefined, false));
  }

  /**
   * Signs a command by itself, with a nonce if it takes one. `blocks` is the bytes that a turn describes.
   * The outcome is that of this command alone, and not of other sends with its deduplication key.
   */
  command(input: CommandInput, blocks?: Uint8Array): Promise<CommandOutcome> {
    return this.#sequencer.submitInput(input, blocks);
  }

  /** Like `command`, but concurrent operations share a batch. Each is still applied or rejected by itself. */
  operate(input: OperationInput): Promise<CommandOutcome> {
    return this[internals].operations.submit(input);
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
  async outcome(of: { principal?: number; sequence: number }): Promise<RecordedOutcome | null> {
    const { principal, sequence } = of;
    return (await this.query("outcome", { principal, sequence })).body.outcome;
  }

  query<Tag extends QueryTag>(
    tag: Tag,
    selector: Selector<Tag>,
    options?: ReadOptions,
  ): Promise<Response<Tag>> {
    return this.#api.query(tag, selector, options);
  }

  inspect<Tag extends TagOf<Inspection>>(
    tag: Tag,
    selector: Variant<Inspection, Tag>,
  ): Promise<Variant<BodyOf<"inspection">, Tag>> {
    return this.#api.ask("inspection", tag, selector);
  }

  authorization<Tag extends TagOf<Authorization>>(
    tag: Tag,
    selector: Variant<Authorization, Tag>,
  ): Promise<Variant<BodyOf<"authorization">, Tag>> {
    return this.#api.ask("authorization", tag, selector);
  }

  /** The cluster's time in epoch milliseconds, never ahead of it. */
  time(): Promise<number> {
    return this.#api.time();
  }
}
