import { expect, test } from "vitest";
import { type Answer, error, fakeCluster, value } from "./fake-cluster.ts";

const idsOf = ({ body }) => JSON.parse(body).ids;
const rowOf = (id: string) => ({ id, tags: [id], _seq: 1 });
const found: Answer = (response, seen) => {
  const rows = [...new Set<string>(idsOf(seen))].filter((id) => id !== "absent").map(rowOf);
  value({ rows, watermark: 7 })(response, seen);
};
const failingFor =
  (id: string, failure: Answer): Answer =>
  (response, seen) =>
    (idsOf(seen).includes(id) ? failure : found)(response, seen);

test("reads that are made together share a request, and each gets rows of its own, in its own order", async () => {
  const { board, seen } = await fakeCluster([found]);
  const [first, second, none] = await Promise.all(
    [["a", "absent", "b", "a"], ["b", "a"], []].map((ids) => board.get(ids)),
  );
  expect(seen).toHaveLength(1);
  expect(first).toEqual({ rows: [rowOf("a"), rowOf("b")], watermark: 7 });
  expect(none).toEqual({ rows: [], watermark: 7 });
  (first.rows[0].tags as string[]).push("changed");
  expect(second).toEqual({ rows: [rowOf("b"), rowOf("a")], watermark: 7 });
});

test("reads of another board, entity or moment do not, nor any with `join` off", async () => {
  const { client, board, seen } = await fakeCluster([found]);
  await Promise.all([
    board.get(["a"]),
    board.get(["b"], { at: 1 }),
    board.entity("other").get(["c"]),
    client.board("other").get(["d"]),
  ]);
  expect(seen.map(idsOf).sort()).toEqual([["a"], ["b"], ["c"], ["d"]]);

  const apart = await fakeCluster([found], { join: false });
  await Promise.all([apart.board.get(["a"]), apart.board.get(["b"])]);
  expect(apart.seen).toHaveLength(2);
});

test.each([
  ["InvalidInput", error(400, "refused", "InvalidInput")],
  ["ResultTooLarge", error(200, "settled", "ResultTooLarge")],
  ["NodeUnavailable", error(503, "refused", "NodeUnavailable")],
])("a read that fails with %s fails no other", async (_tag, failure) => {
  const { board } = await fakeCluster([failingFor("bad", failure)], { retry: { retryForMs: 2000 } });
  const [bad, good] = await Promise.allSettled([board.get(["bad"]), board.get(["good"])]);
  expect(bad).toMatchObject({ reason: { _tag } });
  expect(good).toMatchObject({ value: { rows: [rowOf("good")] } });
});

test("a read that is aborted ends no other", async () => {
  const { board } = await fakeCluster([found]);
  const abort = new AbortController();
  const reads = Promise.allSettled([board.get(["a"], { signal: abort.signal }), board.get(["b"])]);
  abort.abort("enough");
  expect(await reads).toMatchObject([{ reason: "enough" }, { value: { rows: [rowOf("b")] } }]);
});

test.each([0, 1])(
  "a row that cannot be read fails no other read with %i ms for retries",
  async (retryForMs) => {
    const unreadable = failingFor("bad", error(503, "refused", "NodeUnavailable"));
    const { board } = await fakeCluster([unreadable], { retry: { retryForMs } });
    expect(await Promise.allSettled([board.get(["bad"]), board.get(["good"])])).toMatchObject([
      { reason: { _tag: "NodeUnavailable" } },
      { value: { rows: [rowOf("good")] } },
    ]);
  },
);

test("`get` can be passed to `map`, as in the first release", async () => {
  const { board } = await fakeCluster([found]);
  expect(await Promise.all([["a"]].map(board.get, board))).toMatchObject([{ rows: [rowOf("a")] }]);
});
