import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { get, request } from "node:http";
import { connect } from "node:net";
import type { Cluster } from "#harness/cluster";
import { header } from "#protocol/headers";
import { type CostlyRequest, post } from "./costly.ts";

const MB = 1_000_000;
const list = <Item>(length: number, item: (n: number) => Item): Item[] =>
  Array.from({ length }, (_, n) => item(n));
const fields = (length: number, value: (n: number) => unknown, prefix = "") =>
  Object.fromEntries(list(length, (n) => [prefix + n.toString(36), value(n)]));
const smallObjects = (bytes: number) => list(bytes / 3, () => ({}));
const ids = (length: number) => list(length, (n) => `r${n}`);
const isMember = {
  $exists: { entity: "members", where: { project: { $row: "project" }, user: { $claim: "sub" } } },
};

/** One tenant, with a token for its board alone. */
class Tenant {
  readonly board = `noisy_${randomUUID().slice(0, 8)}`;
  token = "";

  constructor(
    readonly cluster: Cluster,
    readonly signal: AbortSignal,
  ) {}

  /** Returns what sends `input` again and again, each time under new keys where it has the key `KEY`. */
  sender(procedure: string, input: object | string): () => Promise<string> {
    const text = typeof input === "string" ? input : JSON.stringify(input);
    const between = text.split('"KEY"').map((part) => Buffer.from(part));
    const headers = { [header.board]: this.board, authorization: `Bearer ${this.token}` };
    if (between.length > 1) headers[header.idempotent] = "1";
    return () => {
      const parts = between.flatMap((part) => [`"${randomUUID()}"`, part]).slice(1);
      return post(this.cluster, `/rpc/${procedure}`, parts, headers, this.signal);
    };
  }

  async write(procedure: string, input: object): Promise<void> {
    const ending = await this.sender(procedure, { ...input, idempotencyKey: "KEY" })();
    if (ending !== "ok") throw new Error(`setting up with ${procedure} ended as ${ending}`);
  }

  async store(count: number, perRequest: number, columns: object): Promise<void> {
    const rows = ids(count).map((id) => ({ id, ...columns }));
    while (rows.length > 0) await this.write("mutate.insert", { rows: rows.splice(0, perRequest) });
  }

  /** Gives its rows, and a list of members, this policy. From then on it is a user, and a member of 1,000 projects. */
  async becomeUser(policy: object, claims = {}): Promise<void> {
    const members = ids(1000).map((id) => ({ id, project: id, user: "ann" }));
    await this.write("mutate.insert", { entity: "members", rows: members });
    await this.write("schema.change", {
      steps: [
        { kind: "createIndex", entity: "members", name: "byProject", columns: ["project", "user"] },
        { kind: "policy", ...policy },
      ],
    });
    this.token = await this.cluster.token({ ...claims, sub: "ann", boards: [this.board], verbs: ["user"] });
  }

  /** Issues of a project each, with an index on that. */
  async storeIssues(count: number, projects: number): Promise<void> {
    await this.write("schema.change", {
      steps: [
        { kind: "declare", columns: { project: "text", n: "integer", t: "text" } },
        { kind: "createIndex", name: "byProject", columns: ["project", "n"] },
      ],
    });
    const rows = ids(count).map((id, n) => ({ id, project: `r${n % projects}`, n }));
    while (rows.length > 0) await this.write("mutate.insert", { rows: rows.splice(0, 5000) });
  }

  /** Opens a request and then neither sends nor reads. It ends with the flood. */
  stall(head: string[], body = ""): Promise<string> {
    const socket = connect({ host: "127.0.0.1", port: this.cluster.router.port, signal: this.signal });
    socket.pause().write([...head, "host: 127.0.0.1", "", body].join("\r\n"));
    return new Promise((resolve) => socket.on("error", () => {}).on("close", () => resolve("stalled")));
  }

