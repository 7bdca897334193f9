import fc from "fast-check";
import { expect, test } from "vitest";
import { memoryStore } from "#journal/embedded/memory-store";
import { defaultsOf } from "#operator/settings";
import { taskOf } from "#protocol/task";
import { table } from "#state/table";
import { objectsOf, pointerOf, readRoot } from "#storage/checkpoint";
import { Resources } from "#storage/resources";
import { lookUpAll, scanTable } from "#storage/scan";
import { replicaSettings } from "../src/replica/environment.ts";
import { Replica } from "../src/replica/replica.ts";
import { systemRuntime } from "../src/replica/runtime.ts";

const log = { kind: "board", name: "b" } as const;
const names = ["rows", "numbers", "objects"];
const oddKeys = ["", "\0", "é", "\ud800", "\u{1f600}", "\uffff"];
const keyOf = (name, n) => (name === "numbers" ? n : (oddKeys[n % 50] ?? "k") + String(n).padStart(4, "0"));

function rowOf(name, n, salt) {
  if (name === "objects") return { n, salt, list: [null, "\udc00"] };
  if (name === "numbers") return salt % 7 === 0 ? "\ud800 " : "x".repeat(salt % 40);
  // One salt in twenty makes segments large enough to have an object each.
  const wide = salt % 20 === 0 ? "w".repeat(9000) : "";
  return JSON.stringify({ id: n, a: `a"},${salt}`, b: { a: ["漢", salt] }, c: wide });
}

/** Each edit covers a stretch of keys, as queues and imports do. */
function* writesOf({ name, from, count, step, salt }) {
  for (let n = from; n < from + count * step; n += step) yield [keyOf(name, n), rowOf(name, n, salt)];
}

const machine = {
  definition: "model",
  resident: [],
  encode: (record) => taskOf(() => JSON.stringify(record)),
  decode: (bytes) => taskOf(() => JSON.parse(String(bytes))),
  apply: (state, edit) =>
    taskOf(() => {
      const into = table(edit.name);
      if (edit.kind === "clear") state.clear(into);
      else if (edit.kind === "dropField") state.dropField(into, edit.field);
      else
        for (const [key, value] of writesOf(edit))
          edit.kind === "set" ? state.set(into, key, value) : state.delete(into, key);
    }),
  reincarnate() {},
  eraseThrough: () => 0,
};

function applyToModel(rows: Map<unknown, unknown>, edit) {
  if (edit.kind === "clear") rows.clear();
  else if (edit.kind === "dropField")
    for (const [key, text] of rows)
      rows.set(key, JSON.stringify({ ...JSON.parse(text), [edit.field]: undefined }));
  else
    for (const [key, value] of writesOf(edit)) edit.kind === "set" ? rows.set(key, value) : rows.delete(key);
}

const stretch = {
  name: fc.constantFrom(...names),
  from: fc.nat(600),
  count: fc.integer({ min: 1, max: 150 }),
  step: fc.constantFrom(1, 1, 7),
  salt: fc.nat(1000),
};
const edit = fc.oneof(
  { weight: 12, arbitrary: fc.record({ kind: fc.constant("set"), ...stretch }) },
  { weight: 7, arbitrary: fc.record({ kind: fc.constant("delete"), ...stretch }) },
  { weight: 1, arbitrary: fc.record({ kind: fc.constant("clear"), name: stretch.name }) },
  {
    weight: 1,
    arbitrary: fc.record({
      kind: fc.constant("dropField"),
      name: fc.constant("rows"),
      field: fc.constantFrom("a", "b"),
    }),
  },
);
const step = fc.record({
  edits: fc.array(edit, { minLength: 1, maxLength: 3 }),
  writer: fc.constantFrom(0, 0, 0, 1),
  reader: fc.nat(1),
  next: fc.constantFrom("flush", "flush", "evict", "go on", "go on"),
  range: fc.tuple(fc.nat(700), fc.nat(300)),
});

async function collected(batches) {
  const rows = [];
  for await (const batch of batches) rows.push(...batch);
  return rows;
}

