import { createPrivateKey, createPublicKey } from "node:crypto";
import { join } from "node:path";
import { verifyLog } from "#archive/verify";
import { initRealm } from "#cli/realms/operator";
import { Cluster, type Member } from "#harness/cluster";
import { scratchFolder } from "#harness/program";
import { hex, Key, Signer } from "#harness/transit";
import { settingsFor as defaultsFor, putBlocks, sendTo } from "#harness/transit-realm";
import { until } from "#harness/until";
import { everyLog } from "#journal/every-log";
import { initJournal, openStore, openStoreToRead } from "#journal/open";
import type { Store } from "#journal/store";
import { header } from "#protocol/headers";

export const acme = { kind: "board", name: "acme" } as const;
export const shop = { kind: "realm", name: "shop" } as const;

/** The time limit is long, so that a busy machine causes no doubt. */
export const settingsFor = (journal: string) => ({ ...defaultsFor(journal), journalTimeoutMs: 60_000 });
export const newFolder = () => `file:${join(scratchFolder(), "journal")}`;
export const newObjects = () => `file:${join(scratchFolder(), "objects")}`;
export const newFile = () => join(scratchFolder(), "backup");

export async function withStore<Result>(url: string, use: (store: Store) => Promise<Result>) {
  const store = await openStore(settingsFor(url));
  return use(store).finally(() => store.close());
}

export async function reading<Result>(url: string, use: (store: Store) => Promise<Result>) {
  const store = await openStoreToRead(settingsFor(url));
  return use(store).finally(() => store.close());
}

/** The name of each log, or in its place the problem that `verify` finds in it. */
export function soundLogs(url: string) {
  return reading(url, async (store) => {
    const sound = [];
    for await (const log of everyLog(store.journal))
      sound.push((await verifyLog(store, log)).problem ?? log.name);
    return sound;
  });
}

/** One node that flushes and trims after very little, and keeps even small tables in segments. */
export function nodeOn(journal: string, env?: NodeJS.ProcessEnv) {
  const nodeFlags = ["--checkpoint-bytes-min", "4000", "--retain-records", "20", "--drain-grace-ms", "0"];
  nodeFlags.push("--block-cache-bytes-max", "4096");
  return new Cluster({ journal, nodeFlags, env }).addNode("n1");
}

/** It is fixed, so that a stored realm can still be asked. */
export const rootSeed = Buffer.alloc(32, 7);

function rootKey() {
  const der = Buffer.concat([Buffer.from("302e020100300506032b657004220420", "hex"), rootSeed]);
  const secret = createPrivateKey({ key: der, format: "der", type: "pkcs8" });
  const publicKey = createPublicKey(secret)
    .export({ format: "der", type: "spki" })
    .toString("hex")
    .slice(-64);
  return Object.assign(new Key(), { secret, publicKey });
}

export const rootAt = ({ url }: { url: string }, sequence = 0) =>
  new Signer(url, "shop", 0, rootKey(), { sequence });

export function keyed(
  node: Member,
  board: string,
  key: string,
  sentAt = Date.now(),
  row: object = { id: key },
) {
  const input = { rows: [row], idempotencyKey: key };
  return node.rpc(board, "mutate.insert", input, { headers: { [header.sentAt]: String(sentAt) } });
}

/**
 * A new installation and its node. `acme` has a checkpoint and a trimmed tail, `small` has neither, `gone` is
 * dropped, and the realm `shop` has a checkpoint and all its history.
 */
export async function startSample({ objects }: { objects?: string } = {}) {
  const journal = newFolder();
  await initJournal({ ...settingsFor(journal), objects });
  const rootKeyHex = rootKey().publicKey;
  await initRealm(settingsFor(journal), { realm: "shop", rootKey: rootKeyHex, clockErrorMsMax: null });
  const node = await nodeOn(journal);
  // Long ago, so that a stored copy can be retried on a machine with any clock.
  const sentAt = 1_700_000_000_000;
  for (let n = 0; n < 48; n++) await keyed(node, "acme", `k${n}`, sentAt);
  await keyed(node, "small", "first", sentAt, { id: "é", price: 1.5, tags: ["a"], sold: false });
  await keyed(node, "small", "rejected", sentAt, { id: "é" });
  await keyed(node, "gone", "first", sentAt);
  await node.value("gone", "board.drop", { idempotencyKey: "drop" });

  const root = rootAt(node);
  const spawn = root.signCommand({ spawn: { kind: "till", key: "front", state: hex("open") } });
  const pid = (await root.submit(spawn)).body.position;
  await root.run(sendTo(pid, "waiting"));
  await root.run({ create_resource: { resource: "files" } });
  await putBlocks(root, "files", { a: Buffer.from("00ff80", "hex"), empty: Buffer.alloc(0) });
  await putBlocks(root, "files", { b: Buffer.from("second") });
  await withStore(journal, (stored) =>
    until("the sample is compacted", async () => {
      const [board, realm] = [await stored.journal.read(acme, 0, 0), await stored.journal.read(shop, 0, 0)];
      return board.trimmedThrough > 0 && realm.checkpointPosition > 0;
    }),
  );
  const facts = { sentAt, spawn, pid };
  return { journal, node, root, facts, seen: await observe(node, facts) };
}

export type Sample = Awaited<ReturnType<typeof startSample>>;

/** What a user finds of the sample: its data, and the answers to retries. */
export async function observe(
  node: Member,
  { sentAt, spawn, pid }: { sentAt: number; spawn: string; pid: number },
) {
  const root = rootAt(node);
  const { process, state, input } = await root.read({ process: pid });
  const tagOf = ({ body }) => body.error?._tag;
  return {
    acme: (await node.value("acme", "rows.get", { ids: ["k0", "k25", "k47"] })).rows,
    small: (await node.value("small", "rows.get", { ids: ["é"] })).rows,
    gone: tagOf(await node.rpc("gone", "rows.get", { ids: [] })),
    retried: (await keyed(node, "acme", "k3", sentAt)).body,
    reused: tagOf(await keyed(node, "small", "first", sentAt)),
    rejected: tagOf(await keyed(node, "small", "rejected", sentAt, { id: "é" })),
    process: { kind: process.kind, state, input: input.value },
    receipt: (await root.post("command", spawn)).body,
    blocks: (await root.blocks({ block_entries: { resource: "files" } })).body.blocks,
  };
}
