import { cpSync, renameSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { connect } from "#client/node";
import { Member } from "#harness/cluster";
import { routerOfDev } from "#harness/dev";
import { startLoad } from "#harness/load";
import { reservePort } from "#harness/ports";
import { runLakefront, scratchFolder, startLakefront } from "#harness/program";
import { startRedis } from "#harness/redis";
import { buildFirstRelease } from "#harness/release";
import { lacks } from "#harness/tools";
import { Key, Signer } from "#harness/transit";
import { sendTo, spawn } from "#harness/transit-realm";
import { until } from "#harness/until";
import { pointerOf } from "#storage/checkpoint";
import { newFolder, withStore } from "../sample.ts";

let old: string;
beforeAll(async () => {
  old = await buildFirstRelease();
});

async function run(args: string[], dist?: string) {
  const { code, stdout, stderr } = await runLakefront(args, { dist });
  expect([code, stderr]).toEqual([0, ""]);
  return stdout;
}

async function started(id: string, args: string[], dist?: string) {
  const member = Object.assign(new Member(id, await reservePort(), args), { dist });
  await member.start();
  return member;
}

function node(id: string, journal: string, dist?: string) {
  return started(id, ["node", "--id", id, "--journal", journal, "--checkpoint-bytes-min", "4000"], dist);
}

function router(nodes: Member[], dist?: string) {
  return started("router", ["router", ...nodes.flatMap(({ url }) => ["--node", url])], dist);
}

const stores = [
  { name: "a folder", start: async () => newFolder(), objects: false, skip: false },
  {
    name: "Redis",
    start: async () => (await startRedis()).url,
    objects: true,
    skip: await lacks("redis-server"),
  },
];

test.for(stores)(
  "$name is upgraded under load, and no client sees an error",
  { timeout: 300_000 },
  async (store, { skip }) => {
    skip(store.skip);
    const journal = await store.start();
    const key = new Key();
    await run(["init", "--journal", journal], old);
    await run(["realm", "init", "--journal", journal, "--realm", "shop", "--root-key", key.publicKey], old);
    const oldNodes = await Promise.all(["old1", "old2"].map((id) => node(id, journal, old)));
    let front = await router(oldNodes, old);
    const root = new Signer(front.url, "shop", 0, key);
    const pid = await spawn(root);

    // Each request is sent once, so any reply but a success is one that a client would have had to retry.
    const boards = ["a", "b", "C", "d"];
    const writes: { board: string; input: object; receipt: { seq: number } }[] = [];
    const commands: { envelope: string; receipt: object }[] = [];
    const boardLoad = startLoad(4, async (n) => {
      const [board, id] = [boards[n % boards.length], `r${n}`];
      const input = { rows: [{ id, n }], idempotencyKey: id };
      writes.push({ board, input, receipt: await front.value(board, "mutate.insert", input) });
      expect((await front.value(board, "rows.get", { ids: [id] })).rows).toMatchObject([{ id, n }]);
      const earlier = writes[n >> 1] ?? writes[0];
      expect(await front.value(earlier.board, "mutate.insert", earlier.input)).toEqual(earlier.receipt);
    });
    const realmLoad = startLoad(1, async (n) => {
      const envelope = root.signCommand(n % 2 ? sendTo(await spawn(root.at(front))) : { fence: {} });
      const { status, body } = await root.at(front).submit(envelope);
      expect([status, body.rejected ?? undefined]).toEqual([200, undefined]);
      commands.push({ envelope, receipt: body });
    });
    const advance = () => Promise.all([boardLoad.advance(80), realmLoad.advance(10)]);
    const replaceRouter = async (nodes: Member[], dist?: string) => {
      const replaced = front;
      front = await router(nodes, dist);
      await advance();
      await replaced.stop();
    };
    const seqs: number[] = [];
    const watching = new AbortController();
    await advance();
    await front.value("idle", "mutate.insert", { rows: [{ id: "only" }] });

    const newNodes = await Promise.all(["new1", "new2"].map((id) => node(id, journal)));
    const refusesAll = async (member: Member, cause: RegExp) => {
      for (const reply of [
        await member.rpc("a", "rows.get", { ids: ["r0"] }),
        await member.rpc("a", "mutate.insert", { rows: [{ id: "refused" }] }),
        await member.rpc("a", "query.execute", { sql: "SELECT 1", tables: [] }),
        await root.at(member).post("command", commands[0].envelope),
        await root.at(member).query({ process: pid }),
      ]) {
        expect([reply.status, reply.outcome]).toEqual([503, "refused"]);
        expect(JSON.stringify([reply.body, reply.headers])).toMatch(cause);
      }
    };
    expect(await newNodes[0].health()).toMatchObject({ ready: false, conditions: ["journal_needs_upgrade"] });
    expect(newNodes[0].program.output).toContain("lakefront upgrade");
    await refusesAll(newNodes[0], /older format/);
    await replaceRouter([...oldNodes, ...newNodes], old);
    const watcher = (async () => {
      for await (const event of connect({ url: front.url })
        .board("a")
        .watch({ after: 0, signal: watching.signal }))
        seqs.push(event.seq);
    })();
    watcher.catch(() => {});
    await until("the watcher has begun", () => seqs.length > 0);

    const objects = store.objects ? ["--objects", `file:${scratchFolder()}`] : [];
    expect(await run(["upgrade", "--journal", journal, ...objects])).toContain(
      "Raised the format from 1 to 2",
    );
    await advance();
    await refusesAll(oldNodes[0], /Unavailable/);
    await until("only the new nodes are ready", async () => {
      const ready = await Promise.all(
        [...oldNodes, ...newNodes].map(async (each) => (await each.health()).ready),
      );
      return ready.join() === "false,false,true,true";
    });
    await withStore(journal, async ({ journal }) => {
      for (const kind of ["board", "realm"] as const) {
        for (const { checkpoint } of await journal.list(kind, { prefix: "", after: "", limit: 9 }))
          expect(pointerOf(checkpoint)).toBeDefined();
      }
    });
    const seqsOfWrites = () =>
      writes.flatMap(({ board, receipt }) => (board === "a" ? [receipt.seq] : [])).sort((a, b) => a - b);
    const latest = seqsOfWrites().at(-1);
    await until("the watcher has followed", () => seqs.at(-1) >= latest);
    watching.abort();
    await watcher;

    await Promise.all(oldNodes.map((each) => each.stop()));
    await replaceRouter(newNodes);
    await Promise.all([boardLoad.stop(), realmLoad.stop()]);
    expect(seqs).toEqual(seqsOfWrites().slice(0, seqs.length));

    for (const { board, input, receipt } of writes.slice(0, 400))
      expect(await front.value(board, "mutate.insert", input)).toEqual(receipt);
    for (const { envelope, receipt } of commands)
      expect((await root.at(front).post("command", envelope)).body).toEqual(receipt);
    for (const board of boards) {
      const count = writes.filter((write) => write.board === board).length;
      expect(await front.query(board, "SELECT count(*) AS n FROM {{items}}")).toEqual([{ n: count }]);
      expect(await front.changes(board)).toHaveLength(count);
    }
    const again = await runLakefront(["node", "--id", "late", "--port", "0", "--journal", journal], {
      dist: old,
    });
    expect([again.code, again.stderr]).toEqual([1, expect.stringContaining("its format is not 1")]);
    await Promise.all([front, ...newNodes].map((each) => each.kill()));
  },
);

test("dev upgrades the first release's data folder, which can then be copied or moved", async () => {
  const cwd = scratchFolder();
  const input = { rows: [{ id: "a" }], idempotencyKey: "once" };
  const dev = async (data: string, dist?: string) => {
    const program = startLakefront(["dev", "--port", "0", "--nodes", "1", "--data", data], { cwd, dist });
    const router = await routerOfDev(program);
    const receipt = await router.value("demo", "mutate.insert", input);
    const { rows } = await router.value("demo", "rows.get", { ids: ["a"] });
    expect(program.stdout).toContain("dev, with its root key in");
    await program.stop();
    return { receipt, rows, upgraded: program.stderr.includes("Upgrading") };
  };
  const first = await dev("data", old);
  expect(await dev("data")).toEqual({ ...first, upgraded: true });
  renameSync(join(cwd, "data"), join(cwd, "moved"));
  expect(await dev("moved")).toEqual(first);
  cpSync(join(cwd, "moved"), join(cwd, "copy"), { recursive: true });
  expect(await dev("copy")).toEqual(first);
  const { objects } = await withStore(`file:${cwd}/copy/journal`, async ({ installation }) => installation);
  expect(objects).toMatch(/\/copy\/objects\/\w+$/);
});
