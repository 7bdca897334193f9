import { expect, test } from "vitest";
import { ruleFor, whereInForce } from "#authority/board/policy/rules";
import { RowSearch } from "#authority/board/search/search";
import { entities, policies } from "#authority/board/tables";
import { Workspace } from "#authority/board/workspace";
import { bind } from "#protocol/board/filter";
import { finish } from "#protocol/task";
import { Random } from "../../../../test/chaos/random.ts";
import { Generator } from "../../../../test/policies/generator.ts";
import { brief, day, LocalBoard, rows } from "./local-board.ts";

const me = { $claim: "sub" };
const inMyProject = { $exists: { entity: "members", where: { project: { $row: "project" }, user: me } } };
const everything = { read: {}, insert: {}, update: {}, delete: {} };
const declare = (entity: string, columns: object) => ({ kind: "declare", entity, columns });
const policy = (entity: string, rules: object) => ({ kind: "policy", entity, ...rules });
const index = (entity: string, ...columns: string[]) => ({
  kind: "createIndex",
  entity,
  name: columns.join(),
  columns,
});
const list = <Item>(length: number, item: (n: number) => Item) => Array.from({ length }, (_, n) => item(n));
const idsOf = (page) => page.rows?.map(({ id }) => id) ?? page.error;

function tracker(rules: object = { read: inMyProject }, limits = {}) {
  const board = new LocalBoard(limits);
  board.migrate(
    declare("members", { project: "text", user: "text" }),
    declare("items", { project: "text", rank: "integer", author: "text" }),
    policy("items", rules),
  );
  board.insert([{ id: "m", project: "web", user: "ann" }], { entity: "members" });
  board.insert([
    { id: "a", project: "web", rank: 1 },
    { id: "b", project: "secret", rank: 2 },
  ]);
  return board;
}

/** What a user's search reads. */
function costOf(board: LocalBoard, { entity = "items", limit = 50, ...query }) {
  const claims = { sub: "ann" };
  const user = { subject: claims.sub, claims };
  const space = new Workspace(board.state, board.position, { limits: board.limits, claims, user, hold() {} });
  const search = new RowSearch(space, space.entity(entity), query);
  const ids = finish(search.first(limit)).map(({ id }) => id);
  return { ids, rows: space.scannedRows, bytes: space.storedBytes };
}

test("my projects' issues, 50 a page, cost the same on a large board, and IndexNeeded leads the way there", () => {
  const board = tracker();
  const all = list(42_000, (n) => ({ id: `i${n}`, project: `p${Math.floor(n / 60)}`, rank: n }));
  for (let at = 0; at < all.length; at += 10_000) board.insert(all.slice(at, at + 10_000));
  const members = list(21_000, (n) => ({
    id: `m${n}`,
    project: `p${n % 700}`,
    user: n < 400 ? "ann" : `u${n}`,
  }));
  for (let at = 0; at < members.length; at += 10_000)
    board.insert(members.slice(at, at + 10_000), { entity: "members" });

  const input = { orderBy: [{ rank: "desc" }], limit: 50 };
  for (const [entity, columns] of [
    ["members", ["user"]],
    ["items", ["project", "rank"]],
  ] as const) {
    expect(board.as("ann").find(input).error).toMatchObject({
      _tag: "IndexNeeded",
      details: { entity, columns },
    });
    board.as(undefined).migrate(index(entity, ...columns));
  }
  const first = board.as("ann").find({ ...input, count: true });
  expect(idsOf(first)).toEqual(list(50, (n) => `i${23_999 - n}`));
  expect(first.count).toBe(24_001);
  expect(idsOf(board.find({ ...input, cursor: first.cursor }))).toEqual(list(50, (n) => `i${23_949 - n}`));
  // Each membership, the first issue of each project, and the page.
  expect(costOf(board, input).rows).toBeLessThan(2 * 401 + 100);
  // To find one membership without reading the others takes both columns.
  board.as(undefined).migrate(index("members", "user", "project"));
  expect(costOf(board, { ...input, where: { project: "p7" } }).rows).toBeLessThan(70);
  expect(costOf(board, { ...input, where: { project: "p500" } }).ids).toEqual([]);
});

