import { join } from "node:path";
import { journalSettings } from "#journal/open";
import { nodeSettings } from "#node/settings";
import { startNode } from "#node/start";
import { defineCommand } from "../command.ts";
import { serve } from "../serve.ts";

const writerProgram = join(import.meta.dirname, "journal-writer.js");

export const command = defineCommand({
  settings: { ...journalSettings, ...nodeSettings },
  run: (given) => {
    const settings = { ...given, writerProgram };
    return serve(() => startNode(settings));
  },
});
