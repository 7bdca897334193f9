import { afterAll, beforeAll, expect } from "vitest";
import { verifyLog } from "#archive/verify";
import { type Board, connect, type SavedWrite } from "#client/node";
import { runLakefront } from "#harness/program";
import { startRedis } from "#harness/redis";
import { type S3Request, startS3 } from "#harness/s3";
import { placesHolding } from "#harness/stored-text";
import { testWith } from "#harness/tools";
import { settingsFor } from "#harness/transit-realm";
import { until } from "#harness/until";
import { everyLog } from "#journal/every-log";
import { openStore } from "#journal/open";
import type { Store } from "#journal/store";
import { isMarker } from "#storage/markers";
import { churn, seqOf } from "../../history/stage.ts";
import { newFolder } from "../../storage/sample.ts";
import { Random } from "../random.ts";
import { isOfLog } from "./object-faults.ts";
import { freeze, kill } from "./process-faults.ts";
import { patience, Rig, rigTools } from "./rig.ts";
import { Round } from "./round.ts";

const test = await testWith(...rigTools, "weed");
const secret = "4111-1111-1111-1111";
const rows = Array.from({ length: 300 }, (_, n) => ({ id: `${n}`, text: `${n}`.padEnd(100) }));

let rig: Rig;
let store: Store;
beforeAll(async () => {
  const s3 = await startS3();
  Object.assign(process.env, s3.env);
  const nodeFlags = ["--checkpoint-bytes-min", "8000", "--archive-lag-ms", "4000"];
  rig = await Rig.start({ journal: await startRedis(), objects: s3, nodes: 2, hastyMs: 5000, nodeFlags });
  store = await openStore(settingsFor(rig.cluster.journal));
});
afterAll(async () => {
  await store?.close();
  await rig?.cluster.kill();
});

const boardOn = (index: number, name: string, retry: object = patience.patient) =>
  connect({ url: rig.cluster.nodes[index].url, retry }).board(name);

async function flushed(name: string) {
  await until(`${name} is flushed`, async () => {
    const { head, checkpointPosition } = await store.journal.read({ kind: "board", name }, 0, 0);
    return checkpointPosition === head.position;
  });
}

/** Each makes a board, and answers the job's request and what must hold once that is accepted. */
const jobs = {
  async restore(board: Board) {
    await seqOf(board.insert(rows));
    await flushed(board.boardId);
    const at = await seqOf(board.insert([{ id: "last" }]));
    await seqOf(board.deleteWhere({}));
    // Or the segment that is held could be that of this flush, before the restore has begun.
    await flushed(board.boardId);
    return {
      prepared: await board.prepare("board.restore", { at }),
      // A second restore would take away the row that is written after the first.
      check: async (there: Board) => expect((await there.find({ count: true })).count).toBe(rows.length + 2),
    };
  },
  async erasure(board: Board) {
    await seqOf(board.insert([...rows, { id: "card", secret }]));
    await churn(board, 8);
    const through = await seqOf(board.delete(["card"]));
    await flushed(board.boardId);
    return {
      prepared: await board.prepare("history.erase", { through }),
      async check(there: Board) {
        expect(await placesHolding(store, { kind: "board", name: there.boardId }, secret)).toEqual([]);
        expect((await there.find({ at: through, count: true })).count).toBe(rows.length);
      },
    };
  },
};

const putOf = (kind: string) => (request: S3Request) =>
  request.method === "PUT" && request.key.endsWith(kind);
const strikes = [
  { job: "restore", verb: "killed", at: "copies a segment", call: putOf(".segments"), stage: "request" },
  { job: "restore", verb: "frozen", at: "has copied a segment", call: putOf(".segments"), stage: "reply" },
  { job: "erasure", verb: "frozen", at: "merges", call: putOf(".segments"), stage: "request" },
  {
    job: "erasure",
    verb: "killed",
    at: "deletes",
    call: ({ method }: S3Request) => method === "DELETE",
    stage: "request",
  },
] as const;

for (const [number, { job, verb, at, call, stage }] of strikes.entries()) {
  test(`a node is ${verb} as its ${job} ${at}: the other ends the job, and every copy gets its one receipt`, () =>
    Round.run(rig, new Random(number), async (round) => {
      const name = `${job}_${number}`;
      const { prepared, check } = await jobs[job](boardOn(0, name));
      const { write } = prepared as { write: SavedWrite };
      const headOf = async () => (await store.journal.read({ kind: "board", name }, 0, 0)).head.position;
      const before = await headOf();
      const hold = rig.proxies[0].hold((request) => isOfLog(request, name) && call(request), stage);
      const first = boardOn(0, name, { retryForMs: 0 }).send(write);
      await hold.held;
      await until("the job has taken its key", async () => (await headOf()) > before);
      const heal = await (verb === "killed" ? kill : freeze)(rig.cluster.nodes[0]);
      round.note(verb);

      const other = boardOn(1, name);
      expect(await boardOn(1, name, { retryForMs: 0 }).resolve(write)).toMatchObject({
        outcome: "uncertain",
      });
      const receipts = await Promise.all([other.send(write), other.send(write), other.resolve(write)]);
      const [receipt] = receipts;
      expect(receipt).toMatchObject({ outcome: "accepted" });
      expect(receipts).toEqual([receipt, receipt, receipt]);
      const later = await seqOf(other.insert([{ id: "later" }]));
      await check(other);

      hold.release();
      await heal();
      expect([receipt, expect.objectContaining({ outcome: "uncertain" })]).toContainEqual(await first);
      expect(await boardOn(0, name).send(write)).toEqual(receipt);
      expect((await boardOn(0, name).get([])).watermark).toBe(later);
      await until("what the node had on its way is gone or harmless", () =>
        check(boardOn(0, name)).then(() => true),
      );
      expect(await verifyLog(store, { kind: "board", name })).toHaveProperty("tally");
    }));
}

test("copies of a restore and of an erasure that reach both nodes at once are each applied once", async () => {
  for (const job of ["restore", "erasure"] as const) {
    const name = `${job}_hedged`;
    const { prepared, check } = await jobs[job](boardOn(0, name));
    const copies = [0, 1, 0, 1].map((index) =>
      seqOf(boardOn(index, name).send((prepared as { write: SavedWrite }).write)),
    );
    const [seq, ...others] = await Promise.all(copies);
    expect(others).toEqual([seq, seq, seq]);
    expect(await seqOf(boardOn(1, name).insert([{ id: "later" }]))).toBe(seq + 1);
    await check(boardOn(0, name));
  }
});

test("recover finds the logs in the bucket", async () => {
  // The objects trail the journal, so the latest boards may not be there yet.
  for await (const log of everyLog(store.journal))
    await until(`${log.name} is archived`, async () => (await store.objects.list(log)).some(isMarker));
  await rig.cluster.kill();
  const { objects, env } = rig.cluster;
  const recovered = await runLakefront(["recover", objects, "--journal", newFolder()], { env });
  expect(recovered).toMatchObject({ code: 0, stdout: expect.stringMatching(/^Recovered 7 boards, 1 realm/) });
});
