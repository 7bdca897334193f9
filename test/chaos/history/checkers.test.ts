import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { lacks } from "#harness/tools";
import { checkHistory, countOperations } from "./check.ts";
import { checkLinearizable, porcupine } from "./check-linearizable.ts";
import type { BoardHistory, History, Lie, RealmHistory } from "./format.ts";

const accepted = (at, position) => ({ outcome: "accepted", at, position });
const rejected = (at, error) => ({ outcome: "rejected", at, error });
const uncertain = (at, error = "OutcomeUncertain") => ({ outcome: "uncertain", at, error });
const write = (id, action, call, ...answers) => ({ id, action, identified: true, call, answers });

function honestBoard(): BoardHistory {
  const feed = () => [
    { position: 1, write: 1, rows: { a: 10 } },
    { position: 2, write: 2, rows: { a: 15 } },
    { position: 4, write: 4, rows: { b: 1 } },
    { position: 6, write: 6, rows: { a: 12, b: 4 } },
    { position: 7, write: 7, rows: { b: 9 } },
    { position: 8, write: 8, rows: { a: null } },
  ];
  const read = (call, position, asked, rows) => ({
    via: "n1",
    call,
    at: call + 1,
    position,
    seen: { asked, rows },
  });
  return {
    version: 1,
    surface: "board",
    writes: [
      write(1, { kind: "insert", row: "a", value: 10 }, 10, accepted(11, 1)),
      write(2, { kind: "add", row: "a", value: 5 }, 20, uncertain(21), accepted(22, 2)),
      write(3, { kind: "add", row: "b", value: 1 }, 30, rejected(31, "RowNotFound")),
      write(4, { kind: "put", row: "b", value: 1 }, 40, accepted(41, 4)),
      write(5, { kind: "add", row: "b", value: 7 }, 50, uncertain(51), rejected(52, "KeyClosed")),
      write(6, { kind: "transfer", row: "a", to: "b", value: 3 }, 60, accepted(61, 6)),
      write(7, { kind: "swap", row: "b", value: 9, expect: 6 }, 70, accepted(71, 7)),
      { ...write(8, { kind: "delete", row: "a" }, 80, uncertain(81)), identified: false },
    ],
    reads: [
      read(25, 2, ["a", "b"], { a: { value: 15, position: 2 } }),
      read(85, 7, ["a"], { a: { value: 12, position: 6 } }),
      read(90, 8, null, { b: { value: 9, position: 7 } }),
    ],
    feed: feed(),
    watched: { watcher: feed() },
  };
}

function honestRealm(): RealmHistory {
  const read = (call, position, received, turns) => {
    const seen = { process: "p", received, consumed: { inputs: turns, turns } };
    return { via: "n1", call, at: call + 1, position, seen };
  };
  return {
    version: 1,
    surface: "realm",
    writes: [
      write(1, { process: "p" }, 10, accepted(11, 3)),
      write(2, { process: "p" }, 20, uncertain(21), accepted(22, 5)),
      write(3, { process: "p" }, 30, uncertain(31), rejected(32, "Unreachable")),
      write(4, { process: "q" }, 40, accepted(41, 8)),
      write(5, { process: "p" }, 50, uncertain(51, "HistoryReclaimed")),
    ],
    reads: [read(25, 5, 2, 1), read(60, 12, 3, 3)],
    inputs: { p: [1, 2, 5], q: [4] },
    effects: {
      expected: [1, 4],
      ran: [1],
      results: [
        { write: 1, status: "ok" },
        { write: 4, status: "unknown" },
      ],
    },
  };
}

const staleBoardRead = ({ reads }) =>
  Object.assign(reads[0], { position: 1, seen: { asked: ["a"], rows: { a: { value: 10, position: 1 } } } });
const staleRealmRead = ({ reads }) =>
  Object.assign(reads[0], { position: 3, seen: { process: "p", received: 1 } });

type Tampering = [what: string, lie: Lie, tamper: (history) => unknown];

