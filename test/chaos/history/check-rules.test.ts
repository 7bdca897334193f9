import { expect, test } from "vitest";
import { checkHistory } from "./check.ts";
import { tooLate } from "./check-rules.ts";
import type { Lie, RulesHistory } from "./format.ts";
import { invariants, schema } from "./tracker.ts";

const insert = (entity, ...rows) => ({ kind: "insert", entity, rows });
const update = (entity, ...rows) => ({ kind: "update", entity, rows });
const remove = (entity, ...ids) => ({ kind: "delete", entity, ids });
const numbered = (id) => ({
  ...insert("issues", { id, team: "t", owner: "u" }),
  next: { [id]: { number: "issues" } },
});
const onCall = { kind: "check", entity: "shifts", where: { on: true }, unchangedSince: 2 };
const issue = (id, number) => ({ id, team: "t", owner: "u", number });

/** Builds a history in which one call follows another. */
class Story {
  readonly history: RulesHistory = {
    version: 1,
    surface: "rules",
    writes: [],
    reads: [],
    feed: [],
    invariants,
  };
  #ticks = 0;

  constructor() {
    this.change("create", schema);
    const steps = [
      insert("teams", { id: "t" }),
      insert("users", { id: "u", mail: "m" }),
      insert("accounts", { id: "a", balance: 100 }, { id: "b", balance: 200 }),
      insert("shifts", { id: "a", on: true }, { id: "b", on: true }),
      insert("notes", { id: "a", code: "x", size: 1 }, { id: "b", code: "x" }),
    ];
    this.accept(
      steps,
      steps.flatMap(({ entity, rows }) => rows.map((row) => [entity, row])),
    );
    this.accept([numbered("i")], [["issues", issue("i", 1)]], { i: { number: 1 } });
  }

  /** Without `rows`, the feed has those of the last step. */
  accept(steps, rows = steps.at(-1).rows.map((row) => [steps.at(-1).entity, row]), values = {}) {
    return this.#apply({ kind: "batch", steps }, rows, values);
  }

  change(kind, steps) {
    return this.#apply({ kind, steps }, []);
  }

  reject(steps, error) {
    return this.#call({ kind: "batch", steps }, { outcome: "rejected", error });
  }

  read(seen) {
    const { reads, feed } = this.history;
    reads.push({
      via: "n1",
      call: ++this.#ticks,
      at: ++this.#ticks,
      position: feed.length,
      seen: { where: {}, ...seen },
    });
  }

  #apply(action, given, values?) {
    const position = this.history.feed.length + 1;
    const write = this.#call(action, { outcome: "accepted", position, values });
    const rows = given.map(([entity, row]) => [entity, row.id ? { ...row, _seq: position } : row]);
    this.history.feed.push({ position, write: write.id, rows });
    return write;
  }

  #call(action, outcome) {
    const { writes } = this.history;
    const write = {
      id: writes.length + 1,
      action,
      identified: true,
      call: ++this.#ticks,
      answers: [{ ...outcome, at: ++this.#ticks }],
    };
    writes.push(write);
    return write;
  }
}

function liesIn(tell: (story: Story) => unknown) {
  const story = new Story();
  tell(story);
  return checkHistory(story.history).map(({ lie }) => lie);
}

const retype = { kind: "retypeColumn", entity: "notes", column: "size", to: "text" };
const unique = { kind: "createIndex", entity: "notes", name: "code", columns: ["code"], unique: true };

test("a history in which every rule is kept has no lie", () => {
  const lies = liesIn((story) => {
    story.reject([insert("users", { id: "v", mail: "m" })], "UniqueViolation");
    story.accept(
      [remove("users", "u")],
      [
        ["users", "u"],
        ["issues", { id: "i", team: "t", number: 1 }],
      ],
    );
    story.accept(
      [remove("teams", "t")],
      [
        ["teams", "t"],
        ["issues", "i"],
      ],
    );
    story.accept([onCall, update("shifts", { id: "a", on: false })]);
    story.reject([onCall, update("shifts", { id: "b", on: false })], "CheckFailed");
    story.change("change", [retype]);
    story.read({ entity: "notes", where: { size: "1" }, rows: [{ id: "a", code: "x", size: "1", _seq: 2 }] });
  });
  expect(lies).toEqual([]);
});

test.each<[string, Lie[], (story: Story) => unknown]>([
  ["a second equal value", ["duplicate"], (story) => story.accept([insert("users", { id: "v", mail: "m" })])],
  ["a unique index over equal values", ["duplicate"], (story) => story.change("change", [unique])],
  [
    "a child of no parent",
    ["orphan"],
    (story) => story.accept([insert("comments", { id: "c", issue: "none" })]),
  ],
  [
    "a delete that does not cascade",
    ["wrong change"],
    (story) => story.accept([remove("teams", "t")], [["teams", "t"]]),
  ],
  [
    "a delete that sets no null",
    ["wrong change"],
    (story) => story.accept([remove("users", "u")], [["users", "u"]]),
  ],
  [
    "a gap in a sequence",
    ["wrong change", "wrong values"],
    (story) => story.accept([numbered("j")], [["issues", issue("j", 3)]], { j: { number: 3 } }),
  ],
  [
    "a later copy with other values",
    ["wrong values"],
    ({ history }) =>
      history.writes[2].answers.push({
        outcome: "accepted",
        position: 3,
        at: 99,
        values: { i: { number: 2 } },
      }),
  ],
  [
    "a later copy with no values",
    ["wrong values"],
    ({ history }) => history.writes[2].answers.push({ outcome: "accepted", position: 3, at: 99 }),
  ],
  [
    "money from nowhere",
    ["wrong total"],
    (story) => story.accept([update("accounts", { id: "a", balance: 101 })]),
  ],
  [
    "two who both go off call",
    ["stale range", "write skew"],
    (story) => ["a", "b"].map((id) => story.accept([onCall, update("shifts", { id, on: false })])),
  ],
  [
    "a conflict where nothing changed",
    ["groundless rejection"],
    (story) => story.reject([onCall], "CheckFailed"),
  ],
  [
    "a check too late for history that is kept",
    ["groundless rejection"],
    (story) => story.reject([onCall], tooLate),
  ],
  [
    "a violation of no rule",
    ["groundless rejection"],
    (story) => story.reject([insert("users", { id: "v", mail: "n" })], "UniqueViolation"),
  ],
  [
    "an index that lacks a row",
    ["wrong read"],
    (story) => story.read({ entity: "users", where: { mail: "m" }, rows: [] }),
  ],
  [
    "an index with an entry too many",
    ["wrong read"],
    (story) => story.read({ entity: "users", where: { mail: { gte: "" } }, count: 2 }),
  ],
])("%s is found", (_, lies, tell) => {
  expect(liesIn(tell)).toEqual(lies);
});
