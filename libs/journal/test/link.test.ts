import { once } from "node:events";
import { expect } from "vitest";
import { startRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { Declined } from "../src/failures.ts";
import { Link } from "../src/redis/link.ts";

const test = await testWith("redis-server");

test("a link that declines a call because Redis has closed it is dropped, so the next call gets a new one", async () => {
  const redis = await startRedis();
  const link = new Link({ host: "127.0.0.1", port: Number(new URL(redis.url).port) }, 5000);
  await link.connect();
  const { stream } = link.redis;
  const killed = redis.command("CLIENT", "KILL", "TYPE", "normal");
  await once(stream, "finish");
  const declined = link.send("ping", []);
  expect(link.isDropped).toBe(true);
  await expect(declined).rejects.toThrow(Declined);
  await killed;
});
