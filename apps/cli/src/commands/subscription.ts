import { type Client, ReadError, type Realm } from "#client/node";
import { resumePoint } from "#client/transit/resume-point";
import { OperatorError, quoted } from "#operator/messages";
import { setting } from "#operator/settings";
import { type BoardCursor, type RowTerms, rowChangeKinds } from "#protocol/transit/bridges";
import { logNamePrefix } from "#protocol/transit/values";
import { subscriptionsOf } from "#worker/bridges/stops";
import { checkEntityName, checked, checkLogName } from "../arguments.ts";
import { describeError } from "../cluster.ts";
import { defineCommand } from "../command.ts";
import { defineRealmCommand, withRealm } from "../realms/access.ts";
import { nameOf } from "../realms/arguments.ts";
import { bridgeSettings, connectBoards, cursorsOf } from "../realms/bridges.ts";
import { accepted } from "../realms/outcomes.ts";
import { listFlags, printList } from "../terminal.ts";

const named = { name: "The subscription's name." };

function rowTermsOf(entity: string | undefined, on: string[]): RowTerms | null {
  if (entity === undefined) {
    if (on.length > 0) throw new OperatorError("--on needs --rows");
    return null;
  }
  checkEntityName(entity);
  const stray = on.find((kind) => !rowChangeKinds.some((known) => known === kind));
  if (stray !== undefined)
    throw new OperatorError(`--on must be insert, update or delete, not ${quoted(stray)}`);
  return { entity, kinds: rowChangeKinds.filter((kind) => on.length === 0 || on.includes(kind)) };
}

export const create = defineRealmCommand({
  arguments: named,
  flags: {
    kind: setting.requiredText("The kind of the processes that get the changes."),
    prefix: setting.text("", "Covers the boards whose ids begin so. By default, all."),
    rows: setting.optionalText("An entity. Each of its rows then has a process, in place of each board."),
    on: setting.list("With --rows, only this kind of change: insert, update or delete."),
  },
  async run(realm, given) {
    const name = nameOf("a name", given.name);
    const kind = nameOf("--kind", given.kind);
    const prefix = checked("--prefix", logNamePrefix, given.prefix);
    accepted(
      await realm.command({ subscribe: { name, prefix, kind, rows: rowTermsOf(given.rows, given.on) } }),
    );
    console.log(`Subscription ${name} feeds kind ${kind} from the boards ${prefix}*`);
  },
});

export const list = defineRealmCommand({
  flags: listFlags,
  run: (realm, given) =>
    printList(subscriptionsOf(realm), given, ({ name, prefix, kind, rows, stop }) => ({
      name,
      boards: `${prefix}*`,
      kind,
      rows: rows ? `${rows.entity} (${rows.kinds.join(", ")})` : "",
      stopped: stop?.cause ?? "",
    })),
});

export const cursors = defineRealmCommand({
  arguments: named,
  flags: listFlags,
  run: (realm, given) =>
    printList(cursorsOf(realm, nameOf("a name", given.name)), given, ({ board, seq, stop }) => ({
      board,
      seq,
      stopped: stop?.cause ?? "",
    })),
});

export const remove = defineRealmCommand({
  arguments: named,
  async run(realm, given) {
    const name = nameOf("a name", given.name);
    accepted(await realm.command({ unsubscribe: { name } }));
    console.log(`Removed subscription ${name} and its cursors`);
  },
});

export const resume = defineCommand({
  arguments: named,
  settings: bridgeSettings,
  flags: {
    board: setting.optionalText(
      "Only this board. By default, the subscription and each of its stopped boards.",
    ),
    skipLost: setting.switch(
      "Give up the changes that a board no longer has, and go on with the oldest it has.",
    ),
    after: setting.optionalWhole("With --board, go on after this watermark, wherever the cursor is.", {
      min: 0,
    }),
  },
  async run(given) {
    const { board, skipLost, after } = given;
    const name = nameOf("a name", given.name);
    if (board !== undefined) checkLogName("--board", board);
    if (after !== undefined && (board === undefined || skipLost))
      throw new OperatorError("--after needs --board, and no --skip-lost");
    await withRealm(given, async (realm) => {
      const boards = await connectBoards(given);
      if (board !== undefined && after !== undefined) {
        await checkIssued(boards, board, after);
        return resumeAt(realm, name, board, after);
      }
      let found = 0;
      let left = 0;
      for await (const cursor of cursorsOf(realm, name, board)) {
        if (board !== undefined && cursor.board !== board) break;
        if (!cursor.stop) continue;
        found++;
        if (!(await resumeBoard(realm, boards, name, cursor, skipLost))) left++;
      }
      if (board === undefined) await resumeAt(realm, name, null, null);
      else if (found === 0)
        throw new OperatorError(`board ${board} of subscription ${name} has no stop of its own`);
      if (left > 0) throw new OperatorError(`${left} of the boards are still stopped`);
    });
  },
});

/** A cursor ahead of its board would pass over changes that are yet to be made. Without a token it goes unchecked. */
async function checkIssued(boards: Client, board: string, after: number): Promise<void> {
  try {
    await boards.board(board).changes(after, { limit: 1 });
  } catch (error) {
    if (!(error instanceof ReadError)) throw error;
    if (error._tag === "InvalidWatermark") throw new OperatorError(`--after: ${describeError(error)}`);
  }
}

async function resumeAt(
  realm: Realm,
  name: string,
  board: string | null,
  after: number | null,
): Promise<void> {
  accepted(await realm.command({ resume_bridge: { bridge: { subscription: { name, board } }, after } }));
  console.log(
    board === null ? `Resumed subscription ${name}` : `Resumed ${board} after ${after ?? "its cursor"}`,
  );
}

/** Answers false, and says why, if the board stays stopped. */
async function resumeBoard(
  realm: Realm,
  boards: Client,
  name: string,
  cursor: BoardCursor,
  skipLost: boolean,
): Promise<boolean> {
  const { board } = cursor;
  const point = await resumePoint(boards, cursor).catch((error: unknown) => {
    if (error instanceof ReadError) return error;
    throw error;
  });
  if (point instanceof ReadError) console.log(`Left ${board} stopped. ${describeError(point)}`);
  else if (point.loss !== null && !skipLost)
    console.log(`Left ${board} stopped: ${point.loss}. See --skip-lost.`);
  else {
    await resumeAt(realm, name, board, point.loss === null ? null : point.after);
    return true;
  }
  return false;
}