test("pages merged from many projects are in order, however those interleave", () => {
  const random = new Random(1);
  const board = tracker({ read: { $or: [inMyProject, { author: me }] } });
  board.migrate(index("items", "project", "rank"), index("items", "author", "rank"));
  board.insert(
    list(30, (n) => ({ id: `m${n}`, project: `p${n}`, user: "ann" })),
    { entity: "members" },
  );
  board.insert(
    list(900, (n) => ({
      id: `i${n}`,
      project: `p${random.whole(0, 40)}`,
      rank: random.whole(0, 99),
      author: random.pick(["ann", "bob"]),
    })),
  );
  const where = { $or: [{ project: { in: ["web", ...list(30, (n) => `p${n}`)] } }, { author: "ann" }] };
  for (const direction of ["asc", "desc"]) {
    const orderBy = [{ rank: direction }];
    const expected = idsOf(board.as(undefined).find({ where, orderBy }));
    const paged = [];
    let cursor: string | undefined;
    do {
      const page = board.as("ann").find({ orderBy, limit: 37, cursor });
      paged.push(...idsOf(page));
      cursor = page.cursor;
    } while (cursor);
    expect(paged).toEqual(expected);
  }
});

test("what a user's search reads does not depend on what hidden rows hold beyond the policy's columns", () => {
  let narrowed = 0;
  for (let seed = 1; seed <= 60; seed++) {
    const make = new Generator(new Random(seed));
    const { random } = make;
    const { steps } = make.schema();
    const read = random.pick([
      { owner: me },
      inMyProject,
      { $or: [inMyProject, { owner: me }] },
      { ...inMyProject, owner: { ne: "bob" } },
    ]);
    const members = list(4, (n) => ({
      id: `m${n}`,
      project: make.id("projects"),
      user: random.pick(["ann", "bob"]),
    }));
    const issues = list(40, (n) => ({
      id: `i${10 + n}`,
      project: make.id("projects"),
      owner: random.pick(["ann", "bob"]),
      rank: random.whole(0, 3),
      number: random.whole(0, 3),
    }));
    const twins = [0, 1].map(() => {
      const board = new LocalBoard();
      board.migrate(...steps.filter((step) => !("unique" in step)), policy("issues", { read }));
      board.insert(
        list(5, (n) => ({ id: `p#${10 + n}` })),
        { entity: "projects" },
      );
      board.insert(members, { entity: "members" });
      board.insert(issues, { entity: "issues" });
      const seen = idsOf(board.as("ann").find({ entity: "issues" }));
      const hidden = issues.filter(({ id }) => !seen.includes(id));
      const changed = hidden.map(({ id }) => ({ id, rank: random.whole(0, 3), number: random.whole(0, 3) }));
      board.as(undefined).write("mutate.update", { entity: "issues", rows: changed });
      return board;
    });
    for (let n = 0; n < 30; n++) {
      const { count: _, ...search } = make.search("issues");
      const [one, other] = twins.map((board) => costOf(board, search));
      expect(other, `seed ${seed}: ${JSON.stringify([read, search])}`).toEqual(one);
      if (one.rows < issues.length) narrowed++;
    }
  }
  expect(narrowed).toBeGreaterThan(300);
});

test("a hidden row fails no search, whatever it holds", () => {
  const board = tracker();
  const long = "x".repeat(3000);
  board.insert([{ id: "c", project: long, author: long }]);
  expect(board.find({ orderBy: [{ author: "asc" }] }).error).toMatchObject({ details: { id: "c" } });
  expect(idsOf(board.as("ann").find({ orderBy: [{ author: "asc" }] }))).toEqual(["a"]);
  expect(idsOf(board.find({ where: { id: { in: ["a", "c"] } } }))).toEqual(["a"]);
});

test("to a user, an entity with no policy is as absent as one that does not exist", () => {
  const board = tracker();
  board.migrate({ ...declare("members", {}), strict: true });
  board.as("ann");
  for (const entity of ["members", "Members", "nothing"]) {
    expect(board.find({ entity, where: { user: 7, typo: 1 }, count: true })).toEqual({
      rows: [],
      count: 0,
      watermark: 4,
    });
    expect(brief(board.insert(rows("x"), { entity }))).toBe("PolicyDenied");
  }
  expect(board.entities).toHaveLength(2);
});

test("a membership cannot vouch for itself, but an earlier step can", () => {
  const board = tracker();
  const ownsProject = { $exists: { entity: "projects", where: { id: { $row: "project" }, owner: me } } };
  board.migrate(
    declare("projects", { owner: "text" }),
    policy("projects", { insert: { owner: me } }),
    policy("members", {
      read: { user: me },
      insert: { $or: [inMyProject, ownsProject] },
      update: inMyProject,
    }),
  );
  const join = (project: string) => ({
    kind: "insert",
    entity: "members",
    rows: ["1", "2"].map((id) => ({ id, project, user: "ann" })),
  });
  board.as("ann");
  expect(brief(board.batch(join("secret")))).toBe("PolicyDenied");
  expect(
    brief(board.batch({ kind: "update", entity: "members", rows: [{ id: "m", project: "secret" }] })),
  ).toBe("PolicyDenied");
  const create = { kind: "insert", entity: "projects", rows: [{ id: "new", owner: "ann" }] };
  expect(board.batch(create, join("new")).value.affected).toBe(3);
});

