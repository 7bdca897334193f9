import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Endpoint } from "#harness/endpoint";
import { Program } from "#harness/program";
import { lacks } from "#harness/tools";
import { until } from "#harness/until";
import { engineDeployment } from "./compose/engine.ts";
import { localDeployment } from "./compose/local.ts";
import { type Deployment, readServices } from "./compose/model.ts";
import { runMainJob } from "./main-job.ts";

const onEngine = process.env.LAKEFRONT_SMOKE === "docker";
const profiles = ["prometheus", "toxiproxy"];

describe.skipIf(await lacks("docker-compose"))("the compose file", () => {
  test("publishes the router alone, on loopback", async () => {
    const published = Object.entries(await readServices()).filter(([, service]) => service.ports);
    expect(published).toMatchObject([["router", { ports: [{ host_ip: "127.0.0.1", published: "8080" }] }]]);
  });

  test("with every profile, still publishes only on loopback", async () => {
    const ports = Object.values(await readServices(profiles)).flatMap(({ ports = [] }) => ports);
    expect(ports.map(({ host_ip }) => host_ip)).toEqual(Array(4).fill("127.0.0.1"));
  });

  test("gives the token secret only to the nodes, and the realm's key only to its worker", async () => {
    const services = Object.entries(await readServices(profiles));
    const holders = (volume) =>
      services
        .filter(([, { volumes }]) => volumes?.some(({ source }) => source === volume))
        .map(([name]) => name);
    expect(holders("secrets")).toEqual(["init", "node1", "node2", "node3"]);
    expect(holders("keys")).toEqual(["realm", "worker"]);
  });

  test("calls a node or a router healthy only while it says that it is ready", async () => {
    let ready: boolean;
    const server = createServer((_request, response) => response.end(JSON.stringify({ ok: true, ready })));
    await once(server.listen(0, "127.0.0.1").unref(), "listening");
    const { node1, router } = await readServices();
    const exitCodes = [];
    for (ready of [true, false]) {
      for (const { healthcheck } of [node1, router]) {
        const args = healthcheck.test
          .slice(2)
          .map((word) => word.replace(":8080", `:${server.address().port}`));
        exitCodes.push(await new Program(process.execPath, args).exited);
      }
    }
    expect(exitCodes).toEqual([0, 0, 1, 1]);
  });

  test("builds an image that does not run as root", () => {
    const dockerfile = readFileSync(new URL("../../infra/Dockerfile", import.meta.url), "utf8");
    expect(dockerfile.split(/^FROM /m).at(-1)).toMatch(/^USER node$/m);
  });
});

const cannotRun =
  !onEngine &&
  (await lacks(
    "docker-compose",
    "redis-server",
    "redis-cli",
    "weed",
    "curl",
    "prometheus",
    "toxiproxy-server",
    "lakefront-build-context",
  ));

