import { type Job, Projection, type Run } from "./projection.ts";
import { type LossCause, Sandbox } from "./sandbox.ts";
import type { SqlSettings } from "./settings.ts";

/** An isolated projection has a process to itself. */
export type Sharing = "shared" | "isolated";

interface Entry {
  readonly key: string;
  readonly sharing: Sharing;
  readonly projection: Projection;
  users: number;
  usedAt: number;
  /** Until a query has ended, and again after one whose rows could not be read. */
  isCold: boolean;
}

/** Places boards in engine processes, and keeps their projections within the byte budget. */
export class Pool {
  readonly #settings: SqlSettings;
  readonly #childPath: string;
  /** Least recently used first. An entry that leaves this map is closed when its last user is done. */
  readonly #entries = new Map<string, Entry>();
  readonly #sandboxes = new Map<Sandbox, { sharing: Sharing; projections: number }>();
  readonly #sweeper: NodeJS.Timeout;
  readonly counters = {
    sqlCacheBytes: 0,
    sqlLoads: 0,
    sqlUpdates: 0,
    sqlEvictions: 0,
    sqlProcessesStarted: 0,
    sqlProcessesLost: 0,
  };

  constructor(settings: SqlSettings, childPath: string) {
    this.#settings = settings;
    this.#childPath = childPath;
    this.#sweeper = setInterval(() => this.#sweep(), settings.sqlIdleMsMax / 4).unref();
  }

  get projections(): number {
    return this.#entries.size;
  }

  get pids(): number[] {
    return [...this.#sandboxes.keys()].flatMap(({ pid }) => pid ?? []);
  }

  async run(sharing: Sharing, job: Job): Promise<Run> {
    const entry = this.#entries.get(keyOf(sharing, job.board)) ?? this.#open(sharing, job.board);
    this.#entries.delete(entry.key);
    this.#entries.set(entry.key, entry);
    entry.users++;
    let sound = false;
    try {
      const run = await entry.projection.run(job);
      sound = run.started ? run.outcome.kind !== "broken" : run.outcome.kind === "interrupted";
      entry.isCold = run.outcome.kind === "unreadable";
      return run;
    } finally {
      entry.users--;
      entry.usedAt = performance.now();
      if (!sound || this.#entries.get(entry.key) !== entry) this.#discard(entry);
      this.#evict(entry);
    }
  }

  /** Whether the board's next query is likely to wait for the object store. */
  isCold(board: string): boolean {
    return this.#entries.get(keyOf("shared", board))?.isCold ?? true;
  }

  prepare(): void {
    if (this.#sandboxesOf("shared").length === 0) this.#start("shared");
  }

  forget(sharing: Sharing, board: string): void {
    const entry = this.#entries.get(keyOf(sharing, board));
    if (entry) this.#discard(entry);
  }

  async close(): Promise<void> {
    clearInterval(this.#sweeper);
    const sandboxes = [...this.#sandboxes.keys()];
    for (const sandbox of sandboxes) sandbox.stop();
    await Promise.all(sandboxes.map(({ exited }) => exited));
  }

  #open(sharing: Sharing, board: string): Entry {
    const sandbox = sharing === "shared" ? this.#sharedSandbox() : this.#isolatedSandbox();
    const projection = new Projection(sandbox, this.#settings, {
      resized: (change) => {
        this.counters.sqlCacheBytes += change;
        if (change > 0) this.#evict(entry);
      },
      planned: (kind) => this.counters[kind === "load" ? "sqlLoads" : "sqlUpdates"]++,
    });
    const entry: Entry = {
      key: keyOf(sharing, board),
      sharing,
      projection,
      users: 0,
      usedAt: 0,
      isCold: true,
    };
    this.#countProjections(sandbox, 1);
    return entry;
  }

  #sharedSandbox(): Sandbox {
    const shared = this.#sandboxesOf("shared").sort((a, b) => a.commandsPending - b.commandsPending);
    const calmest = shared[0];
    const mayStart = shared.length < this.#settings.sqlProcessesMax;
    return calmest && (calmest.commandsPending === 0 || !mayStart) ? calmest : this.#start("shared");
  }

  /** The caller admits no more isolated jobs than there may be processes, so a full house has an idle one. */
  #isolatedSandbox(): Sandbox {
    if (this.#sandboxesOf("isolated").length >= this.#settings.sqlIsolatedProcessesMax) {
      const idle = [...this.#entries.values()].find(
        ({ sharing, users }) => sharing === "isolated" && users === 0,
      );
      if (idle) this.#discard(idle);
    }
    return this.#start("isolated");
  }

  #sandboxesOf(sharing: Sharing): Sandbox[] {
    return [...this.#sandboxes].filter(([, use]) => use.sharing === sharing).map(([sandbox]) => sandbox);
  }

  #start(sharing: Sharing): Sandbox {
    const { queryMemoryBytesMax, queryRunningMax, sqlSilenceMsMax } = this.#settings;
    const bounds = {
      // Two large queries may meet in a shared process. If more do, each is run again alone.
      workingBytesMax: queryMemoryBytesMax * (sharing === "shared" ? 2 : 1),
      commandsAtOnce: sharing === "shared" ? queryRunningMax : 1,
      silenceMsMax: sqlSilenceMsMax,
    };
    const sandbox: Sandbox = new Sandbox(this.#childPath, bounds, (cause) => this.#lose(sandbox, cause));
    this.#sandboxes.set(sandbox, { sharing, projections: 0 });
    this.counters.sqlProcessesStarted++;
    return sandbox;
  }

  #lose(sandbox: Sandbox, cause: LossCause): void {
    if (cause !== "stopped") this.counters.sqlProcessesLost++;
    this.#sandboxes.delete(sandbox);
    for (const entry of this.#entries.values()) {
      if (entry.projection.sandbox === sandbox) this.#discard(entry);
    }
  }

  #countProjections(sandbox: Sandbox, change: 1 | -1): void {
    const use = this.#sandboxes.get(sandbox);
    if (use) use.projections += change;
  }

  #discard(entry: Entry): void {
    if (this.#entries.get(entry.key) === entry) this.#entries.delete(entry.key);
    if (entry.users > 0) return;
    const { projection } = entry;
    projection.close();
    this.#countProjections(projection.sandbox, -1);
    if (entry.sharing === "isolated") projection.sandbox.stop();
  }

  /** Sparing the board in hand lets one that is larger than the whole budget stay loaded between queries. */
  #evict(spared: Entry): void {
    for (const entry of this.#entries.values()) {
      if (this.counters.sqlCacheBytes <= this.#settings.sqlCacheBytesMax) return;
      if (entry === spared || entry.users > 0) continue;
      this.#discard(entry);
      this.counters.sqlEvictions++;
    }
  }

  #sweep(): void {
    const stale = performance.now() - this.#settings.sqlIdleMsMax;
    for (const entry of this.#entries.values()) {
      if (entry.users === 0 && entry.usedAt < stale) this.#discard(entry);
    }
    for (const [sandbox, { projections }] of this.#sandboxes) {
      if (projections === 0) sandbox.stop();
    }
  }
}

function keyOf(sharing: Sharing, board: string): string {
  return `${sharing}/${board}`;
}
