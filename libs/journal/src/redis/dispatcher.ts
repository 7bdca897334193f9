import { setTimeout as pause } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import type { Endpoint, RedisAddress } from "../address.ts";
import { JournalUnavailable } from "../journal.ts";
import { changedMarker, type Marker, markerText } from "../marker.ts";
import { RecentShortage } from "../reserve.ts";
import type { JournalSettings } from "../settings.ts";
import { allBuckets, markerKey } from "./format.ts";
import { type Argument, type Link, LinkPool, sameEndpoint, type Traffic } from "./link.ts";
import { classify, faultOf, NotRun } from "./refusals.ts";
import { ReplicasLate, ReplicaWatch } from "./replica-watch.ts";
import { changedMarkerCode, rawScript, type Script } from "./script.ts";

export interface ScriptCall<Reply> {
  script: Script;
  bucket: number;
  keys: string[];
  args: Argument[];
  traffic?: Traffic;
  /** Whether replicas must have what the script has `written`, or all that it has `seen`, before it returns. */
  replicate?: (reply: Reply) => "written" | "seen" | undefined;
}

/** `isImport` lets a call into a cluster member that its slot is still moving to. */
interface Route {
  server: string;
  link: Link;
  isImport: boolean;
}

/** WAIT covers only the writes of its own connection, so one that has only read must first write something. */
const touch = rawScript("run", "return redis.call('SET', KEYS[1], redis.call('GET', KEYS[1]))");

/** While a slot moves, a call whose keys are on both sides is tried again this often. */
const migrationPauseMs = 10;

function nameOf({ host, port }: Endpoint): string {
  return `${host} ${port}`;
}

function redirectionTarget(detail: string, from: Endpoint): Endpoint {
  const [, host, port] = /^\d+ (.*):(\d+)$/.exec(detail) ?? [];
  return { host: host || from.host, port: Number(port) };
}

/**
 * Runs a script on the server that has its bucket. A call is sent again only after proof that it did not run.
 * ioredis's cluster client is not used: it cannot check a connection before use, or put WAIT on the same one.
 */
export class Dispatcher {
  readonly links: LinkPool;
  private readonly placement: Placement;
  private readonly replicaWatch = new ReplicaWatch();

  constructor(
    address: RedisAddress,
    readonly settings: JournalSettings,
  ) {
    this.links = new LinkPool(address, settings);
    this.placement = new Placement(
      address.kind === "cluster" ? address.endpoints : address.endpoints.slice(0, 1),
    );
  }

  /** Throws `Declined` only if the script did not run, and otherwise `JournalUnavailable`. */
  async run<Reply>(call: ScriptCall<Reply>): Promise<Reply> {
    let redirectedAt: number | undefined;
    const lost: Endpoint[] = [];
    let importer: Endpoint | undefined;
    const mayWait = this.settings.replicas > 0 && call.replicate !== undefined;
    for (;;) {
      const endpoint = importer ?? this.placement.endpointOf(call.bucket);
      const server = nameOf(endpoint);
      const lag = mayWait && call.script !== touch && this.replicaWatch.lagOf(server);
      if (lag) throw lag;
      let link: Link | undefined;
      try {
        link = await this.links.linkTo(endpoint, call.traffic ?? "quick", mayWait);
        return await this.runOn({ server, link, isImport: importer !== undefined }, call);
      } catch (error) {
        importer = link && (await this.followRefusal(error, link, call.bucket, endpoint));
        if (link) redirectedAt ??= performance.now();
        const isOverdue = performance.now() - (redirectedAt ?? Infinity) > this.settings.journalTimeoutMs;
        const mayRetry = !isOverdue && (link !== undefined || this.findAnotherMember(endpoint, lost));
        if (!mayRetry) throw error;
      }
    }
  }

  oneBucketOfEachServer(): number[] {
    return [
      ...new Map(allBuckets.map((bucket) => [nameOf(this.placement.endpointOf(bucket)), bucket])).values(),
    ];
  }

  /** Answers at once, with what is known of the replicas of the bucket's server, and asks them again. */
  checkReplicas(bucket: number): JournalUnavailable | undefined {
    if (this.settings.replicas === 0) return undefined;
    const server = nameOf(this.placement.endpointOf(bucket));
    void this.replicaWatch.probe(server, () => this.touchReplicas(bucket));
    return this.replicaWatch.lagOf(server);
  }

  private async runOn<Reply>(route: Route, call: ScriptCall<Reply>): Promise<Reply> {
    const reply = (await this.evaluate(route, call.script, call.keys, call.args)) as Reply;
    const extent = this.settings.replicas > 0 && call.replicate?.(reply);
    if (extent) await this.replicate(route, call.bucket, extent);
    return reply;
  }

