import { appendFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import pg from "pg";
import { reservePort } from "./ports.ts";
import { killServer, postgresCommand, serverFolder, signalServer } from "./postgres-programs.ts";
import { beforeCleanUp, Program } from "./program.ts";
import { succeed } from "./succeed.ts";
import { until } from "./until.ts";

export const durableSettings = readFileSync(
  join(import.meta.dirname, "../../infra/postgres/postgresql.conf"),
  "utf8",
);

/** Nothing but loopback, nothing left in /dev/shm by a kill, and standbys that are quick to try again. */
export const testSettings = [
  "listen_addresses = '127.0.0.1'",
  "unix_socket_directories = ''",
  "dynamic_shared_memory_type = mmap",
  "wal_retrieve_retry_interval = 50ms",
  "synchronous_standby_names = ''",
];

/** Lakefront's role is no superuser, and may do no more than create a schema in its database. */
export const createRoleAndDatabase = [
  "CREATE ROLE lakefront LOGIN PASSWORD 'secret'",
  "CREATE DATABASE app",
  "GRANT CREATE ON DATABASE app TO lakefront",
];

export const accessRules = [
  "host all postgres 127.0.0.1/32 trust",
  "host replication postgres 127.0.0.1/32 trust",
  "host all all 127.0.0.1/32 scram-sha-256",
];

export function postgresUrl(servers: { port: number }[], options = "") {
  return `postgres://lakefront:secret@${servers.map(({ port }) => `127.0.0.1:${port}`).join()}/app${options}`;
}

/** Sends one statement as the superuser, on a connection of its own. Its commit waits for no standby. */
export async function sqlAt(port: number, text: string, values?: unknown[], database = "app") {
  const client = new pg.Client({
    host: "127.0.0.1",
    port,
    user: "postgres",
    database,
    ssl: false,
    connectionTimeoutMillis: 30_000,
  }).on("error", () => {});
  try {
    await client.connect();
    await client.query("SET synchronous_commit = local");
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}

/** A real PostgreSQL server, on a loopback port and a folder that stay its own across restarts. */
export class PostgresServer {
  program!: Program;
  readonly folder = serverFolder();
  readonly data = join(this.folder, "data");
  readonly url: string;

  constructor(readonly port: number) {
    this.url = postgresUrl([this]);
    beforeCleanUp(() => this.end());
  }

  /** Starts it, or starts it again on what it has stored. */
  async start() {
    const args = ["-D", this.data, "-p", `${this.port}`];
    this.program = new Program(...(await postgresCommand("postgres", args, this.folder)));
    await this.program.ready("PostgreSQL answers", () => sqlAt(this.port, "SELECT", [], "postgres"));
    return this;
  }

  sql(text: string, values?: unknown[], database?: string) {
    return sqlAt(this.port, text, values, database);
  }

  /** Changes a setting, and waits until new sessions have it. */
  async set(name: string, value: string) {
    await this.sql(`ALTER SYSTEM SET ${name} = ${pg.escapeLiteral(value)}`);
    await this.sql("SELECT pg_reload_conf()");
    const current = "SELECT FROM pg_settings WHERE name = $1 AND reset_val = $2";
    await until(`${name} is ${value}`, async () => (await this.sql(current, [name, value])).length > 0);
  }

  /** Discards what it had, and starts as a standby of `upstream`. */
  async follow(upstream: PostgresServer) {
    await this.kill();
    rmSync(this.data, { recursive: true, force: true });
    const from = ["-h", "127.0.0.1", "-p", `${upstream.port}`, "-U", "postgres"];
    const args = [
      ...from,
      "-D",
      this.data,
      "--checkpoint=fast",
      "--no-sync",
      "--no-manifest",
      "--write-recovery-conf",
    ];
    await succeed(...(await postgresCommand("pg_basebackup", args, this.folder)));
    await this.start();
    await upstream.untilFollowed();
    return this;
  }

  async untilFollowed() {
    const streams = "SELECT FROM pg_stat_replication WHERE state = 'streaming'";
    await until("a standby follows", async () => (await this.sql(streams)).length > 0);
  }

  /** A standby gets nothing more from `upstream`, until the function that this returns is called. */
  async cutOffFrom(upstream: PostgresServer) {
    const [{ primary_conninfo }] = await this.sql("SHOW primary_conninfo");
    await this.set("primary_conninfo", "");
    await until(
      "no standby follows",
      async () => (await upstream.sql("SELECT FROM pg_stat_replication")).length === 0,
    );
    return () => this.set("primary_conninfo", primary_conninfo);
  }

  async promote() {
    await this.sql("SELECT pg_promote(false)");
    await until("it is the primary", async () => !(await this.sql("SELECT pg_is_in_recovery() AS is"))[0].is);
  }

  /** The server processes whose commit waits for a standby. */
  async waiting(): Promise<number[]> {
    return (await this.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'")).map(
      ({ pid }) => pid,
    );
  }

  /** Stops all of its processes, as when its machine hangs. */
  freeze() {
    signalServer(this.program.pid, "SIGSTOP");
  }

  thaw() {
    signalServer(this.program.pid, "SIGCONT");
  }

  /** Kills all of its processes at once, as when its machine is lost. */
  async kill() {
    this.end();
    await this.program?.exited;
    // A process that has been killed but not yet reaped would keep the next server from starting.
    rmSync(join(this.data, "postmaster.pid"), { force: true });
  }

  private end() {
    if (this.program?.alive) killServer(this.program.pid, this.data);
  }
}

/** A server with the settings of infra/postgres, but no standby to wait for, and then these lines. */
export async function startPostgres(settings: string[] = [], access = accessRules) {
  const server = new PostgresServer(await reservePort());
  const args = ["-D", server.data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"];
  await succeed(...(await postgresCommand("initdb", args, server.folder)));
  appendFileSync(
    join(server.data, "postgresql.conf"),
    [durableSettings, ...testSettings, ...settings, ""].join("\n"),
  );
  writeFileSync(join(server.data, "pg_hba.conf"), [...access, ""].join("\n"));
  await server.start();
  for (const statement of createRoleAndDatabase) await sqlAt(server.port, statement, [], "postgres");
  return server;
}

/**
 * A primary and its standbys, each of which follows the one before. Any of them, as the primary, waits for the next. So
 * with three, the one that is promoted has a synchronous standby at once.
 */
export async function startPostgresChain(length: number, settings: string[] = []) {
  const servers = [await startPostgres(settings)];
  await servers[0].set("synchronous_standby_names", "*");
  while (servers.length < length)
    servers.push(await new PostgresServer(await reservePort()).follow(servers.at(-1)));
  return servers;
}
