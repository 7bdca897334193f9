import { type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";
import { beforeAll, describe, expect, test } from "vitest";
import { type Cluster, startCluster } from "#harness/cluster";
import type { Endpoint } from "#harness/endpoint";
import { Program } from "#harness/program";
import { lacks } from "#harness/tools";
import { until } from "#harness/until";
import { provide } from "../../infra/tools/provide.mjs";

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({ nodes: 2, nodeFlags: ["--surface", "boards"] });
});

describe.skipIf(await lacks("curl"))("the protocol's curl examples", () => {
  const examples = {
    query: `curl http://127.0.0.1:8080/rpc/query.execute \\
-H 'content-type: application/json' \\
-H 'x-lakefront-board: acme_roadmap' \\
-d '{"sql":"SELECT id, status FROM {{table}} LIMIT 10","tables":[{"token":"table","entity":"items"}]}'`,
    insert: `curl http://127.0.0.1:8080/rpc/mutate.insert \\
-H 'content-type: application/json' \\
-H 'x-lakefront-board: acme_roadmap' \\
-H 'x-lakefront-idempotent: 1' \\
-d '{"rows":[{"id":"i1","state":"active","title":"first item"}],"idempotencyKey":"create-i1"}'`,
    watch: `curl -N http://127.0.0.1:8080/watch?after=0 \\
-H 'x-lakefront-board: acme_roadmap'`,
  };
  const start = async (example: string) => {
    const command = example.replace("http://127.0.0.1:8080", cluster.url).replace("curl", `exec "$0"`);
    return new Program("sh", ["-c", command, await provide("curl")]);
  };
  const run = async (example: string) => {
    const curl = await start(example);
    expect(await curl.exited).toBe(0);
    return JSON.parse(curl.stdout);
  };

  test("work through the router, before and after the board exists", async () => {
    const early = await start(examples.watch);
    await early.ready("the stream opens", () => early.stdout === "id: 0\n\n");
    expect(await run(examples.query)).toMatchObject({ status: "ok", value: { rows: [], watermark: 0 } });

    const receipt = { status: "ok", value: { seq: 1, affected: 1 } };
    expect(await run(examples.insert)).toEqual(receipt);
    expect(await run(examples.insert)).toEqual(receipt);
    expect((await run(examples.query)).value).toMatchObject({
      rows: [{ id: "i1", status: null }],
      absentColumns: ["status"],
    });

    for (const curl of [early, await start(examples.watch)]) {
      const [, data] = await until("the change arrives", () =>
        /^event: change\ndata: (.*)\n\n/m.exec(curl.stdout),
      );
      expect(JSON.parse(data)).toEqual({
        seq: 1,
        kind: "insert",
        payload: {
          entity: "items",
          rows: [{ id: "i1", state: "active", title: "first item", _seq: 1 }],
          before: [],
          at: expect.stringMatching(/^\d{4}-.*Z$/),
        },
      });
      await curl.kill();
    }
  });
});

