import { expect, test } from "vitest";
import { brief, LocalBoard, rows } from "./local-board.ts";

const declare = (entity: string, columns: object, more = {}) => ({
  kind: "declare",
  entity,
  columns,
  ...more,
});
const index = (entity: string, columns: string[], more = {}) => ({
  kind: "createIndex",
  entity,
  name: columns.join("_"),
  columns,
  ...more,
});
const refers = (entity: string, onDelete?: string) => ({ type: "text", references: { entity, onDelete } });
const insert = (entity: string, ...rows) => ({ kind: "insert", entity, rows });
const update = (entity: string, ...rows) => ({ kind: "update", entity, rows });
const remove = (entity: string, ...ids) => ({ kind: "delete", entity, ids });
const tag = (reply) => reply.error?._tag ?? "accepted";

function boardWith(...steps) {
  const board = new LocalBoard();
  expect(board.migrate(...steps).error).toBeUndefined();
  return board;
}

test("a strict entity names a misspelt column, wherever it stands", () => {
  const board = boardWith(declare("items", { title: "text" }, { strict: true }));
  board.insert([{ id: "a", title: "x" }]);
  const replies = [
    board.insert([{ id: "b", titel: "x" }]),
    board.insert([{ id: "b", titel: null }]),
    board.write("mutate.update", { increment: { a: { titel: 1 } } }),
    board.batch({ kind: "updateWhere", where: { id: "none" }, set: { titel: "x" } }),
    board.batch({ kind: "deleteWhere", where: { titel: null } }),
    board.find({ where: { titel: "x" } }),
    board.find({ orderBy: [{ titel: "asc" }] }),
    board.find({ select: ["titel"] }),
  ];
  for (const { error } of replies)
    expect(error).toMatchObject({ _tag: "UnknownColumn", details: { column: "titel" } });
});

test("a default fills a column that is left out, and a required column is never null", () => {
  const board = boardWith(
    declare("items", { state: { type: "text", default: "open" }, title: { type: "text", required: true } }),
  );
  board.insert([
    { id: "a", title: "x" },
    { id: "b", title: "y", state: null },
  ]);
  expect(board.rows().map(({ state }) => state)).toEqual(["open", undefined]);
  expect(tag(board.insert(rows("c")))).toBe("MissingValue");
  expect(tag(board.batch(update("items", { id: "a", title: null })))).toBe("MissingValue");
});

test.each([
  ["integer", [0, -7], [1.5, "1"]],
  ["float", [1, 0.5], ["1"]],
  ["decimal", ["19.90", "-0.000000000000000001", "9".repeat(20)], [19.9, "1e3", "1,5", ".5", "9".repeat(21)]],
  ["date", ["2024-02-29"], ["2025-02-29", "2026-1-1", "2026-01-01T00:00:00Z"]],
])("a column of type %s takes only such values, and gives them back as they were", (type, good, bad) => {
  const board = boardWith(declare("items", { v: type }));
  for (const v of bad) expect(tag(board.insert([{ id: "bad", v }]))).toBe("TypeMismatch");
  board.insert(good.map((v, n) => ({ id: `${n}`, v })));
  expect(board.rows().map(({ v }) => v)).toEqual(good);
});

test.each([
  ["12", "integer", 12],
  ["0", "integer", 0],
  ["0.50", "float", 0.5],
  ["00501", "decimal", "00501"],
  ["00501", "integer", "TypeMismatch"],
  ["1.5", "integer", "TypeMismatch"],
  ["9007199254740993", "float", "TypeMismatch"],
])("a retype of %j to %s loses nothing: it gives %j", (value, to, expected) => {
  const board = new LocalBoard();
  board.insert([{ id: "a", value }]);
  const { error } = board.migrate({ kind: "retypeColumn", column: "value", to });
  expect(error?._tag ?? board.rows()[0].value).toBe(expected);
});

