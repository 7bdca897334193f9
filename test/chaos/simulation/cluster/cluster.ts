import { type Environment, replicaSettings } from "#authority/replica/environment";
import { nodeSettings, withDefaults } from "#node/settings";
import { defaultsOf } from "#operator/settings";
import type { Services } from "#router/services";
import { type RouterSettings, routerSettings } from "#router/settings";
import { Resources } from "#storage/resources";
import { Faults } from "../world/faults.ts";
import { type Listener, Network } from "../world/network.ts";
import { Host, type World } from "../world/world.ts";
import { SimulatedBucket } from "./bucket.ts";
import { SimulatedJournal } from "./journal.ts";
import { replicaRuntime, startNode } from "./node.ts";
import { startRouter } from "./router.ts";
import { StorageAudit } from "./storage-audit.ts";
import {
  failoverMsMax,
  overriding,
  type Step,
  storageSteps,
  strikingAtSteps,
  takeCommitsBack,
} from "./storage-faults.ts";

export type Surface = "boards" | "realms";

const nodeDefaults = withDefaults(defaultsOf(nodeSettings), { totalBytes: 2 ** 32, heapBytes: 2 ** 30 });
const routerDefaults = defaultsOf(routerSettings);

function addresses(role: string, count: number): string[] {
  return Array.from({ length: count }, (_, index) => `http://${role}${index + 1}`);
}

/** Routers, nodes, a journal and mostly a bucket. The seed sizes it, and shrinks its bounds until a short run meets them. */
export class Cluster {
  readonly faults: Faults;
  readonly network: Network;
  readonly journal: SimulatedJournal;
  /** Without one, the objects lie in the journal's own store. */
  readonly bucket: SimulatedBucket | undefined;
  readonly audit: StorageAudit;
  /** Whether the journal loses commits. An erasure does not wait for that, so such a run drops no board. */
  readonly failsOver: boolean;
  /** Those at which a node may be killed or frozen in this run. */
  readonly fatalSteps: Step[];
  /** Runs the clients and the faults, and never fails itself. */
  readonly outside: Host;
  readonly nodes: string[];
  readonly routers: string[];
  readonly processes = new Map<string, { host: Host; drain: AbortController; started: Promise<void> }>();
  /** Of every router that ever ran. */
  readonly routerServices: Services[] = [];
  /** Of every node that ever ran. */
  readonly nodeResources: Resources[] = [];
  readonly nodeSettings;
  /** A proxy between routers and nodes may not. */
  readonly #passesTrunks: boolean;
  readonly #routerSettings: RouterSettings;

