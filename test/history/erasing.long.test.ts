import { beforeAll, describe, expect, test } from "vitest";
import { verifyLog } from "#archive/verify";
import { placesHolding } from "#harness/stored-text";
import { until } from "#harness/until";
import { all, boardLog, churn, Stage, seqOf } from "./stage.ts";

const secret = "ann@secret.example";
// Nothing is collected by waiting, so whatever is gone was erased.
const nodeFlags = [
  "--checkpoint-bytes-min",
  "3000",
  "--block-cache-bytes-max",
  "262144",
  "--collect-after-ms",
  "3600000",
];

describe.for([
  { name: "an archive", objects: "folder" as const },
  { name: "objects in the journal", objects: undefined },
])("with $name", ({ objects }) => {
  let stage: Stage;
  beforeAll(async () => {
    stage = await Stage.start({ objects, nodeFlags });
    return stage.stop;
  });

  test("an erased value is in no route, object or entry, and all that came later is kept", async () => {
    const board = stage.board("people");
    const log = boardLog("people");
    const index = {
      kind: "createIndex",
      entity: "items",
      name: "byEmail",
      columns: ["email"],
      unique: true,
    } as const;
    const rows = Array.from({ length: 100 }, (_, n) => ({
      id: `p${n}`,
      email: `${n}@example.com`,
      note: "plain",
    }));
    // Enough ids in a row that a scan notes their tombstones as a gap.
    const named = Array.from({ length: 40 }, (_, n) => ({
      id: `p5 ${secret} ${n}`,
      email: `${n} ${secret}`,
    }));
    await seqOf(
      board.insert([...rows, ...named, { id: "moved", email: secret }, { id: "kept", old: secret }]),
    );
    await seqOf(board.changeSchema([{ ...index, columns: ["email"] }]));
    const { write: twin } = (await board.prepare("mutate.insert", { rows: [{ id: named[0].id }] })) as never;
    expect(await board.send(twin)).toMatchObject({ error: { message: expect.stringContaining(secret) } });
    const counting = {
      rows: [{ id: `count ${secret}` }],
      increment: { [`count ${secret}`]: { n: 1 } },
      returning: true,
    };
    const { write: counted } = (await board.prepare("mutate.insert", counting)) as never;
    const receipt = await seqOf(board.send(counted));
    await churn(board, 40);
    if (objects) await seqOf(board.restore({ at: (await board.schema()).watermark - 1 }));

    await seqOf(board.delete([...named.map(({ id }) => id), `count ${secret}`]));
    await seqOf(board.update([{ id: "moved", email: "new@example.com" }]));
    const through = await seqOf(board.changeSchema([{ kind: "dropColumn", entity: "items", column: "old" }]));
    for (const node of stage.cluster.nodes) await stage.board("people", node).find();
    await churn(board, 40);
    const later = await seqOf(board.update([{ id: "p1", note: "later" }]));
    const { write: recent } = (await board.prepare("mutate.update", {
      increment: { p2: { n: 5 } },
      returning: true,
    })) as never;
    const recentReceipt = await board.send(recent);
    await seqOf(board.delete(["p1"]));
    await churn(board, 40);
    await until("it lies in every kind of object", async () => {
      expect(await placesHolding(stage.store, log, secret)).toEqual(
        expect.arrayContaining(["history", "root", "segments"]),
      );
      return true;
    });
    const present = (await board.find()).rows;

    await seqOf(board.eraseHistory(through));
    expect(await placesHolding(stage.store, log, secret)).toEqual([]);
    expect(await verifyLog(stage.store, log)).toHaveProperty("tally");
    for (const node of stage.cluster.nodes) {
      const there = stage.board("people", node);
      expect((await there.find()).rows).toEqual(present);
      expect(await there.changes(through - 1)).toHaveProperty("resync");
      expect((await node.changes("people", through))[82].seq).toBe(through + 83);
      await expect(there.find({ at: through - 1 })).rejects.toMatchObject({ _tag: "HistoryUnavailable" });
      expect(await there.send(twin)).toMatchObject({ outcome: "rejected", error: { _tag: "DuplicateId" } });
      expect(JSON.stringify(await there.send(twin))).not.toContain(secret);
      expect(await there.send(counted)).toEqual({
        outcome: "accepted",
        value: { seq: receipt, affected: 1 },
      });
      expect(await there.send(recent)).toEqual(recentReceipt);
      // Each node's next flush must not bring back what it had in memory.
      await churn(there, 10);
      if (!objects) continue;
      expect((await there.get(["p1"], { at: through })).rows).toMatchObject([{ note: "plain" }]);
      expect((await there.get(["p1"], { at: later })).rows).toMatchObject([{ note: "later" }]);
      expect(await all(there.history("p1"))).toMatchObject([{ row: null }, { seq: later }]);
      expect(await all(there.history("moved"))).toEqual([]);
    }
    expect(await placesHolding(stage.store, log, secret)).toEqual([]);
  });

  test("no node's SQL copy tells of an erased value by its plans", async () => {
    const boards = stage.cluster.nodes.map((node) => stage.board("plans", node));
    const plansAbove = (pin: number) =>
      Promise.all(
        boards.map(
          async (each) => (await each.query(`EXPLAIN SELECT id FROM items WHERE pin > ${pin}`)).rows,
        ),
      );
    await seqOf(boards[0].insert([1, 2, 9876].map((pin) => ({ id: `${pin}`, pin }))));
    expect(await plansAbove(9875)).not.toEqual(await plansAbove(9876));
    const through = await seqOf(boards[0].delete(["9876"]));
    await plansAbove(0);
    await seqOf(boards[0].eraseHistory(through));
    expect(await plansAbove(9875)).toEqual(await plansAbove(9876));
  });

  test("an erasure through a seq that was never issued, or before a restore, is rejected", async () => {
    const board = stage.board("bounds");
    await seqOf(board.insert([{ id: "a" }]));
    expect(await board.eraseHistory(50)).toMatchObject({
      outcome: "rejected",
      error: { _tag: "InvalidWatermark" },
    });
    const restoredAt = await seqOf(board.restore({ from: "people" }));
    expect(await board.eraseHistory(1)).toMatchObject({
      outcome: "rejected",
      error: { details: { restoredAt } },
    });
    await seqOf(board.eraseHistory(restoredAt));
    expect((await board.get(["p3"])).rows).toHaveLength(1);
  });
});