test("decimals add exactly", () => {
  const board = boardWith(declare("items", { v: "decimal" }));
  board.insert([{ id: "a", v: "0.10" }]);
  const add = (v) => board.write("mutate.update", { increment: { a: { v } }, returning: true });
  expect([0.2, "-1.305", 1e-7].map((v) => add(v).value.values.a.v)).toEqual(["0.30", "-1.005", "-1.0049999"]);
  expect(board.entities[0].columns).toEqual([{ name: "v", type: "decimal", scale: 7 }]);
  add("9".repeat(20));
  expect(tag(add(5))).toBe("LimitExceeded");
});

test("a unique index refuses a second equal row, but not nulls, a swap, or a freed value", () => {
  const board = boardWith(declare("items", { mail: "text" }), index("items", ["mail"], { unique: true }));
  board.insert([{ id: "a", mail: "1" }, { id: "b", mail: "2" }, ...rows("c", "d")]);
  expect(board.insert([{ id: "e", mail: "1" }]).error).toMatchObject({
    _tag: "UniqueViolation",
    details: { id: "e", other: "a", index: "mail" },
  });
  expect(
    tag(
      board.insert([
        { id: "e", mail: "3" },
        { id: "f", mail: "3" },
      ]),
    ),
  ).toBe("UniqueViolation");
  expect(tag(board.batch(update("items", { id: "a", mail: "2" }, { id: "b", mail: "1" })))).toBe("accepted");
  expect(tag(board.batch(remove("items", "a"), insert("items", { id: "e", mail: "2" })))).toBe("accepted");
  expect(board.replay().dump()).toEqual(board.dump());
});

test("equal decimals and equal instants are duplicates however they are written", () => {
  const board = boardWith(
    declare("items", { d: "decimal", t: "timestamp" }),
    index("items", ["d"], { unique: true }),
    index("items", ["t"], { unique: true }),
  );
  board.insert([{ id: "a", d: "1.5", t: "2026-01-01T01:00:00+01:00" }]);
  expect(tag(board.insert([{ id: "b", d: "01.50" }]))).toBe("UniqueViolation");
  expect(tag(board.insert([{ id: "b", t: "2026-01-01T00:00:00.000Z" }]))).toBe("UniqueViolation");
});

function tracker() {
  const board = boardWith(
    declare("comments", { issue: refers("issues", "cascade"), replyTo: refers("comments", "cascade") }),
    declare("issues", { owner: refers("users", "setNull"), project: refers("projects") }),
    declare("users", {}),
    declare("projects", {}),
  );
  // Children come first, since references are judged at the end.
  const filled = board.batch(
    insert(
      "comments",
      { id: "c1", issue: "i1" },
      { id: "c2", issue: "i2", replyTo: "c1" },
      { id: "c3", issue: "i2" },
    ),
    insert("issues", { id: "i1", owner: "ann", project: "p" }, { id: "i2", owner: "ann" }),
    insert("users", { id: "ann" }),
    insert("projects", { id: "p" }),
  );
  expect(filled.error).toBeUndefined();
  return board;
}

test("a reference must name a row that exists when the mutation ends", () => {
  const board = tracker();
  expect(tag(board.batch(insert("comments", { id: "c", issue: "none" })))).toBe("ReferenceViolation");
  expect(tag(board.batch(remove("projects", "p")))).toBe("ReferenceViolation");
  expect(tag(board.batch(remove("issues", "i2"), insert("comments", { id: "c3", issue: "i2" })))).toBe(
    "ReferenceViolation",
  );
  expect(tag(board.batch(remove("projects", "p"), remove("issues", "i1")))).toBe("accepted");
});

test("a delete cascades and sets null, shows all of that in its change, and counts only its own rows", () => {
  const board = tracker();
  expect(board.write("mutate.delete", { entity: "issues", ids: ["i1"] }).value.affected).toBe(1);
  expect(board.ids("comments")).toEqual(["c3"]);
  expect(board.lastChange).toMatchObject({
    kind: "batch",
    payload: { steps: [{ ids: ["i1"] }, { ids: ["c1"] }, { ids: ["c2"] }] },
  });
  board.batch(remove("users", "ann"));
  expect(board.rows("issues")).toEqual([{ id: "i2", _seq: board.position }]);
  expect(board.replay().dump()).toEqual(board.dump());
});

