import { randomBytes } from "node:crypto";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { verifyLog } from "#archive/verify";
import { until } from "#harness/until";
import { boardLog, busyFlags, Stage, seqOf } from "./stage.ts";

const bytesMax = 400_000;
let stage: Stage;
beforeAll(async () => {
  stage = await Stage.start({ nodeFlags: [...busyFlags, "--history-bytes-max", String(bytesMax)] });
  return stage.stop;
});

/** About 50 KB that do not compress. */
const rows = () =>
  Array.from({ length: 50 }, (_, n) => ({ id: `${n}`, text: randomBytes(1000).toString("base64") }));

async function storedBytes(name: string, { store } = stage) {
  const { objects } = store;
  let bytes = 0;
  for (const object of await objects.list(boardLog(name)))
    bytes += (await objects.get(boardLog(name), object)).length;
  return bytes;
}

/** The past expires a flush at a time, so it can pass its bound by one. Waiting keeps each of them small. */
async function replaceAndFlush(board, head: number) {
  const result = await board.insert(rows(), { onConflict: "replace" });
  await until("it is flushed", async () => (await stage.rootOf("writes")).manifest.position > head);
  return result;
}

test.each([
  ["restores", (board, head) => board.restore({ at: head })],
  ["writes", replaceAndFlush],
])("%s without end cost a board its oldest past, and the store no more room", async (name, change) => {
  const board = stage.board(name);
  await seqOf(board.retainHistory(10 * 365 * 86_400_000));
  const first = await seqOf(board.insert(rows()));
  const heads = [first];
  for (let n = 0; n < 60; n++) heads.push(await seqOf(change(board, heads.at(-1))));
  await stage.rest(name);

  expect(await storedBytes(name)).toBeLessThan(2 * bytesMax);
  await expect(board.get(["0"], { at: first })).rejects.toMatchObject({ _tag: "HistoryUnavailable" });
  expect((await board.find({ at: heads.at(-2), limit: 100 })).rows).toHaveLength(50);
  expect(await verifyLog(stage.store, boardLog(name))).toHaveProperty("tally");
});

test("the roots that its past keeps count too, though they are far larger than its writes", async () => {
  // With a cache of the usual size, small tables lie in the root.
  const flags = ["--checkpoint-bytes-min", "3000", "--collect-after-ms", "50", "--idle-ms", "300"];
  const own = await Stage.start({ nodes: 1, nodeFlags: [...flags, "--history-bytes-max", String(bytesMax)] });
  onTestFinished(own.stop);
  const board = own.board("roots");
  for (let n = 0; n < 8; n++) await seqOf(board.entity(`small${n}`).insert(rows().slice(0, 10)));
  for (let n = 0; n < 30; n++) {
    const head = await seqOf(
      board.insert([{ id: "a", text: "x".repeat(200_000) }], { onConflict: "replace" }),
    );
    await until("it is flushed", async () => (await own.rootOf("roots")).manifest.position >= head);
  }
  await own.rest("roots");

  expect(await storedBytes("roots", own)).toBeLessThan(2 * bytesMax);
});
