import { expect, test } from "vitest";
import { action, connectRealm } from "#client/node";
import { until } from "#harness/until";
import { createGateway } from "#worker/index";
import { commandIn, counter, enrolled, inboxOf, lost, range, tapped } from "../workers/realms.ts";
import { clusterWithWorkflows, completed, flow, listed, started } from "../workflows/stage.ts";
import { accepted, gatewayOn, refused, rejected, replyOf, secretFile, tokenOf, uncertain } from "./stage.ts";

const { fresh, stage, work } = clusterWithWorkflows();
const echo = flow((_ctx, input) => input);
const runs = "workflows/flow/runs";
const messages = "processes/counter/a/messages";

test("a key starts one run for its subject, and another subject's same key starts another", async () => {
  const { realm } = await stage(echo);
  const { ask } = await gatewayOn(realm);
  const copies = await Promise.all(
    range(5).map(() => ask(`POST ${runs}?waitMs=30000`, { key: "k", json: 1 })),
  );
  const { id } = copies[0];
  expect(copies).toEqual(
    range(5).map(() => ({ ...accepted, id, result: { outcome: "completed", value: 1 } })),
  );
  expect(await ask(`POST ${runs}`, { key: "k", json: 2 })).toMatchObject(
    rejected(422, "DeduplicationKeyReused"),
  );
  const bobs = await ask(`POST ${runs}`, { key: "k", json: 2, token: tokenOf("bob") });
  expect(bobs).toMatchObject(accepted);
  expect(await listed(realm.runs())).toEqual([bobs.id, id]);
  expect(await listed(realm.runs({ labels: { subject: "ann" } }))).toEqual([id]);
  // Stored runs have these ids, so a retry must make the same one after an upgrade.
  expect(id).toBe("~lwkgLgkKAwiMO6mhZV-79Gv8.M-FrxIABnuSoa2-wwCZQ2tdv");
});

test("a run is started by its id, signalled once for each subject's key, and awaited", async () => {
  const { realm } = await stage(flow(async (ctx) => [await ctx.waitFor("a/b"), await ctx.waitFor("a/b")]));
  const { ask } = await gatewayOn(realm);
  const run = `${runs}/${encodeURIComponent("é 1/2")}`;
  const signal = (options) => ask(`POST ${run}/signals/a%2Fb`, { key: "k", ...options });
  // Neither is a "no": the start may be on its way.
  expect(await ask(`GET ${run}`)).toMatchObject({ status: 200, result: { outcome: "forgotten" } });
  expect(await signal({ json: 1 })).toMatchObject(uncertain("ProcessNotFound"));
  expect(await ask(`PUT ${run}`)).toEqual({ ...accepted, id: "é 1/2" });
  for (const _ of range(2)) expect(await signal({ json: 1 })).toEqual(accepted);
  expect(await signal({ json: 9 })).toMatchObject(rejected(422, "DeduplicationKeyReused"));
  for (const query of ["", "?waitMs=20"])
    expect((await ask(`GET ${run}${query}`)).result).toEqual({ outcome: "waiting" });
  expect(await signal({ json: 2, token: tokenOf("bob") })).toEqual(accepted);
  for (const query of ["?waitMs=30000", "", "?waitMs=1"])
    expect((await ask(`GET ${run}${query}`)).result).toEqual({ outcome: "completed", value: [1, 2] });
  expect(await signal({ json: 1 })).toEqual(accepted);
  expect(await signal({ key: "late" })).toMatchObject(rejected(410, "ProcessRetired"));
});

test("a send's key is scoped to its process, and each copy gets the first reply", async () => {
  const { realm } = await fresh();
  await work(realm, undefined, { kinds: [counter] });
  const gateways = [await gatewayOn(realm), await gatewayOn(realm)];
  for (const { ask } of gateways)
    for (const [key, process, reply] of [
      ["k", "a", 5],
      ["l", "a", 10],
      ["k", "b", 5],
    ]) {
      const sent = await ask(`POST processes/counter/${process}/messages?waitMs=30000`, { key, json: 5 });
      expect(sent).toEqual({ ...accepted, result: { outcome: "replied", reply } });
    }
});

