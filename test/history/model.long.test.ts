// Seeded writes, migrations, restores and erasures on two nodes that flush, merge and collect all the time. A plain
// model keeps the board at every position. MODEL_SEEDS and MODEL_STEPS ask for more.
import { isDeepStrictEqual } from "node:util";
import { beforeAll, expect, test } from "vitest";
import { verifyLog } from "#archive/verify";
import type { Board, Row } from "#client/node";
import { Random } from "../chaos/random.ts";
import { all, boardLog, Stage, seqOf } from "./stage.ts";

const seeds = Array.from({ length: Number(process.env.MODEL_SEEDS ?? 2) }, (_, n) => n + 1);
const stepCount = Number(process.env.MODEL_STEPS ?? 250);
const ids = Array.from({ length: 24 }, (_, n) => `r${String(n).padStart(2, "0")}`);

let stage: Stage;
beforeAll(async () => {
  stage = await Stage.start();
  return stage.stop;
});

interface Moment {
  seq: number;
  rows: Map<string, Row>;
  /** The present name of the column that is renamed, and whether `n` has an index. */
  label: string;
  isIndexed: boolean;
}

class Model {
  readonly moments: Moment[] = [];
  /** By id, the changes that `rows.history` shows. */
  readonly versions = new Map<string, { seq: number; row: Row | null }[]>();
  /** An erasure takes the whole of the append that has its seq. */
  readonly appendEnds: number[] = [];
  floor = 0;
  restoredAt = 0;

  get now() {
    return this.moments.at(-1);
  }

  at(seq: number) {
    return this.moments.findLast((moment) => moment.seq <= seq);
  }

  add(seq: number, changes: Partial<Moment>, touched: string[] = []) {
    this.moments.push({ ...this.now, ...changes, seq });
    for (const id of touched)
      this.versions.set(id, [{ seq, row: this.now.rows.get(id) ?? null }, ...(this.versions.get(id) ?? [])]);
  }

  write(seq: number, written: Row[], deleted: string[]) {
    const rows = new Map(this.now.rows);
    for (const row of written) rows.set(row.id, { ...row, _seq: seq });
    this.add(seq, { rows }, [...written.map(({ id }) => id), ...deleted.filter((id) => rows.delete(id))]);
  }

  edited(edit: (row: Row) => Row) {
    return new Map([...this.now.rows].map(([id, row]) => [id, edit(row)]));
  }
}

async function change(board: Board, model: Model, random: Random) {
  const { label, isIndexed } = model.now;
  const rowOf = (id: string): Row => ({
    id,
    n: random.whole(0, 9),
    [label]: "x".repeat(random.whole(1, 300)),
    spare: true,
  });
  const some = () => [...new Set(Array.from({ length: random.whole(1, 4) }, () => random.pick(ids)))];
  const entity = "items";
  const draw = random.next();
  if (draw < 0.55) {
    // Concurrent writes share an append, so that positions lie inside entries.
    const groups = [some(), some(), some()].slice(random.whole(0, 2)).map((group) => group.map(rowOf));
    const seqs = await Promise.all(
      groups.map((rows) => seqOf(board.insert(rows, { onConflict: "replace" }))),
    );
    for (const seq of seqs.toSorted((a, b) => a - b)) model.write(seq, groups[seqs.indexOf(seq)], []);
  } else if (draw < 0.82) {
    const doomed = some();
    model.write(await seqOf(board.delete(doomed)), [], doomed);
  } else if (draw < 0.86) {
    const to = `label${model.now.seq}`;
    const seq = await seqOf(board.changeSchema([{ kind: "renameColumn", entity, column: label, to }]));
    model.add(seq, {
      label: to,
      rows: model.edited(({ [label]: value, ...row }) => ({ ...row, [to]: value }) as Row),
    });
  } else if (draw < 0.9) {
    const seq = await seqOf(board.changeSchema([{ kind: "dropColumn", entity, column: "spare" }]));
    model.add(seq, { rows: model.edited(({ spare: _, ...row }) => row as Row) });
  } else if (draw < 0.94) {
    const step = isIndexed
      ? { kind: "dropIndex" as const }
      : { kind: "createIndex" as const, columns: ["n"] };
    model.add(await seqOf(board.changeSchema([{ ...step, entity, name: "byN" }])), { isIndexed: !isIndexed });
  } else if (draw < 0.975) {
    const at = random.pick(model.moments.filter(({ seq }) => seq >= model.floor));
    const differing = ids.filter((id) => !isDeepStrictEqual(at.rows.get(id), model.now.rows.get(id)));
    model.restoredAt = await seqOf(board.restore({ at: at.seq }));
    model.add(model.restoredAt, at, differing);
  } else {
    const through = random.pick(
      model.appendEnds.filter((seq) => seq >= Math.max(model.floor, model.restoredAt)),
    );
    if (through === undefined) return;
    model.add(await seqOf(board.eraseHistory(through)), {});
    model.floor = through;
  }
  model.appendEnds.push(model.now.seq);
}

async function check(board: Board, model: Model, random: Random) {
  const at = random.whole(1, model.now.seq);
  if (at < model.floor)
    return expect(board.find({ at })).rejects.toMatchObject({ _tag: "HistoryUnavailable" });
  const { rows, isIndexed } = model.at(at);
  const sorted = ids.flatMap((id) => rows.get(id) ?? []);
  const n = random.whole(0, 9);
  expect(await board.find({ at, count: true }), `at ${at}`).toMatchObject({
    count: sorted.length,
    watermark: at,
  });
  expect((await board.get(ids, { at })).rows, `at ${at}`).toEqual(sorted);
  const found = await board.find({ at, where: { n } });
  expect([found.rows, found.index], `at ${at}`).toEqual([
    sorted.filter((row) => row.n === n),
    isIndexed ? "byN" : undefined,
  ]);
  if (random.chance(0.2)) {
    const { rows: listed } = await board.query("SELECT id, n::INT AS n FROM items ORDER BY id", { at });
    expect(listed, `SQL at ${at}`).toEqual(sorted.map(({ id, n }) => ({ id, n })));
  }
  const id = random.pick(ids);
  const versions = await all(board.history(id, { limit: random.pick([3, 100]) }));
  expect(
    versions.map(({ seq, row }) => ({ seq, row })),
    `history of ${id}`,
  ).toEqual((model.versions.get(id) ?? []).filter(({ seq }) => seq > model.floor));
}

test.for(seeds)(
  "reads at random past positions agree with a model, seed %i",
  { timeout: 300_000 },
  async (seed) => {
    const [name, random, model] = [`model${seed}`, new Random(seed), new Model()];
    const boards = stage.cluster.nodes.map((node) => stage.board(name, node));
    const seq = await seqOf(
      boards[0].changeSchema([
        { kind: "declare", entity: "items", columns: { n: "integer", label: "text" } },
      ]),
    );
    model.add(seq, { rows: new Map(), label: "label", isIndexed: false });
    for (let step = 0; step < stepCount; step++) {
      await change(boards[random.chance(0.15) ? 1 : 0], model, random);
      if (random.chance(0.15)) await check(random.pick(boards), model, random);
    }
    await stage.rest(name);
    for (let count = 0; count < 30; count++) await check(random.pick(boards), model, random);
    expect(await verifyLog(stage.store, boardLog(name))).toHaveProperty("tally");
    expect(
      await stage.cluster.nodes[0].metric("lakefront_node_checkpoints_total", { result: "merged" }),
    ).toBeGreaterThan(0);
    expect([model.restoredAt, model.floor]).not.toContain(0);
  },
);
