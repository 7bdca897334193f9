import { realmMachine } from "#authority/realm/machine";
import { createRealm } from "#authority/realm/operator";
import { Replica } from "#authority/replica/replica";
import type { RetryPolicy } from "#client/retry";
import { type CommandOutcome, type PendingCommand, RealmError } from "#client/transit/outcomes";
import type { SendOptions } from "#client/transit/process";
import { openRealm, type Realm } from "#client/transit/realm";
import { type CommandStore, signCommand } from "#client/transit/signed-command";
import { sodiumSigner } from "#client/transit/sodium-signer";
import { header } from "#protocol/headers";
import { command } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import { checkHistory } from "../../history/check.ts";
import {
  isInDoubt,
  type RealmAction,
  type RealmHistory,
  verdictOf,
  type Write,
} from "../../history/format.ts";
import { inboxOf, outcomeOf, RealmCalls, unlessUnanswered } from "../../history/realm-calls.ts";
import { clientRuntime } from "../cluster/client-runtime.ts";
import type { Cluster } from "../cluster/cluster.ts";
import type { Host } from "../world/world.ts";
import { work } from "./realm-worker.ts";
import { RestartingSender } from "./restarting-sender.ts";
import { act, drawRetryPolicy, drawUrl, logName, patient, sendOnce, type Workload } from "./workload.ts";

const keys = ["p", "q"];
const signer = sodiumSigner(new Uint8Array(32).fill(7));
const realLimits = { ...realmLimits };

/** What it takes to ask about a send again. */
interface Sent {
  realm: Realm;
  pending?: PendingCommand;
  options?: SendOptions;
}

/** Sends to two processes, whose turns and deliveries rival workers race for. */
export class RealmWorkload extends RealmCalls implements Workload {
  readonly #sent = new Map<Write<RealmAction>, Sent>();
  readonly #senders: Realm[] = [];
  readonly #workers: Realm[] = [];
  #restarting: RestartingSender | undefined;
  /** A caller that does without the client. */
  readonly #bare = { realm: logName, signer, principal: 0, sequence: 1 };

  constructor(private readonly cluster: Cluster) {
    super("relay");
    const { random } = cluster.world;
    // These are no settings, and at their real size no run would meet them.
    Object.assign(realmLimits, {
      inboxInputsMax: random.pick([1, 3, realLimits.inboxInputsMax]),
      outcomesKept: random.pick([1, realLimits.outcomesKept, realLimits.outcomesKept]),
      deduplicationKeysKept: random.pick([1, realLimits.deduplicationKeysKept]),
    });
  }

  async setUp() {
    const { cluster } = this;
    const { environment, world } = cluster;
    await new Replica(environment, { kind: "realm", name: logName }, realmMachine).submit((overlay) =>
      createRealm(overlay, {
        realm: logName,
        rootKey: signer.publicKey,
        clockErrorMsMax: null,
        now: Date.now(),
      }),
    );
    const root = this.#open(cluster.nodes[0], patient);
    const session = async () => {
      const opened = await root.command({ open_session: { key: signer.publicKey } });
      if (opened.outcome !== "accepted") throw new RealmError(opened.error);
      return opened.value.position;
    };
    const open = (principal: number) => this.#open(drawUrl(cluster), drawRetryPolicy(cluster), principal);
    // Programs that share a key contend for its sequences.
    this.#senders.push(open(0), open(world.random.chance(0.4) ? 0 : await session()));
    this.#workers.push(open(await session()), open(await session()));
    this.#bare.principal = await session();
    if (world.random.chance(0.35)) this.#restarting = this.#restartingSender(await session());
  }