test("an entity that others refer to can be renamed, but not dropped", () => {
  const board = tracker();
  expect(tag(board.migrate({ kind: "dropEntity", entity: "issues" }))).toBe("ReferenceViolation");
  board.migrate(
    { kind: "renameEntity", entity: "issues", to: "tasks" },
    { kind: "renameEntity", entity: "comments", to: "issues" },
    { kind: "renameColumn", entity: "issues", column: "issue", to: "task" },
  );
  board.batch(remove("tasks", "i1"));
  expect(board.rows("issues")).toEqual([{ id: "c3", task: "i2", _seq: 2 }]);
  expect(tag(board.batch(remove("projects", "p"), remove("users", "ann")))).toBe("accepted");
  const drops = ["issues", "tasks", "users", "projects"].map((entity) => ({ kind: "dropEntity", entity }));
  expect(tag(board.migrate(...drops))).toBe("accepted");
  expect(board.state.tableNames().filter((name) => /^(rows|index):/.test(name))).toEqual([]);
});

test("a cascade past the limit changes nothing", () => {
  const board = boardWith(declare("parents", {}), declare("items", { parent: refers("parents", "cascade") }));
  board.batch(insert("parents", { id: "p" }));
  board.insert(Array.from({ length: 10_001 }, (_, n) => ({ id: `${n}`, parent: "p" })));
  expect(board.batch(remove("parents", "p")).error.details.limit).toBe("matchedRowsMax");
  board.batch(remove("items", "0"));
  expect(tag(board.batch(remove("parents", "p")))).toBe("accepted");
  expect(board.ids()).toEqual([]);
});

test("a renamed column frees its name, and a renamed entity too", () => {
  const board = new LocalBoard();
  board.insert([{ id: "a", n: 1 }]);
  board.migrate(
    { kind: "renameColumn", column: "n", to: "m" },
    { kind: "renameEntity", entity: "items", to: "old" },
  );
  board.batch(update("old", { id: "a", n: "new" }), insert("items", { id: "b", n: true }));
  expect(board.rows("old")).toEqual([{ id: "a", m: 1, n: "new", _seq: 3 }]);
  expect(board.ids()).toEqual(["b"]);
  board.migrate({ kind: "dropColumn", entity: "old", column: "m" });
  expect(board.rows("old")).toEqual([{ id: "a", n: "new", _seq: 3 }]);
  expect(board.replay().dump()).toEqual(board.dump());
});

test("an upsert merges, skips and counts", () => {
  const board = new LocalBoard();
  const hit = (given, onConflict = "merge") =>
    board.insert([given], { onConflict, increment: { a: { hits: 1 } }, returning: true }).value;
  expect(hit({ id: "a", x: 1 })).toEqual({ seq: 1, affected: 1, values: { a: { hits: 1 } } });
  expect(hit({ id: "a", y: 2 }).values).toEqual({ a: { hits: 2 } });
  expect(hit({ id: "a", y: 3 }, "skip")).toEqual({ seq: 3, affected: 0, values: { a: { hits: 2 } } });
  expect(board.rows()).toEqual([{ id: "a", x: 1, y: 2, hits: 2, _seq: 2 }]);
});

