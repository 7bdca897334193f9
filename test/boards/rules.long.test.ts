// What only a node adds to a board's rules: the history behind a check, and the wait for a job.
import { beforeAll, expect, test } from "vitest";
import { type Cluster, startCluster } from "#harness/cluster";

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({ nodes: 2, nodeFlags: ["--surface", "boards"] });
});

const unchangedSince = (watermark: number, idempotencyKey: string) => ({
  steps: [{ kind: "check", where: { n: 1 }, unchangedSince: watermark }],
  idempotencyKey,
});

test("a check of a range passes on a node that is far behind, and beside a check that is too late", async () => {
  const [ahead, behind] = cluster.nodes;
  const insert = (id: string, more = {}) => ahead.value("far", "mutate.insert", { rows: [{ id, ...more }] });
  const early = await insert("in range", { n: 1 });
  await behind.value("far", "rows.get", { ids: [] });
  // More than a check may read.
  const large = { entity: "large", rows: [{ id: "a", text: "x".repeat(3_600_000) }], onConflict: "replace" };
  for (let count = 0; count < 5; count++) await ahead.value("far", "mutate.insert", large);
  const late = await insert("before the read");
  await insert("after the read");
  expect(
    (await behind.rpc("far", "mutate.batch", unchangedSince(late.seq, "alone"))).body.error,
  ).toBeUndefined();

  const [old, recent] = [unchangedSince(early.seq, "old"), unchangedSince(late.seq, "recent")];
  const mutations = [old, recent].map((input) => ({ procedure: "mutate.batch", input }));
  expect((await ahead.value("far", "mutate.many", { mutations })).outcomes).toMatchObject([
    { outcome: "rejected", error: { _tag: "CheckFailed", message: expect.stringContaining("too late") } },
    { outcome: "uncertain", error: { _tag: "Overloaded" } },
  ]);
  expect((await ahead.rpc("far", "mutate.batch", recent)).body.error).toBeUndefined();
});

test("a change with no key that becomes a job by dropping a column is applied once, and never called rejected", async () => {
  const [node] = cluster.nodes;
  const parent = { type: "text", references: { entity: "items" } };
  const change = (...steps: object[]) => node.rpc("unkeyed", "schema.change", { steps });
  await change(
    { kind: "declare", columns: { parent, rank: "integer" } },
    { kind: "createIndex", name: "children", columns: ["parent", "rank"] },
  );
  const rows = ["a", "b", "c"].map((id) => ({ id, text: "x".repeat(300_000) }));
  const { seq } = await node.value("unkeyed", "mutate.insert", { rows });

  const { body } = await change(
    { kind: "dropColumn", column: "rank" },
    { kind: "renameColumn", column: "text", to: "body" },
  );
  // On a slow machine the node stops waiting, and names the key that it gave the change.
  expect(body.error?.details.idempotencyKey ?? body.value?.seq).toBeDefined();
  if (body.value) expect(body.value.seq).toBeGreaterThan(seq + 1);
  expect((await node.changes("unkeyed", seq)).length).toBeLessThan(2);
});
