import { expect, test } from "vitest";
import { Writer } from "../fixtures.ts";
import { forEachStore } from "./stores.ts";

const start = { incarnation: 3, position: 2 ** 52 + 1, hash: "a".repeat(64) };
const checkpoint = { id: "c", head: start, manifest: "m" };

forEachStore((store) => {
  test("it answers a ping", () => expect(store().ping()).resolves.toBeUndefined());
  test("it keeps the latest value of each of the installation's limits", async () => {
    expect(await store().limits({})).toEqual({});
    await store().limits({ a: 1, b: 0 });
    const all = { a: Number.MAX_SAFE_INTEGER, b: 0, c: 3 };
    expect(await store().limits({ a: all.a, c: 3 })).toEqual(all);
    expect(await store().limits({})).toEqual(all);
  });

  test("a restored log begins at its checkpoint, is listed, and goes on like any other", async () => {
    const writer = new Writer(store());
    const { log } = writer;
    expect(await store().startLogAt(log, start, checkpoint)).toBe(true);

    writer.head = start;
    await writer.add(["four"]);
    expect(await writer.read(start.position)).toMatchObject({
      trimmedThrough: start.position,
      checkpointPosition: start.position,
      checkpoint,
      bytesSinceCheckpoint: 4,
      entries: writer.entries,
    });
    expect(await store().journal.list("board", { prefix: log.name, after: "", limit: 2 })).toHaveLength(1);
    await writer.checkpoint("next");
  });

  test("a log that has been written or quarantined cannot be started elsewhere", async () => {
    const [written, quarantined] = [new Writer(store()), new Writer(store())];
    await written.add();
    await store().journal.quarantine(quarantined.log, written.head, "lost");
    for (const { log } of [written, quarantined]) expect(await store().startLogAt(log, start)).toBe(false);
    await written.expectAllStored();
  });

  test("a restore can put and delete blobs, which are apart from objects", async () => {
    const writer = new Writer(store());
    const { log } = writer;
    await writer.add(["r"], { putBlobs: [{ key: "1", bytes: Buffer.from("appended") }] });
    await store().blobs.put(log, "2", Buffer.from("put"));
    await store().objects.put(log, "1", Buffer.from("object"));
    await store().objects.delete(log, ["2"]);
    await store().blobs.delete(log, ["1"]);
    expect(await store().blobs.get(log, ["1", "2"])).toEqual([undefined, Buffer.from("put")]);
    expect(await store().objects.get(log, "1")).toEqual(Buffer.from("object"));
  });
});
