import { journalSettings, openJournal } from "#journal/open";
import { setting } from "#protocol/settings";
import { defineCommand } from "../command.ts";

/** Bounds the memory of the listing and the time for which one call holds the journal. */
const boardsPerPage = 1000;

export const command = defineCommand({
  flags: {
    prefix: setting.text("", "List only the boards whose id begins with this."),
    json: setting.switch("Print a JSON object for each board."),
  },
  settings: journalSettings,
  async run({ prefix, json, ...settings }) {
    const journal = await openJournal(settings);
    try {
      let after: string | undefined = "";
      while (after !== undefined) {
        const page = await journal.listLogs("board", { prefix, after, limit: boardsPerPage });
        for (const { name, position } of page) {
          console.log(json ? JSON.stringify({ board: name, watermark: position }) : `${name}\t${position}`);
        }
        after = page.at(-1)?.name;
      }
    } finally {
      await journal.close();
    }
  },
});
