import { createHash } from "node:crypto";
import { connect } from "#client/node";
import { type Figure, figure } from "../figures.ts";
import { quantile, repeat } from "../load/loops.ts";
import { residentMebibytes } from "../load/usage.ts";
import { Product } from "../product.ts";
import { expectEqual, itemOf } from "../store.ts";
import { slowBucket } from "./storage.ts";

const MiB = 2 ** 20;
const memoryMebibytes = 512;
const rowBytes = 4096;
const rowCount = (4096 * MiB) / rowBytes;
const rowsPerWrite = 512;
const readCount = 2000;

/** A quarter of its text is random, so that it compresses about as prose does. */
function rowOf(n: number): { id: string; text: string } {
  const random = createHash("shake128", { outputLength: 768 }).update(String(n)).digest("base64");
  return { id: itemOf(n).id, text: random.repeat(rowBytes / random.length) };
}

/** A board of 4 GiB, eight times the memory of a node. Its ids come in no order, so every merge rewrites its rows. */
export async function large(): Promise<Figure[]> {
  const bucket = await slowBucket();
  const nodeFlags = ["--memory-bytes-max", String(memoryMebibytes * MiB)];
  const product = await Product.start({ objects: bucket.objects, nodeFlags });
  const { url, token } = product.cluster.router;
  const board = connect({ url, token }).board("large");

  const start = performance.now();
  await repeat(rowCount / rowsPerWrite, 2, async (write) => {
    const rows = Array.from({ length: rowsPerWrite }, (_, n) => rowOf(write * rowsPerWrite + n));
    expectEqual("a write", (await board.insert(rows)).outcome, "accepted");
    if (write % 128 === 127) console.error(`  ${((write + 1) * rowsPerWrite * rowBytes) / MiB} MiB`);
  });
  const writeSeconds = (performance.now() - start) / 1000;

  const readsMs: number[] = [];
  await repeat(readCount, 8, async (n) => {
    const { id, text } = rowOf((n * 7919) % rowCount);
    const sentAt = performance.now();
    const { value } = JSON.parse((await product.rpc("large", "rows.get", { ids: [id] })).text);
    readsMs.push(performance.now() - sentAt);
    expectEqual("a row that was read", value.rows[0].text, text);
  });

  const exportStart = performance.now();
  const reply = await fetch(`${url}/export`, {
    headers: { "x-lakefront-board": "large", authorization: `Bearer ${token}` },
  });
  let lines = 0;
  for await (const chunk of reply.body as AsyncIterable<Uint8Array>) {
    for (let at = chunk.indexOf(10); at >= 0; at = chunk.indexOf(10, at + 1)) lines++;
  }
  expectEqual("the lines of the export", lines, rowCount + 3);
  const exportSeconds = (performance.now() - exportStart) / 1000;

  const { nodes } = product.cluster;
  expectEqual("nodes alive", nodes.filter(({ program }) => program.alive).length, nodes.length);
  const peak = Math.max(...nodes.map(({ program }) => residentMebibytes(program.pid, "VmHWM")));
  await Promise.all([product.stop(), bucket.stop()]);
  return [
    figure({
      work: "4 GiB: the largest node, at its peak",
      unit: "MiB",
      value: peak,
      target: { atMost: memoryMebibytes },
    }),
    figure({ work: "4 GiB: written", unit: "MiB/s", value: 4096 / writeSeconds }),
    figure({ work: "4 GiB: exported", unit: "MiB/s", value: 4096 / exportSeconds }),
    figure({ work: "4 GiB: `rows.get` of a random row, p50", unit: "ms", value: quantile(readsMs, 0.5) }),
  ];
}
