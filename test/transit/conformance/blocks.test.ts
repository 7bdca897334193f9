import { randomBytes } from "node:crypto";
import { describe, expect, vi } from "vitest";
import { hex, type Signer } from "#harness/transit";
import {
  blockWrites,
  describeBytes,
  enroll,
  nextTurn,
  onProcesses,
  onResource,
  publish,
  putBlocks,
  replaceGrants,
  revokeKey,
  spawn,
} from "#harness/transit-realm";
import { action, resourceAction } from "#protocol/transit/authorization";
import {
  a,
  b,
  cluster,
  control,
  gateOf,
  realmAt,
  redis,
  redisKeys,
  storedBytes,
  testOnStage,
  verdict,
  waitAt,
} from "./stage.ts";

// These tests count and damage blobs in the journal, from where a flush after each append would take them at once.
vi.stubEnv("LAKEFRONT_CHECKPOINT_BYTES_MIN", undefined);
const test = await testOnStage();

const KiB = 1024;
const files = { block_entries: { resource: "files" } };
const bytes = Buffer.from("the bytes of a block");

async function realmWithFiles() {
  const root = await realmAt();
  await root.run({ create_resource: { resource: "files" } });
  return root;
}

describe("blocks", () => {
  test("a body that is short, long, corrupt or not canonical base64 is refused with nothing staged", async () => {
    const root = await realmWithFiles();
    const { blocks, body } = blockWrites("files", {
      a: Buffer.from("fbff", "hex"),
      b: Buffer.from("fffe", "hex"),
    });
    const turn = await nextTurn(root, await spawn(root), { blocks });
    const before = await storedBytes(root.realm);
    const base64 = (digits: string) => Buffer.from(digits, "hex").toString("base64");
    expect(body).toBe("+////g==");

    for (const wrong of [
      undefined,
      "",
      base64("fbff"),
      base64("fbffff"),
      base64("fbfffffe00"),
      base64("fbffffff"),
      base64("fffefbff"),
      "+////g",
      "+////g=",
      "+////h==",
      "-____g==",
      "+///\n/g==",
      " +////g==",
      "+/8=//4=",
    ]) {
      expect([wrong, verdict(await root.command(turn, wrong))]).toEqual([wrong, "400 refused InvalidBlocks"]);
    }
    expect(verdict(await root.command({ fence: {} }, body))).toBe("400 refused InvalidBlocks");
    expect(await storedBytes(root.realm)).toEqual(before);
    expect(verdict(await root.command(turn, body))).toBe("200 settled");
    expect(await storedBytes(root.realm)).not.toEqual(before);
  });

  test("blocks are published with their turn's state, input and outputs, or none of them is", async () => {
    const root = await realmWithFiles();
    const pid = await spawn(root);
    const { blocks, body } = blockWrites("files", { a: bytes });
    const outputs = [{ send: { to: { pid }, value: "" } }];
    const { turn } = await nextTurn(root, pid, { blocks, outputs, state: hex("next") });
    const seen = async () => {
      const { process, state } = await root.read({ process: pid });
      const stored = await redis.command("HLEN", redisKeys(root.realm).blobs);
      return [state, process.queued, process.pending_outputs, (await root.read(files)).items.length, stored];
    };

    const expects = [{ resource: "files", revision: 9 }];
    expect(verdict(await root.command({ turn: { ...turn, revision: 9 } }, body))).toBe(
      "409 settled StaleRevision",
    );
    expect(verdict(await root.command({ turn: { ...turn, expects } }, body))).toBe(
      "409 settled StaleResource",
    );
    expect(await seen()).toEqual(["", 1, 0, 0, 0]);
    await root.run({ turn }, body);
    expect(await seen()).toEqual([hex("next"), 0, 1, 1, 1]);
  });

  test("the journal's record holds the signed request, and none of the body", async () => {
    const root = await realmWithFiles();
    const { blocks, body } = blockWrites("files", { a: bytes });
    const envelope = root.signCommand(await nextTurn(root, await spawn(root), { blocks }), { blocks: body });
    const { position } = (await root.submit(envelope)).body;
    const record = String(await redis.command("HGET", redisKeys(root.realm).log, position));
    const { request, signature } = JSON.parse(envelope);
    expect(JSON.parse(record.slice(record.indexOf("\t")))).toMatchObject({ request, signature });
    for (const encoding of ["utf8", "hex", "base64"] as const)
      expect(record).not.toContain(bytes.toString(encoding));
  });

  test("an accepted command gets its receipt again without a body, while it is still authorized", async () => {
    const root = await realmWithFiles();
    const executes = onProcesses(action.execute);
    const worker = await enroll(root, executes, onResource(resourceAction.write, "files"));
    const { blocks, body } = blockWrites("files", { a: bytes });
    const turn = await nextTurn(root, await spawn(root), { blocks });
    const bodiless = worker.signCommand(turn);
    const position = await worker.run(turn, body);
    expect((await worker.at(b).submit(bodiless)).body).toEqual({ position });
    await replaceGrants(root, worker, executes);
    expect(verdict(await worker.at(b).submit(bodiless))).toBe("403 refused AccessDenied");
  });

  test("128 KiB of blocks pass in each direction, and a page stops before more would", async () => {
    const root = (await realmWithFiles()).at(cluster.router);
    const [first, second] = [randomBytes(64 * KiB), randomBytes(64 * KiB)];
    await putBlocks(root, "files", { a: first, b: second, c: Buffer.alloc(0), gone: Buffer.alloc(0) });
    await putBlocks(root, "files", { d: bytes, gone: null });

    const page = await root.blocks(files);
    expect(Buffer.from(page.body.blocks, "base64").equals(Buffer.concat([first, second]))).toBe(true);
    expect(page.text.length).toBeLessThanOrEqual(256 * KiB);
    const { items, next } = page.body.response.body;
    expect(items.map(({ key }) => key)).toEqual(["a", "b", "c"]);
    const rest = (await root.blocks({ block_entries: { resource: "files", after: next } })).body;
    expect(rest.response.body).toMatchObject({ items: [{ key: "d" }], next: null });
    expect(rest.blocks).toBe(bytes.toString("base64"));

    const tooMuch = Buffer.alloc(128 * KiB + 1).toString("base64");
    expect(verdict(await root.command({ fence: {} }, tooMuch))).toBe("400 refused InvalidBlocks");
  });

  test("/v1/blocks serves only block_entries and snapshot_read, and takes no hint", async () => {
    const root = (await realmWithFiles()).at(cluster.router);
    await putBlocks(root, "files", { a: bytes });
    await root.read({ open_snapshot: { id: "s", resources: ["files"] } });
    const finishing = { snapshot_read: { id: "s", resource: "files", of: "blocks", finish: true } } as const;
    expect(verdict(await root.blocks({ entries: { resource: "files" } }))).toBe(
      "400 refused MalformedRequest",
    );
    expect(verdict(await root.blocks(files, waitAt(1)))).toBe("400 refused InvalidHint");
    expect(verdict(await root.blocks(finishing, control))).toBe("400 refused InvalidHint");
    expect((await root.blocks(finishing)).body.blocks).toBe(bytes.toString("base64"));
  });

  test.each([
    ["missing", ["HDEL"]],
    ["corrupt", ["HSET", "the bytes of a clock"]],
    ["cut short", ["HSET", "the bytes"]],
  ])("a stored block that is %s gives no success body, while /v1/query still lists it", async (_, damage) => {
    const root = await realmWithFiles();
    await putBlocks(root, "files", { a: Buffer.from("sound"), b: bytes });
    await root.read({ open_snapshot: { id: "s", resources: ["files"] } });
    const [command, ...replacement] = damage;
    await redis.command(command, redisKeys(root.realm).blobs, describeBytes(bytes).digest, ...replacement);

    const finishing = { snapshot_read: { id: "s", resource: "files", of: "blocks", finish: true } } as const;
    for (const kind of [files, finishing]) {
      const { status, text } = await root.at(cluster.router).blocks(kind);
      expect([status, text]).toEqual([503, '{"err":"BlockUnavailable"}']);
    }
    expect((await root.read(files)).items).toHaveLength(2);
    await putBlocks(root, "files", { c: bytes });
    expect(verdict(await root.blocks(finishing))).toBe("200 settled");
  });

  const denied = "403 refused AccessDenied";
  test.each<[string, (root: Signer, reader: Signer) => Promise<unknown>, string]>([
    ["a revoked key", revokeKey, denied],
    ["a withdrawn grant", (root, reader) => replaceGrants(root, reader), denied],
    [
      "any other change of policy",
      (root) => publish(root, { define_role: { role: "r" } }),
      "409 refused Conflict",
    ],
    ["a mere write", (root) => putBlocks(root, "files", { a: null }), "200 settled"],
  ])("authority is checked again after the bytes are fetched: %s", async (_, change, expected) => {
    const root = await realmWithFiles();
    await putBlocks(root, "files", { a: bytes });
    const reader = (await enroll(root, onResource(resourceAction.read, "files"))).at(b);
    const catching = gateOf(b).catchNext(redisKeys(root.realm).blobs);
    const replying = reader.blocks(files);
    const fetch = await catching;
    await change(root.at(a), reader);
    fetch.release();

    const reply = await replying;
    expect(verdict(reply)).toBe(expected);
    expect(reply.text.includes(bytes.toString("base64"))).toBe(reply.status === 200);
  });
});
