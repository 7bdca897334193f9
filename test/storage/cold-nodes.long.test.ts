import { beforeAll, expect } from "vitest";
import { commandStorage } from "#archive/log-storage";
import { connect } from "#client/node";
import { startCluster } from "#harness/cluster";
import { type S3Request, type S3Server, startS3, startS3Proxy } from "#harness/s3";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { header } from "#protocol/headers";
import { pointerOf, readRoot } from "#storage/checkpoint";
import { acme, withStore } from "./sample.ts";

const test = await testWith("weed");
const isSegment = ({ key }: S3Request) => key.endsWith(".segments");

let s3: S3Server;
beforeAll(async () => {
  s3 = await startS3();
  Object.assign(process.env, s3.env);
});

test("a standby that has been warmed takes a new row with no request for a segment", async () => {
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

  const loads = segments.map(() => proxy.hold(isSegment, "reply"));
  await fetch(`${standby.url}/warm`, { method: "POST", headers: { [header.board]: "acme" } });
  for (const { held, release } of loads) await held.then(release);

  proxy.answer = (request) => (isSegment(request) ? 403 : undefined);
  expect(await standby.value("acme", "mutate.insert", { rows: [{ id: "4001" }] })).toMatchObject({ seq: 2 });
});

test("while replay fetches the keys that expire, a cold node already fetches what the request needs", async () => {
  const keys = 2000;
  const proxy = await startS3Proxy(s3);
  const cluster = await startCluster({
    objects: proxy,
    nodes: 1,
    nodeFlags: [
      ...["--keys-max", `${keys}`, "--archive-lag-ms", "3600000"],
      ...["--checkpoint-bytes-min", "1000000", "--block-cache-bytes-max", "64000000"],
    ],
  });
  const [node] = cluster.nodes;
  const board = connect({ url: node.url }).board("acme");
  await Promise.all(Array.from({ length: keys }, (_, n) => board.insert([{ id: `${2 * n}`, n }])));
  const usual = node.args;
  node.args = [...usual, "--idle-ms", "1000"];
  await node.restart();
  await withStore(cluster.journal, (store) =>
    until("all is flushed", async () => (await store.journal.read(acme, 0, 0)).checkpointPosition === keys),
  );
  node.args = usual;
  await node.restart();
  await node.value("acme", "mutate.insert", { rows: [{ id: "1" }], idempotencyKey: "pushes out the first" });

  for (const [procedure, input, value] of [
    ["rows.get", { ids: ["2002"] }, { rows: [{ id: "2002", n: 1001 }] }],
    ["mutate.insert", { rows: [{ id: "2001" }], idempotencyKey: "new" }, { seq: keys + 2 }],
  ] as const) {
    await node.restart();
    const loads = [proxy.hold(isSegment), proxy.hold(isSegment)];
    const reply = node.value("acme", procedure, input);
    await Promise.race([Promise.all(loads.map(({ held }) => held)), reply]);
    for (const { release } of loads) release();
    expect(await reply).toMatchObject(value);
  }
});
