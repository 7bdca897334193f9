import { Validator } from "@seriousme/openapi-schema-validator";
import { Ajv2020 } from "ajv/dist/2020.js";
import { beforeAll, expect, test } from "vitest";
import { type Cluster, startCluster } from "#harness/cluster";
import { runLakefront } from "#harness/program";
import { Key } from "#harness/transit";
import { newRealm, putBlocks, sendTo } from "#harness/transit-realm";
import { procedureValues } from "#protocol/board/procedures";

let cluster: Cluster;
let document: ReturnType<typeof JSON.parse>;
const ajv = new Ajv2020({
  strict: false,
  validateFormats: false,
  inlineRefs: false,
  code: { optimize: false },
});
/** Each as "operationId status". */
const seen = new Set<string>();

beforeAll(async () => {
  cluster = await startCluster({
    nodes: 1,
    auth: true,
    objects: "folder",
    nodeFlags: ["--mutation-bytes-max", "10000"],
  });
  document = await (await fetch(`${cluster.url}/openapi.json`)).json();
  ajv.addSchema(document, "api");
});

/** What is wrong with a value, by the schema at a place in the document. */
function faultsOf(value, ...place) {
  const pointer = place.map((key) => encodeURIComponent(String(key).replaceAll("/", "~1"))).join("/");
  const validate = ajv.getSchema(`api#/${pointer}`);
  if (!validate) throw new Error(`the document has no ${place.join(" ")}`);
  return validate(value) ? [] : validate.errors;
}

async function firstEvents(reply: Response) {
  let text = "";
  for await (const piece of reply.body.pipeThrough(new TextDecoderStream())) {
    text += piece;
    if (/^data: .*\n/m.test(text)) break;
  }
  return text.match(/(?<=^data: ).*(?=\n)/gm);
}

/** Makes a real call, and holds the request and the whole reply against the document. */
async function call(target: string, body?: object, given: Record<string, string> = {}) {
  const { pathname: path, searchParams } = new URL(target, cluster.url);
  const method = body ? "post" : "get";
  const operation = document.paths[path][method];
  const place = ["paths", path, method];
  const onBoards = operation.tags.includes("Boards");
  const headers = { ...(onBoards && path !== "/boards" && { "x-lakefront-board": "shop" }), ...given };
  const names = [...searchParams.keys(), ...Object.keys(headers)].filter((name) => name !== "authorization");
  expect((operation.parameters ?? []).map(({ name }) => name)).toEqual(expect.arrayContaining(names));

  const reply = await fetch(cluster.url + target, {
    method,
    body: JSON.stringify(body),
    headers: {
      "content-type": "application/json",
      authorization: `Bearer ${cluster.router.token}`,
      ...headers,
    },
  });
  if (body) {
    const faults = faultsOf(body, ...place, "requestBody", "content", "application/json", "schema");
    expect(faults.length > 0, `the document and the server agree on ${JSON.stringify(body)}`).toBe(
      reply.status === 400,
    );
  }

  const described = operation.responses[reply.status];
  for (const name of Object.keys(described.headers ?? {})) {
    const { required, schema } = document.components.headers[name];
    const text = reply.headers.get(name);
    if (text === null && !required) continue;
    expect(
      faultsOf(schema.type === "string" ? text : JSON.parse(text), "components", "headers", name, "schema"),
    ).toEqual([]);
  }

  const [type] = reply.headers.get("content-type").split(";");
  const streamed = "x-itemSchema" in described.content[type];
  const texts = type === "text/event-stream" ? await firstEvents(reply) : [await reply.text()];
  const items = (streamed ? texts.join("\n").trim().split("\n") : texts).map((text) =>
    type === "text/plain" ? text : JSON.parse(text),
  );
  for (const item of items) {
    expect(
      faultsOf(
        item,
        ...place,
        "responses",
        reply.status,
        "content",
        type,
        streamed ? "x-itemSchema" : "schema",
      ),
    ).toEqual([]);
  }
  seen.add(`${operation.operationId} ${reply.status}`);
  return { status: reply.status, body: items[0], items };
}

test("the document is valid OpenAPI 3.1, and the command prints the one that the router serves", async () => {
  const validator = new Validator();
  expect(await validator.validate(structuredClone(document))).toEqual({ valid: true });
  expect(validator.version).toBe("3.1");
  expect(JSON.parse((await runLakefront(["openapi"])).stdout)).toEqual(document);
});

test("it has exactly the procedures that the node has", async () => {
  const { message } = (await cluster.router.rpc("shop", "no.such", {})).body.error;
  const documented = Object.keys(document.paths).flatMap((path) => /^\/rpc\/(.+)/.exec(path)?.[1] ?? []);
  expect(documented.sort()).toEqual(message.match(/\w+\.\w+/g).sort());
});

