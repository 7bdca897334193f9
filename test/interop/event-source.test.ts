import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { EventSource } from "eventsource";
import { expect } from "vitest";
import { connect } from "#client/node";
import { startCluster } from "#harness/cluster";
import { churn, Mirror } from "#harness/mirror";
import { reservePort } from "#harness/ports";
import { Program, scratchFolder } from "#harness/program";
import { allNodesHealthy, servingNode } from "#harness/standing";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { provide } from "../../infra/tools/provide.mjs";

const test = await testWith("nginx");

/** A `proxy_pass`, with only `directives` beside it. The other lines only keep nginx's files and its one process to this test. */
async function startNginx(upstream: string, directives = "") {
  const folder = scratchFolder();
  const port = await reservePort();
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (name) => `${name}_temp_path ${folder};`,
  );
  const server = `server { listen 127.0.0.1:${port}; location / { proxy_pass ${upstream}; ${directives} } }`;
  writeFileSync(
    join(folder, "nginx.conf"),
    `daemon off; master_process off; pid nginx.pid; events {} http { access_log off; ${temporary.join(" ")} ${server} }`,
  );
  const nginx = new Program(await provide("nginx"), ["-p", folder, "-c", "nginx.conf", "-e", "stderr"]);
  const url = `http://127.0.0.1:${port}`;
  await nginx.ready("nginx answers", async () => (await fetch(`${url}/health`)).ok);
  return url;
}

test("a standard EventSource rebuilds a board through nginx, with auth on, across trimming and kills", async () => {
  const cluster = await startCluster({
    auth: true,
    nodeFlags: ["--checkpoint-bytes-min", "4000", "--retain-records", "200"],
  });
  const token = await cluster.token({ boards: ["mirrored"] });
  const board = connect({ url: cluster.url, token }).board("mirrored");
  const load = churn(board);
  await load.advance(100);
  const mirror = await Mirror.of(board);

  const source = new EventSource(
    `${await startNginx(cluster.url)}/watch?after=${mirror.watermark}&access_token=${token}`,
  );
  let opened = 0;
  let taking = Promise.resolve();
  source.addEventListener("open", () => opened++);
  for (const event of ["change", "resync"]) {
    source.addEventListener(event, ({ data }) => {
      taking = taking.then(() => mirror.take({ event, data: JSON.parse(data) }));
    });
  }

  for (let round = 0; round < 2; round++) {
    await allNodesHealthy(cluster);
    const node = await servingNode(cluster, "mirrored");
    await node.kill();
    await load.advance(200);
    await node.start();
  }
  expect(opened).toBe(1);
  // Now the EventSource itself must reconnect, with Last-Event-ID.
  await cluster.router.restart();
  await until("the EventSource has reconnected", () => opened === 2);
  await load.advance(100);
  await load.stop();

  const final = await board.query("SELECT * FROM {{items}} ORDER BY id");
  await until("the watcher has the last change", () => mirror.watermark === final.watermark);
  source.close();
  await taking;
  expect(mirror.rows()).toEqual(final.rows);
  expect(mirror.faults).toEqual([]);
  expect(mirror.applied).toBeGreaterThan(100);
  expect(await board.changes(0)).toHaveProperty("resync");
});

test("the client uses HTTP through a bare nginx, and a socket through one that is set up as the manual says", async () => {
  const cluster = await startCluster({ nodes: 1 });
  const manual = readFileSync(new URL("../../docs/deployment.md", import.meta.url), "utf8");
  const sockets = [];
  for (const directives of ["", /```nginx\n([^`]+)```/.exec(manual)?.[1]]) {
    const board = connect({ url: await startNginx(cluster.url, directives) }).board(
      `proxied${sockets.length}`,
    );
    const feed = board.watch({ after: 0 });
    expect(await board.insert([{ id: "a" }])).toMatchObject({ outcome: "accepted" });
    expect((await feed.next()).value).toMatchObject({ seq: 1 });
    await feed.return(undefined);
    sockets.push(await cluster.router.metric("lakefront_router_sockets"));
  }
  expect(sockets).toEqual([0, 1]);
});
