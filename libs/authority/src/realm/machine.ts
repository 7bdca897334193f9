import { type Layout, parseLargeJson } from "#protocol/large-json";
import type { Task } from "#protocol/task";
import { definition } from "#protocol/transit/envelopes";
import type { Draft } from "#state/state";
import { table } from "#state/table";
import { applyWrites, writesPerStep } from "#state/transaction";
import { isBlobTable } from "../blob-tables.ts";
import { assertKnownFields, type Machine, Unsupported } from "../machine.ts";
import { maintenanceDueAt } from "./maintenance.ts";
import { blockedCount } from "./processes/directory.ts";
import { type RealmRecord, recordVersion, versionNeeded } from "./records.ts";
import { reincarnate } from "./reincarnation.ts";
import { removalOf } from "./removal.ts";
import { blobs, realms, stops, tombstone } from "./tables.ts";

export const realmMachine: Machine<RealmRecord> = {
  definition: `realm.${recordVersion}.${definition}`,
  resident: [realms.name, tombstone.name],
  liveBlobs: blobs,
  encode,
  decode,
  apply,
  reincarnate,
  discard: (state, { position }) => state.set(tombstone, "deletedAt", position),
  eraseThrough: (state) => state.get(tombstone, "deletedAt") ?? 0,
  summarize: (state) => ({
    dueAt: maintenanceDueAt(state),
    blocked: blockedCount(state) || undefined,
    stops: state.size(stops) || undefined,
  }),
  removal: removalOf,
};

function* encode(record: RealmRecord): Task<string> {
  if (record.kind === "reservation" || record.writes.length <= writesPerStep) return JSON.stringify(record);
  const { writes, ...rest } = record;
  const pieces: string[] = [];
  for (let from = 0; from < writes.length; from += writesPerStep) {
    pieces.push(JSON.stringify(writes.slice(from, from + writesPerStep)).slice(1, -1));
    yield;
  }
  return `${JSON.stringify(rest).slice(0, -1)},"writes":[${pieces.join()}]}`;
}

/** A record is mostly long strings, so this much is parsed in a millisecond or two. */
const wholeBytesMax = 256 * 1024;
/** Every part is parsed: none stays text. */
const anyJson: Exclude<Layout, "text"> = { fields: {} };
anyJson.items = anyJson.others = anyJson;

function* decode(bytes: Buffer): Task<RealmRecord> {
  return known(
    bytes.length <= wholeBytesMax ? JSON.parse(bytes.toString()) : yield* parseLargeJson(bytes, anyJson),
  );
}

const kinds: RealmRecord["kind"][] = [
  "command",
  "compact",
  "creation",
  "deletion",
  "maintenance",
  "mending",
  "reservation",
];
const fields = "version definition kind request signature key at interval writes wakes".split(" ");

function known(record: RealmRecord): RealmRecord {
  if (record.version !== versionNeeded(record)) throw new Unsupported(`its version is ${record.version}`);
  if (!kinds.includes(record.kind)) throw new Unsupported(`it is of the kind ${JSON.stringify(record.kind)}`);
  assertKnownFields("it", record, fields);
  if (record.kind === "reservation" || record.definition === definition) return record;
  throw new Unsupported(`its definition is ${record.definition}`);
}

function* apply(state: Draft, record: RealmRecord): Task {
  if (record.kind === "reservation") return;
  if (record.kind === "deletion") {
    // The flush that the erasure needs will empty the others.
    for (const name of state.tableNames()) if (!isBlobTable(name)) state.clear(table(name));
  }
  yield* applyWrites(state, record.writes);
}
