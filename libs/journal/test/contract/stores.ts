import { afterAll, beforeAll, describe } from "vitest";
import { startPgBouncer } from "#harness/pgbouncer";
import { startPostgresChain } from "#harness/postgres";
import { startRedis } from "#harness/redis";
import { startRedisCluster } from "#harness/redis-cluster";
import { lacks } from "#harness/tools";
import { memoryStore } from "#journal/embedded/memory-store";
import { initJournal, openStore } from "../../src/open.ts";
import type { Store } from "../../src/store.ts";
import { newFolder, settingsFor, writerProgram } from "../fixtures.ts";

async function at(url: string, more = {}) {
  await initJournal(settingsFor(url, more));
  return openStore(settingsFor(url, more));
}

const lacksRedis = await lacks("redis-server");

/** A new kind of store adds its line here, and must then pass every contract. */
const stores = [
  { name: "memory", start: async () => memoryStore() },
  { name: "LMDB", start: async () => openStore(settingsFor(await newFolder())) },
  {
    name: "LMDB through a writer process",
    start: async () => openStore(settingsFor(await newFolder(), { writerProgram })),
  },
  { name: "one Redis", skip: lacksRedis, start: async () => at((await startRedis()).url) },
  { name: "Redis Cluster", skip: lacksRedis, start: async () => at((await startRedisCluster()).url) },
  {
    name: "PostgreSQL with a standby, behind PgBouncer",
    skip: await lacks("postgres", "pgbouncer"),
    async start() {
      const [primary] = await startPostgresChain(2);
      return at((await startPgBouncer(primary)).url, { replicas: 1 });
    },
  },
];

/** Declares `tests` once for each kind of store. They share one store, so each takes a new log. */
export function forEachStore(tests: (store: () => Store) => void) {
  for (const { name, skip, start } of stores) {
    describe.skipIf(skip)(name, () => {
      let store: Store;
      beforeAll(async () => {
        store = await start();
      });
      afterAll(() => store.close());
      tests(() => store);
    });
  }
}
