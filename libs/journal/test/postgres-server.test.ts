import { randomBytes, randomUUID } from "node:crypto";
import { appendFileSync, chmodSync, copyFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import pg from "pg";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { selfSignedCertificate } from "#harness/certificate";
import { accessRules, type PostgresServer, startPostgres } from "#harness/postgres";
import { handOver } from "#harness/postgres-programs";
import { runLakefront, scratchFolder } from "#harness/program";
import { lacks } from "#harness/tools";
import { until } from "#harness/until";
import { lostLog } from "../src/failures.ts";
import { initJournal, openBackend } from "../src/open.ts";
import { searchStepLogs } from "../src/postgres/read.ts";
import { standbysAwaited } from "../src/postgres/server-check.ts";
import { failure, initAndOpen, open, settingsFor, Writer } from "./fixtures.ts";

test.each([
  ["", 0],
  ["*", 1],
  ["a, b, c", 1],
  ["2", 1],
  ["2 (a, b, c)", 2],
  ["FIRST 3(a, b, c)", 3],
  [' any 2 ("a", *)', 2],
])("synchronous_standby_names = '%s' waits for %i", (names, count) => {
  expect(standbysAwaited(names)).toBe(count);
});

describe.skipIf(await lacks("postgres", "openssl"))("one PostgreSQL", () => {
  let server: PostgresServer;
  beforeAll(async () => {
    // Lakefront must choose its own isolation. A deadlock is reported at once.
    server = await startPostgres([
      "default_transaction_isolation = serializable",
      "deadlock_timeout = 10ms",
      "max_wal_senders = 0",
    ]);
  });

  function newSchema() {
    const schema = `s${randomBytes(6).toString("hex")}`;
    return { schema, url: `${server.url}?schema=${schema}` };
  }

  /** A transaction of the superuser's, which holds what this statement locks until it is released. */
  async function holding(statement: string) {
    const client = new pg.Client({ host: "127.0.0.1", port: server.port, user: "postgres", database: "app" });
    await client.connect();
    await client.query(`BEGIN; ${statement}`);
    onTestFinished(() => client.end());
    return () => client.query("ROLLBACK");
  }

  const untilWaitingForLocks = (count: number) =>
    until(
      `${count} wait for a lock`,
      async () => (await server.sql("SELECT FROM pg_locks WHERE NOT granted")).length === count,
    );

  test.each(["fsync", "full_page_writes", "synchronous_commit"])(
    "%s = off is named: at the next commit, and on connecting unless it is waived",
    async (name) => {
      const { url } = newSchema();
      const writer = new Writer(await initAndOpen(url));
      const fault = new RegExp(`${name} is off and must be on`);
      onTestFinished(() => server.set(name, "on"));
      await server.set(name, "off");
      expect(await writer.offer()).toEqual(failure("uncertain", fault));
      expect(await writer.offer()).toEqual(failure("refused", fault));
      await expect(open(url)).rejects.toThrow(fault);
      await new Writer(await open(url, { allowWeakDurability: true })).add();
    },
  );

  test("--replicas refuses max_wal_senders = 0, under which a commit waits for none of the standbys named", async () => {
    const { url } = newSchema();
    onTestFinished(() => server.set("synchronous_standby_names", ""));
    await server.set("synchronous_standby_names", "*");
    await new Writer(await initAndOpen(url)).add();
    await expect(open(url, { replicas: 1, allowWeakDurability: true })).rejects.toThrow(
      "max_wal_senders is 0",
    );
  });

  test("a wrong password, database or encoding is named, and the password is not shown", async () => {
    await expect(open(server.url.replace("secret", "wrong"))).rejects.toMatchObject({
      message: expect.not.stringContaining("wrong"),
      cause: { fault: "journal_credentials" },
    });
    await expect(open(server.url.replace("/app", "/other"))).rejects.toThrow(
      'database "other" does not exist',
    );
    await server.sql("CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1");
    await expect(open(server.url.replace("/app", "/latin"))).rejects.toThrow("is LATIN1 and must be UTF8");
  });

  test("it needs only a schema that its role may create in, and makes nothing outside that", async () => {
    await server.sql("CREATE DATABASE strict");
    const url = server.url.replace("/app", "/strict");
    await expect(initJournal(settingsFor(url))).rejects.toThrow("permission denied for database strict");
    await server.sql("CREATE SCHEMA lakefront AUTHORIZATION lakefront", [], "strict");
    await new Writer(await initAndOpen(url)).add();
    const places = `SELECT relnamespace::regnamespace::text AS place FROM pg_class WHERE relowner = 'lakefront'::regrole
      UNION SELECT pronamespace::regnamespace::text FROM pg_proc WHERE proowner = 'lakefront'::regrole ORDER BY 1`;
    expect(await server.sql(places, [], "strict")).toEqual([{ place: "lakefront" }, { place: "pg_toast" }]);
  });

  test("init leaves another program's table alone, and connecting creates nothing", async () => {
    const { schema, url } = newSchema();
    await expect(open(url)).rejects.toThrow(/no installation/);
    await server.sql(
      `CREATE SCHEMA ${schema} AUTHORIZATION lakefront; CREATE TABLE ${schema}.entries (mine int)`,
    );
    await expect(initJournal(settingsFor(url))).rejects.toThrow('relation "entries" already exists');
    expect(await server.sql("SELECT tablename FROM pg_tables WHERE schemaname = $1", [schema])).toHaveLength(
      1,
    );
  });

  test("a release that finds none of its routines makes them", async () => {
    const { schema, url } = newSchema();
    const writer = new Writer(await initAndOpen(url));
    const own =
      "SELECT string_agg(oid::regprocedure::text, ',') AS names FROM pg_proc WHERE pronamespace = $1::regnamespace";
    await server.sql(`DROP ROUTINE ${(await server.sql(own, [schema]))[0].names}`);
    await writer.add();
    await writer.expectAllStored();
  });

  test.each([
    ["DROP SCHEMA $ CASCADE", /no installation/],
    ["DELETE FROM $.marker", /no installation/],
    ["DROP TABLE $.logs", /part of it was wiped/],
  ])("after %s, calls are refused and nothing looks empty", async (statement, message) => {
    const { schema, url } = newSchema();
    const writer = new Writer(await initAndOpen(url));
    await writer.add();
    await server.sql(statement.replace("$", schema));
    expect(await writer.offer()).toEqual(failure("refused", message));
    await expect(writer.read()).rejects.toMatchObject({ fault: "journal_replaced" });
    if (!statement.includes("SCHEMA"))
      await expect(initJournal(settingsFor(url))).rejects.toThrow(/wiped|no Lakefront marker/);
  });

  test("a log whose row was removed is lost and not new, even when it is idle", async () => {
    const { schema, url } = newSchema();
    const store = await initAndOpen(url);
    const [busy, idle] = ["busy", "idle"].map((name) => new Writer(store, { kind: "board", name }));
    await busy.add();
    await idle.checkpoint("c", await idle.add());
    await store.journal.trim(idle.log, 1);
    await server.sql(`DELETE FROM ${schema}.logs`);
    expect(await store.unlistedLogs()).toEqual(expect.arrayContaining([busy.log, idle.log]));
    for (const { log } of [busy, idle]) {
      const writer = new Writer(store, log);
      expect(await writer.read()).toEqual(lostLog);
      expect((await writer.offer()).kind).toBe("quarantined");
      await writer.add(["r"], { liftQuarantine: true }, { incarnation: 2, position: 9 });
      expect(await writer.read()).toMatchObject({ entries: writer.entries, checkpoint: undefined });
    }
  });

  test("the search for lost logs goes in steps, and misses none at their edges", async () => {
    const { schema, url } = newSchema();
    const store = await initAndOpen(url);
    const lost = [1, searchStepLogs, searchStepLogs + 1, 2 * searchStepLogs + 1].map(
      (number) => 100_000 + number,
    );
    await server.sql(`
      INSERT INTO ${schema}.checkpoints SELECT 'board:' || n, '', '', '' FROM generate_series(${lost[0]}, ${lost[3]}) AS n;
      INSERT INTO ${schema}.logs (log) SELECT log FROM ${schema}.checkpoints WHERE substr(log, 7)::int NOT IN (${lost})`);
    expect(await store.unlistedLogs()).toEqual(lost.map((number) => ({ kind: "board", name: `${number}` })));
  });

  test("the appends and reads of many logs share a commit", async () => {
    const { schema, url } = newSchema();
    const store = await initAndOpen(url);
    const writers = Array.from({ length: 50 }, () => new Writer(store));
    const reads = await Promise.all(
      writers.map(async (writer) => (await Promise.all([writer.add(), writer.read()]))[1]),
    );
    expect(reads.map(({ entries }) => entries)).toEqual(writers.map(({ entries }) => entries));
    const transactions = `SELECT count(*)::int AS entries, count(DISTINCT xmin::text)::int AS commits FROM ${schema}.entries`;
    expect(await server.sql(transactions)).toEqual([{ entries: 50, commits: 1 }]);
  });

  test("nodes that race for the same logs in opposite orders never deadlock, and each slot has one winner", async () => {
    const { url } = newSchema();
    const stores = [await initAndOpen(url), await open(url), await open(url)];
    const logs = Array.from({ length: 12 }, () => ({ kind: "board", name: randomUUID() }) as const);
    for (let round = 1; round <= 20; round++) {
      const heads = await Promise.all(
        logs.map(async (log) => (await stores[0].journal.read(log, 0, 0)).head),
      );
      const races = stores.flatMap((store, number) =>
        (number % 2 ? logs.toReversed() : logs).map(async (log) => {
          const writer = Object.assign(new Writer(store, log), { head: heads[logs.indexOf(log)] });
          // A large entry goes with the calls that wait for their locks.
          const offered = writer.offer(["x".repeat(round % 4 ? 1 : 140_000)]);
          await Promise.all([
            store.objects.put(log, `${round}`, Buffer.from("x")),
            store.objects.delete(log, [`${round - 1}`]),
          ]);
          return (await offered).kind;
        }),
      );
      const kinds = (await Promise.all(races)).sort();
      expect(kinds).toEqual([...Array(12).fill("accepted"), ...Array(24).fill("conflict")]);
    }
  });

  test("a log that another node's transaction holds delays no other, and a seal waits for that transaction", async () => {
    const { schema, url } = newSchema();
    const [first, second] = [await initAndOpen(url), await open(url)];
    const slow = new Writer(first);
    const head = await slow.add();
    const release = await holding(`SELECT FROM ${schema}.logs FOR UPDATE`);
    const appended = slow.offer();
    await untilWaitingForLocks(1);
    const rival = Object.assign(new Writer(second, slow.log), { head }).offer();
    await new Writer(second).add();
    await untilWaitingForLocks(2);

    const { backend, marker } = await openBackend(settingsFor(url));
    onTestFinished(() => backend.close());
    const sealed = backend.changeMarker(marker, { ...marker, status: "sealed" });
    await untilWaitingForLocks(3);
    const late = new Writer(second).offer();
    await untilWaitingForLocks(4);
    await release();
    expect(await Promise.all([appended, rival, sealed, late])).toEqual([
      { kind: "accepted" },
      { kind: "conflict" },
      true,
      failure("refused", /sealed/),
    ]);
  });

  test("an append that is cancelled before its commit is refused, and stores nothing", async () => {
    const { schema, url } = newSchema();
    const writer = new Writer(await initAndOpen(url));
    await writer.add();
    const release = await holding(`LOCK ${schema}.entries`);
    const offered = writer.offer();
    await untilWaitingForLocks(1);
    await server.sql("SELECT pg_cancel_backend(pid) FROM pg_locks WHERE NOT granted");
    expect(await offered).toEqual(failure("refused", /canceling statement/));
    await release();
    await writer.expectAllStored();
  });

  test("an append that gets no answer is uncertain", async () => {
    const { url } = newSchema();
    await initJournal(settingsFor(url));
    const writer = new Writer(await until("it opens", () => open(url, { journalTimeoutMs: 1000 })));
    await until("it is connected", () => writer.read());
    server.freeze();
    onTestFinished(() => server.thaw());
    expect(await writer.offer()).toEqual(failure("uncertain", /no answer in 1000 ms/));
    expect(await writer.offer()).toEqual(failure("refused", /no answer in 1000 ms/));
  });

  test("a call that PostgreSQL cannot make fails alone, and not those in its statement", async () => {
    const { schema, url } = newSchema();
    const store = await initAndOpen(url);
    await server.sql(`
      CREATE FUNCTION ${schema}.full() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
      CREATE TRIGGER no_room BEFORE INSERT ON ${schema}.entries FOR EACH ROW WHEN (NEW.log = 'board:full')
        EXECUTE FUNCTION ${schema}.full()`);
    const writers = ["a", "full", "nul\0", "b"].map((name) => new Writer(store, { kind: "board", name }));
    expect(await Promise.all(writers.map((writer) => writer.offer()))).toMatchObject([
      { kind: "accepted" },
      { kind: "refused", cause: { fault: "journal_disk_full" } },
      { kind: "refused" },
      { kind: "accepted" },
    ]);
    expect(await store.ping()).toMatchObject({ fault: "journal_disk_full" });
  });

  test("a lease may have any text", async () => {
    const store = await initAndOpen(newSchema().url);
    const text = "\0 \ud800 '\\";
    const terms = { idleMs: 600_000, lifeMsMax: 600_000, perOwnerMax: 1 };
    const opened = store.leases.open(
      new Writer(store).log,
      { owner: text, id: text },
      { position: 1, subject: text },
      terms,
    );
    expect(await opened).toMatchObject({ lease: { subject: text } });
  });

  test("with TLS, the server's certificate and name are verified, and the client's is shown", async () => {
    const { certFile, keyFile } = await selfSignedCertificate();
    for (const [from, to] of [
      [certFile, "server.crt"],
      [keyFile, "server.key"],
    ]) {
      copyFileSync(from, join(server.data, to));
      chmodSync(handOver(join(server.data, to)), 0o600);
    }
    appendFileSync(join(server.data, "postgresql.conf"), "ssl_ca_file = 'server.crt'\n");
    const rules = [
      "hostssl secure lakefront 127.0.0.1/32 scram-sha-256 clientcert=verify-ca",
      "host secure all all reject",
    ];
    writeFileSync(join(server.data, "pg_hba.conf"), [...rules, ...accessRules, ""].join("\n"));
    await server.sql("CREATE DATABASE secure OWNER lakefront");
    const plain = server.url.replace("/app", "/secure");
    const url = `${plain}?sslmode=require`;
    const trusting = { journalCaFile: certFile, journalCertFile: certFile, journalKeyFile: keyFile };
    const tlsFault = { cause: { fault: "journal_tls" } };
    await expect(open(url, trusting)).rejects.toMatchObject(tlsFault);

    await server.set("ssl", "on");
    await new Writer(await initAndOpen(url, trusting)).add();
    await expect(open(url)).rejects.toMatchObject(tlsFault);
    await expect(open(url.replace("127.0.0.1", "localhost"), trusting)).rejects.toMatchObject(tlsFault);
    await expect(open(url, { journalCaFile: certFile })).rejects.toThrow(/client certificate/);
    await expect(open(plain, trusting)).rejects.toThrow(/does not ask for TLS/);
  });

  test("the pg package is loaded for a postgres:// URL and for no other", async () => {
    const loadsPg = async (journal: string) => {
      const { code, stderr } = await runLakefront(["init", "--journal", journal], {
        env: { ...process.env, NODE_DEBUG: "module" },
      });
      return [code, stderr.includes("node_modules/pg/")];
    };
    expect(await loadsPg(newSchema().url)).toEqual([0, true]);
    expect(await loadsPg(`file:${scratchFolder()}`)).toEqual([0, false]);
  });
});
