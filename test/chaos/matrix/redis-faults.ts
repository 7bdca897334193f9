import { renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { RedisServer } from "#harness/redis";
import { until } from "#harness/until";
import type { Fault, Heal } from "./fault.ts";
import { freeze, kill, killBusy } from "./process-faults.ts";

/** How many errors with this code the server has sent since it started. */
export async function errorsSent(redis: RedisServer, code: string) {
  return Number((await redis.info(`errorstat_${code}`))?.replace("count=", "") ?? 0);
}

async function provoking(redis: RedisServer, code: string, cause: () => Promise<unknown>) {
  const before = await errorsSent(redis, code);
  await cause();
  await until(`Redis has answered ${code}`, async () => (await errorsSent(redis, code)) > before);
}

/** Starts the server again with no data. Healing brings the data back, so the history can still be checked. */
export async function wipe(redis: RedisServer): Promise<Heal> {
  const [data, aside] = ["appendonlydir", "aside"].map((name) => join(redis.folder, name));
  await kill(redis);
  renameSync(data, aside);
  await redis.start();
  await until("nodes have met the empty server", () => errorsSent(redis, "MARKER"));
  return async () => {
    const keys = await redis.command("DBSIZE");
    await kill(redis);
    rmSync(data, { recursive: true });
    renameSync(aside, data);
    await redis.start();
    if (keys !== 0) throw new Error(`${keys} keys were written to a wiped server`);
  };
}

const ballastBytes = 64 * 2 ** 20;

export const redisOutages: Fault[] = [
  {
    name: "kill Redis and restart it from its file",
    causesDoubt: true,
    inject: (round) => killBusy(round.rig.redis, round),
  },
  { name: "freeze Redis", causesDoubt: true, inject: ({ rig }) => freeze(rig.redis) },
];

/** These show only in what Redis answers to nodes, so the nodes must be able to reach it. */
export const redisAilments: Fault[] = [
  {
    name: "fill Redis's memory",
    causesDoubt: false,
    async inject(round) {
      const { redis } = round.rig;
      const used = Number(await redis.info("used_memory"));
      const fill = async () => {
        await redis.command("CONFIG", "SET", "maxmemory", used + ballastBytes / 2);
        await redis.command("SETRANGE", "ballast", ballastBytes, "x");
      };
      await round.provoke("setbacks", () => provoking(redis, "OOM", fill));
      return async () => {
        await redis.command("DEL", "ballast");
        await redis.command("CONFIG", "SET", "maxmemory", 0);
      };
    },
  },
  {
    name: "flush Redis's scripts",
    causesDoubt: false,
    async inject({ rig: { redis } }) {
      await provoking(redis, "NOSCRIPT", () => redis.command("SCRIPT", "FLUSH"));
      return async () => {};
    },
  },
  {
    name: "wipe Redis",
    causesDoubt: false,
    inject: (round) => round.provoke("setbacks", () => wipe(round.rig.redis)),
  },
];
