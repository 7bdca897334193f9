import { logsOf } from "#journal/every-log";
import { journalSettings, openStore } from "#journal/open";
import { isDropped } from "#node/boards/dropped";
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
        const { name, position } = listed;
        const dropped = (await isDropped(store, listed)) || undefined;
        const line = `${name}\t${position}${dropped ? "\tdropped" : ""}`;
        console.log(json ? JSON.stringify({ board: name, watermark: position, dropped }) : line);
      }
    } finally {
      await store.close();
    }
  },
});
