import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect } from "vitest";
import type { RedisServer } from "#harness/redis";
import { startSentinel } from "#harness/redis-sentinel";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { expectLossHandled } from "./loss.ts";
import { recipeOf, schemeAndFlags } from "./manual.ts";
import { freeze, kill, killInDoubt } from "./process-faults.ts";
import { Rig, rigTools } from "./rig.ts";
import { expectNoLie } from "./scenario.ts";

const test = await testWith(...rigTools);
const recipe = recipeOf("Sentinel");

let redis: Awaited<ReturnType<typeof startSentinel>>;
let rig: Rig;
beforeAll(async () => {
  redis = await startSentinel();
  rig = await Rig.start({
    journal: redis.url,
    journalFlags: schemeAndFlags(recipe).flags,
    nodes: 2,
    rules: true,
  });
});

async function follows(replica: RedisServer, primary: RedisServer) {
  const status = String(await replica.command("INFO", "replication"));
  return status.includes(`master_port:${primary.port}\r\nmaster_link_status:up`);
}

/** Waits for the sentinels' choice, and until the other survivor has left the old primary too. */
async function successorOf(old: RedisServer) {
  const chosen = await until("the sentinels have chosen", async () => {
    const primary = await redis.primary();
    return primary !== old && primary;
  });
  const other = redis.servers.find((server) => server !== old && server !== chosen);
  await until("the other replica follows", () => follows(other, chosen));
  return chosen;
}

/** The sentinels would do the same, ten seconds later. */
async function rejoin(old: RedisServer, primary: RedisServer) {
  await old.command("REPLICAOF", "127.0.0.1", primary.port);
  await until("the old primary follows", () => follows(old, primary));
}

test("the servers run as docs/journal.md says", () => {
  const files = [redis.servers[1], redis.sentinels[0]].map(({ folder }) => join(folder, "redis.conf"));
  const lines = files.flatMap((file) => readFileSync(file, "utf8").split("\n"));
  const documented = recipe
    .filter((line) => !line.startsWith("lakefront"))
    .map((line) => line.replace("10.0.0.1 6379", `127.0.0.1 ${redis.servers[0].port}`));
  expect(documented).toHaveLength(3);
  expect(lines).toEqual(expect.arrayContaining(documented));
  expect(redis.url.startsWith(schemeAndFlags(recipe).scheme)).toBe(true);
});

test("a primary that freezes under load, is replaced and comes back costs no acknowledged write", async () => {
  await expectNoLie(rig, {
    name: "freeze the primary until it is deposed",
    causesDoubt: true,
    async inject(round) {
      const old = await redis.primary();
      const thaw = await round.provoke("doubts", () => freeze(old));
      const primary = await successorOf(old);
      await round.advance();
      return async () => {
        await thaw();
        await round.advance();
        await rejoin(old, primary);
      };
    },
  });
});

test("a primary that is killed under load costs no acknowledged write", async () => {
  await expectNoLie(rig, {
    name: "kill the primary",
    causesDoubt: true,
    async inject(round) {
      const old = await redis.primary();
      const restart = await killInDoubt(old, round);
      const primary = await successorOf(old);
      await round.advance();
      return async () => {
        await restart();
        await rejoin(old, primary);
      };
    },
  });
});

test("a stale replica that is promoted quarantines its logs, until the loss is accepted and watchers resync", async () => {
  const old = await redis.primary();
  const [stale, fresh] = redis.servers.filter((server) => server !== old);
  await fresh.command("CONFIG", "SET", "replica-priority", 0);
  for (const sentinel of redis.sentinels) {
    // It would otherwise ask the replicas for their settings only every ten seconds.
    await sentinel.command("SENTINEL", "DEBUG", "INFO-PERIOD", 500);
    await until("the sentinel knows which replica it may promote", async () => {
      const known = (await sentinel.command("SENTINEL", "REPLICAS", "lakefront")) as string[][];
      return known.some((fields) => fields[fields.indexOf("slave-priority") + 1] === "0");
    });
  }

  await expectLossHandled(rig, {
    async fallBehind() {
      const offset = Number(await old.info("master_repl_offset"));
      await until(
        "the replica is level",
        async () => Number(await stale.info("slave_repl_offset")) >= offset,
      );
      await freeze(stale);
      await old.command("CLIENT", "KILL", "TYPE", "replica");
    },
    async promote() {
      await kill(old);
      stale.program.thaw();
      expect(await successorOf(old)).toBe(stale);
    },
  });
});
