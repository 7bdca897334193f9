import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { writeKeyFile } from "#cli/realms/keys";
import { connectRealm } from "#client/node";
import { portableCryptography } from "#client/transit/signer";
import { Member } from "#harness/cluster";
import { reservePort } from "#harness/ports";
import { runLakefront, scratchFolder } from "#harness/program";
import { until } from "#harness/until";
import { inboxOf, range } from "../workers/realms.ts";
import { clusterWithWorkflows } from "../workflows/stage.ts";
import { accepted, asking, gatewayOn, refused, secretFile } from "./stage.ts";

const { fresh } = clusterWithWorkflows();
let gateway: Member;
let realm: Awaited<ReturnType<typeof fresh>>["realm"];
let ask: ReturnType<typeof asking>;

beforeAll(async () => {
  const made = await fresh();
  const { url, realm: name, key } = made.access;
  const keyFile = join(scratchFolder(), "key");
  const { publicKey } = portableCryptography.signerOf(Buffer.from(key, "hex"));
  await writeKeyFile(keyFile, { secret_key: key, public_key: publicKey, realm: name });
  const args = ["gateway", "--url", url, "--key-file", keyFile, "--auth-secret-file", secretFile];
  gateway = new Member("gateway", await reservePort(), args);
  await gateway.start();
  realm = made.realm;
  ask = asking(fetch, gateway.url);
});

test("it listens on 127.0.0.1, and takes the tokens of `lakefront token`", async () => {
  await until("it says so", () => gateway.program.stdout.includes(`ready at ${gateway.url}\n`));
  const sign = (grant) => runLakefront(["token", "--auth-secret-file", secretFile, "--allow", grant]);
  const token = (await sign("start,await@flow/a*")).stdout.trim();
  expect(await ask("PUT workflows/flow/runs/a1", { token })).toEqual({ ...accepted, id: "a1" });
  expect(await ask("PUT workflows/flow/runs/b1", { token })).toMatchObject(refused(403, "Forbidden"));
  expect(await sign("start@flow")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("VERB,…@NAME/IDS"),
  });
});

test("the sender of a body that is refused gets to read why", async () => {
  const large = Buffer.alloc(3 * 2 ** 20);
  const put = (options) => ask("PUT workflows/flow/runs/large", options);
  for (const body of [large, new Blob([large]).stream()])
    expect(await put({ body })).toMatchObject(refused(413, "RequestTooLarge"));
  expect(await put({ body: large, token: "none" })).toMatchObject(refused(401, "Unauthenticated"));
  expect(await put({ json: "x".repeat(500_000) })).toMatchObject(accepted);
});

test("sends that are repeated through a kill of the gateway are each applied once", async () => {
  let done = 0;
  let unanswered = 0;
  const senders = range(8).map(async (sender) => {
    for (const n of range(15).map((n) => 15 * sender + n)) {
      const send = () =>
        ask("POST processes/counter/a/messages", { key: `k${n}`, json: n }).catch(() => void unanswered++);
      await until(`${n} is accepted`, async () => (await send())?.outcome === "accepted");
      if (++done === 40) await gateway.restart();
    }
  });
  await Promise.all(senders);
  expect(unanswered).toBeGreaterThan(0);
  expect((await inboxOf(realm, "counter", "a")).sort((a, b) => a - b)).toEqual(range(120));
});

test("SIGTERM answers the waits, and ends it with status 0", async () => {
  const waiting = ask("PUT workflows/flow/runs/waits?waitMs=30000");
  await until("the run has started", () => realm.workflow("flow", "waits").info());
  expect(await gateway.stop()).toBe(0);
  expect(await waiting).toMatchObject({ ...accepted, result: { outcome: "waiting" } });
  expect(gateway.program.stderr).toBe("");
});

test("the request that finds the gateway's session ended is served in a new one", async () => {
  const root = connectRealm((await fresh()).access);
  const sessions = [];
  const open = root.session.bind(root);
  root.session = async () => sessions[sessions.push(await open()) - 1];
  const { ask } = await gatewayOn(root);
  for (const session of sessions) await session.command({ close_session: {} });
  expect(await ask("PUT workflows/flow/runs/a")).toMatchObject(accepted);
  expect(await ask("PUT workflows/flow/runs/b", { json: "x".repeat(100_000) })).toMatchObject(accepted);
  expect(sessions).toHaveLength(4);
});
