import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { builtClone } from "#harness/clone";
import { startCluster } from "#harness/cluster";
import { routerOfDev } from "#harness/dev";
import { Program, startLakefront } from "#harness/program";
import { startRedis } from "#harness/redis";
import { scaledToCache } from "#harness/small-cache";
import { servingNode } from "#harness/standing";
import { succeed } from "#harness/succeed";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { startPayments } from "../../../examples/orders/payments.mjs";
import { accepted, sceneOn } from "./scene.ts";

const testWithRedis = await testWith("redis-server");
const cwd = builtClone();

describe("against dev", async () => {
  const dev = startLakefront(["dev", "--port", "0", "--nodes", "1"], { cwd });
  const { url } = await routerOfDev(dev);
  const run = (file) =>
    succeed(process.execPath, [file], { cwd, env: { ...process.env, LAKEFRONT_URL: url } });
  afterAll(() => dev.stop());

  test("the example takes four orders to their four ends", async () => {
    const output = await run("examples/orders/main.mjs");
    expect(output.match(/^order .*/gm).sort()).toEqual([
      "order a: paid",
      "order b: declined",
      "order c: timed_out",
      "order d: out_of_stock",
    ]);
    expect(output).toContain("Lamps left: 8. Charged: 5000 cents.");
  });

  test("the manual's programs run, and its counter's writes reach its auditor", async () => {
    const manual = readFileSync(join(import.meta.dirname, "../../../docs/bridges.md"), "utf8");
    const programs = [...manual.matchAll(/```js\n(.*?)```/gs)].map(([, code]) => code);
    expect(programs).toHaveLength(3);
    for (const [n, code] of programs.entries()) writeFileSync(join(cwd, `${n}.mjs`), code);
    const together = `
      const [{ counter }, { auditor }] = [await import("./1.mjs"), await import("./2.mjs")];
      const worker = await (await import("lakefront/worker")).startWorker(realm, { kinds: [counter, auditor] });
      await realm.command({ subscribe: { name: "audit", prefix: "counters", kind: "auditor" } });
      await realm.process(counter, "a").send(1);
      const audit = () => realm.process(auditor, "counters").state();
      while (!(await audit())) await new Promise((resolve) => setTimeout(resolve, 20));
      console.log(JSON.stringify(await audit()));
      await worker.stop();
      await bridge.stop();`;
    const main = programs[0].replace("http://127.0.0.1:8080", url).replace("await bridge.stop();", together);
    writeFileSync(join(cwd, "0.mjs"), main);
    expect(JSON.parse(await run("0.mjs"))).toEqual({ insert: 1, update: 0, delete: 0 });
  });
});

testWithRedis(
  "1,000 orders, with nodes, workers and relays killed throughout, get one status each and no second charge",
  async () => {
    const cluster = await startCluster({ journal: (await startRedis()).url, nodes: 2 });
    const scene = await sceneOn(cluster);
    const payments = await startPayments();
    await scene.subscribe({ kind: "order", rows: { entity: "orders", kinds: ["insert"] } });
    const shops = ["a", "b"].map(scene.board);
    const items = Array.from({ length: 10 }, (_, n) => `item${n}`);
    const stocked = (item) => scaledToCache(item === "item0" ? 20 : 100);
    for (const { boardId } of shops)
      for (const item of items)
        accepted(await scene.realm.process("stock", `${boardId}/${item}`).send({ add: stocked(item) }));

    cpSync(join(import.meta.dirname, "shop-worker.mjs"), join(cwd, "shop-worker.mjs"));
    const workerProgram = async () => {
      const program = new Program(process.execPath, ["shop-worker.mjs", payments.url], {
        cwd,
        env: scene.env,
      });
      await program.ready("the worker serves", () => program.stdout.includes("Serving"));
      return program;
    };
    const workers = await Promise.all([workerProgram(), workerProgram()]);
    const relays = await Promise.all([scene.bridgeProgram(), scene.bridgeProgram()]);

    const orders = Array.from({ length: scaledToCache(1000) }, (_, n) => ({
      id: `o${n}`,
      item: items[(n >> 1) % items.length],
      quantity: 1,
      cents: 100 + n,
      card: n % 23 === 0 ? "slow" : n % 7 === 0 ? "declined" : "good",
    }));
    const ordersOf = (shop, some = orders) => some.filter(({ cents }) => shops[cents % 2] === shop);
    const rowsOf = async (shop) => (await shop.entity("orders").get(ordersOf(shop).map(({ id }) => id))).rows;
    const endedCount = async () =>
      (await Promise.all(shops.map(rowsOf))).flat().filter(({ status }) => status).length;

    const waves = 4;
    for (let wave = 0; wave < waves; wave++) {
      const placed = orders.slice((wave * orders.length) / waves, ((wave + 1) * orders.length) / waves);
      const node = await (wave % 3 === 2 ? servingNode(cluster, shops[wave % 2].boardId) : scene.realmNode());
      for (const shop of shops) accepted(await shop.entity("orders").insert(ordersOf(shop, placed)));
      // The kills fall while this wave is being charged, and its slow cards are yet to time out.
      const isOfWave = ({ cents }) => cents >= placed[0].cents;
      await until("the wave is being charged", () => payments.charges.some(isOfWave));
      const victim = wave % 2;
      await Promise.all([node.kill(), workers[victim].kill(), relays[victim].kill()]);
      [workers[victim], relays[victim]] = await Promise.all([
        workerProgram(),
        scene.bridgeProgram(),
        node.start(),
      ]);
    }
    await until("every order has ended", async () => (await endedCount()) === orders.length, 200_000);

    const statuses = new Map();
    for (const shop of shops) {
      const updates = (await cluster.router.changes(shop.boardId)).filter(({ kind }) => kind === "update");
      const ended = updates.flatMap(({ payload }) => payload.rows);
      expect(ended.map(({ id }) => id).sort()).toEqual(
        ordersOf(shop)
          .map(({ id }) => id)
          .sort(),
      );
      const paid = ended.filter(({ status }) => status === "paid");
      const charged = payments.charges.filter(({ order }) => order.startsWith(`${shop.boardId}/`));
      expect(charged.map(({ order, cents }) => `${order} ${cents}`).sort()).toEqual(
        paid.map(({ id, cents }) => `${shop.boardId}/${id} ${cents}`).sort(),
      );
      for (const { status, card } of ended) statuses.set(status, new Set(statuses.get(status)).add(card));

      const left = items.map((item) => stocked(item) - paid.filter((order) => order.item === item).length);
      expect(Math.min(...left)).toBeGreaterThanOrEqual(0);
      const shown = async () => (await shop.entity("stock").get(items)).rows.map((row) => row.left);
      await expect.poll(shown, { timeout: 60_000 }).toEqual(left);
    }
    payments.close();
    expect([...statuses.keys()].sort()).toEqual(["declined", "out_of_stock", "paid", "timed_out"]);
    expect([statuses.get("paid"), statuses.get("declined")]).toEqual([
      new Set(["good"]),
      new Set(["declined"]),
    ]);
    expect((await scene.cli("bridge", "stops")).stdout).toBe("");
  },
  280_000,
);