describe.skipIf(cannotRun)(`the compose cluster ${onEngine ? "on Docker" : "as local processes"}`, () => {
  let deployment: Deployment;
  let router: Endpoint;

  beforeAll(async () => {
    deployment = await (onEngine ? engineDeployment(profiles) : localDeployment(profiles));
    await deployment.up();
    const token = await deployment.run("node1", "token --board * --verb read --verb write".split(" "));
    router = new Endpoint(deployment.urlOf("router"), token.trim());
  });
  afterAll(() => deployment?.remove());

  const deposit = async (amount: number, key: string) => {
    const message = JSON.stringify({ type: "deposit", amount });
    const flags = ["--deduplication-key", key, "--wait", "60s"];
    return JSON.parse(await deployment.run("realm", ["send", "account/ann", message, ...flags]));
  };

  test("refuses a request with no token", async () => {
    expect((await router.rpc("shop", "schema.read", {}, { token: null })).status).toBe(401);
  });

  test("runs the main job", () => runMainJob(router));

  test("keeps its objects in a bucket that works", async () => {
    expect(await deployment.run("init", ["doctor"])).toMatch(/^ok +objects: s3:\/\/lakefront\/\w+ can be/m);
  });

  test("serves the console from the image", async () => {
    const reply = await fetch(`${router.url}/console/console.js`);
    expect([reply.status, reply.headers.get("content-type")]).toEqual([
      200,
      "text/javascript; charset=utf-8",
    ]);
  });

  test("has a worker that answers messages in the realm", async () => {
    expect(await deposit(100, "first")).toEqual({ balance: 100 });
  });

  test("has a Prometheus that scrapes the router and every node, and evaluates the rules", async () => {
    const ask = async (path) =>
      (await (await fetch(`${deployment.urlOf("prometheus")}/api/v1/${path}`)).json()).data;
    const valueIs = (query, value) =>
      until(
        `${query} is ${value}`,
        async () => (await ask(`query?${new URLSearchParams({ query })}`)).result[0].value[1] === value,
      );
    await valueIs("sum(up)", "4");
    await valueIs("sum(lakefront_node_journal_up)", "3");
    await valueIs('sum(lakefront_node_writes_total{kind="realm",outcome="accepted"}) > bool 0', "1");
    const rules = await until("each rule is evaluated", async () => {
      const [{ rules }] = (await ask("rules")).groups;
      return rules.every(({ health }) => health !== "unknown") && rules;
    });
    expect(new Set(rules.map(({ health }) => health))).toEqual(new Set(["ok"]));
  });

  test("has a Toxiproxy that can lose every reply of a node, and a write still lands once", async () => {
    const faulty = new Endpoint(deployment.urlOf("faulty-router"), router.token);
    const server = await until(
      "the faulty router serves",
      async () => (await faulty.rpc("lossy", "schema.read", {})).servedBy,
    );
    const control = async (path, body = "") =>
      expect((await fetch(deployment.urlOf("toxiproxy") + path, { method: "POST", body })).ok).toBe(true);
    await control(`/proxies/${server}/toxics`, '{"type":"timeout","attributes":{"timeout":0}}');
    const reply = await faulty.rpc("lossy", "mutate.insert", { rows: [{ id: "a" }], idempotencyKey: "once" });
    await control("/reset");
    expect(reply.body.status).toBe("ok");
    expect(reply.servedBy).not.toBe(server);
    expect(await router.changes("lossy")).toHaveLength(1);
  });

  test("can be backed up while it serves, and get a board back", async () => {
    await router.value("kept", "mutate.insert", { rows: [{ id: "before" }] });
    const file = "/secrets/smoke.backup";
    await deployment.run("init", ["backup", file]);
    await router.value("kept", "mutate.insert", { rows: [{ id: "after" }] });
    await deployment.run("init", ["restore", file, "--board", "kept", "--as", "copy"]);
    expect(await router.query("copy", "SELECT id FROM {{items}}")).toEqual([{ id: "before" }]);
  });

  test("applies a write and a deposit once across the death of a node and a restart of everything", async () => {
    const write = { rows: [{ id: "a" }], idempotencyKey: "once" };
    const first = await router.rpc("shop", "mutate.insert", write);
    expect(first.body.status).toBe("ok");

    await deployment.kill(first.servedBy as string);
    const second = await router.rpc("shop", "mutate.insert", write);
    expect(second.body).toEqual(first.body);
    expect(second.servedBy).not.toBe(first.servedBy);

    const { balance } = await deposit(5, "second");
    await deployment.down();
    await deployment.up();
    expect((await router.rpc("shop", "mutate.insert", write)).body).toEqual(first.body);
    expect(await router.changes("shop")).toHaveLength(1);
    await deposit(5, "second");
    expect(await deposit(1, "third")).toEqual({ balance: balance + 1 });
  });
});

const postgresFile = "compose.postgres.yaml";
const cannotRunPostgres = !onEngine && (await lacks("docker-compose", "postgres", "lakefront-build-context"));

test.skipIf(cannotRunPostgres)(
  "the cluster on PostgreSQL publishes its router alone, and fails over as the manual says",
  async () => {
    const published = Object.entries(await readServices([], postgresFile)).filter(([, { ports }]) => ports);
    expect(published).toMatchObject([["router", { ports: [{ host_ip: "127.0.0.1" }] }]]);

    const deployment = await (onEngine ? engineDeployment : localDeployment)([], postgresFile);
    onTestFinished(() => deployment.down().then(deployment.remove));
    await deployment.up();
    const token = await deployment.run("node1", "token --board * --verb read --verb write".split(" "));
    const router = new Endpoint(deployment.urlOf("router"), token.trim());
    const insert = (id: string) =>
      router.value("shop", "mutate.insert", { rows: [{ id }], idempotencyKey: id });
    const receipt = await insert("before");
    expect(await deployment.run("init", ["doctor"])).toMatch(/^ok +replicas: 1 acknowledged/m);

    await deployment.stop("pg1");
    await deployment.run("pg1", ["step-down"]);
    await deployment.up();
    await until("writes are accepted again", () => insert("after"));
    expect(await insert("before")).toEqual(receipt);
    expect(await router.changes("shop")).toHaveLength(2);
  },
);
