import fc from "fast-check";
import { expect, test } from "vitest";
import { type Frame, FrameWriter, frameLimits } from "#protocol/frames/format";
import { buffers, FrameReader } from "#server/frames/trunk";

const bytesOf = (frames: Frame[]) =>
  new Promise<Buffer>((resolve) => {
    const writer = new FrameWriter(buffers, resolve);
    for (const frame of frames) writer.add(frame);
  });

const line = fc.string({ unit: fc.integer({ min: 32, max: 255 }).map((code) => String.fromCharCode(code)) });
const frame = fc.record(
  {
    id: fc.nat(2 ** 32 - 1),
    head: fc.array(line, { minLength: 1 }),
    body: fc.uint8Array({ maxLength: 100 }).map((bytes) => Buffer.from(bytes)),
  },
  { noNullPrototype: true },
);

test("the frames of one turn leave in one write, and come back whole however the bytes are cut", async () => {
  const sizes = fc.array(fc.integer({ min: 1, max: 300 }), { minLength: 1 });
  const property = fc.asyncProperty(fc.array(frame, { minLength: 1 }), sizes, async (frames, cuts) => {
    const bytes = await bytesOf(frames);
    const received: Frame[] = [];
    const reader = new FrameReader(100, (each) => received.push(each));
    for (let at = 0, n = 0; at < bytes.length; at += cuts[n++ % cuts.length]) {
      expect(reader.push(bytes.subarray(at, at + cuts[n % cuts.length]))).toBe(true);
    }
    expect(received).toEqual(frames);
  });
  await fc.assert(property, { seed: 7, numRuns: 200 });
});

test("the bytes of a frame are fixed, since a router and a node can be of different releases", async () => {
  const bytes = await bytesOf([{ id: 258, head: ["/p", "a", "b"], body: Buffer.from("{}") }]);
  expect(bytes.toString("hex")).toBe("0000010200000006000000022f700a610a627b7d");
});

test.each([
  ["body", { head: [""], body: Buffer.alloc(101) }],
  ["head", { head: ["x".repeat(frameLimits.headBytesMax + 1)], body: Buffer.alloc(0) }],
])("a %s past the limit is refused from its length alone", async (_part, parts) => {
  const prefix = (await bytesOf([{ id: 1, ...parts }])).subarray(0, 12);
  expect(new FrameReader(100, () => {}).push(prefix)).toBe(false);
});
