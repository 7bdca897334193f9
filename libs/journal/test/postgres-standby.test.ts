import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { startPgBouncer } from "#harness/pgbouncer";
import { type PostgresServer, postgresUrl, startPostgresChain } from "#harness/postgres";
import { lacks } from "#harness/tools";
import { until } from "#harness/until";
import { initJournal, openBackend } from "../src/open.ts";
import type { Store } from "../src/store.ts";
import { failure, leasesOn, open, settingsFor, Writer } from "./fixtures.ts";

const synchronous = { replicas: 1 };

describe.skipIf(await lacks("postgres", "pgbouncer"))("PostgreSQL with a standby", () => {
  let primary: PostgresServer;
  let standby: PostgresServer;
  const urls = { directly: "", "behind PgBouncer": "" };
  beforeAll(async () => {
    // Lakefront must not count on the server to send it warnings.
    [primary, standby] = await startPostgresChain(2, ["client_min_messages = error"]);
    urls.directly = postgresUrl([standby, primary]);
    urls["behind PgBouncer"] = (await startPgBouncer(primary)).url;
    await initJournal(settingsFor(urls.directly, synchronous));
  });

  /** Answers the function that brings it back, which is called at the test's end if not before. */
  async function cutOffStandby() {
    const rejoin = await standby.cutOffFrom(primary);
    const heal = async () => {
      await rejoin();
      await primary.untilFollowed();
      await until("no commit waits", async () => (await primary.waiting()).length === 0);
    };
    onTestFinished(heal);
    return heal;
  }

  /** Waits until `call` has a commit waiting, which it then ends in this way. */
  async function interrupted<Result>(how: string, call: Promise<Result>) {
    const settled = call.catch((error) => error);
    const [pid] = await until("a commit waits", async () => {
      const waiting = await primary.waiting();
      return waiting.length > 0 && waiting;
    });
    await primary.sql(`SELECT ${how}($1)`, [pid]);
    await until("it has ended", async () => !(await primary.waiting()).includes(pid));
    return settled;
  }

  describe.each(["directly", "behind PgBouncer"] as const)("%s", (way) => {
    test.each(["pg_cancel_backend", "pg_terminate_backend"])(
      "an append whose wait is ended by %s is uncertain, and its entry is not read until the standby has it",
      async (how) => {
        const writer = new Writer(await open(urls[way], synchronous));
        await writer.add();
        const heal = await cutOffStandby();
        expect(await interrupted(how, writer.offer())).toEqual(
          failure("uncertain", /synchronous replication/),
        );
        const visible = "SELECT position::int FROM lakefront.logs WHERE log = $1";
        expect(await primary.sql(visible, [`board:${writer.log.name}`])).toEqual([{ position: 2 }]);
        expect(await interrupted(how, writer.read())).toMatchObject({ name: "JournalUnavailable" });
        await heal();
        expect((await writer.read()).head.position).toBe(2);
      },
    );

    test("an append is uncertain if its wait ends because the server no longer asks for a standby", async () => {
      const writer = new Writer(await open(urls[way], synchronous));
      await cutOffStandby();
      onTestFinished(() => primary.set("synchronous_standby_names", "*"));
      const offered = writer.offer();
      await until("the commit waits", async () => (await primary.waiting()).length > 0);
      await primary.set("synchronous_standby_names", "");
      expect(await offered).toEqual(failure("uncertain", /synchronous_standby_names is ''/));
      expect(await writer.offer()).toEqual(failure("refused", /synchronous_standby_names is ''/));
    });
  });

  test("no call of any kind is answered before the standby has all that it saw", async () => {
    const { backend, marker } = await openBackend(settingsFor(urls.directly, synchronous));
    onTestFinished(() => backend.close());
    const store: Store = backend.open(marker);
    const { journal, objects, blobs } = store;
    const { writer, ...leases } = leasesOn(store);
    const { log } = writer;
    const head = await writer.add();
    await objects.put(log, "1", Buffer.from("x"));
    await leases.open("known");
    await cutOffStandby();

    // Most of these find nothing to change, so that only the barrier makes them wait.
    const calls = {
      read: () => writer.read(),
      list: () => journal.list("board", { prefix: "", after: "", limit: 1 }),
      releaseClaim: () => journal.releaseClaim(log, "nobody"),
      commitCheckpoint: () => journal.commitCheckpoint(log, { id: "c", head, manifest: "" }, "other"),
      trim: () => journal.trim(log, 1),
      quarantine: () => journal.quarantine(log, { ...head, incarnation: 0 }, "late"),
      putAgain: () => objects.put(log, "1", Buffer.from("x")),
      get: () => objects.get(log, "2"),
      listObjects: () => objects.list(log),
      deleteObjects: () => objects.delete(log, ["2"]),
      getBlobs: () => blobs.get(log, ["2"]),
      openLease: () => leases.open("known"),
      renewLease: () => leases.renew("unknown"),
      closeLease: () => leases.close("known"),
      oldestLease: () => leases.oldest(),
      ping: () => store.ping(),
      time: () => store.time(),
      limits: () => store.limits({}),
      startLogAt: () => store.startLogAt(log, head),
      unlistedLogs: () => store.unlistedLogs(),
      readMarker: () => backend.readMarker(),
      changeMarker: () => backend.changeMarker({ ...marker, id: "other" }, marker),
    };
    for (const [name, call] of Object.entries(calls)) {
      const result = await interrupted("pg_cancel_backend", call());
      expect(result, name).toMatchObject({ name: "JournalUnavailable", fault: "journal_replicas" });
    }
    const loser = new Writer(store, log);
    expect(await interrupted("pg_cancel_backend", loser.offer())).toEqual(failure("uncertain", /warned/));
  });

  test("with no standby, appends are uncertain and then refused, use up no connections, and resume by themselves", async () => {
    const hasty = { ...synchronous, journalTimeoutMs: 2000 };
    const store = await until("it opens", () => open(urls.directly, hasty));
    const writer = new Writer(store);
    await until("it is connected", () => writer.read());
    const heal = await cutOffStandby();
    expect((await writer.offer()).kind).toBe("uncertain");

    const cause = {
      fault: "journal_replicas",
      message: expect.stringMatching(/for the standbys of synchronous_/),
    };
    for (let count = 0; count < 5; count++) {
      await until(
        "the cause is found",
        async () => (await new Writer(store).offer()).cause.fault === cause.fault,
      );
      expect(await new Writer(store).offer()).toMatchObject({ kind: "refused" });
    }
    await expect(open(urls.directly, hasty)).rejects.toMatchObject({ cause });
    expect(await primary.waiting()).toHaveLength(1);

    await heal();
    expect((await until("it resumes", () => writer.read())).head.position).toBe(1);
  });

  test("init with no standby names the cause, and can be repeated once there is one", async () => {
    const url = `${primary.url}?schema=early`;
    const heal = await cutOffStandby();
    await expect(initJournal(settingsFor(url, { journalTimeoutMs: 8000 }))).rejects.toThrow(
      /for the standbys of synchronous_standby_names/,
    );
    await heal();
    expect(await initJournal(settingsFor(url))).toMatchObject({ created: true });
  });

  test.each([
    ["synchronous_commit", "local", "on", synchronous, /synchronous_commit is local and must be on/],
    [
      "synchronous_commit",
      "remote_write",
      "on",
      synchronous,
      /synchronous_commit is remote_write and must be on/,
    ],
    [
      "synchronous_standby_names",
      "ANY 1 (a, b)",
      "*",
      { replicas: 2 },
      /is 'ANY 1 \(a, b\)', and must wait for 2/,
    ],
    ["synchronous_standby_names", "", "*", { ...synchronous, allowWeakDurability: true }, /names is ''/],
  ])("--replicas refuses %s = '%s'", async (name, value, usual, flags, message) => {
    onTestFinished(() => primary.set(name, usual));
    await primary.set(name, value);
    await expect(open(primary.url, flags)).rejects.toThrow(message);
  });

  test("a standby alone is refused as one", async () => {
    await expect(open(standby.url)).rejects.toMatchObject({ cause: { fault: "journal_read_only" } });
  });

  // It comes last, since it leaves two primaries.
  test("a primary that waits for no standby, and so still answers, is left once another has been promoted", async () => {
    const writer = new Writer(await open(postgresUrl([primary, standby])));
    await writer.add();
    await primary.set("synchronous_standby_names", "");
    await standby.set("synchronous_standby_names", "");
    await standby.promote();
    const ahead = new Writer(await open(standby.url), writer.log);
    ahead.head = writer.head;
    await ahead.add();
    await until("it has moved", async () => {
      await writer.store.ping();
      return (await writer.read()).head.position === 2;
    });
    await standby.kill();
    await until("it says why", () =>
      writer.read().then(
        () => false,
        ({ message }) => /was deposed/.test(message),
      ),
    );
  });
});
