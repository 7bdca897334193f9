import { randomBytes } from "node:crypto";
import { beforeAll, describe, expect, test } from "vitest";
import { startCluster } from "#harness/cluster";
import { startLoad } from "#harness/load";
import { type PostgresServer, postgresUrl, startPostgresChain } from "#harness/postgres";
import { runLakefront } from "#harness/program";
import { startRedis } from "#harness/redis";
import { lacks } from "#harness/tools";
import { until } from "#harness/until";
import { Writer } from "../../libs/journal/test/fixtures.ts";
import { expectEnded, expectNamed } from "./conditions.ts";
import { keyed, newFile, nodeOn, observe, rootAt, type Sample, startSample, withStore } from "./sample.ts";

async function lakefront(...args: string[]) {
  const { code, stdout, stderr } = await runLakefront(args);
  expect({ code, stderr }, stdout).toEqual({ code: 0, stderr: "" });
  return stdout;
}

// Each test goes on from where the one before left the data.
describe.skipIf(await lacks("postgres", "redis-server"))("an installation on PostgreSQL", () => {
  let sample: Sample;
  let primary: PostgresServer;
  let standby: PostgresServer;
  let journal: string;
  beforeAll(async () => {
    [sample, [primary, standby]] = await Promise.all([
      startSample(),
      startPostgresChain(2, ["autovacuum_naptime = 1s"]),
    ]);
    journal = postgresUrl([primary, standby]);
    await sample.node.kill();
  });

  test("comes from Redis under load, with exactly the accepted writes, and with its keys", async () => {
    const redis = await startRedis();
    await lakefront("move", "--journal", sample.journal, "--target", redis.url);
    const old = await nodeOn(redis.url);
    const sentAt = Date.now();
    const receipts = new Map<string, object>();
    const load = startLoad(2, async (n) => {
      const { body, outcome } = await keyed(old, "busy", `${n}`, sentAt);
      expect(outcome).not.toBe("uncertain");
      if (body.status === "ok") receipts.set(`${n}`, body);
    });
    await load.advance(30);
    expect(await lakefront("move", "--journal", redis.url, "--target", journal)).toMatch(
      /^Moved 4 boards, 1 realm/,
    );
    await load.advance(4);
    expect(await load.stop()).toBeGreaterThan(receipts.size);
    await old.kill();

    const node = await nodeOn(journal);
    for (const [key, receipt] of receipts)
      expect((await keyed(node, "busy", key, sentAt)).body).toEqual(receipt);
    expect((await node.value("busy", "schema.read", {})).entities[0].rowCount).toBe(receipts.size);
    expect(await observe(node, sample.facts)).toEqual(sample.seen);
    await node.kill();
  });

  test("is verified, examined, backed up, and restored beside itself", async () => {
    const [file, copy] = [newFile(), `${journal}?schema=copy`];
    const findings = await lakefront("doctor", "--journal", journal, "--replicas", "1");
    expect(findings).toMatch(/^ok +durability: PostgreSQL syncs.*^ok +replicas: 1 .*^ok +logs: none of 5/ms);
    expect(findings).not.toContain("secret");
    expect(await lakefront("doctor", "--journal", journal)).toMatch(
      /^warn +replicas: no standby is required/m,
    );
    await lakefront("backup", file, "--journal", journal, "--replicas", "1");
    await lakefront("restore", file, "--journal", copy, "--replicas", "1");
    for (const url of [journal, copy]) await lakefront("verify", "--journal", url);
    const node = await nodeOn(copy);
    const { acme, small, retried, blocks } = sample.seen;
    expect(await observe(node, sample.facts)).toMatchObject({ acme, small, retried, blocks });
    await node.kill();
  });

  test("with no standby refuses both surfaces with the cause, and resumes by itself", async () => {
    const journalFlags = ["--replicas", "1", "--journal-timeout-ms", "3000"];
    const cluster = await startCluster({ journal, journalFlags, nodes: 1 });
    const root = rootAt(cluster, sample.root.used.sequence);
    await standby.kill();
    await expectNamed(cluster, root, "journal_replicas", { replicas: 1, journalTimeoutMs: 3000 });
    await standby.start();
    await expectEnded(cluster, "journal_replicas");
    await cluster.kill();
  });

  test("keeps its tables bounded under steady load", async () => {
    const url = `${journal}?schema=steady`;
    await lakefront("init", "--journal", url);
    const size = `SELECT sum(pg_total_relation_size(oid))::int AS bytes FROM pg_class
      WHERE relnamespace = 'steady'::regnamespace AND relkind = 'r'`;
    const vacuums = `SELECT min(autovacuum_count)::int AS count FROM pg_stat_all_tables WHERE relid IN (
      'steady.entries'::regclass, (SELECT reltoastrelid FROM pg_class WHERE oid = 'steady.objects'::regclass))`;
    const sizes: number[] = [];
    await withStore(url, async (store) => {
      const record = randomBytes(500).toString("hex");
      const writers = Array.from({ length: 64 }, () => new Writer(store));
      for (let cycle = 1; cycle <= 5; cycle++) {
        const [before] = await primary.sql(vacuums);
        const cycleOf = async (writer: Writer) => {
          for (let count = 0; count < 40; count++) await writer.add([record]);
          await store.objects.put(writer.log, `${cycle}`, Buffer.alloc(64_000));
          await writer.checkpoint(`${cycle}`);
          await store.journal.trim(writer.log, writer.head.position);
          await store.objects.delete(writer.log, [`${cycle}`]);
        };
        await Promise.all(writers.map(cycleOf));
        sizes.push((await primary.sql(size))[0].bytes);
        // A session reports its dead rows only when it next commits.
        const isVacuumed = async () => (await primary.sql(vacuums))[0].count > before.count;
        await until("a vacuum has run by itself", () =>
          Promise.all([store.objects.list(writers[0].log), store.journal.trim(writers[0].log, 0)]).then(
            isVacuumed,
          ),
        );
      }
    });
    // If no space were used again, it would be five times that. One vacuum may come too early to free its cycle's.
    expect(sizes.at(-1), `${sizes}`).toBeLessThan(3 * sizes[0]);
  });
});
