import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { describeJournal, initJournal, journalSettings, objectsSetting } from "#journal/open";
import { setting } from "#operator/settings";
import { defineCommand } from "../command.ts";

async function createSecretFile(path: string): Promise<void> {
  if (existsSync(path)) return;
  await writeFile(path, `${randomBytes(32).toString("base64url")}\n`, {
    flag: "wx",
    mode: 0o600,
    flush: true,
  });
  console.log(`Wrote a new secret to ${path}`);
}

export const init = defineCommand({
  flags: {
    createSecretFile: setting.optionalText(
      "Also write a random secret for tokens here, unless the file exists.",
    ),
  },
  settings: { objects: objectsSetting, ...journalSettings },
  async run(settings) {
    const { installation, created } = await initJournal(settings);
    const place = describeJournal(settings.journal);
    console.log(`${created ? "Created" : "Kept the existing"} installation ${installation.id} at ${place}`);
    if (installation.objects !== undefined) console.log(`Its objects lie in ${installation.objects}`);
    else if (settings.objects !== undefined)
      console.log("Its objects lie in the journal: `lakefront upgrade --objects` moves them");
    if (settings.createSecretFile !== undefined) await createSecretFile(settings.createSecretFile);
  },
});
