import { expect, test } from "vitest";
import { emptyHead } from "../../src/entry.ts";
import { Writer } from "../fixtures.ts";

const start = { incarnation: 3, position: 2 ** 52 + 1, hash: "a".repeat(64) };
const checkpoint = { id: "c", head: start, chunkCount: 1, manifest: "m" };

export function restoringContract(journalOf) {
  test("a planted log begins at its checkpoint, is listed, and goes on like any other", async () => {
    const writer = new Writer(journalOf());
    const { journal, log } = writer;
    expect(await journal.plant(log, start, checkpoint)).toBe(false);
    expect((await writer.read()).head).toEqual(emptyHead);
    await journal.stageChunk(log, { id: "c", position: start.position }, 0, Buffer.from("state"));
    expect(await journal.plant(log, start, checkpoint)).toBe(true);

    writer.head = start;
    await writer.add(["four"]);
    expect(await writer.read(start.position)).toMatchObject({
      trimmedThrough: start.position,
      checkpointPosition: start.position,
      bytesSinceCheckpoint: 4,
      entries: writer.entries,
    });
    expect(await journal.readCheckpoint(log)).toEqual(checkpoint);
    expect(await journal.listLogs("board", { prefix: log.name, after: "", limit: 2 })).toHaveLength(1);
    await writer.checkpoint("next");
    expect(await journal.readChunk(log, "c", 0)).toBeUndefined();
  });

  test("a log that has been written or quarantined cannot be planted", async () => {
    const [written, quarantined] = [new Writer(journalOf()), new Writer(journalOf())];
    await written.add();
    await quarantined.journal.quarantine(quarantined.log, written.head, "lost");
    for (const { journal, log } of [written, quarantined])
      expect(await journal.plant(log, start)).toBe(false);
    await written.expectAllStored();
  });

  test("blobs can be stored and removed without an entry", async () => {
    const { journal, log } = new Writer(journalOf());
    const [a, b] = [Buffer.from([0, 255]), Buffer.alloc(0)];
    await journal.changeBlobs(log, {
      putBlobs: [
        { key: "gone", bytes: a },
        { key: "a", bytes: a },
      ],
    });
    await journal.changeBlobs(log, { putBlobs: [{ key: "b", bytes: b }], deleteBlobs: ["gone"] });
    expect(await journal.readBlobs(log, ["a", "b", "gone"])).toEqual([a, b, undefined]);
  });
}