const boardLies: Tampering[] = [
  ["an accepted write that is missing", "lost", (h) => h.feed.splice(4, 1)],
  ["a write that resolved as accepted and is missing", "lost", (h) => h.feed.splice(1, 1)],
  ["a write applied twice", "doubled", (h) => h.feed.push({ position: 9, write: 4, rows: { b: 1 } })],
  ["an uncertain write applied twice", "doubled", (h) => h.feed.push({ position: 9, write: 8, rows: {} })],
  [
    "a closed key that lands",
    "falsely rejected",
    (h) => h.feed.push({ position: 9, write: 5, rows: { b: 16 } }),
  ],
  [
    "a timeout told as a no",
    "falsely rejected",
    (h) => (h.writes[1].answers = [rejected(21, "NodeUnavailable")]),
  ],
  [
    "a drop that never happened",
    "groundless rejection",
    (h) => (h.writes[2].answers[0].error = "BoardDeleted"),
  ],
  [
    "a drop that leaves a row",
    "wrong change",
    (h) => (h.writes[7].action = { kind: "drop", row: "a", to: "b" }),
  ],
  ["a row said to be missing", "groundless rejection", (h) => (h.writes[2].action.row = "a")],
  [
    "an error that nothing explains",
    "groundless rejection",
    (h) => (h.writes[2].answers[0].error = "TypeMismatch"),
  ],
  [
    "a rejection by a state long gone",
    "groundless rejection",
    (h) => (h.writes[4].answers[1].error = "RowNotFound"),
  ],
  ["a change that nobody sent", "phantom", (h) => h.feed.push({ position: 9, write: 99, rows: {} })],
  ["a retry that gets another receipt", "changed answer", (h) => h.writes[0].answers.push(accepted(99, 9))],
  [
    "a retry that meets its own row",
    "changed answer",
    (h) => h.writes[0].answers.push(rejected(99, "DuplicateId")),
  ],
  ["doubt that resolve does not end", "unresolved", (h) => h.writes[1].answers.pop()],
  ["a receipt for another position", "wrong position", (h) => (h.writes[3].answers[0].position = 3)],
  ["a position issued twice", "wrong position", (h) => (h.feed[5].position = 7)],
  ["half a transfer", "wrong change", (h) => delete h.feed[3].rows.b],
  ["a swap that ignores its condition", "wrong change", (h) => (h.writes[6].action.expect = 4)],
  ["a wrong value", "wrong read", (h) => h.reads[0].seen.rows.a.value++],
  ["a scan that misses a row", "wrong read", (h) => delete h.reads[2].seen.rows.b],
  ["a scan with a row too many", "wrong read", (h) => (h.reads[2].seen.rows.c = { value: 1, position: 1 })],
  ["a stale read", "out of time", staleBoardRead],
  ["a read of a write not yet sent", "out of time", (h) => Object.assign(h.reads[0], { call: 12, at: 13 })],
  ["a watcher that skips", "broken watch", (h) => h.watched.watcher.splice(2, 1)],
  ["a watcher that repeats", "broken watch", (h) => h.watched.watcher.push(h.feed[5])],
  ["a watcher that stops short", "broken watch", (h) => h.watched.watcher.pop()],
];

const realmLies: Tampering[] = [
  ["an accepted send that is missing", "lost", (h) => h.inputs.q.pop()],
  ["an input given twice", "doubled", (h) => h.inputs.p.push(2)],
  ["a fenced send that lands", "falsely rejected", (h) => h.inputs.p.push(3)],
  [
    "an error that nothing explains",
    "groundless rejection",
    (h) => (h.writes[2].answers[1].error = "AccessDenied"),
  ],
  ["a full inbox that had room", "groundless rejection", (h) => (h.writes[2].answers[1].error = "InboxFull")],
  ["an input that nobody sent", "phantom", (h) => h.inputs.q.push(99)],
  [
    "a receipt that is taken back",
    "changed answer",
    (h) => h.writes[0].answers.push(rejected(99, "Conflict")),
  ],
  ["doubt that a fence does not end", "unresolved", (h) => h.writes[2].answers.pop()],
  ["inputs out of order", "wrong position", (h) => (h.inputs.p = [2, 1, 5])],
  ["an input for another process", "wrong change", (h) => h.inputs.p.push(h.inputs.q.pop())],
  ["a count that is too low", "wrong read", (h) => (h.reads[0].seen.received = 1)],
  ["a count that is too high", "wrong read", (h) => (h.reads[1].seen.received = 4)],
  ["a turn whose state was lost", "wrong read", (h) => h.reads[1].seen.consumed.turns--],
  ["a stale read", "out of time", staleRealmRead],
  ["an effect run twice", "wrong effect", (h) => h.effects.ran.push(4, 4)],
  ["a success that never ran", "wrong effect", (h) => h.effects.ran.pop()],
  ["an effect with no result", "wrong effect", (h) => h.effects.results.pop()],
  ["an effect of a turn that was not committed", "wrong effect", (h) => h.effects.expected.shift()],
];

