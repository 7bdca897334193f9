import fc from "fast-check";
import { expect, test } from "vitest";
import { BlockCache, Loaded } from "../src/block-cache.ts";
import { Contents } from "../src/contents.ts";
import { descending } from "../src/descending.ts";
import { indexPiece } from "../src/segment.ts";
import { writeRows } from "../src/segment-writer.ts";
import { StoredRun, StoredTable } from "../src/stored-table.ts";

const key = fc.integer({ min: 0, max: 60 });
/** Keys in order, each with whether it is a tombstone. */
const layer = fc
  .uniqueArray(fc.tuple(key, fc.boolean()), { selector: ([each]) => each, maxLength: 40, size: "max" })
  .map((rows) => rows.sort(([a], [b]) => a - b));

let objects = 0;

/** With blocks of a row or two, all of them cached. */
function segmentOf(rows, cache: BlockCache) {
  const { bytes, ...written } = writeRows({
    keys: rows.map(([each]) => each),
    values: rows.map(([, value]) => value),
    blockBytes: 24,
  });
  const segment = {
    ...written,
    table: "t",
    object: `o${objects++}`,
    offset: 0,
    length: bytes.length,
    asOf: 0,
  };
  const load = (piece) => {
    const loaded = new Loaded(Buffer.from(bytes.subarray(piece.offset, piece.offset + piece.length)));
    cache.add(piece, loaded);
    return loaded;
  };
  load(indexPiece(segment)).asIndex(segment).blocks.forEach(load);
  return segment;
}

test("a descending scan gives the newest rows of a range, across changes, runs, segments and blocks", () => {
  const bound = fc.option(key, { nil: undefined });
  const check = (layers, segmentRows, from, until) => {
    const [changes, ...runs] = layers.map((rows, age) =>
      rows.map(([each, isGone]) => [each, isGone ? undefined : `age ${age}`]),
    );
    const cache = new BlockCache(2 ** 24);
    const runOf = (rows) =>
      new StoredRun(
        rows.flatMap((_, at) =>
          at % segmentRows === 0 ? segmentOf(rows.slice(at, at + segmentRows), cache) : [],
        ),
      );
    const contents = new Contents();
    contents.stored = new StoredTable(runs.filter((rows) => rows.length > 0).map(runOf), cache);
    for (const [each, value] of changes) contents.put(each, { value, at: 1, weight: 1 });

    const expected = [...new Map([changes, ...runs].reverse().flat())]
      .filter(([each, value]) => value !== undefined && each >= (from ?? 0) && each < (until ?? 99))
      .sort(([a], [b]) => b - a);
    expect([...descending(contents, from, until)]).toEqual(expected);
  };
  const layers = fc.array(layer, { minLength: 1, maxLength: 4 });
  fc.assert(fc.property(layers, fc.integer({ min: 1, max: 12 }), bound, bound, check), {
    seed: 16,
    numRuns: 200,
  });
});
