import { realmMachine } from "#authority/realm/machine";
import type { RealmRecord } from "#authority/realm/records";
import type { ReplicaCache } from "#authority/replica/cache";
import type { Replica } from "#authority/replica/replica";
import type { Journal, ListedLog, LogId } from "#journal/journal";

export type RealmReplica = Replica<RealmRecord>;

/** Bounds the memory of a listing, and the time for which one call holds the journal. */
const realmsPerPage = 500;

export function realmLog(name: string): LogId {
  return { kind: "realm", name };
}

export function realmReplica(replicas: ReplicaCache, name: string): RealmReplica {
  return replicas.get(realmLog(name), realmMachine);
}

/** Every realm's log, by name. That of a deleted realm is among them. */
export async function* realmLogs(journal: Journal): AsyncIterable<ListedLog> {
  for (let after = ""; ; ) {
    const page = await journal.listLogs("realm", { prefix: "", after, limit: realmsPerPage });
    yield* page;
    if (page.length < realmsPerPage) return;
    after = (page.at(-1) as ListedLog).name;
  }
}
