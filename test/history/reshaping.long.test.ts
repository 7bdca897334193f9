// Entities and columns are renamed, retyped, dropped and made again under a few names. Whatever a read gave while a
// position was the head, it must give at that position later, wherever the SQL copy has been meanwhile.
import { beforeAll, expect, test } from "vitest";
import { verifyLog } from "#archive/verify";
import type { Board } from "#client/node";
import { Random } from "../chaos/random.ts";
import { boardLog, Stage } from "./stage.ts";

const entities = ["a", "b", "c"];
const columns = ["x", "y", "z"];
const stepCount = 70;

let stage: Stage;
beforeAll(async () => {
  stage = await Stage.start();
  return stage.stop;
});

async function read(board: Board, entity: string, at?: number) {
  const { rows, columns } = await board.query(`SELECT * FROM ${entity} ORDER BY id`, { at });
  return { sql: { rows, columns }, found: (await board.entity(entity).find({ at })).rows };
}

/** Many are rejected, since they name what is not there. */
function change(board: Board, random: Random, kept: number[]) {
  const [draw, entity, column] = [random.next(), random.pick(entities), random.pick(columns)];
  const id = `${random.whole(0, 5)}`;
  if (draw < 0.45 || kept.length === 0) {
    const row = { id, [column]: random.pick([1, 2, 1.5, null]), pad: "p".repeat(random.whole(0, 400)) };
    return board.entity(entity).insert([row], { onConflict: random.pick(["merge", "replace"] as const) });
  }
  if (draw < 0.55) return board.entity(entity).delete([id]);
  if (draw >= 0.92) return board.restore({ at: random.pick(kept) });
  return board.changeSchema([
    random.pick([
      { kind: "renameEntity", entity, to: random.pick(entities) },
      { kind: "dropEntity", entity },
      { kind: "renameColumn", entity, column, to: random.pick(columns) },
      { kind: "dropColumn", entity, column },
      { kind: "retypeColumn", entity, column, to: random.pick(["text", "float"] as const) },
      { kind: "declare", entity, columns: { [column]: { type: "float", default: 9 } } },
    ] as const),
  ]);
}

test.for([1, 2])("the past reads as it did then, seed %i", { timeout: 200_000 }, async (seed) => {
  const [name, random] = [`reshaped${seed}`, new Random(seed)];
  const boards = stage.cluster.nodes.map((node) => stage.board(name, node));
  const seen = new Map<number, unknown[]>();
  for (let step = 0; step < stepCount; step++) {
    const result = await change(boards[0], random, [...seen.keys()]);
    expect(result.outcome).not.toBe("uncertain");
    if (result.outcome !== "accepted") continue;
    seen.set(result.value.seq, await Promise.all(entities.map((entity) => read(boards[0], entity))));
    for (const among of [[...seen.keys()], [...seen.keys()].slice(-4)]) {
      const [at, entity] = [random.pick(among), random.pick(entities)];
      const then = seen.get(at)[entities.indexOf(entity)];
      expect(await read(random.pick(boards), entity, at), `${entity} at ${at}`).toEqual(then);
    }
  }
  expect(seen.size).toBeGreaterThan(stepCount / 2);
  expect(await verifyLog(stage.store, boardLog(name))).toHaveProperty("tally");
});
