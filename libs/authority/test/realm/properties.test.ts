import { deepStrictEqual as same } from "node:assert";
import fc from "fast-check";
import { expect, test } from "vitest";
import { pad } from "#authority/realm/keys";
import { realmMachine } from "#authority/realm/machine";
import * as tables from "#authority/realm/tables";
import { replicaSettings } from "#authority/replica/environment";
import { Replica } from "#authority/replica/replica";
import { systemRuntime } from "#authority/replica/runtime";
import { memoryStore } from "#harness/memory-store";
import { until } from "#harness/until";
import { defaultsOf } from "#operator/settings";
import { finish, taskOf } from "#protocol/task";
import { State } from "#state/state";
import { table } from "#state/table";
import { Resources } from "#storage/resources";
import { day, type LocalRealm } from "./local-realm.ts";
import { histories, play } from "./random-history.ts";

const rowsOf = (state: State, from) => [...state.entries(from)].map(([, row]) => row);
const sorted = (items) => items.toSorted();
const tally = (items) =>
  items.reduce((counts, item) => counts.set(item, (counts.get(item) ?? 0) + 1), new Map());

/** Bytes too, since the bound on replies goes by them. */
function dump(state: State) {
  return sorted(state.tableNames()).map((name) => [
    name,
    state.bytes(table(name)),
    [...state.entries(table(name))],
  ]);
}

/** Works each index and count out again from the rows that it describes. */
function checkIndexes({ state, blobs }: LocalRealm) {
  const rows = (from) => rowsOf(state, from);
  const processes = rows(tables.processes);
  const pids = (wanted) => sorted(processes.filter(wanted).map(({ pid }) => pid));
  same(
    sorted(rows(tables.catalog)),
    pids(() => true),
  );
  same(
    sorted(rows(tables.runnable)),
    pids(({ phase, next, end }) => phase === "ready" && next < end),
  );
  same(
    sorted(rows(tables.blocked)),
    pids(({ phase }) => phase === "failed"),
  );
  const keyed = pids(({ key, phase }) => key !== null && phase !== "retired");
  same(
    keyed.filter((pid) => !rows(tables.names).includes(pid)),
    [],
  );

  const inboxes = processes.flatMap(({ pid, next, end }) =>
    Array.from({ length: end - next }, (_, n) => pad(pid) + pad(next + n)),
  );
  const outputs = rows(tables.outputs);
  const collecting = new Set(processes.filter(({ phase }) => phase === "retired").map(({ pid }) => pad(pid)));
  const live = (keys) => keys.filter((key) => !collecting.has(key.slice(0, pad(0).length)));
  same(live([...state.entries(tables.inputs)].map(([key]) => key)), live(inboxes));
  const counted = (field) =>
    new Map(
      processes.filter((process) => process[field] > 0).map((process) => [process.pid, process[field]]),
    );
  same(tally(outputs.map(({ source }) => source.pid)), counted("outputs"));
  same(tally(rows(tables.timers).map(({ pid }) => pid)), counted("timers"));
  const ids = (list) => sorted(list.map(({ id }) => id));
  same(sorted(rows(tables.pendingOutputs)), ids(outputs));
  same(sorted(rows(tables.messageOrder)), ids(outputs.filter((output) => output.class === "message")));
  same(sorted(rows(tables.sourceOutputs)), ids([...outputs, ...rows(tables.resolvedOutputs)]));

  const mortal = [...processes.filter(({ phase }) => phase !== "retired"), ...rows(tables.views)].filter(
    ({ expiresAt }) => expiresAt !== null,
  );
  same(state.size(tables.deadlines), state.size(tables.timers) + mortal.length);
  const digests = [...rows(tables.contents), ...rows(tables.superseded)].flatMap(
    ({ value }) => value.digest ?? [],
  );
  same(new Map(state.entries(tables.blobs)), tally(digests));
  same(new Set(blobs.keys()), new Set(digests));
  same(
    new Map(state.entries(tables.roleHolders)),
    tally([...rows(tables.principals), ...rows(tables.roles)].flatMap(({ roles }) => roles)),
  );
}

const contentsOf = ({ root }: LocalRealm, resource: string, view: string | null) =>
  ["entries", "block_entries"].map((tag) => root.list(tag, { resource, view }));

