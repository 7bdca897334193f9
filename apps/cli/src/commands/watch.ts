import { once } from "node:events";
import type { ReadError } from "#client/node";
import { printable } from "#operator/messages";
import { setting } from "#operator/settings";
import { boardAccessSettings, describeError, withBoard } from "../cluster.ts";
import { defineCommand } from "../command.ts";
import { note } from "../terminal.ts";

export const watch = defineCommand({
  settings: boardAccessSettings,
  flags: {
    after: setting.optionalWhole("The watermark to start after. By default, the board's head.", { min: 0 }),
    limit: setting.optionalWhole("End after this many events."),
  },
  run: (given) =>
    withBoard(given, async (board) => {
      const after = given.after ?? (await board.get([])).watermark;
      note(`Watching ${board.boardId} after watermark ${after}.`);
      const onInterrupted = (error: ReadError): void => note(`Reconnecting. ${describeError(error)}`);
      let printed = 0;
      for await (const event of board.watch({ after, onInterrupted })) {
        if (!process.stdout.write(`${printable(JSON.stringify(event))}\n`))
          await once(process.stdout, "drain");
        if (++printed === given.limit) break;
      }
    }),
});
