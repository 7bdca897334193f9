import { labelOf } from "#archive/problems";
import { type UpgradeStep, upgrade as upgradeStore } from "#archive/upgrade";
import { describeJournal, journalSettings, objectsSetting } from "#journal/open";
import { counted, printable } from "#operator/messages";
import { defineCommand } from "../command.ts";

export const upgrade = defineCommand({
  settings: { objects: objectsSetting, ...journalSettings },
  async run(settings) {
    const { id, format, objects } = await upgradeStore(settings, (step) => console.log(lineOf(step)));
    const place = describeJournal(settings.journal);
    console.log(`Installation ${id} at ${place} has format ${format}`);
    console.log(`Its objects lie in ${objects ?? "the journal"}`);
  },
});

function lineOf(step: UpgradeStep): string {
  switch (step.kind) {
    case "raised":
      return `Raised the format from ${step.from} to ${step.to}. Only nodes of this release serve from now on`;
    case "moved":
      return `Moved ${counted(step.objects, "object")} out of the journal`;
    case "leftStopped":
      return printable(`Left ${labelOf(step.log)} as it is, since no node can serve it: ${step.problem}`);
    case "converted":
      return `Converted ${counted(step.logs, "log")}`;
  }
}
