import { join } from "node:path";
import { setFlagsFromString } from "node:v8";
import { journalSettings } from "#journal/open";
import { heapGrowthPercent, nodeSettings } from "#node/settings";
import { startNode } from "#node/start";
import { defineCommand } from "../command.ts";
import { serve } from "../serve.ts";

const writerProgram = join(import.meta.dirname, "journal-writer.js");
const storageProgram = join(import.meta.dirname, "storage-thread.js");

export const node = defineCommand({
  settings: { ...journalSettings, ...nodeSettings },
  run: (given) => {
    const settings = { ...given, writerProgram, storageProgram };
    setFlagsFromString(`--heap-growing-percent=${heapGrowthPercent(given)}`);
    return serve(() => startNode(settings));
  },
});
