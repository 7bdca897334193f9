import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { exportJWK, generateKeyPair, SignJWT, UnsecuredJWT } from "jose";
import { beforeAll, describe, expect, test } from "vitest";
import { type Cluster, startCluster } from "#harness/cluster";
import { openWatch } from "#harness/event-stream";
import { reservePort } from "#harness/ports";
import { runLakefront, scratchFolder } from "#harness/program";
import { until } from "#harness/until";
import { type Procedure, procedureVerbs, verbs, verbsFor } from "#protocol/board/verbs";

const inSeconds = (seconds: number) => Math.floor(Date.now() / 1000) + seconds;
const everything = () => ({ sub: "test", boards: "*", verbs, exp: inSeconds(600) });
const signHs256 = (secret: string, claims = everything()) =>
  new SignJWT(claims).setProtectedHeader({ alg: "HS256" }).sign(Buffer.from(secret));
const bearer = (token: string) => ({ authorization: `Bearer ${token}` });
const refusal = (status: number, _tag: string) => ({ status, outcome: "refused", body: { error: { _tag } } });

describe("with a shared secret", () => {
  const formerSecret = "f".repeat(32);
  const origin = "https://app.example";
  let cluster: Cluster;
  beforeAll(async () => {
    const formerFile = join(scratchFolder(), "former");
    writeFileSync(formerFile, `\ufeff${formerSecret}\r\n`);
    cluster = await startCluster({
      auth: true,
      nodes: 2,
      nodeFlags: ["--auth-secret-file", formerFile, "--cors-origin", origin, "--auth-skew-ms", "60000"],
      env: { LAKEFRONT_LOG_LEVEL: "debug", LAKEFRONT_WATCH_HEARTBEAT_MS: "200" },
    });
    const rows = [{ id: "confidential_row", confidential_column: "confidential_value" }];
    await cluster.router.value("confidential", "mutate.insert", { entity: "confidential_entity", rows });
    await cluster.router.query("confidential", "SELECT * FROM {{confidential_entity}}");
  });
  const get = (token: string | null, board = "a") =>
    cluster.router.rpc(board, "rows.get", { ids: [] }, { token });

  test("a missing or invalid token is 401 Unauthenticated", async () => {
    const invalid = [
      null,
      "nonsense",
      new UnsecuredJWT(everything()).encode(),
      await signHs256("x".repeat(32)),
      await cluster.token({ exp: inSeconds(-120) }),
      await cluster.token({ nbf: inSeconds(300) }),
      ...(await Promise.all(
        ["sub", "exp", "boards", "verbs"].map((claim) => cluster.token({ [claim]: undefined })),
      )),
      await cluster.token({ boards: [7] }),
    ];
    for (const token of invalid) expect(await get(token)).toMatchObject(refusal(401, "Unauthenticated"));
    for (const path of ["watch?board=a", "export", "boards"]) {
      expect((await fetch(`${cluster.url}/${path}`)).status).toBe(401);
    }
    expect(await cluster.nodes[0].health()).toMatchObject({ ok: true, nodeId: "n1" });
  });

  test("either of two secrets is accepted, and so is a small clock skew", async () => {
    const valid = [
      await signHs256(formerSecret),
      await cluster.token({ exp: inSeconds(-1) }),
      await cluster.token({ nbf: inSeconds(10) }),
    ];
    for (const token of valid) expect((await get(token)).status).toBe(200);
  });

  test("the board comes from a token that pins exactly one, and the actor from its subject", async () => {
    const insert = async (boards: string[] | "*") => {
      const headers = bearer(await cluster.token({ sub: "ada", boards }));
      const body = '{"rows":[{"id":"a"}]}';
      const response = await fetch(`${cluster.url}/rpc/mutate.insert`, { method: "POST", headers, body });
      return [response.status, JSON.parse(await response.text()).error?._tag];
    };
    expect(await insert(["pinned"])).toEqual([200, undefined]);
    expect(await cluster.router.changes("pinned")).toMatchObject([{ actor: "ada" }]);
    for (const boards of ["*" as const, ["*"], ["a", "b"], []]) {
      expect(await insert(boards)).toEqual([401, "MissingBoardEnvelope"]);
    }
  });

  test("each procedure is 403 Forbidden without its verb, and on any other board", async () => {
    const stranger = await cluster.token({ boards: ["a", "Confidential", "confidentia"] });
    for (const procedure of Object.keys(procedureVerbs) as Procedure[]) {
      const otherVerbs = await cluster.token({
        verbs: verbs.filter((each) => !verbsFor(procedure).includes(each)),
      });
      for (const token of [otherVerbs, stranger]) {
        expect(await cluster.router.rpc("confidential", procedure, {}, { token })).toMatchObject(
          refusal(403, "Forbidden"),
        );
      }
    }
    for (const token of [stranger, await cluster.token({ verbs: ["write", "admin", "user"] })]) {
      for (const path of ["watch", "export"]) {
        const headers = { ...bearer(token), "x-lakefront-board": "confidential" };
        expect((await fetch(`${cluster.url}/${path}`, { headers })).status).toBe(403);
      }
      expect((await fetch(`${cluster.url}/watch?board=confidential&access_token=${token}`)).status).toBe(403);
    }
  });

  test("no token reaches another board's rows, names or statistics, by any procedure or SQL", async () => {
    const token = await cluster.token({ boards: ["mine"] });
    const mine = (procedure: string, input: object) =>
      cluster.nodes.map((node) => node.rpc("mine", procedure, input, { token }));
    await cluster.router.value("mine", "mutate.insert", { rows: [{ id: "own" }] }, { token });
    for (const node of cluster.nodes)
      await node.query("confidential", "SELECT * FROM {{confidential_entity}}");

    const tables = [{ token: "t", entity: "confidential_entity" }];
    for (const { body } of await Promise.all(mine("query.execute", { sql: "SELECT * FROM {{t}}", tables }))) {
      const { absentEntities, ...rest } = body.value;
      expect([absentEntities, rest.rows]).toEqual([["confidential_entity"], []]);
      expect(JSON.stringify({ ...rest, entities: undefined })).not.toContain("confidential");
    }
    const replies = await Promise.all([
      ...mine("schema.read", {}),
      ...mine("node.stats", {}),
      ...mine("changes.read", { after: 0 }),
      ...mine("rows.get", { entity: "confidential_entity", ids: ["confidential_row"] }),
      ...[
        "SELECT * FROM information_schema.columns",
        "SELECT * FROM duckdb_tables()",
        "SELECT * FROM duckdb_databases()",
        "SELECT * FROM confidentia_entity",
        "SHOW ALL TABLES",
      ].flatMap((sql) => mine("query.execute", { sql })),
    ]);
    expect(JSON.stringify(replies.map(({ body }) => body))).not.toContain("confidential");
    expect(replies[2].body.value.board).toMatchObject({ rows: 1, entities: 1, watermark: 1 });

    const listed = async (headers: Record<string, string>) =>
      (await fetch(`${cluster.url}/boards`, { headers })).json();
    expect(await listed(bearer(token))).toEqual({
      status: "ok",
      value: { boards: [{ board: "mine", watermark: 1 }] },
    });
    expect(JSON.stringify(await listed(bearer(await cluster.token())))).toContain("confidential");
    for (const url of [
      `${cluster.url}/metrics`,
      `${cluster.url}/status`,
      `${cluster.nodes[0].url}/metrics`,
    ]) {
      expect(await (await fetch(url)).text()).not.toContain("confidential");
    }
  });

  test("a stream ends when its token expires, whatever the allowance for skew", async () => {
    const exp = inSeconds(4);
    const token = await cluster.token({ boards: ["expiring"], exp });
    const stream = await openWatch(`${cluster.url}/watch?access_token=${token}`);
    const lasting = await openWatch(
      `${cluster.url}/watch?board=expiring&access_token=${await cluster.token({ exp: inSeconds(365 * 86_400) })}`,
    );
    await until("the token has been expired for one poll interval", () => Date.now() > exp * 1000 + 500);
    await cluster.router.value("expiring", "mutate.insert", { rows: [{ id: "too late" }] });
    await until("the stream ends", () => stream.ended);
    expect(stream.events).toMatchObject([{ event: "error", data: { _tag: "Unauthenticated" } }]);
    expect((await fetch(`${cluster.url}/watch?access_token=${token}`)).status).toBe(401);
    expect(await lasting.reach(1)).toMatchObject([{ event: "change" }]);
    lasting.close();
  });

  test("only /watch takes a token in its URL", async () => {
    const search = `board=a&access_token=${await cluster.token()}`;
    expect((await fetch(`${cluster.url}/export?${search}`)).status).toBe(401);
    expect(
      (await fetch(`${cluster.url}/rpc/schema.read?${search}`, { method: "POST", body: "{}" })).status,
    ).toBe(401);
  });

  test("a page of a listed origin may call the cluster and read the outcome, and no other may", async () => {
    const allowedFor = async (from: string) => {
      const headers = { origin: from, "access-control-request-method": "POST" };
      const preflight = await fetch(`${cluster.url}/rpc/rows.get`, { method: "OPTIONS", headers });
      expect([preflight.status, preflight.headers.get("x-lakefront-outcome")]).toEqual([204, "settled"]);
      return preflight.headers.get("access-control-allow-origin");
    };
    expect([await allowedFor(origin), await allowedFor("https://other.example")]).toEqual([origin, null]);
    const { headers } = await cluster.router.rpc("a", "rows.get", { ids: [] }, { headers: { origin } });
    expect(headers.get("access-control-expose-headers")).toContain("x-lakefront-outcome");
    const stream = await openWatch(`${cluster.url}/watch?board=a&access_token=${await cluster.token()}`, {
      origin,
    });
    expect(stream.response.headers.get("access-control-allow-origin")).toBe(origin);
    stream.close();
  });

  test("even debug logs hold no token and no row content", async () => {
    await cluster.router.rpc("a", "mutate.update", { rows: [{ id: "confidential_row" }] });
    await cluster.router.rpc("a", "mutate.insert", '{"rows":[{"id":"confidential_row"');
    const members = [cluster.router, ...cluster.nodes];
    await Promise.all(members.map((member) => member.stop()));
    const logs = members.map(({ program }) => program.output).join("");
    expect(logs).toContain("RowNotFound");
    expect(logs).not.toMatch(/eyJ|confidential_/);
  });
});