  async run() {
    const { cluster } = this;
    const { random } = cluster.world;
    const steps: ((realm: Realm) => Promise<unknown>)[] = [
      (realm) => Promise.all([this.#send(realm, "batched"), this.#send(realm, "batched")]),
      (realm) => this.#send(realm, "alone"),
      () => this.#sendOnce(),
      () => this.#sendOnce(),
      (realm) => this.#send(realm, "deduplicated"),
      (realm) => this.#repeat(realm),
      (realm) => this.inspect("a client", realm, random.pick(keys)).catch(unlessUnanswered),
    ];
    await Promise.all([
      act(cluster, 1, 4, async () => this.#restarting?.liveAndDie()),
      act(cluster, 3, this.#restarting ? 3 : 6, (actor) => random.pick(steps)(this.#senders[actor % 2])),
      act(cluster, 2, 2, (actor) =>
        work(this.#workers[actor], random.pick([0, 100])).catch(unlessUnanswered),
      ),
    ]);
  }

  async takesNewKey() {
    const realm = this.#open(this.cluster.routers[0], patient);
    while (await work(realm));
    await this.#send(realm, "deduplicated");
    return verdictOf(this.writes.at(-1) as Write<RealmAction>)?.outcome === "accepted";
  }

  async resolve() {
    const worker = this.#open(this.cluster.nodes[0], patient, this.#workers[0].principal);
    for (const [write, sent] of this.#sent) {
      // The senders' retries are short, and a healed router may take a moment to trust its nodes again.
      for (let tries = 20; tries > 0 && isInDoubt(write); tries--) {
        // A sender's time limit may be shorter than even a healthy cluster takes to ask three nodes.
        const realm =
          tries > 1 ? sent.realm : this.#open(this.cluster.routers[0], patient, sent.realm.principal);
        await this.#askAgain(write, { ...sent, realm });
        if (!isInDoubt(write)) break;
        // A full inbox gives a send with a deduplication key no verdict.
        await work(worker);
        await this.cluster.outside.sleep(100);
      }
    }
  }

  async repeatAt(node: string) {
    const realm = this.#open(node, patient);
    const keyed = [...this.#sent].filter(([write, sent]) => isRepeatable(write, sent));
    await Promise.all(keyed.map(([write, sent]) => this.#resend(write, { ...sent, realm })));
  }

  async conclude() {
    const { cluster, writes, reads } = this;
    const realms = cluster.nodes.map((node) => this.#open(node, patient));
    const [first] = realms;
    while (await work(first));
    const inputs: Record<string, number[]> = {};
    for (const [index, realm] of realms.entries())
      await this.inspect(cluster.nodes[index], realm, keys[index % 2]);
    for (const key of keys) inputs[key] = await inboxOf(first, "sink", key);
    const fenced = await first.command({ fence: {} });
    if (fenced.outcome !== "accepted") throw new Error("the realm took no command after healing");

    const inboxesFill = realmLimits.inboxInputsMax < realLimits.inboxInputsMax;
    const history: RealmHistory = { version: 1, surface: "realm", writes, reads, inputs, inboxesFill };
    return { history, violations: checkHistory(history) };
  }

  #open(
    url: string,
    retry: Partial<RetryPolicy>,
    principal = 0,
    host = this.cluster.outside,
    store?: CommandStore,
  ): Realm {
    return openRealm({
      url,
      realm: logName,
      principal,
      key: signer,
      retry,
      store,
      runtime: clientRuntime(host),
    });
  }

  #restartingSender(principal: number): RestartingSender {
    const { cluster } = this;
    const open = (host: Host, store: CommandStore) =>
      this.#open(drawUrl(cluster), drawRetryPolicy(cluster), principal, host, store);
    return new RestartingSender(cluster, this, open, async (realm) => {
      // It may die with a send unsaved or unsettled, and so owes no verdict.
      const write = this.begin({ process: cluster.world.random.pick(keys) }, false);
      this.answer(write, outcomeOf(await realm.command(this.operation(write, undefined))));
    });
  }

  #note(write: Write<RealmAction>, sent: Sent, result: CommandOutcome): void {
    this.answer(write, outcomeOf(result));
    if (result.outcome === "uncertain") sent.pending = result.pending;
    this.#sent.set(write, sent);
  }

  #deliver({ id, action }: Write<RealmAction>, { realm, options }: Sent) {
    return realm.process(this.kind, action.process).send(id, options) as Promise<CommandOutcome>;
  }

  async #send(realm: Realm, how: "batched" | "alone" | "deduplicated") {
    const { world } = this.cluster;
    const sentAt = how === "deduplicated" ? await realm.time().catch(unlessUnanswered) : undefined;
    const write = this.begin({ process: world.random.pick(keys) });
    const sent = {
      realm,
      options: sentAt === undefined ? undefined : { deduplicationKey: `${write.id}`, sentAt },
    };
    const result =
      how === "alone" ? realm.command(this.operation(write, undefined)) : this.#deliver(write, sent);
    this.#note(write, sent, await result);
  }

  /** Its doubt is left alone: the next command is signed with the same sequence, and one of them loses. */
  async #sendOnce() {
    const bare = this.#bare;
    const { sequence } = bare;
    const write = this.begin({ process: this.cluster.world.random.pick(keys) }, false);
    const signed = signCommand(bare, sequence, command.parse(this.operation(write, undefined)));
    const headers = { [header.realm]: logName, [header.idempotent]: "1" };
    const call = {
      method: "POST",
      path: "/v1/command",
      headers,
      body: signed.ok ? signed.pending.envelope : "",
    } as const;
    const { label, outcome } = await sendOnce(this.cluster, call, "Unreachable");
    this.answer(write, outcome);
    if (label === "settled") bare.sequence = Math.max(bare.sequence, sequence + 1);
  }

  async #askAgain(write: Write<RealmAction>, sent: Sent) {
    this.#note(
      write,
      sent,
      await (sent.pending ? sent.realm.settle(sent.pending) : this.#deliver(write, sent)),
    );
  }

  /** Settles a doubt early, or sends an accepted message again. */
  async #repeat(realm: Realm) {
    const candidates = [...this.#sent].filter(([write, sent]) =>
      isInDoubt(write) ? sent.pending : isRepeatable(write, sent),
    );
    if (candidates.length === 0) return;
    const [write, sent] = this.cluster.world.random.pick(candidates);
    await (isInDoubt(write) ? this.#askAgain(write, sent) : this.#resend(write, { ...sent, realm }));
  }

  /** With its deduplication key, as a restarted program would. That is a new command, with a position of its own. */
  async #resend(write: Write<RealmAction>, sent: Sent) {
    const again = await this.#deliver(write, sent);
    if (again.outcome !== "accepted") this.answer(write, outcomeOf(again));
  }
}

function isRepeatable(write: Write<RealmAction>, { options }: Sent): boolean {
  return options !== undefined && verdictOf(write)?.outcome === "accepted";
}