test.each([
  ["a cache of a few blocks", 4096],
  ["a cache that holds all", 2 ** 26],
])(
  "with %s, tables are a sorted map through flushes, merges, collections and evictions",
  async (_, blockCacheBytesMax) => {
    const seen = { checkpoint: 0, merge: 0, compactionFailed: 0, reads: 0 };
    const run = async (steps) => {
      const store = memoryStore();
      const open = () => {
        const settings = { ...defaultsOf(replicaSettings), checkpointBytesMin: 600, collectAfterMs: 0 };
        const observe = (_log, { kind }) => kind in seen && seen[kind]++;
        const resources = new Resources({ blockCacheBytesMax });
        return new Replica({ store, resources, runtime: systemRuntime, settings, observe }, log, machine);
      };
      const nodes = [open(), open()];
      const everyNode = [...nodes];
      const model = new Map(names.map((name) => [name, new Map()]));
      for (const { edits, writer, reader, next, range } of steps) {
        const written = await nodes[writer].submit((overlay) => {
          for (const each of edits) overlay.emit(each);
        });
        expect(written).toEqual({ kind: "settled", reply: undefined });
        for (const each of edits) applyToModel(model.get(each.name), each);
        if (next === "flush") await nodes[writer].rest();
        if (next === "evict") nodes[reader] = everyNode[everyNode.push(open()) - 1];

        const { name } = edits[0];
        const { loader } = nodes[reader];
        const sorted = [...model.get(name)].sort(([a], [b]) => (a < b ? -1 : 1));
        const [from, until] = [keyOf(name, range[0]), keyOf(name, range[0] + range[1])];
        const keys = Array.from({ length: 40 }, (_, n) => keyOf(name, (range[0] + n * 17) % 700));
        // First, so that the gaps which it notes are put to the test by the other reads.
        const backwards = await nodes[reader].reads.ask(({ state }) =>
          taskOf(() =>
            [[], [from, until]].map((range) =>
              [...state.scan(table(name), "desc", ...range)].filter(Boolean),
            ),
          ),
        );
        const inRange = sorted.filter(([key]) => key >= from && key < until);
        expect(backwards.reply ?? backwards).toEqual([sorted.toReversed(), inRange.toReversed()]);
        const inSteps = await nodes[reader].reads.atHead(async ({ state }) => ({
          count: state.size(table(name)),
          all: await collected(scanTable(loader, state, table(name))),
          found: await collected(lookUpAll(loader, state, table(name), keys)),
        }));
        expect(inSteps.reply ?? inSteps).toEqual({
          count: sorted.length,
          all: sorted,
          found: keys.map((key) => [key, model.get(name).get(key)]),
        });
        const atOnce = await nodes[reader].reads.ask(({ state }) =>
          taskOf(() => [state.first(table(name)), [...state.entries(table(name), from, until)]]),
        );
        expect(atOnce.reply ?? atOnce).toEqual([sorted[0], inRange]);
      }

      // Once all is deleted, the totals are back at nothing, whichever node counted and whatever was merged.
      const emptied = await nodes[0].submitTask(
        (overlay) =>
          taskOf(() => {
            const bytes = names.map((name) => {
              const { state } = overlay;
              const draft = state.fork();
              const [last, ...others] = [...model.get(name).keys()];
              for (const key of others) draft.delete(table(name), key);
              const before = draft.bytes(table(name));
              if (last === undefined) return before;
              draft.set(table(name), last, "{}");
              const alone = state.fork();
              alone.clear(table(name));
              alone.set(table(name), last, "{}");
              return draft.bytes(table(name)) - alone.bytes(table(name));
            });
            return bytes;
          }),
        {
          likely: (state) =>
            names.flatMap((name) =>
              [...model.get(name).keys()].map((key) => state.needForRow(table(name), key)),
            ),
        },
      );
      expect(emptied.reply ?? emptied).toEqual([0, 0, 0]);

      for (const node of everyNode) await node.merged();
      for (let round = 0; round < 4; round++) await nodes[0].rest().then(() => nodes[0].merged());
      const { checkpoint } = await store.journal.read(log, 0, 0);
      const { root, mark } = pointerOf(checkpoint);
      const live = objectsOf(await readRoot(nodes[0].loader.storage, root, checkpoint.head.position)).add(
        root[0],
      );
      expect([new Set(await store.objects.list(log)), mark]).toEqual([live, undefined]);
      for (const { loader } of everyNode) {
        expect(loader.storage.resources.heldBytes).toBe(0);
        seen.reads += loader.storage.resources.reads;
      }
    };
    const numRuns = Number(process.env.LAKEFRONT_MODEL_RUNS ?? 2);
    await fc.assert(fc.asyncProperty(fc.array(step, { minLength: 50, maxLength: 70 }), run), {
      seed: 15,
      numRuns,
      endOnFailure: true,
    });
    expect(seen.compactionFailed).toBe(0);
    expect(Math.min(seen.checkpoint, seen.merge, seen.reads)).toBeGreaterThan(5);
  },
);
