import { isDeepStrictEqual } from "node:util";
import { describe, expect, test } from "vitest";
import { segmentsOf } from "#state/packed-rows";
import { LocalBoard } from "../../../libs/authority/test/board/local-board.ts";
import { Random } from "../../../test/chaos/random.ts";
import { columns, Model } from "./find-model.ts";
import { Board, idOf } from "./sql-board.ts";

/** `FIND_SEEDS=100-400` runs others. */
const [firstSeed, lastSeed] = (process.env.FIND_SEEDS ?? "1-4").split("-").map(Number);
const searchesPerStage = 25;
const createIndex = (index, entity = "items") => ({ kind: "createIndex", entity, ...index });

/** Reads every page, and holds each to what SQL says that it must have. Answers the first. */
async function holdToSql(board: Board, { input, sql, params }, random: Random) {
  const about = JSON.stringify({ input, sql, params });
  const answer = (await board.query(sql, undefined, params)).rows;
  expect(answer, about).toBeInstanceOf(Array);
  const stored = new Map(board.model.rows().map((row) => [row.id, row]));
  const isSelected = ([column]) => !input.select || ["id", "_seq", ...input.select].includes(column);
  const expected = answer.map(({ id }) =>
    Object.fromEntries(Object.entries(stored.get(id)).filter(isSelected)),
  );
  const pages = [];
  for (let at = 0; at === 0 || at < expected.length; ) {
    const limit = random.pick(at < 12 ? [1, 2, 3] : [1, 7, 40]);
    const count = random.chance(at === 0 ? 0.5 : 0.1);
    const page = await board.find({ ...input, limit, cursor: pages.at(-1)?.cursor, count });
    const { error, rows, cursor, index } = page;
    const got = { error, rows, count: page.count, hasMore: cursor !== undefined };
    const wanted = {
      error: undefined,
      rows: expected.slice(at, at + limit),
      count: count ? expected.length : undefined,
      hasMore: at + limit < expected.length,
    };
    // Most of this test's time would go to `toEqual`.
    if (!isDeepStrictEqual(got, wanted))
      expect(
        got,
        `from row ${at}, by ${index} of ${JSON.stringify(board.model.entities[0].indexes)}: ${about}`,
      ).toStrictEqual(wanted);
    pages.push(page);
    at += limit;
  }
  return pages[0];
}

const seen = { searches: 0, paged: 0, indexed: 0, inSeveralRuns: 0 };

describe("rows.find agrees with SQL", () => {
  const seeds = Array.from({ length: lastSeed - firstSeed + 1 }, (_, n) => firstSeed + n);
  test.each(seeds)("with and without indexes, in memory and in stored runs, from seed %i", async (seed) => {
    const random = new Random(seed);
    const model = new Model(random);
    const board = new Board({ blockCacheBytesMax: 4096 });
    const put = (count, entity = "items") =>
      board.change("mutate.insert", { entity, rows: model.rows(count), onConflict: "replace" });
    const churn = async () => {
      await put(25);
      await board.change("mutate.delete", { ids: model.ids(8) });
    };
    const check = async () => {
      const { state } = await board.head();
      const isInRuns = state
        .tableNames()
        .some((name) => name.startsWith("index:") && segmentsOf(state, { name }).length > 1);
      for (let n = 0; n < searchesPerStage; n++) {
        const { cursor, index } = await holdToSql(board, model.search(), random);
        seen.searches++;
        if (cursor) seen.paged++;
        if (index) seen.indexed++;
        if (index && isInRuns) seen.inSeveralRuns++;
      }
    };

    await board.migrate(...["items", "others"].map((entity) => ({ kind: "declare", entity, columns })));
    await put(12, "others");
    await put(120);
    if (seed % 2 === 0) await board.flush();
    await churn();
    await check();
    await board.migrate(
      ...model.indexes.map((index) => createIndex(index)),
      createIndex(model.indexes[0], "others"),
    );
    await churn();
    await check();
    for (let flushes = 0; flushes < 3; flushes++) {
      await board.flush();
      await churn();
    }
    await check();
    const rename = (column, to) => ({ kind: "renameColumn", column, to });
    await board.migrate(rename("text", "spare"), rename("label", "text"), rename("spare", "label"));
    await churn();
    await board.flush();
    await check();
    board.engine.forget(board.log.name);
  });

  test("and those searches turned pages, used indexes and read several runs", () => {
    expect(seen.paged / seen.searches).toBeGreaterThan(0.4);
    expect(seen.indexed / seen.searches).toBeGreaterThan(0.3);
    expect(seen.inSeveralRuns / seen.searches).toBeGreaterThan(0.1);
  });
});

