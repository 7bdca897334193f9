import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { encodeValue, generateKey, type Realm } from "#client/node";
import { type Cluster, startCluster } from "#harness/cluster";
import { reservePort } from "#harness/ports";
import { runLakefront } from "#harness/program";
import { until } from "#harness/until";
import { describeBlock } from "#protocol/transit/blocks";
import { realmShell } from "./realm-shell.ts";

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({ nodes: 1 });
});

const failure = (code: number, err: RegExp) => ({ code, err: expect.stringMatching(err) });

/** Does a worker's part, on the one process that has input. */
async function work(root: Realm, tag: "turn" | "fail", fields: object, body?: Uint8Array) {
  const { process } = await until(
    "a process has input",
    async () => (await root.query("runnable", {})).body.items[0],
  );
  const basis = { pid: process.pid, revision: process.revision, input: process.next_input };
  expect(await root.command({ [tag]: { ...basis, ...fields } }, body)).toMatchObject({ outcome: "accepted" });
}

describe("principals", () => {
  test("one command enrols, one grants, one withdraws and one revokes", async () => {
    const { ok, run, file, lines } = await realmShell(cluster);
    const till = file("till");
    expect(await ok(`principal enroll till --new-key-file ${till} --allow send@account/eu-`)).toMatch(
      /as principal \d+/,
    );
    expect(statSync(till).mode & 0o777).toBe(0o600);
    const sends = (to: string) => run(`send ${to} 1 --key-file ${till}`);
    expect(await sends("account/eu-1")).toMatchObject({ code: 0 });
    expect(await sends("account/us-1")).toMatchObject(failure(1, /^rejected: AccessDenied/));

    await ok(
      "role define reader --allow inspect@#7,9 --allow-resource inspect,read@eu/* --allow-resource all@log",
    );
    await ok("principal grant till --role reader --allow send,inspect@account");
    expect(await sends("account/us-1")).toMatchObject({ code: 0 });
    expect(await ok("role list")).toContain(
      "--allow inspect@#7,9 --allow-resource inspect,read@eu/* --allow-resource inspect,read,write@log",
    );
    expect(await run("role remove reader")).toMatchObject(failure(1, /RoleInUse/));

    expect(await run("principal withdraw till --allow send")).toMatchObject(
      failure(1, /was not granted --allow send$/),
    );
    await ok("principal withdraw till --allow send@account --role reader");
    expect(await run("principal withdraw till --role reader")).toMatchObject(failure(1, /does not hold/));
    await ok("role remove reader");
    expect(await ok("role list")).toMatch(/own\/till +--allow send@account\/eu- --allow inspect@account\n$/);
    expect(await sends("account/us-1")).toMatchObject({ code: 1 });

    await ok("principal revoke till");
    expect(await sends("account/eu-1")).toMatchObject(failure(1, /is not a live key of principal/));
    expect([await lines("principal list"), await lines("role list")]).toMatchObject([[{ name: "root" }], []]);
  });

  test("a key is rotated, and neither a typo nor the root's last key passes for a revocation", async () => {
    const { ok, run, file, lines } = await realmShell(cluster);
    const [{ keys }] = await lines("principal list");
    const revokeOld = `principal revoke root --public-key ${keys[0].key}`;
    expect(await run(revokeOld)).toMatchObject(failure(1, /LastRootKey/));
    expect(await run(`principal revoke root --public-key ${generateKey().publicKey}`)).toMatchObject(
      failure(1, /has no key/),
    );
    await ok(`principal bind root --new-key-file ${file("next")}`);
    await ok(`${revokeOld} --key-file ${file("next")}`);
    expect(await run("principal list")).toMatchObject(failure(1, /not a live key/));
  });

  test("a rejected enrolment leaves no key file, and none overwrites one", async () => {
    const { run, file, lines } = await realmShell(cluster);
    expect(await run(`principal enroll a --new-key-file ${file("a")} --ttl 1h`)).toMatchObject(
      failure(1, /ClockNotEnabled/),
    );
    expect(existsSync(file("a"))).toBe(false);
    const before = readFileSync(file("root"), "utf8");
    expect(await run(`principal enroll a --new-key-file ${file("root")}`)).toMatchObject(
      failure(1, /never overwritten/),
    );
    expect(await run(`principal enroll a --public-key ${"00".repeat(32)}`)).toMatchObject(
      failure(1, /InvalidKey/),
    );
    expect([readFileSync(file("root"), "utf8"), (await lines("principal list")).length]).toEqual([before, 1]);
  });
});

