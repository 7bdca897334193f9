import type { Board, Client, RestoreOptions, SavedWrite, WriteOutcome } from "#client/node";
import { counted, OperatorError, printable } from "#operator/messages";
import { setting } from "#operator/settings";
import { defaultEntity } from "#protocol/board/limits";
import { atFlag, checkLogName, parseAt } from "../arguments.ts";
import { boardAccessSettings, describeError, withBoard, withClient } from "../cluster.ts";
import { defineCommand } from "../command.ts";
import { uncertainStatus } from "../mistakes.ts";
import { listFlags, printList, textTable } from "../terminal.ts";

const dayMs = 24 * 3_600_000;
const yes = setting.switch("Do it. Without this, the command only says what it would do.");

/** Whether to go on, once the consequences have been printed. */
function isConfirmed(given: { yes: boolean }): boolean {
  if (!given.yes) console.log("Nothing was changed. Add --yes to do it.");
  return given.yes;
}

/** Waits for as long as the board says that the job is running, and answers its `seq`. `remedy` is for a doubt. */
async function seqOf(
  board: Board,
  writing: Promise<WriteOutcome<"board.restore" | "history.erase" | "history.retain">>,
  remedy: (write: SavedWrite) => string = () => "it is safe to run this again",
): Promise<number> {
  let result = await writing;
  while (result.outcome === "uncertain" && result.error.details?.job) result = await board.send(result.write);
  if (result.outcome === "accepted") return result.value.seq;
  if (result.outcome === "rejected") throw new OperatorError(`rejected: ${describeError(result.error)}`);
  process.exitCode = uncertainStatus;
  throw new OperatorError(`uncertain: ${describeError(result.error)}; ${remedy(result.write)}`);
}

export const show = defineCommand({
  arguments: { id: "The row's id." },
  settings: boardAccessSettings,
  flags: { entity: setting.text(defaultEntity, "The row's entity."), ...listFlags },
  run: (given) =>
    withBoard(given, (board) =>
      printList(board.entity(given.entity).history(given.id), given, ({ seq, at, actor = null, row }) => ({
        seq,
        at,
        actor,
        row: row ?? "deleted",
      })),
    ),
});

export const restore = defineCommand({
  settings: boardAccessSettings,
  flags: {
    at: atFlag,
    from: setting.optionalText("Take the rows and the schema of this other board."),
    retry: setting.optionalText(
      "Send a restore that ended uncertain again, with what it printed. It happens once.",
    ),
    yes,
  },
  async run(given) {
    const { board: name, from } = given;
    checkLogName("--board", name);
    if (from !== undefined) checkLogName("--from", from);
    const asked = parseAt(given.at);
    if (asked === undefined && from === undefined) throw new OperatorError("give --at, --from or both");
    const earlier = given.retry === undefined ? undefined : parseRetry(given.retry);
    await withClient(given, async (client) => {
      const board = client.board(name);
      const at = earlier ? asked : await describeRestore(client, name, from, asked);
      const isFinal = !earlier && !(await board.stats()).board.historyMs;
      if (isFinal) console.log(`Board ${name} keeps no past, so this cannot be undone.`);
      if (!isConfirmed(given)) return;
      const writing = earlier ? sendAgain(board, { at, from, ...earlier }) : board.restore({ at, from });
      const seq = await seqOf(board, writing, ({ idempotencyKey, sentAt = 0 }) => {
        const flags = `${at === undefined ? "" : `--at ${at} `}--retry ${idempotencyKey}@${sentAt}`;
        return `a second restore would undo later writes, so run this again with ${flags}`;
      });
      const undo = isFinal || earlier ? "" : ` To undo that, restore it with --at ${seq - 1}.`;
      console.log(`Restored board ${name} as seq ${seq}.${undo}`);
    });
  },
});

function parseRetry(text: string): { idempotencyKey: string; sentAt: number } {
  const [, idempotencyKey, sentAt] = /^(.+)@(\d{1,15})$/.exec(text) ?? [];
  if (!idempotencyKey) throw new OperatorError("--retry must be what an uncertain restore printed");
  return { idempotencyKey, sentAt: Number(sentAt) };
}

/** Unlike a new write, it takes no refusal for a rejection. */
async function sendAgain(board: Board, input: RestoreOptions): Promise<WriteOutcome<"board.restore">> {
  const prepared = await board.prepare("board.restore", input);
  if (prepared.outcome === "rejected") throw new OperatorError(describeError(prepared.error));
  return board.send(prepared.write);
}

/** Answers the `seq` that it has described, so that a time cannot come to mean another. */
async function describeRestore(
  client: Client,
  name: string,
  from: string | undefined,
  at: number | string | undefined,
): Promise<number | undefined> {
  const now = await client.board(name).schema();
  const then = await client.board(from ?? name).schema({ at });
  const rowsOf = ({ entities }: typeof now, entity: string): number | string =>
    entities.find((each) => each.name === entity)?.rowCount ?? "absent";
  const entities = new Set([...now.entities, ...then.entities].map((each) => each.name));
  const rows = [...entities].map((entity) => ({
    entity,
    now: rowsOf(now, entity),
    after: rowsOf(then, entity),
  }));
  const source = from === undefined ? "its own" : `those of board ${from}`;
  console.log(
    `This replaces all rows and the schema of board ${name} with ${source} at seq ${then.watermark}.`,
  );
  if (from !== undefined) console.log("The policies are replaced too.");
  console.log(textTable(["entity", "now", "after"], rows).join("\n"));
  // The present of another board can be forked even where no past is kept.
  return at === undefined ? undefined : then.watermark;
}

export const erase = defineCommand({
  settings: boardAccessSettings,
  flags: {
    through: setting.optionalWhole("The last seq to erase. By default, the board's head.", { min: 0 }),
    yes,
  },
  run: (given) =>
    withBoard(given, async (board) => {
      const through = given.through ?? (await board.schema()).watermark;
      console.log(
        `This erases every value of board ${given.board} that was deleted or overwritten up to seq ${through}, for good.`,
      );
      console.log(
        "The board can then not be read or restored before that, and watchers from there must resync.",
      );
      if (!isConfirmed(given)) return;
      await seqOf(
        board,
        board.eraseHistory(through),
        () => `it is safe to run this again with --through ${through}`,
      );
      console.log(
        `Erased through seq ${through}. Forks, backups and a bucket's own versions are not touched.`,
      );
    }),
});

export const retain = defineCommand({
  arguments: { days: "How many days of its past the board keeps, or `default` for the installation's." },
  settings: boardAccessSettings,
  flags: { yes },
  async run(given) {
    const { days } = given;
    if (days !== "default" && !/^\d{1,5}(\.\d+)?$/.test(days))
      throw new OperatorError(printable(`DAYS must be a number or \`default\`, not ${days}`));
    const ms = days === "default" ? null : Math.round(Number(days) * dayMs);
    const inDays = (length = 0): string => counted(Number((length / dayMs).toFixed(3)), "day");
    await withBoard(given, async (board) => {
      const before = (await board.stats()).board.historyMs;
      const after = ms === null ? "the installation's default" : inDays(ms);
      console.log(
        `Board ${given.board} keeps ${inDays(before)}. This sets ${after}, and whatever is older is lost.`,
      );
      if (!isConfirmed(given)) return;
      await seqOf(board, board.retainHistory(ms));
      console.log(`It now keeps ${inDays((await board.stats()).board.historyMs)}.`);
    });
  },
});
