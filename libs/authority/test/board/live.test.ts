import { expect, test } from "vitest";
import { InterestIndex } from "#authority/board/live/interest-index";
import { Interest } from "#authority/board/live/interests";
import { Entry, Result } from "#authority/board/live/result";
import { bind, evaluate } from "#protocol/board/filter";
import { finish } from "#protocol/task";
import { columns, Model } from "../../../../apps/node/test/find-model.ts";
import { Random } from "../../../../test/chaos/random.ts";

const types = { ...columns, id: "text", _seq: "integer" };
const filterOf = (where) => bind(where, { entity: "items", typeOf: (column) => types[column] });
const upTo = (length: number) => Array.from({ length }, (_, n) => n);

function indexOf(wheres: object[]) {
  const index = new InterestIndex<number>();
  const interests = wheres.map((where) => new Interest("items", [], filterOf(where), false));
  for (const [n, interest] of interests.entries()) index.add(interest, n);
  const find = (row) => {
    const found: number[] = [];
    finish(index.find("items", { id: row.id, before: undefined, after: row }, (_, n) => found.push(n)));
    return found;
  };
  return { index, interests, find };
}

test.each([1, 2, 3])("the index finds every query that a row may match, from seed %i", (seed) => {
  const model = new Model(new Random(seed));
  const wheres = upTo(400).map(() => model.search().input.where);
  const { index, interests, find } = indexOf(wheres);
  const filters = wheres.map(filterOf);
  let matches = 0;
  for (const row of model.rows(150)) {
    const found = new Set(find(row));
    const matching = upTo(wheres.length).filter((n) => evaluate(filters[n], row) === true);
    expect(matching.filter((n) => !found.has(n)).map((n) => [wheres[n], row])).toEqual([]);
    matches += matching.length;
  }
  expect(matches).toBeGreaterThan(1000);
  for (const interest of interests) index.delete(interest);
  expect(index.has("items")).toBe(false);
});

test.each([
  ["an equality beside one that all share", (n) => ({ boolean: true, text: `t${n}` }), 1],
  ["a list", (n) => ({ text: { in: [`t${n}`, `u${n}`] } }), 1],
  ["either of two columns", (n) => ({ $or: [{ text: `t${n}` }, { label: `t${n}` }] }), 1],
  ["an item of an array", (n) => ({ json: { contains: n } }), 1],
  ["a prefix", (n) => ({ label: { startsWith: `${n}/` } }), 1],
  ["a range", (n) => ({ integer: { gte: 10 * n, lt: 10 * n + 10 } }), 60],
])("of 5,000 queries by %s, a row is tried against few", (_, whereOf, triedMax) => {
  const { find } = indexOf(upTo(5000).map(whereOf));
  const found = find({
    id: "a",
    boolean: true,
    text: "t4321",
    label: "4321/x",
    json: [4321],
    integer: 43_215,
  });
  expect(found).toContain(4321);
  expect(found.length).toBeLessThanOrEqual(triedMax);
});

test("edits lead from any result to any other, and send no row that keeps its place in the order", () => {
  const random = new Random(1);
  const entries = upTo(12).map((n) => new Entry(`${n}`, `{"id":"${n}"}`, []));
  const some = () => entries.filter(() => random.chance(0.6));
  for (let round = 0; round < 2000; round++) {
    const isReordered = random.chance(0.3);
    const [before, after] = [some(), isReordered ? some().sort(() => random.next() - 0.5) : some()];
    const edits = new Result(after, undefined, undefined).editsSince(new Result(before, 0, "").outline);
    const rows = [...before];
    for (const edit of edits) rows.splice(edit.at, edit.remove, ...edit.rows);
    expect(rows.map(({ id }) => id).join()).toBe(after.map(({ id }) => id).join());
    if (!isReordered) expect(edits.some((edit) => edit.rows.some((row) => before.includes(row)))).toBe(false);
  }
});
