import { operatorReplica } from "#archive/repair";
import { realmMachine } from "#authority/realm/machine";
import { createRealm, deleteRealm, realmCounts, realmExists } from "#authority/realm/operator";
import type { RealmRecord } from "#authority/realm/records";
import { isValidKey } from "#authority/realm/signatures";
import type { Replica } from "#authority/replica/replica";
import type { WriteResult } from "#authority/replica/result";
import { logsOf } from "#journal/every-log";
import { type JournalSettings, openStore } from "#journal/open";
import type { Store } from "#journal/store";
import { OperatorError } from "#operator/messages";
import type { RealmCounts } from "#protocol/transit/inspection";
import { publicKey } from "#protocol/transit/values";
import { checkLogName } from "../arguments.ts";
import { uncertainStatus } from "../mistakes.ts";

interface NewRealm {
  realm: string;
  rootKey: string;
  clockErrorMsMax: number | null;
}

export type ListedRealm = { realm: string; position: number } & (RealmCounts | { problem: string });

/** It may be repeated: a realm that has this root key is left as it is. */
export async function initRealm(settings: JournalSettings, terms: NewRealm): Promise<"created" | "exists"> {
  const { realm, rootKey } = terms;
  if (!publicKey.safeParse(rootKey).success) {
    throw new OperatorError("--root-key must be 64 lowercase hex digits, as `lakefront keygen` prints");
  }
  if (!isValidKey(rootKey)) throw new OperatorError("--root-key is not an Ed25519 public key of full order");
  const outcome = await withReplica(settings, realm, async (replica) =>
    settled(realm, await replica.submit((overlay) => createRealm(overlay, { ...terms, now: Date.now() }))),
  );
  if (outcome === "other-root-key") throw new OperatorError(`realm ${realm} exists, with another root key`);
  return outcome;
}

/** Answers whether there was such a realm. It also finishes the erasure of one that was deleted before. */
export function eraseRealm(settings: JournalSettings, realm: string): Promise<boolean> {
  return withReplica(settings, realm, async (replica) => {
    const existed = settled(realm, await replica.submit((overlay) => deleteRealm(overlay, Date.now())));
    if (await replica.erase()) return existed;
    throw new OperatorError(
      `realm ${realm} is deleted, but its history is not yet erased: ${replica.erasureObstacle}; run this again`,
    );
  });
}

/** Loads one realm at a time. One that cannot be read is listed with the reason. */
export async function* listRealms(settings: JournalSettings): AsyncIterable<ListedRealm> {
  const store = await openStore(settings);
  try {
    for await (const { name: realm, position } of logsOf(store.journal, "realm")) {
      const head = await replicaOf(store, realm).read();
      if (head.kind === "refused") yield { realm, position, problem: `${head.reason}: ${head.message}` };
      else if (realmExists(head.reply.state)) {
        yield { realm, position: head.reply.position, ...realmCounts(head.reply.state) };
      }
    }
  } finally {
    await store.close();
  }
}

function replicaOf(store: Store, realm: string): Replica<RealmRecord> {
  return operatorReplica(store, { kind: "realm", name: realm }, realmMachine);
}

async function withReplica<Result>(
  settings: JournalSettings,
  realm: string,
  use: (replica: Replica<RealmRecord>) => Promise<Result>,
): Promise<Result> {
  checkLogName("--realm", realm);
  const store = await openStore(settings);
  try {
    return await use(replicaOf(store, realm));
  } finally {
    await store.close();
  }
}

function settled<Reply>(realm: string, result: WriteResult<Reply>): Reply {
  if (result.kind === "settled") return result.reply;
  if (result.kind === "refused") throw new OperatorError(`realm ${realm} is unchanged: ${result.message}`);
  process.exitCode = uncertainStatus;
  throw new OperatorError(`the outcome is uncertain: ${result.message}; it is safe to run this again`);
}
