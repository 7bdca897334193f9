import { describe, expect, test } from "vitest";
import { incarnationTime } from "#archive/repair";
import { isAheadOf, mendRealm } from "#authority/realm/mend";
import { brief, LocalBoard } from "./board/local-board.ts";
import { day, hour, keyOf, LocalRealm, minute, named } from "./realm/local-realm.ts";

const month = 30 * day;
const start = 1_800_000_000_000;

/** Its node never sees a jump, as if it were started anew after each. */
class JumpingBoard extends LocalBoard {
  constructor(keysMax = 2) {
    super({ keysMax });
  }

  get versions() {
    return [...new Set(this.log.map((bytes) => JSON.parse(bytes.toString()).v))];
  }

  keyed(idempotencyKey: string, sentAt?: number, procedure = "mutate.delete") {
    const ids = procedure === "mutate.delete" ? { ids: ["a"] } : {};
    return brief(this.send(this.prepare(procedure, { ...ids, idempotencyKey }, sentAt)));
  }

  writeEach(keys: string) {
    for (const key of keys) expect(this.keyed(key)).toBeTypeOf("number");
  }
}

describe("on a board", () => {
  test("a key sent in the future is set aside until its time has passed, and older builds stop only then", () => {
    const board = new JumpingBoard();
    board.writeEach("abcd");
    board.now += month;
    const [seq, sentAt] = [board.keyed("ahead"), board.now];
    board.now -= month;
    expect(board.versions).toEqual([1]);

    board.writeEach("efgh");
    expect(board.versions).toEqual([1, 2]);
    expect([board.keyed("ahead", sentAt), board.counters.keys]).toEqual([seq, 3]);
    board.now += month + 2 * day;
    board.writeEach("i");
    expect([board.keyed("ahead", sentAt), board.counters.keys]).toEqual(["HistoryReclaimed", 1]);
  });

  test("a key that is dated in the future does not keep those behind it from expiring", () => {
    const board = new JumpingBoard(100);
    board.now += month;
    board.writeEach("a");
    board.now -= month;
    board.writeEach("bcd");
    board.now += 2 * day;
    board.writeEach("e");
    expect(board.counters.keys).toBe(2);
  });

  test("a drop that is dated in the future can be reopened, and still shuts out what was sent before", () => {
    const board = new JumpingBoard(100);
    board.now += month;
    board.keyed("drop", board.now, "board.drop");
    board.now = start + minute;
    expect(board.keyed("reopen", board.now, "board.reopen")).toBeTypeOf("number");
    expect(board.keyed("late", start)).toBe("BoardDeleted");
    board.writeEach("a");
  });

  test("an incarnation that began in the future is mended, and the span that stays closed can be corrected", () => {
    const board = new JumpingBoard();
    board.now += month;
    board.backUp()();
    board.now = start;
    expect(board.keyed("a")).toBe("HistoryReclaimed");
    expect(board.mend(month).kind).toBe("mustWait");
    expect(board.mend(29 * day).kind).toBe("mended");
    board.now += minute;
    board.writeEach("b");
    expect(board.keyed("lost", start)).toBe("HistoryReclaimed");

    board.now += 2 * day;
    expect([board.mend(hour).kind, board.keyed("c")]).toEqual(["sound", "HistoryReclaimed"]);
    expect(board.mend(hour, true).kind).toBe("mended");
    board.writeEach("d");
    board.now = start + month;
    expect(board.keyed("lost", start + month - minute)).toBe("HistoryReclaimed");
    board.writeEach("e");
  });
});

describe("on a realm", () => {
  class JumpingRealm extends LocalRealm {
    steady: number | undefined;

    get clocks() {
      return { ...super.clocks, steady: this.steady };
    }

    send(key: string, sent_at = ++this.now) {
      const reply = this.root.try({ send: { to: named("p"), value: "", deduplication: { key, sent_at } } });
      return typeof reply === "number" ? "accepted" : reply;
    }

    setTimer(after_ms: number) {
      return this.root.try({ set_timer: { to: named("p"), name: "t", due: { after_ms }, value: "" } });
    }
  }

  test("a jump that the node saw collects no key and no session, and leaves the realm its clock", () => {
    const realm = new JumpingRealm();
    realm.send("before", start);
    realm.setTimer(day);
    realm.root.do({ open_session: { key: keyOf("session") } });
    realm.steady = start;
    realm.pass(month);
    realm.send("ahead");
    realm.pass(month);
    realm.now = start + 1;

    const counts = () => realm.root.ask({ inspection: { realm: {} } }).realm;
    const before = counts();
    expect(before.principals).toBe(2);
    expect([realm.send("before", start), realm.send("ahead", start + month + 1)]).toEqual([
      "accepted",
      "accepted",
    ]);
    expect(counts().inputs).toBe(before.inputs);
    expect(realm.send("after")).toBe("accepted");
    expect(realm.setTimer(day)).toBeTypeOf("number");
  });

  test("after one that it did not see, a mending gives it back its keys and its clock", () => {
    const realm = new JumpingRealm();
    realm.setTimer(day);
    realm.pass(month);
    realm.send("ahead", start + month);
    realm.pass(2 * day);
    realm.now = start;
    expect([realm.send("a"), realm.setTimer(day)]).toEqual(["HistoryReclaimed", "TimeUncertain"]);
    expect(isAheadOf(realm.state, realm.now)).toBe(true);

    mendRealm(realm, { now: realm.now, leadMs: minute, wrongForMs: 2 * day, revises: false });
    expect([realm.records.at(-1).version, isAheadOf(realm.state, realm.now)]).toEqual([2, false]);
    realm.pass(minute);
    expect(realm.send("b")).toBe("accepted");
    expect(realm.setTimer(day)).toBeTypeOf("number");
    realm.pass(month);
    expect([realm.send("ahead", start + month), realm.send("c")]).toEqual(["HistoryReclaimed", "accepted"]);
  });
});

test("no incarnation begins by a clock that is ahead of the journal's, or behind it", async () => {
  const later = Date.now() + month;
  expect(await incarnationTime({ time: async () => later })).toBe(later);
  await expect(incarnationTime({ time: async () => Date.now() - minute })).rejects.toThrow(
    "ahead of the journal's",
  );
});