function tampered(honest: () => History, tamper: (history) => unknown) {
  const history = honest();
  tamper(history);
  return history;
}

describe.each([
  ["board", honestBoard, boardLies],
  ["realm", honestRealm, realmLies],
])("the %s checker", (_, honest, lies) => {
  test("passes an honest history", () => expect(checkHistory(honest())).toEqual([]));

  test.each(lies)("finds %s (%s)", (_, lie, tamper) => {
    expect(checkHistory(tampered(honest, tamper)).map((found) => found.lie)).toContain(lie);
  });
});

describe.skipIf(await lacks(porcupine))("Porcupine", () => {
  test("passes honest histories", async () => {
    expect(await checkLinearizable([honestBoard(), honestRealm()])).toEqual([]);
  });

  test("decides a row with hundreds of writes that stay in doubt", async () => {
    const history = { ...honestBoard(), writes: [], reads: [], feed: [] };
    // Each pair lands in the opposite order to its calls.
    for (let n = 1; n < 600; n += 3) {
      const put = (id, answer) =>
        write(id, { kind: "put", row: id % 3 ? "a" : "b", value: id }, 10 * id, answer);
      history.writes.push(put(n, uncertain(10 * n + 1)), put(n + 1, uncertain(10 * n + 11)));
      history.writes.push(put(n + 2, accepted(10 * n + 21, n + 2)));
      for (const [offset, id] of [n + 1, n, n + 2].entries())
        history.feed.push({ position: n + offset, write: id });
    }
    expect(await checkLinearizable([history])).toEqual([]);
  });

  test.each([
    ["a stale read of a row", honestBoard, staleBoardRead],
    ["a lost increment", honestBoard, (h) => (h.reads[0].seen.rows.a.value = 10)],
    ["half a transfer", honestBoard, (h) => (h.reads[1].seen.rows.a.value = 15)],
    ["a swap that ignores its condition", honestBoard, (h) => (h.writes[6].action.expect = 4)],
    ["a row said to be missing", honestBoard, (h) => (h.writes[2].action.row = "a")],
    ["a stale read of an inbox", honestRealm, staleRealmRead],
    ["sends that overtake", honestRealm, (h) => (h.inputs.p = [2, 1, 5])],
    ["a lost send", honestRealm, (h) => h.inputs.q.pop()],
  ])("finds %s", async (_, honest, tamper) => {
    expect(await checkLinearizable([tampered(honest, tamper)])).toEqual([
      { lie: "not linearizable", detail: expect.stringContaining("Illegal") },
    ]);
  });
});

test("writes are counted by their first answer", () => {
  expect(countOperations(honestBoard())).toEqual({
    reads: 3,
    accepted: 4,
    rejected: 1,
    uncertain: 3,
    uncertainApplied: 2,
    uncertainUnresolved: 1,
  });
});

test("the checkers import nothing of the product", () => {
  const files = [
    "format",
    "timeline",
    "check",
    "check-board",
    "check-realm",
    "check-rules",
    "check-sagas",
    "rules-model",
    "check-outcomes",
    "check-linearizable",
  ];
  const allowed = [
    ...files.map((file) => `./${file}.ts`),
    "#harness/succeed",
    "../../../infra/tools/provide.mjs",
  ];
  const imported = files.flatMap((file) => {
    const source = readFileSync(join(import.meta.dirname, `${file}.ts`), "utf8");
    return Array.from(source.matchAll(/(?:from |import[ (])"([^"]+)"/g), ([, name]) => name);
  });
  expect(imported).toContain("./format.ts");
  expect(imported.filter((name) => !name.startsWith("node:") && !allowed.includes(name))).toEqual([]);
});
