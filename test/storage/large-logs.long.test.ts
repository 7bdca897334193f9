import { randomBytes } from "node:crypto";
import { readdirSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { backUp } from "#archive/backup";
import { readBackup } from "#archive/backup-file";
import { verifyLog } from "#archive/verify";
import { Cluster, Member, startCluster } from "#harness/cluster";
import { startLoad } from "#harness/load";
import { reservePort } from "#harness/ports";
import { runLakefront, scratchFolder } from "#harness/program";
import { buildFirstRelease } from "#harness/release";
import { startS3 } from "#harness/s3";
import { lacks } from "#harness/tools";
import { until } from "#harness/until";
import { objectsOf } from "#storage/checkpoint";
import { rootOf } from "./damage.ts";
import { acme, newFile, newFolder, newObjects, withStore } from "./sample.ts";

const MiB = 1024 * 1024;
const peakMiBMax = 128;
/** It does not compress. */
const text = (chars: number) => randomBytes((chars / 4) * 3).toString("base64");
const rowsFrom = (first: number, count: number, chars: number) =>
  Array.from({ length: count }, (_, n) => ({ id: `r${first + n}`, text: text(chars) }));

async function run(args: string[], options = {}) {
  const { code, stdout, stderr } = await runLakefront(args, options);
  expect({ code, stderr }, stdout).toEqual({ code: 0, stderr: "" });
  return stdout;
}

/** Runs a command, and answers the most MiB that its objects and buffers held after any of many full collections. */
async function peakOf(args: string[]) {
  const probe = join(scratchFolder(), "peak.cjs");
  // A command that reads a folder's journal may give timers no turn.
  writeFileSync(
    probe,
    `let peak = 0, due = 0;
    require("node:v8").promiseHooks.onSettled(() => {
      if (Date.now() < due) return;
      gc();
      gc();
      const { heapUsed, arrayBuffers } = process.memoryUsage();
      peak = Math.max(peak, heapUsed + arrayBuffers);
      due = Date.now() + 250;
    });
    process.on("exit", () => console.log("peak", peak));`,
  );
  const env = { ...process.env, NODE_OPTIONS: `--expose-gc --require ${JSON.stringify(probe)}` };
  return Number(/^peak (\d+)$/m.exec(await run(args, { env }))[1]) / MiB;
}

describe("beside a node that flushes, merges, trims and collects without pause", () => {
  let cluster: Cluster;
  let load: ReturnType<typeof startLoad>;
  beforeAll(async () => {
    const nodeFlags = ["--checkpoint-bytes-min", "20000", "--retain-records", "8", "--collect-after-ms", "0"];
    nodeFlags.push("--history-ms", "0");
    cluster = await startCluster({ nodes: 1, objects: "folder", nodeFlags });
    load = startLoad(2, (n) =>
      cluster.nodes[0].value("acme", "mutate.insert", {
        rows: rowsFrom((n % 40) * 5, 5, 2000),
        onConflict: "replace",
      }),
    );
    await load.advance(60);
    return () => load.stop().then(() => cluster.kill());
  });

  /** A store that gives no segment until the root that was last read has been replaced, and some hundred writes on. */
  function slowed(store) {
    const reads = { roots: 0, outlived: 0 };
    let mustWait = false;
    async function get(log, name, range) {
      if (name.endsWith("root")) [reads.roots, mustWait] = [reads.roots + 1, true];
      if (name.endsWith("segments") && mustWait) {
        mustWait = false;
        await until(
          "a merge has replaced it",
          async () => !objectsOf((await rootOf(store, acme)).root).has(name),
        );
        await load.advance(100);
        reads.outlived++;
      }
      return store.objects.get(log, name, range);
    }
    return { store: Object.assign(Object.create(store), { objects: { get } }), reads };
  }

  test("a backup that is slower than the merges ends, and has a state that the board had", async () => {
    const [file, url] = [newFile(), newFolder()];
    await withStore(cluster.journal, async (opened) => {
      const { store, reads } = slowed(opened);
      await backUp(store, file);
      expect(reads.outlived).toBeGreaterThan(0);
      expect(reads.outlived).toBeLessThanOrEqual(2);
    });
    await run(["restore", file, "--journal", url]);
    await run(["verify", "--journal", url]);
    const { root } = await withStore(url, (store) => rootOf(store, acme));
    expect(root.manifest.tables.find(({ name }) => name === "rows:items").count).toBe(200);
  });

  test("verify finds no damage", () =>
    withStore(cluster.journal, async (store) => {
      expect(await verifyLog(slowed(store).store, acme)).toHaveProperty("tally");
      for (let round = 0; round < 10; round++) {
        await load.advance(5);
        expect(await verifyLog(store, acme)).toHaveProperty("tally");
      }
    }));
});

describe("a board of 256 MiB", { timeout: 600_000 }, () => {
  const [file, restored] = [newFile(), newFolder()];
  let cluster: Cluster;
  let last: object;
  beforeAll(async () => {
    cluster = await startCluster({
      nodes: 1,
      objects: "folder",
      nodeFlags: ["--retain-records", "4", "--history-ms", "0"],
    });
    for (let n = 0; n < 256; n++) {
      const rows = rowsFrom(n * 64, 64, 16_384);
      // A loader that outruns the flushes is told to come again.
      const { body } = await until("the tail has room", async () => {
        const reply = await cluster.nodes[0].rpc("acme", "mutate.insert", { rows });
        return reply.body.error?.details?.limit !== "tail" && reply;
      });
      expect(body.status).toBe("ok");
      last = rows[63];
    }
    await cluster.kill();
  }, 600_000);

  test("is backed up, restored, verified and moved in half of that", async () => {
    const moved = newFolder();
    for (const args of [
      ["backup", file, "--journal", cluster.journal],
      ["restore", file, "--journal", restored, "--objects", newObjects()],
      ["verify", "--journal", restored],
      ["restore", file, "--journal", cluster.journal, "--board", "acme", "--as", "copy"],
      ["move", "--journal", restored, "--target", moved, "--objects", newObjects()],
    ]) {
      const peak = await peakOf(args);
      expect(peak, args.join(" ")).toBeLessThan(peakMiBMax);
    }
    expect(statSync(file).size).toBeGreaterThan(190 * MiB);
    for (const [journal, board] of [
      [moved, "acme"],
      [cluster.journal, "copy"],
    ]) {
      const node = await new Cluster({ journal }).addNode("n1");
      expect((await node.value(board, "rows.get", { ids: ["r16383"] })).rows).toMatchObject([last]);
      await node.kill();
    }
  });

  test("with a file that is cut short fails verify and backup", async () => {
    const { objects, root } = await withStore(cluster.journal, async (store) => ({
      ...store.installation,
      ...(await rootOf(store, acme)),
    }));
    const folder = join(objects.slice("file:".length), "board/acme");
    const { object } = root.manifest.runs[0].segments.find(({ isAlone }) => isAlone);
    expect(readdirSync(folder)).toContain(object);
    truncateSync(join(folder, object), 1000);
    const damage = `${object} does not match its checksum`;
    expect(
      (await runLakefront(["verify", "--journal", cluster.journal, "--board", "acme"])).stdout,
    ).toContain(damage);
    expect((await runLakefront(["backup", newFile(), "--journal", cluster.journal])).stderr).toContain(
      damage,
    );
  });
});

describe("a board of the first release", { timeout: 600_000 }, () => {
  const [journal, file] = [newFolder(), newFile()];
  const insert = (n: number, first: number) => ({
    entity: n % 10 ? "items" : "others",
    rows: rowsFrom(first, 200, 4000),
    onConflict: "replace",
    idempotencyKey: `k${n}`,
  });
  // The tail replaces some of the checkpoint's rows.
  const inputs = Array.from({ length: 100 }, (_, n) => insert(n, (n < 60 || n >= 80 ? n : n - 50) * 200));
  const receipts = [];
  beforeAll(async () => {
    const dist = await buildFirstRelease();
    await run(["init", "--journal", journal], { dist });
    const old = Object.assign(
      new Member("old", await reservePort(), [
        "node",
        "--id",
        "old",
        "--journal",
        journal,
        "--checkpoint-bytes-min",
        "55000000",
        "--journal-timeout-ms",
        "60000",
      ]),
      { dist },
    );
    await old.start();
    for (const input of inputs) receipts.push(await old.value("acme", "mutate.insert", input));
    // That release can lose a commit when another process opens its folder, so the node is asked and not the store.
    const count = (result) => old.metric("lakefront_node_checkpoints_total", { result });
    await until(
      "a checkpoint has ended",
      async () => (await count("written")) + (await count("failed")),
      300_000,
    );
    expect(await count("failed"), old.program.output).toBe(0);
    await old.stop();
    await run(["backup", file, "--journal", journal], { dist });
  }, 600_000);

  test("whose checkpoint and tail are each stored in several steps is restored whole", async () => {
    const bytes = { chunk: 0, tail: 0 };
    let covered = 0;
    await readBackup(file, (part) => {
      if (part.type === "log") covered = part.checkpoint.head.position;
      if (part.type === "chunk") bytes.chunk += part.bytes.length;
      if (part.type === "entry" && part.first > covered) bytes.tail += part.bytes.length;
    });
    expect(Math.min(bytes.chunk, bytes.tail)).toBeGreaterThan(32 * MiB);
    await run(["verify", "--journal", journal]);

    const url = newFolder();
    for (const flags of [
      ["--objects", newObjects()],
      ["--board", "acme", "--as", "copy"],
    ])
      expect(await peakOf(["restore", file, "--journal", url, ...flags])).toBeLessThan(peakMiBMax);
    expect((await withStore(url, (store) => rootOf(store, acme))).checkpoint.head.position).toBe(100);
    await run(["verify", "--journal", url]);
    const node = await new Cluster({ journal: url }).addNode("n1");
    for (const board of ["acme", "copy"]) {
      for (const n of [0, 5, 45, 59, 60, 79, 99]) {
        const { entity, rows } = inputs[n];
        expect((await node.value(board, "rows.get", { entity, ids: [rows[7].id] })).rows).toMatchObject([
          rows[7],
        ]);
      }
      for (const n of [0, 99])
        expect(await node.value(board, "mutate.insert", inputs[n])).toEqual(receipts[n]);
    }
    await node.kill();
  });
});

test.skipIf(await lacks("weed"))(
  "a bucket is backed up, restored to a new prefix, handed over and verified",
  async () => {
    const s3 = await startS3();
    const cluster = await startCluster({
      nodes: 1,
      objects: s3,
      nodeFlags: ["--checkpoint-bytes-min", "100000"],
    });
    const rows = rowsFrom(0, 100, 8000);
    for (const row of rows) await cluster.nodes[0].value("acme", "mutate.insert", { rows: [row] });
    const [file, restored, moved, options] = [newFile(), newFolder(), newFolder(), { env: cluster.env }];
    expect(await run(["backup", file, "--journal", cluster.journal], options)).toMatch(/ [1-9]\d* objects/);
    await cluster.kill();
    const placeIn = (stdout: string) => /^Its objects lie in (s3:.*)$/m.exec(stdout)[1];
    const prefix = placeIn(await run(["restore", file, "--journal", restored, "--objects", s3.url], options));
    expect(placeIn(await run(["move", "--journal", restored, "--target", moved], options))).toBe(prefix);
    await run(["verify", "--journal", moved], options);
    const node = await new Cluster({ journal: moved, env: s3.env }).addNode("n1");
    expect((await node.value("acme", "rows.get", { ids: rows.map(({ id }) => id) })).rows).toMatchObject(
      rows,
    );
    await node.kill();
  },
);