/** Lets go of everything, and waits out every retention. */
function empty(realm: LocalRealm) {
  const { root } = realm;
  for (const { pid, phase } of root.list("inspection.processes"))
    if (phase !== "retired") root.do({ retire: { pid } });
  for (const { id: output, class: sort, attempts } of rowsOf(realm.state, tables.outputs)) {
    if (sort === "effect" && attempts === 0) root.do({ attempt: { output, attempt: 1 } });
    if (sort === "effect") root.do({ complete: { output, attempt: attempts || 1, result: { unknown: {} } } });
    else
      root.do(sort === "board" ? { acknowledge: { output, result: { applied: {} } } } : { deliver: output });
  }
  for (const { pid, phase } of root.list("inspection.processes"))
    if (phase !== "retired") root.do({ retire: { pid } });
  for (const { resource } of root.list("resources")) {
    for (const { view } of root.list("views", { resource })) root.do({ release: { resource, view } });
    root.do({ delete_resource: { resource } });
  }
  root.do({ unsubscribe: { name: "feed" } });
  for (const { principal } of root.list("authorization.principals"))
    if (principal > 0) root.change({ remove_principal: { principal } });
  realm.pass(2 * day);
  for (const { output } of root.list("retired_cursors")) root.do({ forget_cursor: { output } });
}

test("in any history the indexes stay true, views hold still, and what is let go is collected", () => {
  const written = new Set();
  const holds = (history) => {
    const views = new Map();
    const realm = play(history, (realm) => {
      checkIndexes(realm);
      for (const resource of ["r", "s"]) {
        const id = realm.state.get(tables.resources, resource)?.id;
        for (const view of id ? ["v", "w"] : []) {
          const held = realm.state.get(tables.views, pad(id) + view);
          if (!held) continue;
          if (!views.has(held.id) && held.revision === realm.root.ask({ resource }).revision)
            views.set(held.id, contentsOf(realm, resource, null));
          const seen = contentsOf(realm, resource, view);
          if (views.has(held.id) && seen[0] !== "TimeUncertain") same(seen, views.get(held.id));
        }
      }
    });
    for (const { writes = [] } of realm.records) for (const [name] of writes) written.add(name);

    empty(realm);
    checkIndexes(realm);
    const retained = [
      "boardMarks",
      "endedProposals",
      "proposals",
      "replies",
      "replyAges",
      "roleHolders",
      "roles",
    ];
    same(sorted(realm.state.tableNames().filter((name) => !retained.includes(name))), [
      "outcomes",
      "principalNames",
      "principals",
      "realm",
      "sequences",
    ]);
    same([realm.state.size(tables.principals), realm.state.size(tables.outcomes)], [1, realm.root.sequence]);
  };
  fc.assert(fc.property(histories, holds), { seed: 4127, numRuns: 8, endOnFailure: true });
  const unvisited = Object.values(tables).flatMap(({ name }) => (written.has(name) ? [] : name));
  expect(sorted(unvisited)).toEqual([
    "oldBoardWrites",
    "openChanges",
    "remains",
    "stops",
    "workers",
    "writesResumed",
  ]);
});

test("replay, and a checkpoint with the records after it, give the state that was decided", async () => {
  const log = { kind: "realm", name: "shop" } as const;
  const holds = async (history, share) => {
    const { records, state } = play(history);
    const replayed = new State().fork();
    for (const [index, record] of JSON.parse(JSON.stringify(records)).entries())
      finish(realmMachine.apply(replayed, record, index + 1));
    same(dump(replayed), dump(state));

    const store = memoryStore();
    const join = (settings) => {
      const environment = {
        store,
        resources: new Resources({ blockCacheBytesMax: 4096 }),
        runtime: systemRuntime,
        settings: { ...defaultsOf(replicaSettings), ...settings },
        observe() {},
      };
      return new Replica(environment, log, realmMachine);
    };
    const append = (replica, some) =>
      replica.submit((overlay) => some.map((record) => overlay.emit(record)).length);
    const cut = Math.floor((records.length * share) / 10);
    await append(join({ checkpointBytesMin: 1, retainRecords: 0, retainBytes: 0 }), records.slice(0, cut));
    await until(
      "the checkpoint has replaced its records",
      async () => (await store.journal.read(log, 0, 0)).trimmedThrough === cut,
    );
    await append(join({ checkpointBytesMin: Number.MAX_SAFE_INTEGER }), records.slice(cut));
    same((await join({}).reads.ask((loaded) => taskOf(() => dump(loaded.state)))).reply, dump(state));
  };
  await fc.assert(fc.asyncProperty(histories, fc.integer({ min: 1, max: 9 }), holds), {
    seed: 77,
    numRuns: 6,
    endOnFailure: true,
  });
});