test("keys of an identity provider are followed through a rotation, and its outage is not a bad token", async () => {
  const [old, fresh] = await Promise.all([generateKeyPair("ES256"), generateKeyPair("EdDSA")]);
  const signers = { old: { ...old, alg: "ES256" }, fresh: { ...fresh, alg: "EdDSA" } };
  let published: (keyof typeof signers)[] | undefined = ["old"];
  const provider = createServer(async (_request, response) => {
    const keys = (published ?? []).map(async (kid) => ({
      ...(await exportJWK(signers[kid].publicKey)),
      kid,
    }));
    response.writeHead(published ? 200 : 500).end(JSON.stringify({ keys: await Promise.all(keys) }));
  }).unref();
  const port = await reservePort();
  await once(provider.listen(port, "127.0.0.1"), "listening");
  const { router } = await startCluster({
    nodes: 1,
    nodeFlags:
      `--auth-jwks-url http://127.0.0.1:${port} --auth-issuer idp --auth-audience lakefront --auth-key-refresh-ms 50 --auth-key-stale-ms-max 0`.split(
        " ",
      ),
  });
  const status = async (kid: keyof typeof signers, claims = {}) => {
    const token = await new SignJWT({ ...everything(), iss: "idp", aud: "lakefront", ...claims })
      .setProtectedHeader({ alg: signers[kid].alg, kid })
      .sign(signers[kid].privateKey);
    return (await router.rpc("a", "rows.get", { ids: [] }, { token })).status;
  };

  expect([await status("old"), await status("fresh")]).toEqual([200, 401]);
  expect([await status("old", { iss: "other" }), await status("old", { aud: "other" })]).toEqual([401, 401]);
  const keyAsSecret = await signHs256(JSON.stringify(await exportJWK(old.publicKey)));
  expect((await router.rpc("a", "rows.get", { ids: [] }, { token: keyAsSecret })).status).toBe(401);

  published = ["fresh"];
  await until("the new key works", async () => (await status("fresh")) === 200);
  await until("the old key does not", async () => (await status("old")) === 401);
  published = undefined;
  await until("the outage is told apart", async () => (await status("fresh")) === 503);
});

test.each([
  [["--host", "0.0.0.0"], "--allow-unauthenticated"],
  [["--auth-secret-file", "/dev/null"], "needs 32"],
  [["--auth-secret-file", "missing"], "cannot read the secret file missing"],
  [["--auth-jwks-url", "http://127.0.0.1:1"], "--auth-issuer and --auth-audience"],
  [["--auth-jwks-url", "http://127.0.0.1:1", "--auth-issuer", "idp"], "--auth-any-audience"],
  [["--auth-issuer", "idp"], "--auth-secret-file or --auth-jwks-url"],
])("a node refuses to start with %j", async (flags, remedy) => {
  const { code, stderr } = await runLakefront([
    "node",
    "--id",
    "n",
    "--journal",
    `file:${scratchFolder()}`,
    ...flags,
  ]);
  expect([code, stderr.trim().split("\n")]).toEqual([1, [expect.stringContaining(remedy)]]);
});
