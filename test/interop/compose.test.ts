import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Endpoint } from "#harness/endpoint";
import { lacks } from "#harness/tools";
import { engineDeployment } from "./compose/engine.ts";
import { localDeployment } from "./compose/local.ts";
import { type Deployment, readServices } from "./compose/model.ts";
import { runMainJob } from "./main-job.ts";

const onEngine = process.env.LAKEFRONT_SMOKE === "docker";

describe.skipIf(await lacks("docker-compose"))("the compose file", () => {
  test("publishes the router alone, on loopback", async () => {
    const published = Object.entries(await readServices()).filter(([, service]) => service.ports);
    expect(published).toMatchObject([["router", { ports: [{ host_ip: "127.0.0.1", published: "8080" }] }]]);
  });

  test("builds an image that does not run as root", () => {
    const dockerfile = readFileSync(new URL("../../infra/Dockerfile", import.meta.url), "utf8");
    expect(dockerfile.split(/^FROM /m).at(-1)).toMatch(/^USER node$/m);
  });
});

const cannotRun = !onEngine && (await lacks("docker-compose", "redis-server", "redis-cli"));

describe.skipIf(cannotRun)(`the compose cluster ${onEngine ? "on Docker" : "as local processes"}`, () => {
  let deployment: Deployment;
  let router: Endpoint;

  beforeAll(async () => {
    deployment = await (onEngine ? engineDeployment() : localDeployment());
    await deployment.up();
    const token = await deployment.run("node1", "token --board * --verb read --verb write".split(" "));
    router = new Endpoint(deployment.url, token.trim());
  });
  afterAll(() => deployment?.remove());

  test("refuses a request with no token", async () => {
    expect((await router.rpc("shop", "schema.read", {}, { token: null })).status).toBe(401);
  });

  test("runs the main job", () => runMainJob(router));

  test("applies a write once across the death of its node and a restart of everything", async () => {
    const write = { rows: [{ id: "a" }], idempotencyKey: "once" };
    const first = await router.rpc("shop", "mutate.insert", write);
    expect(first.body.status).toBe("ok");

    await deployment.kill(first.servedBy as string);
    const second = await router.rpc("shop", "mutate.insert", write);
    expect(second.body).toEqual(first.body);
    expect(second.servedBy).not.toBe(first.servedBy);

    await deployment.down();
    await deployment.up();
    expect((await router.rpc("shop", "mutate.insert", write)).body).toEqual(first.body);
    expect(await router.changes("shop")).toHaveLength(1);
  });
});
