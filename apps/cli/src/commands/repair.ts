import { discard as discardLog } from "#archive/discard";
import { labelOf } from "#archive/problems";
import { incarnationTime, type Mended, mendClock as mendClockOf } from "#archive/repair";
import { acceptLoss as acceptLossIn } from "#authority/replica/incarnation";
import { systemRuntime } from "#authority/replica/runtime";
import { everyLog } from "#journal/every-log";
import type { LogKind } from "#journal/journal";
import { journalSettings, openStore } from "#journal/open";
import { boardSettings } from "#node/boards/settings";
import { OperatorError } from "#operator/messages";
import { setting } from "#operator/settings";
import { chosenLog, secondsOf } from "../arguments.ts";
import { defineCommand } from "../command.ts";
import { printConsequences } from "../terminal.ts";

export const acceptLoss = defineCommand({
  flags: {
    board: setting.optionalText("The quarantined board."),
    realm: setting.optionalText("The quarantined realm."),
    all: setting.switch("Every quarantined board and realm."),
  },
  settings: journalSettings,
  async run({ board, realm, all, ...settings }) {
    const chosen = chosenLog({ board, realm });
    if (all === (chosen !== undefined)) {
      throw new OperatorError(
        "give one of --board, --realm and --all; `lakefront doctor` lists quarantined logs",
      );
    }
    const store = await openStore(settings);
    const kinds = new Set<LogKind>();
    try {
      for await (const log of chosen ? [chosen] : everyLog(store.journal)) {
        const result = await acceptLossIn(store.journal, log, await incarnationTime(store), systemRuntime);
        if (result.kind === "notQuarantined") continue;
        kinds.add(log.kind);
        console.log(
          `Accepted the loss in ${labelOf(log)}: position ${result.confirmedThrough} had been confirmed, the surviving history ends at ${result.survivedThrough}, and it goes on from ${result.position}`,
        );
      }
    } finally {
      // Also after a failure part of the way, since the logs before it are serving again.
      printConsequences(kinds);
      await store.close();
    }
    if (kinds.size > 0) return;
    if (chosen) throw new OperatorError(`${labelOf(chosen)} is not quarantined`);
    console.log("No log is quarantined");
  },
});

export const discard = defineCommand({
  flags: {
    board: setting.optionalText("The damaged board, whose rows, keys and cursors are all given up."),
    realm: setting.optionalText(
      "The damaged realm, whose processes, resources and history are all given up.",
    ),
  },
  settings: journalSettings,
  async run({ board, realm, ...settings }) {
    const log = chosenLog({ board, realm });
    if (!log) throw new OperatorError("give --board or --realm; `lakefront verify` lists damaged logs");
    const store = await openStore(settings);
    try {
      const discarded = await discardLog(store, log, boardSettings.sentAtAheadMsMax.default);
      if (!discarded) return console.log(`Nothing of ${labelOf(log)} is left to discard`);
      console.log(`Discarded and erased ${labelOf(log)}, which was ${discarded.damage}`);
      if (log.kind === "board")
        console.log(
          `It is dropped. Writes sent until ${new Date(discarded.sentThrough).toISOString()} are HistoryReclaimed`,
        );
    } finally {
      await store.close();
    }
  },
});

export const mendClock = defineCommand({
  flags: {
    board: setting.optionalText("The board to mend."),
    realm: setting.optionalText("The realm to mend."),
    all: setting.switch("Every board and realm that needs it."),
    wrongFor: setting.requiredText(
      "The longest that the clocks can have been wrong, such as 10m. It is not how far ahead they were.",
    ),
  },
  settings: journalSettings,
  async run({ board, realm, all, wrongFor, ...settings }) {
    const chosen = chosenLog({ board, realm });
    if (all === (chosen !== undefined)) throw new OperatorError("give one of --board, --realm and --all");
    const terms = {
      wrongForMs: secondsOf("--wrong-for", wrongFor) * 1000,
      revises: !all,
      boardLeadMs: boardSettings.sentAtAheadMsMax.default,
    };
    const store = await openStore(settings);
    let isAnyAhead = false;
    try {
      for await (const log of chosen ? [chosen] : everyLog(store.journal)) {
        const mended = await mendClockOf(store, log, terms);
        if (mended.kind === "sound") continue;
        isAnyAhead = true;
        if (mended.kind !== "mended") process.exitCode = 1;
        console.log(`${labelOf(log)}: ${describe(mended)}`);
      }
    } finally {
      await store.close();
    }
    if (!isAnyAhead) console.log("Nothing needs mending");
  },
});

function describe(mended: Exclude<Mended, { kind: "sound" }>): string {
  const iso = (time: number): string => new Date(time).toISOString();
  switch (mended.kind) {
    case "failed":
      return `not mended for certain: ${mended.problem}; it is safe to run this again`;
    case "mustWait":
      return "not mended: clocks that were wrong for so long may have shown every time up to its horizon";
    case "mended": {
      const { opensAt, closed } = mended;
      if (!closed) return "mended; it has its clock again";
      return `mended; it takes new keys from ${iso(opensAt)}, but none sent from ${iso(closed.from)} to ${iso(closed.through)}`;
    }
  }
}