describe.each([
  ["the router", () => cluster.router],
  ["a node", () => cluster.nodes[0]],
])("%s", (who, endpoint: () => Endpoint) => {
  const board = who.replaceAll(" ", "_");
  const refusal = (status: number, _tag: string, message = "") => ({
    status,
    outcome: "refused",
    body: { status: "error", error: { _tag, message: expect.stringContaining(message) } },
  });
  const post = async (headers: string[], body: string) => {
    const sent = request(`${endpoint().url}/rpc/rows.get`, {
      method: "POST",
      headers: ["host", "test", ...headers],
    });
    const response = await new Promise<IncomingMessage>((resolve) => sent.on("response", resolve).end(body));
    return {
      status: response.statusCode,
      outcome: response.headers["x-lakefront-outcome"],
      body: JSON.parse(await text(response)),
    };
  };

  test("answers 200 whenever a handler ran, with the engine's own tag", async () => {
    const missing = await endpoint().rpc(board, "mutate.update", { rows: [{ id: "none", n: 1 }] });
    expect(missing).toMatchObject({
      status: 200,
      outcome: "settled",
      body: { error: { _tag: "RowNotFound" } },
    });
    expect(missing.headers.get("content-type")).toBe("application/json");
    expect(await endpoint().rpc(board, "query.execute", { sql: "SELEKT 1", tables: [] })).toMatchObject({
      status: 200,
      outcome: "settled",
      body: { status: "error", error: { _tag: "InvalidQuery" } },
    });
  });

  test("serves each of the six procedures", async () => {
    const call = (procedure: string, input: object) => endpoint().value(`${board}_six`, procedure, input);
    expect(await call("mutate.insert", { rows: [{ id: "a" }, { id: "b" }] })).toEqual({
      seq: 1,
      affected: 2,
    });
    expect(await call("mutate.update", { rows: [{ id: "a", n: 1 }] })).toEqual({ seq: 2, affected: 1 });
    expect(await call("mutate.delete", { ids: ["b", "c"] })).toEqual({ seq: 3, affected: 1 });
    expect(await endpoint().query(`${board}_six`, "SELECT id, n FROM {{items}}")).toEqual([
      { id: "a", n: 1 },
    ]);
    expect(await call("changes.read", { after: 1, limit: 1 })).toMatchObject({
      changes: [{ kind: "update" }],
      watermark: 2,
    });
    expect(await call("node.stats", {})).toMatchObject({ board: { rows: 1, watermark: 3 } });
  });

  test("answers 401 MissingBoardEnvelope when no board is named", async () => {
    expect(await post([], '{"ids":[]}')).toMatchObject(refusal(401, "MissingBoardEnvelope"));
    expect((await fetch(`${endpoint().url}/watch`)).status).toBe(401);
  });

  test.each(["mutate.upsert", "constructor", "", "a/b"])(
    "answers 404 UnknownProcedure to %j",
    async (procedure) => {
      expect(await endpoint().rpc(board, procedure, {})).toMatchObject(refusal(404, "UnknownProcedure"));
    },
  );

  test.each([
    ["{", "not valid JSON"],
    ["", "not valid JSON"],
    ['{"rows":[{"id":1}]}', "rows[0]"],
    ['{"rows":[],"extra":1}', "extra"],
    ['{"rows":[{"id":"a","n":1,"n":1}]}', 'the key "n" appears twice'],
    ['{"rows":[{"id":"a","n":9007199254740993}]}', "9007199254740993"],
    ['{"rows":[{"id":"a","":1}]}', "column name"],
  ])("answers 400 InvalidInput to the body %j", async (body, cause) => {
    expect(await endpoint().rpc(board, "mutate.insert", body)).toMatchObject(
      refusal(400, "InvalidInput", cause),
    );
  });

  test.each(["a-b", "a b", 'x";--', "é", "a".repeat(65), ""])(
    "answers InvalidBoardId to the board %j",
    async (id) => {
      expect(await endpoint().rpc(id, "rows.get", { ids: [] })).toMatchObject(refusal(400, "InvalidBoardId"));
    },
  );

  test("refuses a repeated board header", async () => {
    const twice = ["x-lakefront-board", "a", "x-lakefront-board", "b"];
    expect(await post(twice, '{"ids":[]}')).toMatchObject(refusal(400, "InvalidInput", "more than once"));
  });

  test("refuses the idempotent mark on a write without a key, and applies nothing", async () => {
    const marked = { headers: { "x-lakefront-idempotent": "1" } };
    const reply = await endpoint().rpc(board, "mutate.insert", { rows: [{ id: "twice" }] }, marked);
    expect(reply).toMatchObject(refusal(400, "InvalidInput", "idempotencyKey"));
    expect((await endpoint().value(board, "rows.get", { ids: ["twice"] })).rows).toEqual([]);
  });

  test.each([`${Date.now() + 3_600_000}`, "yesterday"])("refuses a write sent at %s", async (sentAt) => {
    const input = { rows: [{ id: "a" }], idempotencyKey: "k" };
    const reply = await endpoint().rpc(board, "mutate.insert", input, {
      headers: { "x-lakefront-sent-at": sentAt },
    });
    expect(reply).toMatchObject(refusal(400, "InvalidInput"));
  });
});

test("boards whose ids differ in case are different boards", async () => {
  await cluster.router.value("Acme", "mutate.insert", { rows: [{ id: "upper" }] });
  await cluster.router.value("acme", "mutate.insert", { rows: [{ id: "lower" }] });
  expect(await cluster.router.query("Acme", "SELECT id FROM {{items}}")).toEqual([{ id: "upper" }]);
  expect(await cluster.router.query("acme", "SELECT id FROM {{items}}")).toEqual([{ id: "lower" }]);
});

test("the router, and only the router, says who served a reply and whether it was hedged", async () => {
  for (const input of [{ ids: [] }, { wrong: true }]) {
    const { headers, servedBy } = await cluster.router.rpc("a", "rows.get", input);
    expect(["n1", "n2"]).toContain(servedBy);
    expect(["true", "false"]).toContain(headers.get("x-lakefront-hedged"));
  }
  const { headers, servedBy } = await cluster.nodes[0].rpc("a", "rows.get", { ids: [] });
  expect([servedBy, headers.get("x-lakefront-hedged")]).toEqual([null, null]);
});

test("a cold node answers /health, and starts no engine for it", async () => {
  const cold = await cluster.addNode("cold");
  expect(await cold.health()).toEqual({ ok: true, nodeId: "cold" });
  expect(await cold.metric("lakefront_node_cache_logs")).toBe(0);
  expect(await cold.metric("lakefront_node_sql_events_total")).toBe(0);
  expect(await cluster.router.health()).toMatchObject({ ok: true, nodeId: expect.any(String) });
});

test("a reply that leaves in many parts is whole, and has its length", async () => {
  const rows = Array.from({ length: 300 }, (_, n) => ({
    id: `r${n}`,
    t: "語".repeat(n === 7 ? 200_000 : 1000),
  }));
  await cluster.router.value("parts", "mutate.insert", { rows });
  for (const endpoint of [cluster.router, cluster.node("n1")]) {
    const { body, headers } = await endpoint.rpc("parts", "rows.get", { ids: rows.map(({ id }) => id) });
    expect(body.value).toEqual({ rows: rows.map((row) => ({ ...row, _seq: 1 })), watermark: 1 });
    expect(Number(headers.get("content-length"))).toBe(Buffer.byteLength(JSON.stringify(body)));
  }
});
