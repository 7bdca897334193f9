import { randomUUID } from "node:crypto";
import { writeBatchLimits } from "#client/board/writer";
import { startRedis } from "#harness/redis";
import { emptyHead, sealEntry } from "#journal/entry";
import { initJournal, journalSettings, openStore } from "#journal/open";
import { defaultsOf } from "#operator/settings";
import { type Figure, throughput } from "../figures.ts";
import { contest, type Effort, type Entrant } from "../load/contest.ts";
import { Postgres } from "../peers/postgres.ts";
import { Product } from "../product.ts";
import { expectEqual, Filling, itemOf } from "../store.ts";

const inFlight = 1024;
const { itemsMax: writesMax } = writeBatchLimits;

/** The journal with nothing above it: one writer, which appends as many records at a time as the client joins. */
async function startRawJournal(): Promise<Entrant & { stop(): Promise<void> }> {
  const redis = await startRedis();
  const settings = { ...defaultsOf(journalSettings), journal: redis.url };
  await initJournal(settings);
  const store = await openStore(settings);
  const log = { kind: "board", name: "raw" } as const;
  const records = Array.from({ length: writesMax }, (_, n) =>
    JSON.stringify({ rows: [itemOf(n)], idempotencyKey: itemOf(n).id }),
  );
  let head = emptyHead;
  return {
    parts: { redis: [redis.program.pid] },
    clients: 1,
    weight: writesMax,
    async call() {
      const entry = sealEntry(head, randomUUID(), records);
      expectEqual(
        "a raw append",
        (await store.journal.append(log, head, entry, { writer: "raw" })).kind,
        "accepted",
      );
      head = entry.head;
    },
    async stop() {
      await store.close();
      await redis.kill();
    },
  };
}

/** Keyed inserts on one board through the client, which joins concurrent calls. */
export async function joined(effort: Effort): Promise<Figure[]> {
  const [product, postgres, raw] = await Promise.all([
    Product.start(),
    Postgres.start({ ascendingKeys: true }),
    startRawJournal(),
  ]);
  const throughClient = new Filling(product.throughClient(), "joined");
  const unbatched = new Filling(postgres, "unbatched");
  const batched = new Filling(postgres, "batched");

  const scores = await contest(effort, inFlight, {
    ours: throughClient,
    unbatched,
    batched: {
      parts: postgres.parts,
      clients: inFlight / writesMax,
      weight: writesMax,
      call: () => postgres.insertMany(batched.boardOf(0), batched.take(writesMax)),
    },
    raw,
  });

  for (const filling of [throughClient, unbatched, batched]) await filling.check();
  await Promise.all([product.stop(), postgres.stop(), raw.stop()]);
  const work = "One board, 1,024 calls through the client";
  return [
    throughput(work, scores.ours, "PostgreSQL", scores.unbatched, 20),
    throughput(work, scores.ours, "PostgreSQL, batched", scores.batched, 1),
    throughput(work, scores.ours, "the raw journal", scores.raw, 0.25),
  ];
}
