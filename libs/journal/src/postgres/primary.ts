import { setTimeout as pause } from "node:timers/promises";
import type { Endpoint, PostgresAddress } from "../address.ts";
import { certificatesOf } from "../certificates.ts";
import { Declined } from "../failures.ts";
import type { JournalSettings } from "../settings.ts";
import { Connection, type ConnectionTerms } from "./connection.ts";
import { asDeclined } from "./refusals.ts";
import { type Status, statusOf } from "./server-check.ts";

/** The least time between two looks at a server, each of which costs it a process. It bounds the delay of a failover. */
const probePauseMs = 100;

/** A statement that takes this long may have gone to a server that is frozen or deposed. */
const overdueMs = 250;

/** A primary that waits for no standby goes on answering once it is deposed. Only a look at the others tells. */
const recheckPauseMs = 5000;

/** What is known of one server of the URL. One that cannot be reached keeps the timeline that it had. */
interface Server extends Status {
  endpoint: Endpoint;
  seenAt: number;
  probe?: Promise<void>;
}

/**
 * Finds the primary among the servers of the URL, and leaves it when another has been promoted. This is for staying in
 * service: what keeps a deposed primary from being believed is the barrier.
 */
export class Primary {
  private readonly servers: Server[];
  private readonly terms: ConnectionTerms;
  /** The connections that are for calls, each with its server's timeline at the time. */
  private readonly inUse = new Map<Connection, { server: Server; timeline: number }>();
  private readonly probes = new Set<Connection>();
  private recheckedAt = performance.now();
  private closed: Declined | undefined;

  constructor(
    address: PostgresAddress,
    private readonly settings: JournalSettings,
  ) {
    const tls = certificatesOf(address, settings, "add ?sslmode=verify-full");
    this.terms = { address, tls, timeoutMs: settings.journalTimeoutMs };
    this.servers = address.endpoints.map((endpoint) => ({ endpoint, seenAt: -Infinity }));
  }

  /** A checked connection to the primary. Throws `Declined`. */
  async connect(): Promise<Connection> {
    const known = this.servers.find((server) => !this.problemOf(server));
    const connection = known && (await this.connectTo(known).catch(() => undefined));
    return connection ?? this.connectTo(await this.find());
  }

  /** While `work` is overdue, the servers are asked why. That drops a connection which has no hope. */
  async watching<Result>(work: () => Promise<Result>): Promise<Result> {
    const timer = setInterval(() => this.probeAll(), overdueMs);
    try {
      return await work();
    } finally {
      clearInterval(timer);
    }
  }

  /** Looks, in the background and now and then, whether another server has been promoted. */
  recheck(): void {
    if (this.servers.length === 1 || performance.now() - this.recheckedAt < recheckPauseMs) return;
    this.recheckedAt = performance.now();
    void this.probeAll();
  }

  close(): void {
    this.closed = new Declined("the journal is closed");
    for (const connection of [...this.inUse.keys(), ...this.probes]) connection.drop(this.closed);
  }

  private get latestTimeline(): number {
    return Math.max(...this.servers.map(({ timeline = 0 }) => timeline));
  }

  private deposed(timeline: number): Declined | undefined {
    if (timeline >= this.latestTimeline) return undefined;
    const message = `the server was deposed: its timeline is ${timeline}, and a promotion began ${this.latestTimeline}`;
    return new Declined(message, { fault: "journal_read_only" });
  }

  private problemOf({ timeline, problem }: Server): Declined | undefined {
    if (timeline === undefined) return problem ?? new Declined("it has not answered");
    return this.deposed(timeline) ?? problem;
  }

  /** A server that is silent does not hold up the search, and ends it only by its time limit. */
  private async find(): Promise<Server> {
    const since = performance.now() - probePauseMs;
    for (;;) {
      const paused = pause(probePauseMs);
      await Promise.race([this.probeAll(), paused]);
      if (this.closed) throw this.closed;
      const seen = this.servers.filter(({ seenAt }) => seenAt >= since);
      const primary = seen.find((server) => !this.problemOf(server));
      if (primary) return primary;
      if (seen.length === this.servers.length) throw this.noPrimary();
      await paused;
    }
  }

  /** Its fault is the most telling one: that a standby is a standby says least. */
  private noPrimary(): Declined {
    const problems = this.servers.map((server) => this.problemOf(server) as Declined);
    if (problems.length === 1) return problems[0] as Declined;
    const faults = problems.map(({ fault }) => fault).filter((fault) => fault !== "journal_read_only");
    const fault = faults.find((each) => each !== "journal_unavailable") ?? faults[0] ?? "journal_read_only";
    const lines = this.servers.map(
      ({ endpoint: { host, port } }, at) => `${host}:${port}: ${problems[at]?.message}`,
    );
    return new Declined(`no server can serve as the primary (${lines.join("; ")})`, { fault });
  }

  private async connectTo(server: Server): Promise<Connection> {
    if (this.closed) throw this.closed;
    for (const other of this.inUse.keys()) if (other.isDropped) this.inUse.delete(other);
    const connection = new Connection(server.endpoint, this.terms);
    const use = { server, timeline: server.timeline ?? 0 };
    this.inUse.set(connection, use);
    await this.visit(server, connection, (timeline) => {
      use.timeline = timeline;
    });
    const problem = this.problemOf(server);
    if (!problem) return connection;
    connection.drop(problem);
    throw problem;
  }

  private async probeAll(): Promise<void> {
    for (const server of this.servers) {
      if (this.closed || server.probe || performance.now() - server.seenAt < probePauseMs) continue;
      const connection = new Connection(server.endpoint, this.terms);
      this.probes.add(connection);
      server.probe = this.visit(server, connection).finally(() => {
        connection.drop(new Error("the probe is over"));
        this.probes.delete(connection);
        server.probe = undefined;
      });
    }
    await Promise.all(this.servers.map(({ probe }) => probe));
  }

  /** Notes what the server says of itself, and drops the connections that this shows to be of no use. */
  private async visit(
    server: Server,
    connection: Connection,
    onTimeline?: (timeline: number) => void,
  ): Promise<void> {
    try {
      await connection.connect();
      const { timeline, problem } = await statusOf(connection, this.settings);
      Object.assign(server, { timeline, problem });
      onTimeline?.(timeline ?? 0);
      for (const [other, use] of this.inUse) {
        const reason = (use.server === server ? problem : undefined) ?? this.deposed(use.timeline);
        if (reason) other.drop(reason);
      }
    } catch (error) {
      // The others may still work: the server may only have no room for one more.
      server.problem = asDeclined(error);
      connection.drop(server.problem);
    }
    server.seenAt = performance.now();
  }
}
