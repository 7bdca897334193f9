import assert from "node:assert/strict";
import { createParser } from "eventsource-parser";
import { type Frame, FrameWriter } from "#protocol/frames/format";
import { BlockSplitter } from "#router/streams/events";
import { buffers, FrameReader } from "#server/frames/trunk";
import type { Random } from "../random.ts";
import { chunked, damage, fuzz, several, soup } from "./fuzz.ts";

/** As a node writes them, with data that looks like the framing around it. */
function drawBlock(random: Random): string {
  const id = `id: ${random.whole(0, 999)}\n`;
  const data = `data: ${JSON.stringify(soup(random, ["\n", "\n\n", "id: 7", "event: error", ":", "é😀", "\u2028"], 4))}\n`;
  return `${random.pick([id, ": hb\n", `${id}event: change\n${data}`, `event: error\n${data}`])}\n`;
}

fuzz(
  "the router finds the events that a general parser finds, however the stream is cut, and holds back the rest",
  {
    cases: 1500,
    draw(random) {
      const sent = several(random, 5, () => drawBlock(random));
      const unfinished = Buffer.from(drawBlock(random)).subarray(0, random.pick([0, 1, 4, -1, -2]));
      return {
        sent,
        chunks: chunked(random, Buffer.concat([Buffer.from(sent.join("")), unfinished])),
        unfinished,
      };
    },
    check({ sent, chunks, unfinished }) {
      const splitter = new BlockSplitter();
      const blocks = chunks.flatMap((chunk) => splitter.push(chunk));
      assert.deepEqual(
        [blocks.map(({ bytes }) => `${bytes}`), splitter.partialBytes],
        [sent, unfinished.length],
      );
      for (const { bytes, id, event, data } of blocks) {
        const expected = { id: /^id: (\d+)/.exec(`${bytes}`)?.[1], event: undefined, data: undefined };
        createParser({ onEvent: (message) => Object.assign(expected, message) }).feed(`${bytes}`);
        assert.deepEqual({ id, event, data: data?.toString().slice(1) }, expected);
      }
      return blocks.length > 0 ? "events" : "none";
    },
    meets: ["events", "none"],
  },
);

function encode(frames: Frame[]): Promise<Buffer> {
  return new Promise((resolve) => {
    const writer = new FrameWriter(buffers, resolve);
    for (const frame of frames) writer.add(frame);
  });
}

fuzz("the frames that a trunk's reader finds in damaged bytes are those bytes, however they are cut", {
  cases: 800,
  draw(random) {
    const frame = () => ({
      id: random.whole(0, 2 ** 32 - 1),
      head: ["200", ...several(random, 3, () => soup(random, [..."aé \0"], 3))],
      body: Buffer.from(random.bytes(random.whole(0, 20))),
    });
    return { random, frames: [frame(), ...several(random, 3, frame)] };
  },
  async check({ random, frames }) {
    const bytes = damage(random, await encode(frames));
    const read = (chunks: Buffer[]) => {
      const found: Frame[] = [];
      const reader = new FrameReader(64, (frame) => found.push(frame));
      return { found, withinLimits: chunks.every((chunk) => reader.push(chunk)) };
    };
    const { found, withinLimits } = read([bytes]);
    assert.deepEqual(read(chunked(random, bytes)), { found, withinLimits });
    const consumed = found.length > 0 ? await encode(found) : Buffer.alloc(0);
    assert.deepEqual(consumed, bytes.subarray(0, consumed.length));
    return withinLimits ? "read" : "past a limit";
  },
  meets: ["read", "past a limit"],
});