test("a sequence has no gap, and every copy gets the same numbers", () => {
  const board = new LocalBoard();
  const numbered = (ids: string[], more = {}) =>
    board.prepare("mutate.insert", {
      rows: rows(...ids),
      next: Object.fromEntries(ids.map((id) => [id, { number: "issues" }])),
      returning: true,
      idempotencyKey: `${board.now}`,
      ...more,
    });
  const first = numbered(["a", "b"]);
  const receipt = board.send(first).value;
  expect(receipt.values).toEqual({ a: { number: 1 }, b: { number: 2 } });
  expect(tag(board.send(numbered(["c", "a"])))).toBe("DuplicateId");
  expect(board.send(numbered(["a", "c"], { onConflict: "merge" })).value.values).toEqual({
    a: { number: 1 },
    c: { number: 3 },
  });
  const replayed = board.replay();
  expect([replayed.send({ ...first, sentAt: board.now }).value, replayed.resolve(first).value]).toEqual([
    receipt,
    receipt,
  ]);
  board.migrate({ kind: "setSequence", name: "issues", last: 500 });
  board.insert([], { next: { unnumbered: { _seq: "issues" } } });
  expect(board.send(numbered(["d"])).value.values).toEqual({ d: { number: 501 } });
});

test("steps by condition see the steps before them, and record rows, not conditions", () => {
  const board = boardWith(declare("items", { n: "integer" }), index("items", ["n"]));
  const reply = board.batch(
    insert("items", ...[1, 2, 3].map((n) => ({ id: `${n}`, n }))),
    { kind: "updateWhere", where: { n: { gte: 2 } }, set: { big: true }, increment: { n: 10 } },
    { kind: "deleteWhere", where: { n: { gt: 12 } } },
    { kind: "check", where: { n: { lt: 100 } }, count: { eq: 2 } },
  );
  expect(reply.value.affected).toBe(6);
  expect(board.rows()).toEqual([
    { id: "1", n: 1, _seq: 2 },
    { id: "2", n: 12, big: true, _seq: 2 },
  ]);
  expect(board.log.at(-1).toString()).not.toContain("gte");
});

test.each([
  [{ eq: 2 }, "accepted"],
  [{ eq: 1 }, "CheckFailed"],
  [{ lte: 1 }, "CheckFailed"],
  [{ gte: 2, lte: 2 }, "accepted"],
  [{ gte: 3 }, "CheckFailed"],
])("a check of two rows for the count %j is %s", (count, outcome) => {
  const board = new LocalBoard();
  board.insert([
    { id: "a", n: 1 },
    { id: "b", n: 1 },
    { id: "c", n: 2 },
  ]);
  expect(tag(board.batch({ kind: "check", where: { n: 1 }, count }))).toBe(outcome);
});

test.each([
  ["a row enters", insert("items", { id: "c", n: 1 }), "CheckFailed"],
  ["a row changes", update("items", { id: "a", x: 1 }), "CheckFailed"],
  ["a row is moved out", update("items", { id: "a", n: 2 }), "CheckFailed"],
  ["a row is deleted", remove("items", "a"), "CheckFailed"],
  ["another row changes", update("items", { id: "b", n: 3 }), "accepted"],
  ["another row is deleted", remove("items", "b"), "accepted"],
])("a range that was read, after %s", (_, step, outcome) => {
  const board = new LocalBoard();
  board.insert([
    { id: "a", n: 1 },
    { id: "b", n: 2 },
  ]);
  board.batch(step);
  for (const count of [undefined, { eq: 1 }])
    expect(tag(board.batch({ kind: "check", where: { n: 1 }, unchangedSince: 1, count }))).toBe(outcome);
});

test.each([{ kind: "dropEntity" }, { kind: "renameEntity", to: "other" }])(
  "a range that was read has changed after %j",
  (step) => {
    const board = new LocalBoard();
    board.insert([{ id: "a", n: 1 }]);
    board.migrate({ ...step, entity: "items" });
    for (const count of [undefined, { eq: 1 }])
      expect(tag(board.batch({ kind: "check", where: { n: 1 }, unchangedSince: 1, count }))).toBe(
        "CheckFailed",
      );
  },
);