test("every board call and its value are as documented, with no field left out", async () => {
  // Each has its own time, since a drop shuts out whatever says that it was sent earlier.
  const keyed = () => ({ "x-lakefront-idempotent": "1", "x-lakefront-sent-at": String(Date.now()) });
  const insert = (id, idempotencyKey) => ({
    procedure: "mutate.insert",
    input: { rows: [{ id }], idempotencyKey },
  });
  const succeed = async (inputs) => {
    for (const [procedure, input] of Object.entries<object>(inputs)) {
      const { body } = await call(`/rpc/${procedure}`, input, "idempotencyKey" in input ? keyed() : {});
      expect(body.error).toBeUndefined();
      expect(procedureValues[procedure].parse(body.value)).toEqual(body.value);
    }
  };
  await succeed({
    "schema.change": { steps: [{ kind: "declare", columns: { due: "timestamp" } }] },
    "mutate.insert": {
      rows: [{ id: "a", n: 1.5, tags: ["x"] }, { id: "b" }],
      idempotencyKey: "k",
      meta: null,
    },
    "mutate.update": { rows: [{ id: "a", title: "T" }], increment: { a: { n: 1 } } },
    "mutate.delete": { ids: ["b"] },
    "mutate.batch": {
      steps: [
        { kind: "check", exists: ["a"] },
        { kind: "insert", rows: [{ id: "c" }] },
      ],
    },
    "mutate.many": { mutations: [insert("d", "k1"), insert("a", "k2")] },
    "mutate.resolve": { idempotencyKey: "k", sentAt: Date.now() },
    "cursors.collect": { realm: "shop", cursors: [{ pid: 1, position: 2 }] },
    "query.execute": {
      sql: "SELECT *, ? FROM {{t}}",
      tables: [{ token: "t", entity: "items" }],
      params: [1],
    },
    "changes.read": { after: 0 },
    "rows.get": { ids: ["a"] },
    "rows.find": { where: { n: { gte: 1 } }, orderBy: [{ n: "desc" }], limit: 1, count: true },
    "rows.history": { id: "b", limit: 1 },
    "schema.read": {},
    "columns.read": {},
    "node.stats": {},
  });
  expect((await call("/export")).items.map(({ kind }) => kind).join()).toBe("begin,entity,row,row,row,end");
  expect((await call("/live?have=none", { count: true })).body.count).toBeTypeOf("number");
  expect((await call("/watch?after=0")).body.kind).toBe("schema");
  expect((await call("/watch?after=999999")).body._tag).toBe("InvalidWatermark");
  expect((await call("/boards?prefix=s&limit=5")).body.value.boards).toHaveLength(1);
  await succeed({
    "history.erase": { through: 1 },
    "board.restore": { at: 3 },
    "history.retain": { ms: null },
  });
  await succeed({ "board.drop": { idempotencyKey: "drop" } });
  expect((await call("/export")).body.error._tag).toBe("BoardDeleted");
  await succeed({ "board.reopen": { idempotencyKey: "reopen" } });
});

test("so are a board's errors, and the document refuses the inputs that the node refuses", async () => {
  const reader = { authorization: `Bearer ${await cluster.token({ verbs: ["read"] })}` };
  const rows = [{ id: "a" }];
  const cases = [
    ["RowNotFound", "mutate.update", { rows }],
    ["InvalidInput", "mutate.insert", { rows: [{ id: 1 }] }],
    ["InvalidInput", "mutate.insert", { rows: [{ id: "" }] }],
    ["InvalidInput", "mutate.insert", { rows, unknown: true }],
    ["InvalidInput", "mutate.update", { expect: { a: "x" } }],
    ["InvalidInput", "changes.read", { after: -1 }],
    ["Unauthenticated", "mutate.insert", { rows }, { authorization: "Bearer wrong" }],
    ["Forbidden", "mutate.insert", { rows }, reader],
    ["PayloadTooLarge", "mutate.insert", { rows: [{ id: "a", text: "x".repeat(20_000) }] }],
  ];
  for (const [tag, procedure, input, headers] of cases) {
    expect((await call(`/rpc/${procedure}`, input, headers)).body.error._tag).toBe(tag);
  }
});

test("the signed routes, their answers and their errors are as documented", async () => {
  const root = await newRealm(cluster);
  await root.run({ create_resource: { resource: "files" } });
  await putBlocks(root, "files", { a: Buffer.from("bytes") });
  const pid = await root.run({ spawn: { kind: "thing", state: "" } });
  const hint = { "x-lakefront-realm": root.realm };
  const command = async (given, sequence) =>
    (await call("/v1/command", JSON.parse(root.signCommand(given, { sequence })), hint)).status;
  const query = async (route, kind, signer = root, headers = {}) =>
    (await call(`/v1/${route}`, JSON.parse(signer.signQuery(kind)), { ...hint, ...headers })).status;

  const next = root.used.sequence + 1;
  expect(await command(sendTo(pid), next)).toBe(200);
  expect(await command(sendTo(999), next + 1)).toBe(422);
  expect(await command({ fence: {} }, next + 9)).toBe(409);
  expect((await call("/v1/command", { request: {} })).status).toBe(400);
  expect(await query("query", { process: pid }, root, { "x-transit-wait": "1:1" })).toBe(200);
  expect(await query("query", { authorization: { identity: {} } })).toBe(200);
  expect(await query("query", { delivery: {} }, root.withKey(new Key()))).toBe(403);
  expect(await query("blocks", { block_entries: { resource: "files" } })).toBe(200);
});

test("so are the routes that need no credential, and what a router says with no node", async () => {
  for (const path of ["/health", "/status", "/metrics", "/openapi.json"])
    await call(path, undefined, { authorization: "" });
  await cluster.nodes[0].kill();
  expect((await call("/rpc/schema.read", {})).status).toBe(503);
  const root = await newRealm(cluster);
  expect((await call("/v1/query", JSON.parse(root.signQuery({ delivery: {} })))).status).toBe(503);
});

test("the tests above had a success from every operation in the document", () => {
  const ids = Object.values<object>(document.paths).flatMap((path) =>
    Object.values(path).map(({ operationId }) => operationId),
  );
  expect(ids.filter((id) => !seen.has(`${id} 200`))).toEqual([]);
});
