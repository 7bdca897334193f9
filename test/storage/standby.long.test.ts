import { expect } from "vitest";
import { commandStorage } from "#archive/log-storage";
import { startCluster } from "#harness/cluster";
import { type S3Request, startS3, startS3Proxy } from "#harness/s3";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { header } from "#protocol/headers";
import { pointerOf, readRoot } from "#storage/checkpoint";
import { acme, withStore } from "./sample.ts";

const test = await testWith("weed");

test("a standby that has been warmed takes a new row with no request for a segment", async () => {
  const s3 = await startS3();
  Object.assign(process.env, s3.env);
  const proxy = await startS3Proxy(s3);
  const cluster = await startCluster({
    objects: s3,
    nodes: 2,
    envFor: (id) => (id === "n2" ? proxy.env : {}),
    nodeFlags: ["--checkpoint-bytes-min", "100000", "--block-cache-bytes-max", "64000000"],
  });
  const [writer, standby] = cluster.nodes;
  const rows = Array.from({ length: 5000 }, (_, n) => ({ id: `${2 * n}`, text: `${n}`.padEnd(200) }));
  await writer.value("acme", "mutate.insert", { rows, idempotencyKey: "load" });
  const { manifest } = await withStore(cluster.journal, (store) =>
    until("the rows are flushed", async () => {
      const { checkpoint } = await store.journal.read(acme, 0, 0);
      return checkpoint && readRoot(commandStorage(store, acme), pointerOf(checkpoint).root, 1);
    }),
  );
  const segments = manifest.runs.flatMap((run) => run.segments);
  expect(segments).not.toEqual([]);

  const isSegment = ({ key }: S3Request) => key.endsWith(".segments");
  const loads = segments.map(() => proxy.hold(isSegment, "reply"));
  await fetch(`${standby.url}/warm`, { method: "POST", headers: { [header.board]: "acme" } });
  for (const { held, release } of loads) await held.then(release);

  proxy.answer = (request) => (isSegment(request) ? 403 : undefined);
  expect(await standby.value("acme", "mutate.insert", { rows: [{ id: "4001" }] })).toMatchObject({ seq: 2 });
});