  stallReading(path: string, input?: object): Promise<string> {
    const headers = [`${header.board}: ${this.board}`, `authorization: Bearer ${this.token}`];
    if (!input) return this.stall([`GET ${path} HTTP/1.1`, ...headers]);
    const body = JSON.stringify(input);
    return this.stall(
      [`POST ${path} HTTP/1.1`, ...headers, `content-length: ${Buffer.byteLength(body)}`],
      body,
    );
  }

  /** Opens as many of these live queries as the board's share allows. They are read until the flood ends. */
  async follow(inputs: object[]): Promise<void> {
    const headers = { [header.board]: this.board, authorization: `Bearer ${this.token}` };
    for (const input of inputs) {
      const opening = request(`${this.cluster.url}/live`, { method: "POST", headers, signal: this.signal });
      opening.on("error", () => {}).end(JSON.stringify(input));
      const [reply] = await once(opening, "response");
      reply.on("error", () => {}).resume();
      if (reply.statusCode === 503 && input !== inputs[0]) return;
      if (reply.statusCode !== 200) throw new Error(`a live query was refused with ${reply.statusCode}`);
    }
  }
}

type Send = () => Promise<string>;

function costly(name: string, prepare: (tenant: Tenant) => Send | Promise<Send>, rest = {}): CostlyRequest {
  return {
    name,
    ...rest,
    async prepare(cluster, signal) {
      const tenant = new Tenant(cluster, signal);
      tenant.token = await cluster.token({ sub: tenant.board, boards: [tenant.board] });
      return prepare(tenant);
    },
  };
}

function refused(name: string, procedure: string, body: () => object | string): CostlyRequest {
  return costly(name, (tenant) => tenant.sender(procedure, body()), { refusedBytes: 4 * MB });
}

const keyed = (input: object) => ({ ...input, idempotencyKey: "KEY" });
/** A node would answer an equal search from its last reply. */
const neverEqual = { id: { ne: "KEY" } };
const replacing = (rows: object[]) => keyed({ rows, onConflict: "replace" });
const many = (count: number, procedure: string, input: object) => ({
  mutations: list(count, () => ({ procedure, input: keyed(input) })),
});
const largeRows = (tenant: Tenant, count: number) =>
  tenant.store(count, 2, { n: 0, j: smallObjects(2 * MB - 2) });
const history = async (tenant: Tenant) => {
  for (let n = 0; n < 100; n++)
    await tenant.write("mutate.insert", {
      rows: ids(100).map((id) => ({ id: `${n}${id}`, t: "x".repeat(1000) })),
    });
};

/** The quiet boards of whoever runs these are named so. */
export const quietBoard = (n: number) => `quiet_${n}`;

