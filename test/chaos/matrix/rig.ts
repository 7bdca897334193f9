import { join } from "node:path";
import { type Client, type CommandStore, connect, connectRealm, generateKey, type Realm } from "#client/node";
import { type Cluster, type Member, startCluster } from "#harness/cluster";
import { type Program, runLakefront } from "#harness/program";
import type { RedisServer } from "#harness/redis";
import { type S3Proxy, type S3Server, startS3Proxy } from "#harness/s3";
import { type Link, startToxiproxy } from "#harness/toxiproxy";
import { action } from "#protocol/transit/authorization";
import { porcupine } from "../history/check-linearizable.ts";
import { startGateways } from "./gateways.ts";
import { sagaTermsWith, WorkerProcess } from "./workers.ts";

export const rigTools = ["redis-server", "toxiproxy-server", porcupine];
export const realmName = "chaos";

const idsPerRound = 1_000_000;

export const patience = {
  /** Outlasts any fault. */
  patient: { backoffMsMin: 10, backoffMsMax: 100 },
  /** One short attempt, so that a fault shows as an outcome. */
  hasty: { retryForMs: 0, attemptMsMax: 300 },
};

export interface RigOptions {
  /** One server, which is reached through proxies, or the URL of several that find each other's addresses. */
  journal: RedisServer | string;
  journalFlags?: string[];
  /** Each node reaches it through a proxy of its own. By default the objects lie in the journal. */
  objects?: S3Server;
  nodeFlags?: string[];
  /** For nodes that take longer than a hasty caller usually waits, even with no fault. */
  hastyMs?: number;
  nodes?: number;
  workers?: number;
  /** A quick one lets a peer take over within a short fault, and costs requests. */
  heartbeatMs?: number;
  boards?: string[];
  /** Whether each round also has races on a board with rules. */
  rules?: boolean;
  /** With any, each round also has sagas. */
  gateways?: number;
  /** About the limit of a saga's steps that have one. */
  sagaConcurrency?: number;
}

export type Tier = "client to router" | "router to node" | "node to Redis";

/** Clients, workers, a router and its nodes on a journal, with a proxy on each link. */
export class Rig {
  cluster!: Cluster;
  toxiproxy!: Program;
  readonly links: Record<Tier, Link[]> = {
    "client to router": [],
    "router to node": [],
    "node to Redis": [],
  };
  /** Before the object store, in the order of the nodes. */
  readonly proxies: S3Proxy[] = [];
  readonly workers: WorkerProcess[] = [];
  readonly gateways: Member[] = [];
  readonly boards: string[];
  effectsFile!: string;
  attemptsFile!: string;
  /** These two reach the router by no proxy. They prepare and audit. */
  client!: Client;
  root!: Realm;
  /**
   * Callers of the realm. Each node has one of `rivals`, which share a key, so their sequences collide, and one of
   * `loners`, which have a key each, so whatever they have in flight is a command.
   */
  senders!: { patient: Realm; hasty: Realm; rivals: Realm[]; loners: Realm[] };
  /** Writes of earlier rounds that are still in doubt, and so may land in a later one. */
  readonly strays = new Set<number>();
  private idsReserved = 0;
  private readonly rootKey = generateKey();

  private constructor(readonly options: RigOptions) {
    this.boards = options.boards ?? ["chaos"];
  }

  static async start(options: RigOptions) {
    const rig = new Rig(options);
    await rig.startCluster();
    await rig.startRealm();
    return rig;
  }

  get hasty() {
    return { ...patience.hasty, attemptMsMax: this.options.hastyMs ?? patience.hasty.attemptMsMax };
  }

  get sagaTerms() {
    return sagaTermsWith(this.options.sagaConcurrency ?? 3);
  }

  get redis() {
    return this.options.journal as RedisServer;
  }

  /** The router, through its proxy. */
  get url() {
    return this.links["client to router"][0].url;
  }

  /** The first of a range of write ids that nothing else in this rig uses. */
  reserveIds() {
    return 1 + idsPerRound * this.idsReserved++;
  }