test("a token does only what it names", async () => {
  const { realm } = await fresh();
  const { ask } = await gatewayOn(realm);
  const anns = (await ask(`POST ${runs}`, { key: "k" })).id;
  const cases = [
    ["start@flow/~", `POST ${runs}`, 200],
    ["start@flow/~", `POST ${runs}?waitMs=1`, 403],
    ["start@flow/~", `PUT ${runs}/a`, 403],
    ["start@flow/acme-*", `POST ${runs}`, 403],
    ["start@flow/acme-*", `PUT ${runs}/acme-1`, 200],
    ["start@flow/acme-*", `PUT ${runs}/acme2`, 403],
    ["start@flow/acme-*", `GET ${runs}/acme-1`, 403],
    ["start@flow/*", "PUT workflows/flow2/runs/a", 403],
    ["start@flow/*", `PUT ${runs}/${anns}`, 400],
    ["start@flow", `PUT ${runs}/a`, 403],
    ["await,signal@flow/~", `GET ${runs}/${anns}`, 403],
    ["await,signal@flow/~", `POST ${runs}/${anns}/signals/go`, 403],
    ["openid signal@flow/acme-1 email", `POST ${runs}/acme-1/signals/go`, 200],
    ["signal@flow/acme-1", `POST ${runs}/acme-10/signals/go`, 403],
    ["signal@flow/*", `POST ${runs}/acme-1/signals/callback%2Fx`, 400],
    ["signal@counter/*", `POST ${messages}`, 403],
    ["send@a%2Fb/c", "POST processes/a%2Fb/c/messages", 200],
  ];
  const seen = [];
  for (const [grants, line] of cases)
    seen.push([grants, line, (await ask(line, { key: "k", token: tokenOf("bob", grants) })).status]);
  expect(seen).toEqual(cases);
  expect((await ask(`GET ${runs}/${anns}`, { token: tokenOf("ann", "await@flow/~") })).status).toBe(200);
  expect(await listed(realm.runs())).toHaveLength(3);

  const forBoards = tokenOf("ann", null, { boards: "*", verbs: ["admin"] });
  for (const token of [
    "",
    "a.b.c",
    `${await tokenOf()}x`,
    tokenOf("ann", [], { exp: 1 }),
    tokenOf("a\n"),
    forBoards,
  ])
    expect(await ask(`PUT ${runs}/b`, { token })).toMatchObject(refused(401, "Unauthenticated"));
});

test("a malformed request is refused with its cause, and leaves its key unused", async () => {
  const { realm } = await fresh();
  const { ask } = await gatewayOn(realm);
  for (const [line, options, status, cause] of [
    [`POST ${messages}`, { key: "" }, 400, "Idempotency-Key"],
    [`POST ${runs}`, { key: "k, k" }, 400, "Idempotency-Key"],
    [`POST ${messages}`, { body: "{" }, 400, "not valid JSON"],
    [`POST ${messages}`, { body: "9007199254740993" }, 400, "9007199254740993"],
    [`POST ${messages}`, { body: `[${"1e15,".repeat(100_000)}0]` }, 400, "the limit is 1048576"],
    [`POST ${messages}`, { json: "x".repeat(2 ** 20) }, 413, "1048576 bytes"],
    [`POST ${messages}`, { headers: { "x-lakefront-sent-at": "today" } }, 400, "x-lakefront-sent-at"],
    [`POST ${messages}?waitMs=-1`, {}, 400, "waitMs"],
    [`POST ${messages}?wait=1`, {}, 400, "no parameter wait"],
    [`POST ${runs}/a/signals/%00`, {}, 400, "a signal's name"],
    [`PUT ${runs}/%ff`, {}, 400, "percent-encoded"],
    [`PUT ${runs}/${"x".repeat(257)}`, {}, 400, "not valid"],
    [`DELETE ${runs}/a`, {}, 405, "PUT, GET"],
    ["POST nowhere", {}, 404, "no such route"],
  ]) {
    const reply = await ask(line, { key: "k", ...options });
    expect(reply, line).toMatchObject({
      status,
      label: "refused",
      error: { message: expect.stringContaining(cause) },
    });
  }
  expect(await ask(`POST ${messages}`, { key: "k", json: 1 })).toEqual(accepted);
  expect(await inboxOf(realm, "counter", "a")).toEqual([1]);
});

