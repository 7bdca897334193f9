import { describe, expect, test } from "vitest";
import { until } from "#harness/until";
import { fetchTransport, undiciTransport } from "../src/node.ts";
import { error, fakeCluster, hangUp, manualClock, stream, value } from "./fake-cluster.ts";

const event = (name: string, data: unknown) => `event: ${name}\ndata: ${JSON.stringify(data)}\n\n`;
const change = (seq: number, entity = "items") =>
  event("change", { seq, kind: "insert", payload: { entity } });
const failure = (_tag: string) => event("error", { _tag, message: _tag });
const feed = (text: string, then?) => stream("text/event-stream", text, then);
const lines = (...items: unknown[]) => items.map((item) => `${JSON.stringify(item)}\n`).join("");

async function drain(iterator) {
  const items = [];
  try {
    for await (const item of iterator) items.push(item);
    return { items };
  } catch (error) {
    return { items, error };
  }
}

describe.each([
  ["undici", undiciTransport()],
  ["fetch", fetchTransport],
])("over %s", (_, transport) => {
  test("the feed resumes with no gap and no repeat, however a stream ends", async () => {
    const { board, seen } = await fakeCluster(
      [
        value({ rows: [], watermark: 4 }),
        feed(`id: 4\n\n: hb\n\n${change(5)}${change(6).slice(0, -9)}`),
        hangUp,
        feed(change(5) + change(6) + event("news", {}) + failure("NodeUnavailable")),
        error(503, "refused", "Overloaded"),
        feed(event("resync", { from: 20 })),
        feed(change(22) + failure("BoardDeleted")),
      ],
      { runtime: { transport } },
    );
    const { items, error: ending } = await drain(board.watch());
    expect(items.map((item) => item.seq ?? item)).toEqual([5, 6, { kind: "resync", from: 20 }, 22]);
    expect(ending._tag).toBe("BoardDeleted");
    expect(seen.slice(1).map(({ path }) => path)).toEqual(
      [4, 5, 5, 6, 6, 20].map((seq) => `/watch?after=${seq}`),
    );
  });

  test("a silent stream is replaced, and aborting ends the feed quietly", async () => {
    const clock = manualClock();
    const abort = new AbortController();
    const { board, seen } = await fakeCluster([feed(change(1), "stay"), feed(change(2), "stay")], {
      runtime: { transport, clock },
    });
    const events = board.watch({ after: 0, signal: abort.signal });
    expect((await events.next()).value.seq).toBe(1);
    const second = events.next();
    await new Promise(setImmediate);
    clock.advance(40_000);
    expect((await second).value.seq).toBe(2);
    const end = events.next();
    abort.abort();
    expect((await end).done).toBe(true);
    expect(seen).toHaveLength(2);
  });

  test("leaving the loop closes the stream", async () => {
    let closed = false;
    const open = (response, seen) =>
      feed(change(1), "stay")(
        response.on("close", () => (closed = true)),
        seen,
      );
    const { board } = await fakeCluster([open], { runtime: { transport } });
    for await (const _ of board.watch({ after: 0 })) break;
    expect(await until("the stream closes", () => closed)).toBe(true);
  });

  const begin = { kind: "begin", version: 1, board: "acme", watermark: 3 };
  const row = { kind: "row", row: { id: "é".repeat(500), _seq: 3 } };
  const whole = [begin, ...Array(300).fill(row), { kind: "end", rowCount: 300 }];

  test("an export yields every line", async () => {
    const { board } = await fakeCluster([hangUp, stream("application/x-ndjson", lines(...whole))], {
      runtime: { transport },
    });
    expect(await drain(board.export())).toEqual({ items: whole });
  });

  test.each([
    ["has no end line", lines(begin, row), "end"],
    ["breaks", lines(begin, row), "break"],
    ["lacks rows", lines(begin, row, { kind: "end", rowCount: 2 }), "end"],
    ["has a damaged line", `${lines(begin)}{"kind":\n${lines({ kind: "end", rowCount: 0 })}`, "end"],
  ])("an export that %s throws", async (_, body, then) => {
    const { board } = await fakeCluster([stream("application/x-ndjson", body, then)], {
      runtime: { transport },
    });
    expect((await drain(board.export())).error.message).toContain("The export is incomplete");
  });
});

test("the feed takes a fresh token at expiry, and gives up if that is refused too", async () => {
  let issued = 0;
  const answers = [
    feed(change(1) + failure("Unauthenticated")),
    feed(change(2) + failure("Unauthenticated")),
    error(401, "refused", "Unauthenticated"),
  ];
  const { board, seen } = await fakeCluster(answers, {
    token: () => `t${++issued}`,
    runtime: { clock: manualClock() },
  });
  const { items, error: ending } = await drain(board.watch({ after: 0 }));
  expect([items.length, ending._tag]).toEqual([2, "Unauthenticated"]);
  expect(seen.map(({ headers }) => headers.authorization)).toEqual(["Bearer t1", "Bearer t2", "Bearer t3"]);
});

test("a malformed change is never skipped", async () => {
  const { board } = await fakeCluster([feed(event("change", { seq: "1" }) + change(2))], {
    runtime: { clock: manualClock() },
  });
  expect(await drain(board.watch({ after: 0 }))).toMatchObject({ items: [], error: { name: "ReadError" } });
});

test("a live query runs again after a resync and for changes that it has not seen, and only then", async () => {
  const result = (watermark: number) => value({ rows: [], columns: [], watermark, absentColumns: [] });
  const events =
    change(2) + change(3) + change(4, "other") + event("resync", { from: 9 }) + failure("BoardDeleted");
  const { board, seen } = await fakeCluster([result(1), feed(events), result(3), result(9)]);
  const { items } = await drain(board.liveQuery("FROM {{items}}"));
  expect(items.map(({ watermark }) => watermark)).toEqual([1, 3, 9]);
  expect(seen[1].path).toBe("/watch?after=1");
});

test("boards are listed over all pages", async () => {
  const page = (board: string, next?: string) => value({ boards: [{ board, watermark: 1 }], next });
  const { client, seen } = await fakeCluster([page("a1", "a1"), page("a2")]);
  expect((await drain(client.boards("a"))).items.map(({ board }) => board)).toEqual(["a1", "a2"]);
  expect(seen[1].path).toBe("/boards?prefix=a&after=a1");
});
