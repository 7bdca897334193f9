import { logsOf } from "#journal/every-log";
import { journalSettings, openStore } from "#journal/open";
import { describeBoard } from "#node/boards/listing";
import { setting } from "#operator/settings";
import { defineCommand } from "../command.ts";

export const boards = defineCommand({
  flags: {
    prefix: setting.text("", "List only the boards whose id begins with this."),
    json: setting.switch("Print a JSON object for each board."),
  },
  settings: journalSettings,
  async run({ prefix, json, ...settings }) {
    const store = await openStore(settings);
    try {
      for await (const listed of logsOf(store.journal, "board", prefix)) {
        const found = await describeBoard(store, listed);
        const line = `${found.board}\t${found.watermark}${found.dropped ? "\tdropped" : ""}`;
        console.log(json ? JSON.stringify(found) : line);
      }
    } finally {
      await store.close();
    }
  },
});