test("a user draws only from the sequence that the policy names, and cannot bend its number", () => {
  const board = tracker({ insert: inMyProject, sequences: { rank: "ranks/{project}" } }).as("ann");
  const insert = (more: object, fields = {}) =>
    board.insert([{ id: "c", project: "web", ...fields }], { returning: true, ...more });
  const next = { c: { rank: "ranks/web" } };
  expect(brief(insert({ next: { c: { rank: "invoices" } } }))).toBe("PolicyDenied");
  expect(brief(insert({ next: { c: { rank: "ranks/secret" } } }, { project: "secret" }))).toBe(
    "PolicyDenied",
  );
  expect(brief(insert({ next, increment: { c: { rank: 5 } } }))).toBe("PolicyDenied");
  expect(brief(insert({}, { rank: 9 }))).toBe("PolicyDenied");
  expect(insert({ next }).value.values).toEqual({ c: { rank: 1 } });
});

test("a user cannot carry a number to another sequence, which it would stop, but can draw a new one there", () => {
  const board = tracker({ ...everything, sequences: { rank: "ranks/{project}" } });
  board.migrate({ ...index("items", "project", "rank"), unique: true });
  const move = { id: "a", project: "app" };
  const add = (row: { id: string }, more = {}) =>
    board.insert([row], { next: { [row.id]: { rank: "ranks/app" } }, returning: true, ...more });
  expect(board.as("ann").write("mutate.update", { rows: [move] }).error).toMatchObject({
    _tag: "PolicyDenied",
    details: { id: "a", column: "project" },
  });
  expect(add({ ...move, id: "c" }).value.values).toEqual({ c: { rank: 1 } });
  expect(add(move, { onConflict: "replace" }).value.values).toEqual({ a: { rank: 2 } });
});

test("a reference to an entity with no policy fails without naming it", () => {
  const board = tracker(everything);
  board.migrate(declare("items", { member: { type: "text", references: { entity: "members" } } }));
  const { error } = board.as("ann").insert([{ id: "c", member: "m" }]);
  expect(error._tag).toBe("ReferenceViolation");
  expect(JSON.stringify(error)).not.toContain("members");
});

test("renames carry over to policies, and nothing that a policy names can go", () => {
  const board = tracker({ read: inMyProject, writable: ["project"], sequences: { rank: "r/{project}" } });
  for (const [step, tag] of [
    [{ kind: "dropEntity", entity: "members" }, "UnknownColumn"],
    [{ kind: "dropColumn", entity: "members", column: "user" }, "UnknownColumn"],
    [{ kind: "dropColumn", column: "rank" }, "UnknownColumn"],
    [{ kind: "retypeColumn", entity: "members", column: "user", to: "json" }, "TypeMismatch"],
    [policy("items", { read: { $not: { athor: me } } }), "UnknownColumn"],
    [policy("items", { read: { rank: "high" } }), "TypeMismatch"],
    [policy("items", { read: { author: "x".repeat(20_000) } }), "LimitExceeded"],
  ] as const) {
    expect(brief(board.migrate(step)), JSON.stringify(step)).toBe(tag);
  }
  board.migrate(
    { kind: "renameColumn", entity: "members", column: "project", to: "team" },
    { kind: "renameColumn", column: "project", to: "area" },
    { kind: "renameEntity", entity: "members", to: "people" },
    { kind: "renameEntity", entity: "items", to: "issues" },
    declare("items", {}),
  );
  expect([...board.state.entries(policies)]).toMatchObject([
    ["issues", { writable: ["area"], sequences: { rank: "r/{area}" } }],
  ]);
  expect(idsOf(board.replay().as("ann").find({ entity: "issues" }))).toEqual(["a"]);
  expect(board.migrate({ kind: "dropEntity", entity: "people" }, policy("issues", {})).status).toBe("ok");
  expect(board.state.size(policies)).toBe(0);
});

test("a policy that no longer fits its board allows nothing, and a drop takes policies with it", () => {
  const board = tracker({ read: { $not: inMyProject } });
  expect(idsOf(board.as("ann").find({}))).toEqual(["b"]);
  board.state.delete(entities, "members");
  expect(idsOf(board.find({}))).toEqual([]);
  board.as(undefined).write("board.drop", { idempotencyKey: "drop" });
  expect(board.state.size(policies)).toBe(0);
});

test("the condition in force has a user's claims filled in, and names what it reads", () => {
  const board = tracker();
  const user = { subject: "ann", claims: { sub: "ann" } };
  const space = new Workspace(board.state, board.position, { limits: board.limits, user, hold() {} });
  const { where, entities: read } = whereInForce(space, "items", { rank: { gte: 1 } });
  expect(read).toEqual(["members"]);
  expect(idsOf(board.find({ where }))).toEqual(["a"]);
});

