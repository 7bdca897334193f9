import { journalSettings } from "#journal/open";
import { nodeSettings } from "#node/settings";
import { startNode } from "#node/start";
import { defineCommand } from "../command.ts";
import { serve } from "../serve.ts";

export const command = defineCommand({
  settings: { ...journalSettings, ...nodeSettings },
  run: (settings) => serve(() => startNode(settings)),
});
