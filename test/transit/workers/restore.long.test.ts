import { join } from "node:path";
import { expect, test } from "vitest";
import { startCluster } from "#harness/cluster";
import { runLakefront } from "#harness/program";
import { until } from "#harness/until";
import { defineKind, defineWorkflow, startWorker } from "#worker/index";
import { freshRealm } from "./realms.ts";

/** `restore` goes back to the last `backUp`, behind a router that clients keep. */
async function site() {
  const cluster = await startCluster({ nodes: 1 });
  const { realm } = await freshRealm(cluster);
  const [file, journal] = [join(cluster.folder, "backup"), `file:${join(cluster.folder, "restored")}`];
  const run = async (...args) => expect(await runLakefront(args)).toMatchObject({ code: 0 });
  return {
    realm,
    backUp: () => run("backup", file, "--journal", cluster.journal),
    async restore() {
      const [node] = cluster.nodes;
      await node.kill();
      await run("restore", file, "--journal", journal);
      node.args = node.args.map((arg) => (arg === cluster.journal ? journal : arg));
      await node.start();
    },
    work: (options) => startWorker(realm, { ...options, onProblem() {} }),
  };
}

test("a call that a restore has lost does not get the reply of the message that took its number", async () => {
  const till = defineKind({ name: "till", onMessage: (_, name) => `receipt for ${name}` });
  const { realm, backUp, restore, work } = await site();
  const process = realm.process(till, "a");
  const waiting = async (name) => {
    const { value } = await process.send(name);
    const numbered = async () => {
      const { sent } = await process.result(value, { timeoutMs: 1500 });
      return "input_at" in sent && sent;
    };
    return until("the call has its number", numbered);
  };
  const kept = await waiting("ann");
  await backUp();
  const lost = await waiting("bob");
  await restore();
  const worker = await work({ kinds: [till] });
  // The first command after a restore is uncertain, and teaches the client its sequence.
  await process.cancel("none");
  expect(await process.call("cy")).toEqual({ outcome: "replied", reply: "receipt for cy" });
  expect([await process.result(kept), await process.result(lost)]).toEqual([
    { outcome: "replied", reply: "receipt for ann" },
    { outcome: "forgotten" },
  ]);
  await worker.stop();
});

test("a scheduled run that was due before a restore waits for an operator, and later ones do not", async () => {
  const invoice = defineWorkflow({ name: "invoice", schedules: true, run() {} });
  const { realm, backUp, restore, work } = await site();
  const schedule = realm.schedule(invoice, "acme");
  const first = await work({ workflows: [invoice] });
  expect(await schedule.set({ cron: "*/2 * * * * *" })).toMatchObject({ outcome: "replied" });
  await first.stop();
  const { nextAt } = await schedule.get();
  await backUp();
  await until("it is due", () => Date.now() > nextAt);
  await restore();
  const second = await work({ workflows: [invoice] });
  const due = realm.workflow(invoice, `acme/${new Date(nextAt).toISOString()}`);
  const later = await until("a later run starts", async () => {
    const { lastRun = "" } = await schedule.get();
    return lastRun > due.id && lastRun;
  });
  expect((await realm.workflow(invoice, later).result()).outcome).toBe("completed");
  expect((await due.info()).status).toBe("suspended");
  await second.stop();
});