test("a write whose acknowledgement is lost is uncertain, and its repeat is applied once", async () => {
  const { realm, access } = await fresh();
  let isCut = false;
  let losesNext = false;
  const runtime = tapped(async (request, forward) => {
    if (isCut) return lost;
    const delivery = await forward();
    isCut = losesNext && commandIn(request) !== undefined;
    return isCut ? lost : delivery;
  });
  const { ask } = await gatewayOn(
    connectRealm({ ...access, runtime, retry: { retryForMs: 0, attemptMsMax: 30_000 } }),
  );
  const send = () => ask(`POST ${messages}`, { key: "k", json: 1 });
  losesNext = true;
  expect(await send()).toMatchObject(uncertain("Unreachable"));
  expect(await inboxOf(realm, "counter", "a")).toEqual([1]);
  // This copy never leaves the gateway, and still it is no "no".
  expect(await send()).toMatchObject(uncertain("Unreachable"));
  expect((await ask(`GET ${runs}/a`)).result).toMatchObject({
    outcome: "waiting",
    error: { code: "Unreachable" },
  });
  isCut = losesNext = false;
  expect(await send()).toEqual(accepted);
  expect(await inboxOf(realm, "counter", "a")).toEqual([1]);
});

test("the gateway needs only `send`, and what its principal may not do is uncertain and reported", async () => {
  const made = await stage(echo);
  const { access } = await enrolled(made, {
    processes: { actions: action.send, scope: { kind: { kind: "flow" } } },
  });
  const { ask, problems } = await gatewayOn(connectRealm(access));
  const input = "x".repeat(2 ** 20 - 2);
  expect((await ask(`PUT ${runs}/a?waitMs=30000`, { json: input })).result?.value === input).toBe(true);
  expect((await ask(`GET ${runs}/a`)).result.value === input).toBe(true);
  expect(await ask(`POST ${messages}`, { key: "k" })).toMatchObject(uncertain("AccessDenied"));
  expect(problems).toEqual([expect.stringContaining("AccessDenied")]);
});

test("a good traceparent reaches the steps, and a bad one is dropped", async () => {
  const { realm } = await stage(
    flow((ctx) => ctx.run("see", ({ traceparent }) => traceparent?.slice(0, 35) ?? null)),
  );
  const { ask } = await gatewayOn(realm);
  const [trace, span] = ["ab".repeat(16), "cd".repeat(8)];
  for (const [traceparent, seen] of [
    [`00-${trace}-${span}-01`, `00-${trace}`],
    [`01-${trace}-${span}-01-more`, `00-${trace}`],
    [`00-${"0".repeat(32)}-${span}-01`, null],
    [`00-${trace.toUpperCase()}-${span}-01`, null],
  ]) {
    const { result } = await ask(`POST ${runs}?waitMs=30000`, { key: traceparent, headers: { traceparent } });
    expect(result).toEqual({ outcome: "completed", value: seen });
  }
});

test("one subject's waits take at most half of the places, and a stop ends them", async () => {
  const { realm } = await fresh();
  const { ask, gateway } = await gatewayOn(realm, { requestsMax: 8, waitMsMax: 600_000 });
  const ended = [];
  const waits = range(10).map((n) =>
    ask(`PUT ${runs}/${n}?waitMs=600000`).then((reply) => ended.push(reply)),
  );
  await until(
    "four are waiting",
    async () => ended.length === 6 && (await listed(realm.runs())).length === 4,
  );
  expect(ended.splice(0)).toMatchObject(range(6).map(() => refused(503, "Overloaded")));
  expect(await ask(`PUT ${runs}/bob`, { token: tokenOf("bob") })).toMatchObject(accepted);
  await Promise.all([gateway.stop(), ...waits]);
  expect(ended).toMatchObject(range(4).map(() => ({ ...accepted, result: { outcome: "waiting" } })));
  expect(await ask(`PUT ${runs}/late`)).toMatchObject(refused(503, "Unavailable"));
});