  /** Throws unless a cluster has said where or when to try again. Answers the importing member, if it named one. */
  private async followRefusal(
    error: unknown,
    link: Link,
    bucket: number,
    from: Endpoint,
  ): Promise<Endpoint | undefined> {
    if (!(error instanceof NotRun)) throw error;
    switch (error.code) {
      case "ASK":
        return redirectionTarget(error.detail, from);
      case "MOVED":
        this.placement.learn(bucket, redirectionTarget(error.detail, from));
        return undefined;
      case "TRYAGAIN":
        return pause(migrationPauseMs, undefined);
      case "READONLY":
        link.drop(error);
        throw error;
      default:
        throw error;
    }
  }

  /** A cluster that sends a call back to a server that it found lost has not replaced that server yet. */
  private findAnotherMember(unreachable: Endpoint, lost: Endpoint[]): boolean {
    const wasLost = lost.some((endpoint) => sameEndpoint(endpoint, unreachable));
    lost.push(unreachable);
    return this.placement.avoid(lost) && !wasLost;
  }

  private async evaluate(route: Route, script: Script, keys: string[], args: Argument[]): Promise<unknown> {
    try {
      return await this.send(route, "evalsha", [script.sha, keys.length, ...keys, ...args]);
    } catch (error) {
      if (!(error instanceof NotRun && error.code === "NOSCRIPT")) throw error;
      return this.send(route, "eval", [script.source, keys.length, ...keys, ...args]);
    }
  }

  private send({ link, isImport }: Route, command: string, args: Argument[]): Promise<unknown> {
    // If ASKING fails, so does the command behind it.
    if (isImport) link.send("asking", []).catch(() => undefined);
    return link.send(command, args).catch((error) => Promise.reject(classify(error)));
  }

  /** The script has run by now, so no failure here may pass for a refusal. */
  private async replicate(route: Route, bucket: number, extent: "written" | "seen"): Promise<void> {
    const { replicas } = this.settings;
    try {
      if (extent === "seen") await this.evaluate(route, touch, [markerKey(bucket)], []);
      const count = await route.link.acknowledgements(replicas);
      if (count < replicas) throw new ReplicasLate(count, replicas);
    } catch (error) {
      if (this.replicaWatch.note(route.server, error)) {
        void this.replicaWatch.probe(route.server, () => this.touchReplicas(bucket));
        throw error;
      }
      throw new JournalUnavailable(`replicas have not acknowledged: ${(error as Error).message}`, {
        cause: error,
        fault: faultOf(error as Error),
      });
    }
  }

  private touchReplicas(bucket: number): Promise<unknown> {
    return this.run({
      script: touch,
      bucket,
      keys: [markerKey(bucket)],
      args: [],
      traffic: "bulk",
      replicate: () => "written",
    });
  }
}

/** Which server has each bucket, as far as a cluster's redirections have told. Any member can redirect. */
class Placement {
  private readonly owners = new Map<number, Endpoint>();
  private guide: Endpoint;

  constructor(private readonly seeds: readonly Endpoint[]) {
    this.guide = seeds[0] as Endpoint;
  }

  endpointOf(bucket: number): Endpoint {
    return this.owners.get(bucket) ?? this.guide;
  }

  learn(bucket: number, owner: Endpoint): void {
    this.owners.set(bucket, owner);
  }

  /** Forgets what a lost server had. Answers false unless there is a member to ask that is not in `lost`. */
  avoid(lost: readonly Endpoint[]): boolean {
    const isLost = (endpoint: Endpoint): boolean => lost.some((each) => sameEndpoint(each, endpoint));
    const other = [this.guide, ...this.owners.values(), ...this.seeds].find((member) => !isLost(member));
    if (!other) return false;
    this.guide = other;
    for (const [bucket, owner] of this.owners) if (isLost(owner)) this.owners.delete(bucket);
    return true;
  }
}

/** Logs whose replicated head is remembered. Forgetting one costs its next read a wait for the replicas. */
const replicatedHeadsMax = 20_000;

/** Runs guarded scripts for one installation. The marker comes before a call's own keys and arguments. */
export class Session {
  /** By a log's key, the hash of a head that the replicas are known to have. Undefined if none are waited for. */
  readonly replicatedHeads: LRUCache<string, string> | undefined;
  readonly recentShortage = new RecentShortage();
  private readonly markerText: string;

  constructor(
    readonly dispatcher: Dispatcher,
    readonly marker: Marker,
  ) {
    this.markerText = markerText(marker);
    if (dispatcher.settings.replicas > 0) this.replicatedHeads = new LRUCache({ max: replicatedHeadsMax });
  }

  async run<Reply>(call: ScriptCall<Reply>): Promise<Reply> {
    const keys = [markerKey(call.bucket), ...call.keys];
    try {
      return await this.dispatcher.run({ ...call, keys, args: [this.markerText, ...call.args] });
    } catch (error) {
      if (!(error instanceof NotRun && error.code === changedMarkerCode)) throw error;
      throw changedMarker(this.marker, error.detail, ` (bucket ${call.bucket})`);
    }
  }
}