test("a check of one page minds only the rows up to its cursor", () => {
  const board = new LocalBoard();
  board.insert([1, 2, 3, 4].map((n) => ({ id: `${n}`, n })));
  const orderBy = [{ n: "desc" }];
  const { cursor, watermark } = board.find({ orderBy, limit: 2 });
  const check = {
    kind: "check",
    page: { orderBy, through: cursor },
    unchangedSince: watermark,
    count: { eq: 2 },
  };
  board.batch(remove("items", "2"));
  expect(tag(board.batch(check))).toBe("accepted");
  board.batch(remove("items", "4"));
  expect(tag(board.batch(check))).toBe("CheckFailed");
});

test("a search that wide rows stop names its index, although one has those columns in another order", () => {
  const board = new LocalBoard({ changeBytesMax: 50_000 });
  board.insert(
    Array.from({ length: 100 }, (_, rank) => ({ id: `${rank}`, rank, team: "a", body: "x".repeat(1000) })),
  );
  const search = { where: { team: "b" }, orderBy: [{ rank: "asc" }], limit: 5 };
  const needed = { _tag: "IndexNeeded", details: { columns: ["team", "rank"], limit: "changeBytesMax" } };
  expect(board.find(search).error).toMatchObject(needed);
  board.migrate(index("items", ["rank", "team"]));
  expect(board.find(search).error).toMatchObject(needed);
  const either = { where: { $or: [{ team: "b" }, { rank: -1 }] } };
  expect(board.find(either).error.message).toContain("give each branch of its $or an index");
  // No index makes a page smaller.
  expect(tag(board.find({ where: { team: "a" } }))).toBe("LimitExceeded");
  board.migrate(index("items", ["team", "rank"]));
  expect(board.find(search)).toMatchObject({ rows: [], index: "team_rank" });
  expect(board.find(either)).toMatchObject({ rows: [], index: "team_rank,rank_team" });
});

test("a migration applies once, in order, and a request that needs a later one is told so", () => {
  const board = new LocalBoard();
  const migrate = (from: number) =>
    board.write("schema.change", { steps: [declare("items", {})], migration: { from, to: from + 1 } });
  expect(
    [migrate(1), board.insert(rows("a"), { schemaVersion: 1 }), migrate(0), migrate(0)].map(brief),
  ).toEqual(["SchemaBehind", "SchemaBehind", 1, "CheckFailed"]);
  expect(brief(board.insert(rows("a"), { schemaVersion: 1 }))).toBe(2);
});

test("searches and references find the rows that lie beyond many deleted ones", () => {
  const board = boardWith(
    declare("parents", {}),
    declare("items", { n: "integer", parent: refers("parents", "cascade"), owner: refers("parents") }),
    index("items", ["n"]),
  );
  const item = (n: number) => ({ id: String(n).padStart(4, "0"), n: n >> 1, parent: "p", owner: "o" });
  const all = Array.from({ length: 2000 }, (_, n) => item(n));
  const kept = ["0700", "1300", "1301"];
  board.batch(insert("parents", ...rows("p", "o")), insert("items", ...all));
  board.batch(remove("items", ...all.map(({ id }) => id).filter((id) => !kept.includes(id))));

  // A replay has noted no gap, so each of these is the first to pass the deleted rows.
  const found = (input) => board.replay().find({ ...input, count: true });
  const ids = (input) => found(input).rows.map(({ id }) => id);
  expect(ids({ orderBy: [{ id: "asc" }] })).toEqual(kept);
  expect(ids({ orderBy: [{ id: "desc" }] })).toEqual(kept.toReversed());
  expect(ids({ orderBy: [{ n: "desc" }, { id: "asc" }] })).toEqual(["1300", "1301", "0700"]);
  expect(found({ where: { n: { gte: 0 } }, limit: 0 }).count).toBe(3);
  expect(board.replay().batch(remove("parents", "o")).error.details).toMatchObject({ id: "0700" });
  const copy = board.replay();
  expect([tag(copy.batch(remove("parents", "p"))), copy.ids()]).toEqual(["accepted", []]);
});