describe("a page costs the same at any depth and size", () => {
  const limit = 20;
  const boards = [400, 2400].map((size) => {
    const board = new LocalBoard();
    const rowOf = (_, n) => ({
      id: idOf(n),
      owner: `u${n % 4}`,
      rank: n % 7 === 0 ? null : n % 3,
      price: `${(n * 7919) % size}.50`,
      email: `${n}@example.com`,
    });
    board.migrate(
      { kind: "declare", columns: { owner: "text", rank: "integer", price: "decimal", email: "text" } },
      createIndex({ name: "mine", columns: ["owner", "rank", "price"] }),
      createIndex({ name: "rank", columns: ["rank"] }),
      createIndex({ name: "email", columns: ["email"], unique: true }),
    );
    board.insert(Array.from({ length: size }, rowOf));
    board.insert(
      Array.from({ length: size }, (_, n) => ({ id: `😀${idOf(n)}` })),
      { entity: "faces" },
    );
    // Rows are stored in UTF-16's order, so without this, ids that share all before such a character are read together.
    board.migrate(createIndex({ name: "ids", columns: ["id"] }, "faces"));
    return board;
  });
  const byRankAndPrice = [{ rank: "desc" }, { price: "asc" }];

  test("a count of all rows reads none, whatever indexes there are", () => {
    for (const entity of ["items", "faces"])
      expect(boards[1].find({ entity, limit: 0, count: true })).toMatchObject({ count: 2400, scanned: 0 });
  });

  // Each source reads one row past the page. One that is ordered by ids also reads the cursor's own, and one more.
  test.each([
    [{}, limit + 3],
    [{ orderBy: [{ id: "desc" }] }, limit + 3],
    [{ entity: "faces" }, limit + 3],
    [{ entity: "faces", orderBy: [{ id: "desc" }] }, limit + 3],
    [{ where: { id: { gt: idOf(100) } } }, limit + 3],
    [{ where: { rank: 1 } }, limit + 1],
    [{ where: { rank: null }, orderBy: [{ id: "desc" }] }, limit + 1],
    [{ orderBy: [{ rank: "desc" }] }, limit + 1],
    [{ orderBy: [{ email: "desc" }] }, limit + 1],
    [{ where: { email: { startsWith: "1" } }, orderBy: [{ email: "asc" }] }, limit + 1],
    [{ where: { owner: "u1" }, orderBy: byRankAndPrice }, limit + 1],
    [{ where: { owner: "u1", rank: { gte: 1 } }, orderBy: byRankAndPrice }, limit + 1],
    [{ where: { owner: { in: ["u1", "u2"] } }, orderBy: byRankAndPrice }, 2 * (limit + 1)],
    [{ where: { $or: [{ owner: "u1" }, { owner: "u3" }] }, orderBy: byRankAndPrice }, 2 * (limit + 1)],
  ])("%j reads at most %i rows", (input, scannedMax) => {
    for (const board of boards) {
      let page = board.find({ ...input, limit });
      const costs = [page.scanned];
      while (page.cursor) {
        page = board.find({ ...input, limit, cursor: page.cursor });
        costs.push(page.scanned);
      }
      expect(costs.length).toBeGreaterThan(2);
      expect(Math.max(...costs)).toBeLessThanOrEqual(scannedMax);
    }
  });
});
