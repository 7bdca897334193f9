import { readFileSync } from "node:fs";
import { Agent, fetch } from "undici";
import { describe, expect } from "vitest";
import { operatorReplica } from "#archive/repair";
import { realmMachine } from "#authority/realm/machine";
import { selfSignedCertificate } from "#harness/certificate";
import { runLakefront } from "#harness/program";
import { Signer, send } from "#harness/transit";
import { settingsFor, spawn, uniqueName } from "#harness/transit-realm";
import { emptyHead, recordsOf, sealEntry } from "#journal/entry";
import { openStore } from "#journal/open";
import { realmLog } from "#node/realms/realm-log";
import { definition } from "#protocol/transit/envelopes";
import {
  a,
  b,
  cluster,
  get,
  identity,
  native,
  realmAt,
  routerBefore,
  storedBytes,
  testOnStage,
  verdict,
} from "./stage.ts";

const test = await testOnStage("native");

const otherDefinition = "0".repeat(64);
const health = ({ url }: { url: string }) => send(`${url}/health`, "", get);

describe("surfaces", () => {
  test("a native node has the Transit /health and 404, and no other route", async () => {
    expect((await health(native)).text).toBe('{"ready":true,"profile":"native_v1"}');
    for (const call of [
      "POST /rpc/node.stats",
      "POST /warm",
      "POST /health",
      "GET /watch",
      "GET /export",
      "GET /boards",
      "GET /metrics",
      "GET /",
    ]) {
      const [method, path] = call.split(" ");
      const { status, text } = await send(native.url + path, "", {
        method,
        headers: { "x-lakefront-board": "b" },
      });
      expect([call, status, text]).toEqual([call, 404, '{"err":"UnknownRoute"}']);
    }
  });

  test("a boards node has the boards' /health and 404, and no Transit route", async () => {
    const boards = await cluster.addNode("boards");
    const root = await realmAt(boards);
    expect((await health(boards)).text).toBe('{"ok":true,"nodeId":"boards"}');
    for (const route of ["command", "query", "blocks"] as const) {
      expect(await root.post(route, root.signQuery(identity))).toMatchObject({
        status: 404,
        body: { status: "error", error: { _tag: "UnknownProcedure" } },
      });
    }
    await boards.kill();
  });

  test("a node with both surfaces, and the router, have the /health fields of both", async () => {
    const fields = { ok: true, ready: true, profile: "native_v1" };
    expect((await health(a)).body).toEqual({ ...fields, nodeId: "a" });
    expect((await health(cluster.router)).body).toEqual({ ...fields, nodeId: "router" });
  });

  test("the router is a TLS ingress for a native node", async () => {
    const { certFile: cert, keyFile: key } = await selfSignedCertificate();
    const router = await routerBefore(native, "--tls-cert-file", cert, "--tls-key-file", key);
    const root = await realmAt(router);
    const url = `https://127.0.0.1:${router.port}/v1/command`;
    const call = { method: "POST", body: root.signCommand({ fence: {} }) };

    await expect(root.command({ fence: {} })).rejects.toMatchObject({ code: "ECONNRESET" });
    await expect(fetch(url, call)).rejects.toMatchObject({ cause: { code: "DEPTH_ZERO_SELF_SIGNED_CERT" } });
    const dispatcher = new Agent({ connect: { ca: readFileSync(cert) } });
    expect(await (await fetch(url, { ...call, dispatcher })).json()).toEqual({ position: 2 });
    await dispatcher.close();
    await router.kill();
  });
});

describe("another definition", () => {
  async function expectRefusedAndUntouched(root: Signer) {
    const before = await storedBytes(root.realm);
    const target = ["--journal", cluster.journal, "--realm", root.realm];
    const init = await runLakefront(["realm", "init", ...target, "--root-key", root.key.publicKey]);
    expect(init).toMatchObject({ code: 1, stderr: expect.stringContaining(otherDefinition) });
    for (const reply of [await root.command({ fence: {} }), await root.query(identity)]) {
      expect(verdict(reply)).toBe("503 refused LogCorrupt");
    }
    expect(await storedBytes(root.realm)).toEqual(before);
    await (await realmAt(b)).run({ fence: {} });
  }

  test("a history of another definition is refused, and left byte for byte", async () => {
    const model = await realmAt();
    await spawn(model);
    const store = await openStore(settingsFor(cluster.journal));
    const realm = uniqueName();
    const records = (await store.journal.read(realmLog(model.realm), 0, 1_000_000)).entries
      .flatMap(recordsOf)
      .map((record) => record.replaceAll(definition, otherDefinition).replaceAll(model.realm, realm));
    await store.journal.append(realmLog(realm), emptyHead, sealEntry(emptyHead, "id", records), {
      writer: "other",
    });
    await store.close();
    await expectRefusedAndUntouched(new Signer(b.url, realm, 0, model.key));
  });

  test("a checkpoint of another definition is refused, and left byte for byte", async () => {
    const root = await realmAt(b);
    const store = await openStore(settingsFor(cluster.journal));
    const other = { ...realmMachine, definition: `realm.1.${otherDefinition}` };
    expect(await operatorReplica(store, realmLog(root.realm), other).rest()).toBe(true);
    await store.close();
    await b.restart();
    await expectRefusedAndUntouched(root);
  });
});