  constructor(
    readonly world: World,
    surface: Surface,
    private readonly broke: (message: string, lie?: "log stopped") => void,
  ) {
    const { random } = world;
    this.faults = new Faults(world);
    this.outside = new Host(world, "client");
    this.network = new Network(world, this.faults, new Host(world, "duplicate"));
    this.bucket = random.chance(0.8) ? new SimulatedBucket(world, this.faults) : undefined;
    this.journal = new SimulatedJournal(world, this.faults, this.bucket !== undefined);
    const { store } = this.journal;
    this.audit = new StorageAudit(world, store.journal, (this.bucket ?? store).objects);
    this.fatalSteps = storageSteps.filter((step) => random.chance(step === "commit of a merge" ? 0.9 : 0.15));
    this.failsOver = random.chance(0.25);
    if (this.failsOver) takeCommitsBack(this);
    this.nodes = addresses("node", random.pick([2, 3, 3]));
    this.routers = addresses("router", random.pick([1, 1, 2]));
    this.#passesTrunks = random.chance(0.5);
    this.nodeSettings = {
      ...nodeDefaults,
      surface: surface === "boards" ? ("boards" as const) : ("both" as const),
      checkpointBytesMin: random.pick([1, 1, 4000, nodeDefaults.checkpointBytesMin]),
      blockCacheBytesMax: random.pick([1024, 1024, 4096, 65_536, nodeDefaults.blockCacheBytesMax]),
      idleMs: random.pick([60, 300, 300, nodeDefaults.idleMs, nodeDefaults.idleMs]),
      collectAfterMs: random.pick(this.failsOver ? [2 * failoverMsMax] : [0, 0, 30, 300]),
      retainRecords: random.pick([0, 4, nodeDefaults.retainRecords]),
      appendBytesMax: random.pick([1, nodeDefaults.appendBytesMax, nodeDefaults.appendBytesMax]),
      appendAttemptsMax: random.pick([1, 2, nodeDefaults.appendAttemptsMax]),
      appendMsMax: random.pick([1, 30, 300]),
      logWaitingMax: random.pick([3, nodeDefaults.logWaitingMax, nodeDefaults.logWaitingMax]),
      keysMax: random.pick([3, 10, nodeDefaults.keysMax, nodeDefaults.keysMax]),
      keyMsMax: random.pick([200, nodeDefaults.keyMsMax, nodeDefaults.keyMsMax]),
      earlyCommandMsMax: random.pick([10, nodeDefaults.earlyCommandMsMax]),
      watchPollMs: random.pick([100, nodeDefaults.watchPollMs]),
    };
    // In a bucket, a board has no archive, one that expires during the run, or one that lasts.
    this.nodeSettings.historyMs = { 0: 0, 4: 200 }[this.nodeSettings.retainRecords] ?? nodeDefaults.historyMs;
    if (this.nodeSettings.historyMs === 200) this.nodeSettings.historyBytesMax = 16_000;
    this.#routerSettings = {
      ...routerDefaults,
      node: this.nodes,
      hedgeDelayMsMin: random.pick([1, routerDefaults.hedgeDelayMsMin]),
      hedgeDelayMsMax: random.pick([10, 100]),
      hedgeBurst: random.pick([3, routerDefaults.hedgeBurst]),
      probeIntervalMs: 250,
      requestMsMax: random.pick([150, 600]),
      streamIdleMsMax: 1500,
      resumeMsMax: 500,
      warmIntervalMs: 200,
    };
  }

  /** Starts every process that is not running, the nodes first, and waits until all of them listen. */
  async startAll(): Promise<void> {
    for (const group of [this.nodes, this.routers]) await Promise.all(group.map((each) => this.start(each)));
    await this.outside.sleep(0);
  }

  start(address: string): Promise<void> {
    const known = this.processes.get(address);
    if (known?.host.alive) return known.started;
    const host = new Host(this.world, new URL(address).host);
    host.clockSkewMs = known?.host.clockSkewMs ?? 0;
    const drain = new AbortController();
    const peers = this.nodes.includes(address) ? this.nodes : this.routers;
    const started = host.sleep(0).then(async () => {
      const listener = await (peers === this.nodes
        ? this.#node(address, host, drain.signal)
        : this.#router(host));
      this.network.servers.set(address, { ...listener, host, peers });
    });
    this.processes.set(address, { host, drain, started });
    return started;
  }

  crash(address: string, reset: boolean): void {
    this.network.kill((this.processes.get(address) as { host: Host }).host, reset);
  }

  /** For an operator's command, which no fault strikes. */
  get environment(): Environment {
    const { store } = this.journal;
    return {
      store: overriding(store, { objects: this.audit.objects }),
      resources: new Resources({}),
      runtime: replicaRuntime(this.outside),
      settings: defaultsOf(replicaSettings),
      observe() {},
    };
  }

  async #node(address: string, host: Host, draining: AbortSignal): Promise<Listener> {
    const settings = { ...this.nodeSettings, id: host.name };
    const store = overriding(this.journal.from(host), this.bucket ? { objects: this.bucket.from(host) } : {});
    const { handle, connect, resources } = await startNode(
      host,
      settings,
      strikingAtSteps(this, address, host, store),
      draining,
      this.broke,
    );
    this.nodeResources.push(resources);
    return this.#passesTrunks ? { handle, connect } : { handle };
  }

  async #router(host: Host): Promise<Listener> {
    const { handle, services } = await startRouter(host, this.#routerSettings, this.broke);
    this.routerServices.push(services);
    return { handle };
  }
}
