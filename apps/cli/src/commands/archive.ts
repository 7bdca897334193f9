import { backUp } from "#archive/backup";
import { cancelMove, move as moveStore } from "#archive/move";
import { labelOf } from "#archive/problems";
import { recover as recoverStore } from "#archive/recover";
import { restore as restoreStore } from "#archive/restore";
import { restoreBoard } from "#archive/restore-board";
import type { TargetSettings } from "#archive/target";
import { verify as verifyStore } from "#archive/verify";
import { parseAddress } from "#journal/address";
import {
  describeJournal,
  type JournalSettings,
  journalSettings,
  objectsSetting,
  openStore,
  openStoreToRead,
} from "#journal/open";
import { OperatorError } from "#operator/messages";
import { setting } from "#operator/settings";
import { checkLogName, chosenLog } from "../arguments.ts";
import { defineCommand } from "../command.ts";
import { printConsequences } from "../terminal.ts";

function warnOfSeal(): void {
  console.error("A move has sealed this store, so it lacks whatever the move's target has taken since");
}

export const backup = defineCommand({
  arguments: { file: "The backup file to create." },
  flags: {
    skipDamaged: setting.switch("Leave out a damaged log instead of stopping. The exit status is still 1."),
  },
  settings: journalSettings,
  async run({ file, skipDamaged, ...settings }) {
    const store = await openStoreToRead(settings, warnOfSeal);
    const { tally, bytes, omitted } = await backUp(store, file, { skipDamaged }).finally(() => store.close());
    for (const { log, reason } of omitted) console.log(`Left out ${labelOf(log)}: ${reason}`);
    console.log(`Backed up ${tally} to ${file} (${bytes} bytes)`);
    if (omitted.length > 0) throw new OperatorError(`${file} was written, but lacks the damaged logs`);
  },
});

function printPlace(objects: string | undefined): void {
  if (objects !== undefined) console.log(`Its objects lie in ${objects}`);
}

async function wholeStore(file: string, settings: TargetSettings): Promise<void> {
  const { installation, objects, backup, tally, kinds, omitted } = await restoreStore(file, settings);
  console.log(`Restored ${tally} as installation ${installation} at ${describeJournal(settings.journal)}`);
  printPlace(objects);
  console.log(`Writes accepted after ${new Date(backup.startedAt).toISOString()} may be missing.`);
  for (const { log, reason } of omitted)
    console.log(`The backup leaves out ${labelOf(log)}: it was ${reason}`);
  printConsequences(kinds);
}

async function oneBoard(file: string, settings: TargetSettings, board: string, as: string): Promise<void> {
  checkLogName("--board", board);
  checkLogName("--as", as);
  const store = await openStore(settings);
  const { backup, position } = await restoreBoard(file, store, {
    board,
    as,
    objects: settings.objects,
  }).finally(() => store.close());
  const time = new Date(backup.startedAt).toISOString();
  console.log(`Restored board ${board} from the backup of ${time} as board ${as}, at watermark ${position}`);
}

export const restore = defineCommand({
  arguments: { file: "The backup file." },
  flags: {
    board: setting.optionalText("Restore only this board, into a store that may be serving."),
    as: setting.optionalText("The id that the board gets. It must never have been used in the store."),
  },
  settings: { objects: objectsSetting, ...journalSettings },
  async run({ file, board, as, ...settings }) {
    if (board === undefined && as === undefined) return wholeStore(file, settings);
    if (board !== undefined && as !== undefined) return oneBoard(file, settings, board, as);
    throw new OperatorError("--board and --as go together");
  },
});

export const recover = defineCommand({
  arguments: { source: "The URL of the lost installation's objects. They are only read." },
  flags: {
    skipDamaged: setting.switch("Leave out a damaged log instead of stopping. The exit status is still 1."),
  },
  settings: { objects: objectsSetting, ...journalSettings },
  async run({ source: url, skipDamaged, ...settings }) {
    const { installation, objects, source, tally, kinds, omitted, unarchived } = await recoverStore(
      url,
      settings,
      {
        skipDamaged,
      },
    );
    const place = describeJournal(settings.journal);
    console.log(`Recovered ${tally} from ${source} as installation ${installation} at ${place}`);
    printPlace(objects);
    console.log("Writes of the last --archive-lag-ms before the journal was lost may be missing.");
    for (const { log, reason } of omitted) console.log(`Left out ${labelOf(log)}: ${reason}`);
    for (const log of unarchived)
      console.log(
        `Left out ${labelOf(log)}: it has objects but no marker. It is newer than the lag, or its markers were deleted`,
      );
    printConsequences(kinds);
    if (omitted.length > 0) throw new OperatorError("the store was filled, but lacks the damaged logs");
  },
});

/** One set of flags serves both stores, so each gets only those that its kind can use. */
function suitedTo(flag: string, journal: string, settings: JournalSettings): JournalSettings {
  try {
    const address = parseAddress(journal);
    if (address.kind === "file") return { ...settings, journal, replicas: 0 };
    const plain = { journalCaFile: undefined, journalCertFile: undefined, journalKeyFile: undefined };
    return { ...settings, journal, ...(!address.tls && plain) };
  } catch (error) {
    throw new OperatorError((error as Error).message.replace("--journal", flag));
  }
}

export const move = defineCommand({
  flags: { cancel: setting.switch("Give up a move that has not finished, and open its source again.") },
  settings: {
    target: setting.requiredText("The URL of the empty journal to move to."),
    objects: objectsSetting,
    ...journalSettings,
  },
  async run({ cancel, target, objects, ...settings }) {
    const from = suitedTo("--journal", settings.journal, settings);
    const to = { ...suitedTo("--target", target, { ...settings, installation: undefined }), objects };
    const [source, place] = [describeJournal(from.journal), describeJournal(target)];
    if (cancel) {
      await cancelMove({ from, to });
      console.log(`Cancelled the move: ${source} serves again. Empty ${place} before you use it.`);
      return;
    }
    const { installation, tally, objects: prefix } = await moveStore({ from, to });
    console.log(`${tally ? `Moved ${tally}` : "Already moved"} to installation ${installation} at ${place}`);
    printPlace(prefix);
    console.log(`${source} is sealed. Start the nodes on the new journal.`);
  },
});

export const verify = defineCommand({
  flags: {
    board: setting.optionalText("Verify only this board."),
    realm: setting.optionalText("Verify only this realm."),
  },
  settings: journalSettings,
  async run({ board, realm, ...settings }) {
    const chosen = chosenLog({ board, realm });
    const store = await openStoreToRead(settings, warnOfSeal);
    const failures: string[] = [];
    const { tally, signatures } = await verifyStore(store, chosen, (log, problem) => {
      failures.push(labelOf(log));
      console.log(`${labelOf(log)}: ${problem}`);
    }).finally(() => store.close());
    console.log(`Verified ${tally}; signatures checked: ${signatures}`);
    if (failures.length === 0) return;
    const others = failures.length > 1 ? ` and ${failures.length - 1} more` : "";
    throw new OperatorError(`verification failed for ${failures[0]}${others}`);
  },
});
