import { expect, test } from "vitest";
import { startCluster } from "#harness/cluster";
import { runLakefront } from "#harness/program";
import { hex, Key, Signer } from "#harness/transit";
import { putBlocks, sendTo, spawn } from "#harness/transit-realm";
import { until } from "#harness/until";

test("a realm that `realm init` made serves commands, queries, waits and blocks through the router", async () => {
  const { journal, url, nodes } = await startCluster({ nodes: 1 });
  const key = new Key();
  const flags = ["--journal", journal, "--realm", "shop", "--root-key", key.publicKey];
  expect(await runLakefront(["realm", "init", ...flags])).toMatchObject({ code: 0, stderr: "" });
  const root = new Signer(url, "shop", 0, key);

  const pid = await spawn(root);
  const waiting = root.query({ process: pid }, { headers: { "x-transit-wait": `${pid}:1000` } });
  await until("the wait is parked", () => nodes[0].metric("lakefront_node_transit_parked_waits"));
  await root.run(sendTo(pid, "hello"));
  expect((await waiting).body.body.input.value).toBe(hex("hello"));

  await root.run({ create_resource: { resource: "files" } });
  await putBlocks(root, "files", { a: Buffer.from("00ff80", "hex") });
  expect((await root.blocks({ block_entries: { resource: "files" } })).body.blocks).toBe("AP+A");
});