test("a write is applied once whichever of its subject's tokens each copy has", () => {
  for (const [first, second] of [
    ["user", "write"],
    ["write", "user"],
  ] as const) {
    const board = tracker(everything);
    const request = board.prepare("mutate.update", { increment: { a: { rank: 1 } }, idempotencyKey: "k" });
    const receipt = board.as("ann", first).send(request);
    expect(board.as("ann", second).send(request)).toEqual(receipt);
    expect(board.resolve(request)).toEqual(receipt);
    expect(board.rows()[0].rank).toBe(2);
    expect(brief(board.as("bob").resolve(request))).toBe("KeyClosed");

    const closed = board.prepare("mutate.delete", { ids: ["a"], idempotencyKey: "closed" });
    board.as("ann", first).resolve(closed);
    expect(brief(board.as("ann", second).send(closed))).toBe("KeyClosed");
  }
});

test("a user past its quota forgets only its own keys, and those never look new", () => {
  const board = tracker(everything, { keysMax: 2000 });
  const add = (idempotencyKey: string, sentAt?: number) =>
    board.prepare(
      "mutate.update",
      { increment: { a: { rank: 1 } }, idempotencyKey, returning: true },
      sentAt,
    );
  const [bobs, anns] = [add("first"), add("first", board.now + 20_000)];
  const receipt = board.as("bob").send(bobs);
  board.as("ann").send(anns);
  for (let n = 0; n < 3000; n++) expect(board.send(add(`k${n}`, anns.sentAt + n + 1)).status).toBe("ok");
  expect(board.counters.keys).toBeLessThan(30);
  expect(board.as("bob").send(bobs)).toEqual(receipt);
  expect(board.send(add("second")).status).toBe("ok");
  expect(brief(board.as("ann").send(anns))).toBe("HistoryReclaimed");
  expect(brief(board.as("ann", "write").send(anns))).toBe("HistoryReclaimed");
  expect(board.replay().dump()).toEqual(board.dump());

  board.now += 2 * day;
  board.as(undefined).insert(rows("later"));
  expect(
    board.dump().filter(([name, bytes]) => /^(user|key|returned)/.test(name as string) && bytes),
  ).toEqual([]);
  expect(brief(board.as("ann").send(anns))).toBe("HistoryReclaimed");
});

test("in random histories of users' keys, no write is applied twice and the accounts come to nothing", () => {
  for (let seed = 1; seed <= 20; seed++) {
    const random = new Random(seed);
    const board = tracker(everything, { keysMax: random.pick([25, 40, 1000]), keyMsMax: 60_000 });
    const sent = [];
    const receipts = new Map<string, number>();
    for (let n = 0; n < 400; n++) {
      board.now += random.pick([1, 1, 1, 1, 3000]);
      const input = {
        increment: { [random.pick(["a", "a", "none"])]: { rank: 1 } },
        idempotencyKey: `k${n}`,
        returning: true,
      };
      sent.push([
        random.pick(["ann", "ann", "bob"]),
        board.prepare("mutate.update", input, board.now + random.whole(-9, 9)),
      ]);
      const [subject, request] = random.chance(0.7) ? sent.at(-1) : random.pick(sent);
      const { value } = board.as(subject, random.pick(["user", "user", "user", "write"])).send(request);
      const key = request.mutation.input.idempotencyKey;
      if (value) expect(receipts.get(key) ?? value.seq, `seed ${seed}`).toBe(value.seq);
      if (value) receipts.set(key, value.seq);
    }
    expect(board.rows()[0].rank).toBe(1 + receipts.size);
    board.now += day;
    for (const id of ["x", "y"]) board.as(undefined).insert(rows(id));
    expect(board.replay().dump()).toEqual(board.dump());
    expect(board.dump().filter(([name, bytes]) => /^(user|key|re)/.test(name as string) && bytes)).toEqual(
      [],
    );
  }
});

test("a claim that stands in every condition of a rule is made into sort keys once", () => {
  const board = tracker({ read: { $or: list(100, () => ({ project: { in: { $claim: "projects" } } })) } });
  const claims = { sub: "ann", projects: ["web", ...list(999, (n) => `p${n}`)] };
  const user = { subject: "ann", claims };
  const space = new Workspace(board.state, board.position, { limits: board.limits, claims, user, hold() {} });
  const entity = space.entity("items");
  const filter = bind(ruleFor(space, entity, "read"), { entity: "items", typeOf: () => "text" });
  expect(new Set(filter.parts.map(({ values }) => values)).size).toBe(1);
  expect(finish(new RowSearch(space, entity, {}).first(10)).map(({ id }) => id)).toEqual(["a"]);
});