describe("processes", () => {
  test("a blocked process is listed, inspected, retried and skipped, and its text cannot steer the terminal", async () => {
    const { ok, run, lines, root } = await realmShell(cluster);
    for (const message of ['{"bad":"\\u009b2J"}', "2"]) await ok("send a%2Fb/x/y", message);
    await work(root, "fail", { reason: "boom\u001b[2J" });
    expect(await ok("process list --phase failed")).toMatch(
      /a%2Fb\/x\/y +failed +1 +2 +0 +boom\\u001b\[2J\n$/,
    );
    const inspected = await ok("process inspect a%2Fb/x/y");
    expect(inspected).not.toContain("\u009b");
    const { pid, ...rest } = JSON.parse(inspected);
    expect(rest).toMatchObject({
      kind: "a/b",
      key: "x/y",
      inputs: [{ value: { json: { bad: "\u009b2J" } } }, { value: { json: 2 } }],
    });

    await ok(`process retry ${pid}`);
    await work(root, "fail", { reason: "again" });
    expect(await run(`process skip ${pid} --revision 1`)).toMatchObject(failure(1, /StaleRevision/));
    await ok(`process skip ${pid} --revision 3`);
    await work(root, "turn", { state: "ff" });
    expect(JSON.parse(await ok(`process inspect ${pid}`))).toMatchObject({
      next_input: 3,
      state: { hex: "ff" },
    });
    for (const [verb, phase] of [
      ["suspend", "suspended"],
      ["resume", "ready"],
      ["retire", "retired"],
    ]) {
      await ok(`process ${verb} ${pid}`);
      expect(await lines("process list --kind a/b --prefix x")).toMatchObject([{ pid, phase }]);
    }
  });

  test("send prints a reply, shares it by key, and does not call a send that has none rejected", async () => {
    const { run, root } = await realmShell(cluster);
    const line = "send counter/a 5 --deduplication-key k --wait 1m";
    const [first] = await Promise.all([run(line), work(root, "turn", { reply: encodeValue({ n: 5 }, "") })]);
    expect([first, await run(line)]).toMatchObject(Array(2).fill({ code: 0, out: '{"n":5}\n' }));
    const [blocked] = await Promise.all([
      run("send counter/a 6 --wait 1m"),
      work(root, "fail", { reason: "boom" }),
    ]);
    expect(blocked).toMatchObject(failure(4, /^Accepted at position \d+\n.*blocked: boom/));
  });

  test("timers are set, listed and cancelled once the realm opts in, and maintenance can be run by hand", async () => {
    const { ok, run, lines } = await realmShell(cluster);
    const status = async () => JSON.parse(await ok("realm status"));
    expect(await run("timer set job/a later 1 --after 1d")).toMatchObject(failure(1, /ClockNotEnabled/));
    await ok("realm clock --error-ms-max 5000");
    await ok("realm maintenance off");
    await ok("timer set job/a later 1 --after 1d");
    await ok("timer set job/a soon 2 --after 1s");
    expect(await ok("timer list job/a")).toMatch(/later +\d{4}-.*Z +principal 0/);
    await ok("timer cancel job/a later");
    expect(await run("timer cancel job/a later")).toMatchObject(failure(1, /has no timer/));
    await until(
      "a round fires the timer",
      async () => (await ok("realm maintenance run")) && (await lines("timer list job/a")).length === 0,
    );
    expect(await status()).toMatchObject({ clock_error_ms_max: 5000, maintenance: false, inputs: 1 });
    await ok("realm clock --off");
    await ok("realm maintenance on");
    expect(await status()).toMatchObject({ clock_error_ms_max: null, maintenance: true });
  });

  test("effects are listed, and resolved whether or not they were attempted", async () => {
    const { ok, run, lines, root } = await realmShell(cluster);
    await ok("send order/1 null");
    await work(root, "turn", {
      outputs: ["a", "b"].map((name) => ({ effect: { name, value: encodeValue(name, "") } })),
    });
    const [a, b] = await lines("effect list");
    await root.command({ attempt: { output: b.id, attempt: 1 } });
    expect(await ok("effect list --kind order")).toMatch(/order\/1 +b +false +1 +"b"\n$/);
    await ok(`effect resolve ${a.id} failed --value "no"`);
    await ok(`effect resolve ${b.id} unknown`);
    expect(await run(`effect resolve ${b.id} ok`)).toMatchObject(failure(1, /no effect \d+ is pending/));
    expect(JSON.parse(await ok("process inspect order/1")).inputs).toMatchObject([
      { origin: { effect: { status: "failed" } }, value: { json: "no" } },
      { origin: { effect: { status: "unknown" } } },
    ]);
  });
});

test("a resource is created, written, pinned, read and deleted, and the real command prints a block's bytes", async () => {
  const { ok, run, lines, root, access } = await realmShell(cluster);
  await ok("resource create r");
  await ok("resource write r __proto__ --value [1]");
  await ok("resource retain r v");
  expect(await run("resource write r __proto__ --delete --revision 0")).toMatchObject(
    failure(1, /StaleResource/),
  );
  await ok("resource write r __proto__ --delete --revision 1");
  expect([await lines("resource read r"), await lines("resource read r --view v")]).toEqual([
    [],
    [{ key: "__proto__", value: { json: [1] } }],
  ]);

  const bytes = Buffer.from("raw\u001bbytes");
  await ok("send writer/a 1");
  await work(
    root,
    "turn",
    { blocks: [{ resource: "r", key: "b", descriptor: describeBlock(bytes) }] },
    bytes,
  );
  expect(await ok("resource read r --blocks")).toContain(describeBlock(bytes).digest);
  expect(await runLakefront(["resource", "block", "r", "b", ...access])).toEqual({
    code: 0,
    stdout: `${bytes}`,
    stderr: "",
  });
  expect(JSON.parse(await ok("resource inspect r"))).toMatchObject({
    blocks: 1,
    views: [{ view: "v", revision: 1 }],
  });
  expect(await lines("resource list")).toMatchObject([{ resource: "r", revision: 3 }]);
  await ok("resource release r v");
  await ok("resource delete r");
  expect(await run("resource read r")).toMatchObject(failure(1, /^ResourceNotFound/));
});

describe("an uncertain command", () => {
  /** Passes queries on. Of commands it loses every reply, and with `delivers` false the command too. */
  async function lossyUrl(delivers: boolean) {
    const server = createServer(async (request, response) => {
      const isCommand = request.url === "/v1/command";
      const body = Buffer.concat(await request.toArray());
      const headers = { "content-type": "application/json" };
      const reply =
        (delivers || !isCommand) &&
        (await fetch(cluster.url + request.url, { method: "POST", headers, body }));
      if (!reply || isCommand) return response.destroy();
      response.writeHead(reply.status, Object.fromEntries(reply.headers)).end(await reply.text());
    });
    await new Promise<void>((listening) => server.listen(0, "127.0.0.1", listening));
    onTestFinished(() => server.close().closeAllConnections());
    return `http://127.0.0.1:${server.address().port}`;
  }

  test.each([
    ["was applied", true, { code: 0, out: expect.stringContaining('"queued"') }, 1],
    ["never arrived", false, failure(1, /^rejected: another command took sequence 1/), 0],
  ])("that %s exits with 3, and prints the command that settles it", async (_, delivers, outcome, inputs) => {
    const { ok, run } = await realmShell(cluster);
    const sent = await run(`send a/b 1 --retry-for-ms 0 --url ${await lossyUrl(delivers)}`);
    expect(sent).toMatchObject(
      failure(3, /^uncertain: .* run: lakefront outcome 1 --of 0 --digest \w{64} --fence$/),
    );
    const lookUp = sent.err.split("run: lakefront ")[1];
    expect((await run(lookUp.replace(" --fence", ""))).code).toBe(delivers ? 0 : 3);
    expect(await run(lookUp)).toMatchObject(outcome);
    expect(JSON.parse(await ok("realm status")).inputs).toBe(inputs);
  });

  test("is not called rejected by a look-up that fails, though a recorded rejection is", async () => {
    const { run, file } = await realmShell(cluster);
    await run("resource delete absent");
    expect(await run("outcome 1")).toMatchObject(failure(1, /^rejected: ResourceNotFound/));
    expect(await run("outcome 1 --of 99")).toMatchObject(failure(3, /^uncertain: .*HistoryReclaimed/));
    expect(await run("outcome 9 --fence")).toMatchObject(failure(3, /is open/));
    expect(await run(`outcome 1 --key-file ${file("absent")}`)).toMatchObject(failure(3, /no key file/));
  });
});

test("a mistake is named, and signs nothing", async () => {
  const { run, file, lines } = await realmShell(cluster);
  writeFileSync(file("junk"), "{}");
  const enroll = `principal enroll a --public-key ${generateKey().publicKey}`;
  for (const [line, complaint] of [
    ["send account 1", /KIND\/KEY/],
    ["send account/ 1", /a key cannot be/],
    ["send a/b hello", /must be JSON/],
    ["send a/b 9007199254740993", /would round/],
    [`send a/b "${"x".repeat(2 ** 20 - 1)}"`, /limit is 1048576/],
    ["send a/b 1 --wait soon", /--wait must be like/],
    ["send a/b 1 --sent-at 5", /needs --deduplication-key/],
    ["process retry 999", /no process "999"/],
    ["process list --prefix a", /needs --kind/],
    ["principal enroll a", /either --public-key or --new-key-file/],
    [`${enroll} --allow sned`, /takes all or admin, spawn/],
    [`${enroll} --allow send@`, /no scope/],
    [`${enroll} --allow send@account/`, /no prefix/],
    [`${enroll} --allow send@#x`, /a PID cannot be/],
    ["principal grant root", /give --role/],
    ["principal revoke nobody", /PrincipalNotFound/],
    ["realm clock", /either --error-ms-max or --off/],
    ["realm maintenance maybe", /cannot be "maybe"/],
    ["resource write r k", /either --value or --delete/],
    ["realm status --realm elsewhere", /not a live key of principal 0 in a realm elsewhere/],
    [`realm status --key-file ${file("junk")}`, /is not a key file/],
    [`realm status --retry-for-ms 0 --url http://127.0.0.1:${await reservePort()}`, /no cluster answers/],
  ]) {
    expect(await run(line), line).toMatchObject(failure(1, complaint));
  }
  expect(await lines("principal list")).toMatchObject([{ sequence: 0 }]);
});