  /** Runs an operator's command on the journal. */
  operate(...args: string[]) {
    const { journal, env } = this.cluster;
    return runLakefront([...args, "--journal", journal, ...(this.options.journalFlags ?? [])], { env });
  }

  rootAt(url: string, retry: object = patience.patient, store?: CommandStore) {
    return connectRealm({ url, realm: realmName, key: this.rootKey.secretKey, retry, store });
  }

  private async startCluster() {
    const { journal, journalFlags, objects, nodeFlags = [], nodes = 3 } = this.options;
    const toxiproxy = await startToxiproxy();
    this.toxiproxy = toxiproxy.program;
    const through = async (tier: Tier, index: number, url: string) => {
      this.links[tier][index] = await toxiproxy.proxy(url);
      return this.links[tier][index].url;
    };
    const indexOf = (id: string) => Number(id.slice(1)) - 1;
    while (objects && this.proxies.length < nodes) this.proxies.push(await startS3Proxy(objects));
    this.cluster = await startCluster({
      objects,
      envFor: (id) => this.proxies[indexOf(id)]?.env ?? {},
      journal: typeof journal === "string" ? journal : journal.url,
      journalFlags,
      nodes,
      env: {
        LAKEFRONT_LOG_LEVEL: "warn",
        LAKEFRONT_CHECKPOINT_BYTES_MIN: "50000",
        LAKEFRONT_APPEND_MS_MAX: "250",
        LAKEFRONT_WATCH_POLL_MS: "50",
        LAKEFRONT_SQL_PROCESSES_MAX: "1",
        LAKEFRONT_SQL_ISOLATION_MS: "1",
        LAKEFRONT_DRAIN_GRACE_MS: "50",
        LAKEFRONT_DEMOTION_MS: "50",
      },
      nodeFlags,
      journalUrlFor: (id, url) =>
        typeof journal === "string" ? url : through("node to Redis", indexOf(id), url),
      nodeUrlFor: (node) => through("router to node", indexOf(node.id), node.url),
    });
    await through("client to router", 0, this.cluster.url);
    this.client = connect({ url: this.cluster.url, retry: patience.patient });
  }

  private async startRealm() {
    const init = await this.operate(
      "realm",
      "init",
      "--realm",
      realmName,
      "--root-key",
      this.rootKey.publicKey,
    );
    if (init.code !== 0) throw new Error(init.stderr);
    this.root = this.rootAt(this.cluster.url);
    const enroll = async (name: string) => {
      const { publicKey, secretKey: key } = generateKey();
      const grants = [{ processes: { actions: action.send | action.inspect, scope: { realm: {} } } }];
      const enrolled = await this.root.policy.enroll({ name, publicKey, grants });
      if (enrolled.outcome !== "accepted") throw new Error(enrolled.error.message);
      const { principal } = enrolled.value;
      return (url: string, retry: object) => connectRealm({ url, realm: realmName, principal, key, retry });
    };
    const { nodes } = this.cluster;
    const names = ["patient", "hasty", "rival", ...nodes.map(({ id }) => id)];
    const [patient, hasty, rival, ...loners] = await Promise.all(names.map(enroll));
    this.senders = {
      patient: patient(this.url, patience.patient),
      hasty: hasty(this.url, this.hasty),
      rivals: nodes.map(({ url }) => rival(url, this.hasty)),
      loners: nodes.map(({ url }, index) => loners[index](url, this.hasty)),
    };

    this.effectsFile = join(this.cluster.folder, "effects");
    const { gateways } = this.options;
    this.attemptsFile = join(this.cluster.folder, "attempts");
    const terms = {
      url: this.url,
      realm: realmName,
      key: this.rootKey.secretKey,
      effectsFile: this.effectsFile,
      attemptsFile: gateways ? this.attemptsFile : undefined,
      sagaTerms: this.sagaTerms,
      heartbeatMs: this.options.heartbeatMs,
    };
    const starts = Array.from({ length: this.options.workers ?? 1 }, () => new WorkerProcess(terms).start());
    this.workers.push(...(await Promise.all(starts)));
    if (gateways) this.gateways.push(...(await startGateways(this.root, this.url, gateways)));
  }
}
