import { beforeAll, expect } from "vitest";
import { upgrade } from "#archive/upgrade";
import { runLakefront, startLakefront } from "#harness/program";
import { type RedisServer, startRedis } from "#harness/redis";
import { awsVariables, type S3Proxy, startS3, startS3Proxy } from "#harness/s3";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { nodeOn, settingsFor } from "../sample.ts";
import { loadRedis } from "../stores.ts";
import { expectServed, expectUpgraded, linesOf } from "./sample.ts";

const test = await testWith("redis-server", "weed");
let redis: RedisServer;
let proxy: S3Proxy;

beforeAll(async () => {
  const s3 = await startS3();
  [redis, proxy] = [await startRedis(), await startS3Proxy(s3)];
  Object.assign(process.env, s3.env);
});

async function loadFormat1() {
  await redis.command("FLUSHALL");
  await loadRedis(redis, linesOf("redis.jsonl"));
}

const upgradeHere = (objects?: string) => upgrade({ ...settingsFor(redis.url), objects }, () => {});

test.for([
  { what: "converts into a bucket", prepare: async () => {} },
  { what: "moves objects to a bucket", prepare: () => upgradeHere() },
])(
  "an upgrade that $what resumes, after a kill at each of its requests",
  { timeout: 600_000 },
  async ({ prepare }) => {
    // The first five check the new prefix, and change nothing else.
    for (let fatal = 5; ; fatal++) {
      await loadFormat1();
      await prepare();
      let requests = 0;
      const { held, release } = proxy.hold(() => ++requests === fatal, "reply");
      const program = startLakefront(["upgrade", "--journal", redis.url, "--objects", proxy.url], {
        env: { ...process.env, ...proxy.env },
      });
      const hasFinished = await Promise.race([held.then(() => false), program.exited.then(() => true)]);
      const code = await program.kill();
      release();

      await upgradeHere(proxy.url);
      await expectUpgraded(redis.url, "outside");
      const node = await nodeOn(redis.url);
      await expectServed(node);
      await node.kill();
      if (!hasFinished) continue;
      expect([code, fatal > 10]).toEqual([0, true]);
      return;
    }
  },
);

test("an object store that fails is named by upgrade, by doctor and by a node, which stays ready", async () => {
  await loadFormat1();
  const env = { ...process.env, ...proxy.env };
  proxy.answer = ({ key }) => (key.includes("/board/") ? 503 : undefined);
  const failed = await runLakefront(["upgrade", "--journal", redis.url, "--objects", proxy.url], { env });
  expect(failed.stderr).toMatch(
    /^lakefront: board acme could not be converted: cannot .* 503 .*run this again/,
  );
  proxy.heal();
  await upgradeHere();

  const node = await nodeOn(redis.url, proxy.env);
  const doctor = async (variables = proxy.env) =>
    (
      await runLakefront(["doctor", "--journal", redis.url, "--node", node.url], {
        env: { ...env, ...variables },
      })
    ).stdout;
  expect(await doctor()).toMatch(/^ok +objects: s3:/m);
  expect(await doctor(awsVariables(proxy.endpoint, "reader"))).toMatch(
    /^fail +objects: .*refuses Lakefront's credentials/m,
  );

  await node.value("small", "rows.get", { ids: ["é"] });
  proxy.isDown = true;
  expect(await node.rpc("acme", "rows.get", { ids: ["k0"] })).toMatchObject({
    status: 503,
    outcome: "refused",
  });
  const found = await doctor();
  expect(found).toMatch(/^fail +objects: the object store is unavailable/m);
  expect(found).toMatch(/^fail +node n1: .*the object store is unavailable/m);
  expect(await node.health()).toMatchObject({ ready: true, conditions: ["objects_unavailable"] });
  expect((await node.value("small", "rows.get", { ids: ["é"] })).rows).toHaveLength(1);
  proxy.heal();
  await until("the cold board is served", () => node.value("acme", "rows.get", { ids: ["k0"] }));
});