test("a wait is cut to the gateway's limit", async () => {
  const { ask } = await gatewayOn((await fresh()).realm, { waitMsMax: 20 });
  expect((await ask(`PUT ${runs}/a?waitMs=999999999`)).result).toEqual({ outcome: "waiting" });
});

test("unfinished bodies and unread replies count against their subject alone, until they end", async () => {
  const { realm } = await stage(echo);
  const { ask, gateway } = await gatewayOn(realm, { bytesMax: 5 * 2 ** 20 });
  const large = "x".repeat(1_000_000);
  await completed(await started(realm, large));
  const headers = { authorization: `Bearer ${await tokenOf()}` };
  const leaveUnread = () => gateway(new Request(`http://gateway.invalid/v1/${runs}/a`, { headers }));
  const unread = [await leaveUnread(), await leaveUnread()];
  let stream: ReadableStreamDefaultController;
  let pulls = 0;
  const source = {
    start(opened) {
      stream = opened;
      stream.enqueue(Buffer.from(large));
    },
    pull: () => void pulls++,
  };
  const unfinished = ask(`PUT ${runs}/b`, { body: new ReadableStream(source, { highWaterMark: 0 }) });
  await until("the first chunk has been read", () => pulls > 0);

  const [tooMany, waiting, bobs] = await Promise.all([
    ask(`PUT ${runs}/c`, { json: large }),
    ask(`GET ${runs}/a`),
    ask(`GET ${runs}/a`, { token: tokenOf("bob") }),
  ]);
  expect(tooMany).toMatchObject(refused(503, "Overloaded"));
  expect(waiting.result).toMatchObject({ outcome: "waiting", error: { code: "Overloaded" } });
  expect(bobs.result.outcome).toBe("completed");
  stream.error(new Error("the caller has gone"));
  expect(await unfinished).toMatchObject(refused(400, "MalformedRequest"));
  for (const { body } of unread) await body.cancel();
  // Three fit the share only if all have been given back.
  for (const response of [await leaveUnread(), await leaveUnread(), await leaveUnread()])
    expect((await replyOf(response)).result.outcome).toBe("completed");
});

test("a large result is not fetched for a subject that has no room for it", async () => {
  const { realm, access } = await stage(echo);
  await completed(await started(realm, "x".repeat(1_000_000)));
  let release: () => void;
  const held = new Promise<void>((resolve) => (release = resolve));
  const runtime = tapped((request, forward) =>
    request.body.includes("value_blocks") ? held.then(forward) : forward(),
  );
  const { ask } = await gatewayOn(connectRealm({ ...access, runtime }), { bytesMax: 5 * 2 ** 20 });
  const outcomes = [];
  const asked = range(10).map(() => ask(`GET ${runs}/a`).then(({ result }) => outcomes.push(result.outcome)));
  await until("all but three are answered", () => outcomes.length === 7);
  release();
  await Promise.all(asked);
  expect(outcomes).toEqual([...Array(7).fill("waiting"), ...Array(3).fill("completed")]);
});

test("a gateway can lie under a path, and names a mistake in its options", async () => {
  const { realm } = await fresh();
  const { gateway } = await gatewayOn(realm, { basePath: "/api/flows" });
  const statusOf = async (path) => (await gateway(new Request(`http://gateway.invalid${path}`))).status;
  expect([await statusOf("/api/flows/health"), await statusOf("/health")]).toEqual([200, 404]);
  await expect(createGateway(realm, {})).rejects.toThrow("a gateway needs --auth-secret-file");
  await expect(createGateway(realm, { secret: "x" })).rejects.toThrow("there is no option secret");
  await expect(createGateway(realm, { authSecretFile: secretFile, requestsMax: 0 })).rejects.toThrow(
    "requestsMax must be",
  );
});
