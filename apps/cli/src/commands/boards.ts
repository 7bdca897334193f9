import { logsOf } from "#journal/every-log";
import { journalSettings, openJournal } from "#journal/open";
import { setting } from "#protocol/settings";
import { defineCommand } from "../command.ts";

export const command = defineCommand({
  flags: {
    prefix: setting.text("", "List only the boards whose id begins with this."),
    json: setting.switch("Print a JSON object for each board."),
  },
  settings: journalSettings,
  async run({ prefix, json, ...settings }) {
    const journal = await openJournal(settings);
    try {
      for await (const { name, position } of logsOf(journal, "board", prefix)) {
        console.log(json ? JSON.stringify({ board: name, watermark: position }) : `${name}\t${position}`);
      }
    } finally {
      await journal.close();
    }
  },
});
