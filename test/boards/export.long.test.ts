import { beforeAll, expect, test } from "vitest";
import { type Cluster, startCluster } from "#harness/cluster";
import { until } from "#harness/until";

const hourMs = "3600000";

let cluster: Cluster;
beforeAll(async () => {
  const patient = ["--reader-stall-ms-max", hourMs];
  cluster = await startCluster({
    auth: true,
    nodes: 2,
    nodeFlags: [...patient, "--auth-skew-ms", hourMs, "--watch-poll-ms", "20"],
    routerFlags: patient,
  });
});

/** With far more than the sockets hold, so that an export that nobody reads is still running. */
async function fill(board: string, { router } = cluster) {
  for (let n = 0; n < 20; n++) {
    await router.value(board, "mutate.insert", {
      rows: [{ id: `${n}`, text: "x".repeat(2_000_000) }],
    });
  }
}

const openExport = (url: string, board: string, token = cluster.router.token) =>
  fetch(`${url}/export`, { headers: { "x-lakefront-board": board, authorization: `Bearer ${token}` } });

function untilExportsRunning(count: number) {
  return until(`${count} exports are running`, async () => {
    const [first, second] = await Promise.all(
      cluster.nodes.map((node) => node.metric("lakefront_node_streams")),
    );
    return first + second === count;
  });
}

test("an export is cut off when its token expires, whatever the allowance for skew, and others go on", async () => {
  await fill("expiring");
  const lasting = await openExport(cluster.url, "expiring");
  const token = await cluster.token({ exp: Math.floor(Date.now() / 1000) + 4 });
  const expiring = await openExport(cluster.url, "expiring", token);
  expect(expiring.status).toBe(200);

  await untilExportsRunning(1);
  await expect(expiring.text()).rejects.toThrow("terminated");
  expect((await openExport(cluster.url, "expiring", token)).status).toBe(401);
  expect((await lasting.text()).slice(-100)).toContain('{"kind":"end","rowCount":20}');
});

test("an export that is read too slowly is cut off, so that it cannot keep replaced objects for ever", async () => {
  const nodeFlags = ["--reader-stall-ms-max", hourMs, "--export-ms-max", "200", "--watch-poll-ms", "20"];
  const own = await startCluster({ nodes: 1, nodeFlags });
  const [node] = own.nodes;
  await fill("slow", own);
  const response = await openExport(node.url, "slow");
  await until("it is cut off", () => node.program.output.includes("--export-ms-max"));
  await expect(response.text()).rejects.toThrow("terminated");
  await own.kill();
});

test("an export is cut off when another node drops its board, even if that is reopened at once", async () => {
  const [exporter, other] = cluster.nodes;
  await fill("dropped");
  const response = await openExport(exporter.url, "dropped");
  await untilExportsRunning(1);

  exporter.freeze();
  await other.value("dropped", "board.drop", { idempotencyKey: "drop" });
  await other.value("dropped", "board.reopen", { idempotencyKey: "reopen" });
  exporter.thaw();
  await untilExportsRunning(0);
  await expect(response.text()).rejects.toThrow("terminated");
});