export const costlyBoardRequests: CostlyRequest[] = [
  refused("rows.get of two million numbers", "rows.get", () => ({ ids: list(2 * MB, () => 1) })),
  refused("An insert of a million rows with no id", "mutate.insert", () => ({
    rows: smallObjects(4 * MB - 1),
  })),
  refused("A row of 400,000 columns", "mutate.insert", () => ({
    rows: [{ ...fields(400_000, () => 1, "c"), id: "a" }],
  })),
  refused("Four million opening brackets", "mutate.insert", () => `{"meta":${"[".repeat(4 * MB)}`),
  refused("A body past the size limit", "mutate.insert", () => ({ meta: "x".repeat(4.3 * MB) })),
  costly("An insert of a million small objects", (tenant) =>
    tenant.sender("mutate.insert", replacing([{ id: "a", j: smallObjects(4 * MB - 1) }])),
  ),
  costly("An insert of an object with 400,000 keys", (tenant) =>
    tenant.sender("mutate.insert", replacing([{ id: "a", j: fields(400_000, () => 1, "k") }])),
  ),
  costly("An insert of 10,000 rows of 50 columns", (tenant) =>
    tenant.sender("mutate.insert", replacing(ids(10_000).map((id) => ({ id, ...fields(50, () => 1, "c") })))),
  ),
  costly("An insert of 4 MB of CJK text", (tenant) =>
    tenant.sender("mutate.insert", replacing([{ id: "a", t: "語".repeat(1.3 * MB) }])),
  ),
  costly("An update of 16 MB of rows", async (tenant) => {
    await largeRows(tenant, 8);
    return tenant.sender(
      "mutate.update",
      keyed({ increment: Object.fromEntries(ids(8).map((id) => [id, { n: 1 }])) }),
    );
  }),
  costly("An increment of 50 columns in 10,000 rows", async (tenant) => {
    await tenant.store(10_000, 10_000, {});
    const amounts = fields(50, () => 1, "c");
    return tenant.sender(
      "mutate.update",
      keyed({ increment: Object.fromEntries(ids(10_000).map((id) => [id, amounts])) }),
    );
  }),
  costly("1,024 rejected deletes of 18 MB of rows", async (tenant) => {
    await largeRows(tenant, 9);
    return tenant.sender("mutate.many", many(1024, "mutate.delete", { ids: ids(9) }));
  }),
  costly("200,000 steps in 1,024 batches", (tenant) =>
    tenant.sender("mutate.many", many(1024, "mutate.batch", { steps: list(200, () => ({ kind: "check" })) })),
  ),
  costly("10,000 declarations on 1,000 columns", async (tenant) => {
    const declare = (columns: object) => ({ kind: "declare", columns });
    await tenant.write("schema.change", { steps: [declare(fields(1000, () => "text", "c"))] });
    return tenant.sender("schema.change", keyed({ steps: list(10_000, () => declare({})) }));
  }),
  costly("A sort of 20,000 rows by eight columns, under 100 conditions", async (tenant) => {
    await tenant.store(
      20_000,
      5000,
      fields(8, () => "the same long text", "c"),
    );
    const orderBy = list(8, (n) => ({ [`c${n}`]: "desc" }));
    const where = { $and: list(100, (n) => ({ c0: { ne: `${n}` } })) };
    return tenant.sender("rows.find", { where, orderBy, limit: 10_000 });
  }),
  costly("A search of 16 MB of text, 20 times over", async (tenant) => {
    await tenant.store(4, 1, { t: "a ".repeat(2 * MB) });
    return tenant.sender("rows.find", {
      where: { ...neverEqual, $or: list(20, (n) => ({ t: { contains: `a a a ${n}` } })) },
    });
  }),
  costly("An update by condition of 10,000 rows in eight indexes", async (tenant) => {
    const indexes = list(8, (n) => ({ kind: "createIndex", name: `${n}`, columns: ["n"] }));
    await tenant.write("schema.change", {
      steps: [{ kind: "declare", columns: { n: "integer" } }, ...indexes],
    });
    await tenant.store(10_000, 2500, { n: 0 });
    const steps = [
      { kind: "updateWhere", where: {}, increment: { n: 1 } },
      { kind: "check", where: { n: 0 }, count: { eq: 0 } },
    ];
    return tenant.sender("mutate.batch", keyed({ steps }));
  }),
  costly("A user's page of 10,000 rows from 1,000 projects", async (tenant) => {
    await tenant.storeIssues(15_000, 1000);
    await tenant.becomeUser({ read: isMember });
    return tenant.sender("rows.find", { orderBy: [{ n: "desc" }], limit: 10_000, count: true });
  }),
  costly("A user's rows.get of 10,000 rows, each under 25 $exists", async (tenant) => {
    await tenant.storeIssues(10_000, 10_000);
    await tenant.becomeUser({ read: { $or: list(25, () => isMember) } });
    return tenant.sender("rows.get", { ids: ids(10_000) });
  }),
  costly("A user's $exists for each row, under a policy of 16 branches", async (tenant) => {
    await tenant.storeIssues(10_000, 1000);
    await tenant.becomeUser({ read: { $or: list(16, (n) => ({ ...isMember, n: { gte: n } })) } });
    return tenant.sender("rows.find", {
      where: { $exists: { entity: "items", where: { n: { $row: "n" } } } },
    });
  }),
  costly("1,024 writes of a user whose claim of 1,000 values is used 100 times", async (tenant) => {
    await tenant.storeIssues(1, 1);
    const rule = { $or: list(100, () => ({ project: { in: { $claim: "projects" } } })) };
    await tenant.becomeUser({ read: rule, update: rule }, { projects: ids(1000) });
    return tenant.sender("mutate.many", many(1024, "mutate.update", { increment: { r0: { n: 1 } } }));
  }),
  costly("1,024 denied writes of a user past its quota of keys", async (tenant) => {
    await tenant.storeIssues(1, 1);
    await tenant.becomeUser({ insert: isMember });
    return tenant.sender("mutate.many", many(1024, "mutate.insert", { rows: [{ id: "x".repeat(1024) }] }));
  }),
  costly("Retypes of 30,000 rows", async (tenant) => {
    await tenant.store(30_000, 10_000, { n: 0 });
    const steps = ["text", "integer"].map((to) => ({ kind: "retypeColumn", column: "n", to }));
    return tenant.sender("schema.change", keyed({ steps }));
  }),
  costly("schema.read of 200,000 columns", async (tenant) => {
    const columns = fields(1000, () => "text", "c");
    await tenant.write("schema.change", {
      steps: ids(200).map((entity) => ({ kind: "declare", entity, columns })),
    });
    return tenant.sender("schema.read", {});
  }),
  costly(
    "rows.get of 30 MB",
    async (tenant) => {
      await tenant.store(3000, 300, { t: "x".repeat(10_000) });
      return tenant.sender("rows.get", { ids: ids(3000) });
    },
    { crowd: 200 },
  ),
  costly("changes.read of a 16 MB change", async (tenant) => {
    await largeRows(tenant, 8);
    await tenant.write("mutate.delete", { ids: ids(8) });
    return tenant.sender("changes.read", { after: 4 });
  }),
  costly("A query with a result of 30 MB", (tenant) =>
    tenant.sender("query.execute", { sql: "SELECT repeat('x', 300) AS t FROM range(95000)" }),
  ),
  costly("A query with a million objects as a parameter", (tenant) =>
    tenant.sender("query.execute", { sql: "SELECT length($1::VARCHAR)", params: [smallObjects(4 * MB - 1)] }),
  ),
  costly("A query that never ends", (tenant) =>
    tenant.sender("query.execute", { sql: "SELECT count(*) FROM range(10000000000000) WHERE range % 7 = 9" }),
  ),
  costly(
    "Watchers far behind that do not read",
    async (tenant) => {
      await history(tenant);
      let opened = 0;
      return () => tenant.stallReading(`/watch?after=${opened++ % 50}`);
    },
    { crowd: 2000 },
  ),
  costly(
    "Exports that are not read",
    async (tenant) => {
      await history(tenant);
      return () => tenant.stallReading("/export");
    },
    { crowd: 500 },
  ),
  costly("Reads of the past, each at another seq", async (tenant) => {
    await history(tenant);
    const senders = list(99, (n) => tenant.sender("rows.get", { ids: ["0r0"], at: 1 + ((n * 37) % 99) }));
    let sent = 0;
    return () => senders[sent++ % senders.length]();
  }),
  costly("Reads of the past in the middle of large appends", async (tenant) => {
    const rows = ids(5000).map((id) => ({ id, t: "x".repeat(100) }));
    for (let n = 0; n < 8; n++)
      await tenant.sender("mutate.many", many(4, "mutate.insert", { rows, onConflict: "replace" }))();
    const senders = list(31, (n) => tenant.sender("rows.get", { ids: ["r0"], at: 1 + n }));
    let sent = 0;
    return () => senders[sent++ % senders.length]();
  }),
  costly("The past versions of a row that large writes changed", async (tenant) => {
    const rows = ids(10_000).map((id) => ({ id, t: "x".repeat(300) }));
    for (let n = 0; n < 12; n++) await tenant.write("mutate.insert", { rows, onConflict: "replace" });
    return tenant.sender("rows.history", { id: "r0", limit: 1000 });
  }),
  costly("Restores of the past, of 10 MB", async (tenant) => {
    await history(tenant);
    return tenant.sender("board.restore", keyed({ at: 99 }));
  }),
  costly("Erasures of the past, with 10 MB to rebuild", async (tenant) => {
    await history(tenant);
    return tenant.sender("history.erase", keyed({ through: 1 }));
  }),
  costly("Writes that rerun 50 live sorts of 15,000 rows", async (tenant) => {
    await tenant.store(15_000, 5000, { t: "the same long text" });
    const flag = { entity: "flags", ...replacing([{ id: "f" }]) };
    await tenant.write("mutate.insert", flag);
    const where = { $or: [{ t: { ne: "" } }, { $exists: { entity: "flags", where: { _seq: { gt: 0 } } } }] };
    await tenant.follow(list(50, (n) => ({ where, orderBy: [{ t: "desc" }], limit: n + 1, count: true })));
    return tenant.sender("mutate.insert", flag);
  }),
  costly("Writes of 1,000 rows past 500 live queries that no index key serves", async (tenant) => {
    await tenant.store(1, 1, { t: "a" });
    await tenant.follow(
      list(500, (n) => ({ where: { $or: list(20, (m) => ({ t: { contains: `${n}.${m}` } })) } })),
    );
    return tenant.sender("mutate.insert", replacing(ids(1000).map((id) => ({ id, t: "a ".repeat(500) }))));
  }),
  costly("Writes of 100 KB to 1,000 readers of one live query", async (tenant) => {
    await tenant.follow(list(1000, () => ({})));
    return tenant.sender("mutate.insert", replacing([{ id: "a", t: "x".repeat(100_000) }]));
  }),
  costly("Schema changes under a full share of live queries of 250 values", async (tenant) => {
    await tenant.store(1000, 1000, { t: "a" });
    await tenant.follow(list(1000, (n) => ({ where: { id: { in: list(250, (m) => `x${n}.${m}`) } } })));
    return tenant.sender("schema.change", keyed({ steps: [{ kind: "declare", columns: {} }] }));
  }),
  costly(
    "Live queries of 10 MB that are not read",
    async (tenant) => {
      await history(tenant);
      let opened = 0;
      return () => tenant.stallReading("/live", { limit: 10_000 - (opened++ % 50) });
    },
    { crowd: 500 },
  ),
  costly("Small reads on 1,000 connections", (tenant) => tenant.sender("rows.get", { ids: ["a"] }), {
    crowd: 1000,
  }),
  costly(
    "The router's /metrics on 1,000 connections",
    ({ cluster, signal }) =>
      () =>
        new Promise((resolve) => {
          const lost = () => resolve("lost");
          get(`${cluster.url}/metrics`, { signal }, (reply) => {
            reply
              .on("error", lost)
              .on("end", () => resolve(`HTTP ${reply.statusCode}`))
              .resume();
          }).on("error", lost);
        }),
    { crowd: 1000 },
  ),
  costly(
    "Forged tokens of 12 KB that name a quiet board",
    ({ cluster, signal, token }) => {
      const [head, , signature] = token.split(".");
      const claims = Buffer.from(JSON.stringify({ pad: "x".repeat(9000) })).toString("base64url");
      let sent = 0;
      return () => {
        const authorization = `Bearer ${head}.${claims}${sent++}.${signature}`;
        return post(cluster, "/rpc/rows.get", "{}", { [header.board]: quietBoard(0), authorization }, signal);
      };
    },
    { crowd: 1000 },
  ),
  costly(
    "Stalled uploads with no token that name a quiet board",
    (tenant) => () =>
      tenant.stall([
        "POST /rpc/mutate.insert HTTP/1.1",
        `${header.board}: ${quietBoard(0)}`,
        `content-length: ${4 * MB}`,
      ]),
    { crowd: 500 },
  ),
];
