// After a recovery each log's positions leap, and its past must be read, erased and verified across that.
import { beforeAll, expect, test } from "vitest";
import { recover } from "#archive/recover";
import { verifyLog } from "#archive/verify";
import { connect } from "#client/node";
import { Cluster } from "#harness/cluster";
import { placesHolding } from "#harness/stored-text";
import { until } from "#harness/until";
import { openStore } from "#journal/open";
import type { Store } from "#journal/store";
import { newFolder, newObjects, settingsFor } from "../storage/sample.ts";
import { all, boardLog, busyFlags, churn, Stage, seqOf } from "./stage.ts";

const secret = "ann@secret.example";
let store: Store;
let node: Awaited<ReturnType<Cluster["addNode"]>>;
let survived: number;
beforeAll(async () => {
  const lost = await Stage.start({ nodes: 1 });
  await seqOf(lost.board("old").insert([{ id: "a", secret }]));
  survived = await seqOf(lost.board("old").delete(["a"]));
  await lost.rest("old");
  await lost.stop();
  const journal = newFolder();
  await recover(lost.cluster.objects, { ...settingsFor(journal), objects: newObjects() });
  node = await new Cluster({ journal, nodeFlags: busyFlags }).addNode("n1");
  store = await openStore(settingsFor(journal));
  return () => store.close();
});

const trimmed = (name: string, seq: number) =>
  until("the journal has let it go", async () => {
    return (await store.journal.read(boardLog(name), 0, 0)).trimmedThrough >= seq;
  });

test("a history that begins with an incarnation is sound", async () => {
  const board = connect({ url: node.url }).board("old");
  const later = await seqOf(board.insert([{ id: "b" }]));
  await churn(board, 10);
  for (const through of [survived, survived + 1000]) {
    await seqOf(board.eraseHistory(through));
    expect(await placesHolding(store, boardLog("old"), secret)).toEqual([]);
    expect(await verifyLog(store, boardLog("old"))).toHaveProperty("tally");
    expect((await board.find({ at: later })).rows).toMatchObject([{ id: "b" }]);
  }
});

test("a board that is new to a recovered store has its past from its first write", async () => {
  const board = connect({ url: node.url }).board("new");
  // In one append, so that no flush makes a restore point of either.
  const mutations = [
    { procedure: "mutate.insert", input: { rows: [{ id: "a", secret }], idempotencyKey: "1" } },
    { procedure: "mutate.delete", input: { ids: ["a"], idempotencyKey: "2" } },
    { procedure: "mutate.insert", input: { rows: [{ id: "b" }], idempotencyKey: "3" } },
  ];
  const { outcomes } = await node.value("new", "mutate.many", { mutations });
  const [first, through] = outcomes.map(({ value }) => value.seq);
  await trimmed("new", through);
  await churn(board, 10);
  expect((await board.find({ at: first })).rows).toMatchObject([{ secret }]);
  expect(await all(board.history("a"))).toMatchObject([{ seq: through }, { seq: first }]);
  expect(await verifyLog(store, boardLog("new"))).toHaveProperty("tally");
  await seqOf(board.eraseHistory(through));
  expect(await placesHolding(store, boardLog("new"), secret)).toEqual([]);
});
