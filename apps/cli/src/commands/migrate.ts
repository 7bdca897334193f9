import type { MigrationOutcome, MigrationTally } from "#client/node";
import { counted, OperatorError, quoted } from "#operator/messages";
import { setting } from "#operator/settings";
import { checkPrefix } from "../arguments.ts";
import { clusterAccessSettings, concurrencyFlag, describeError, withClient } from "../cluster.ts";
import { defineCommand } from "../command.ts";
import { uncertainStatus } from "../mistakes.ts";
import { loadSchema } from "../schema-module.ts";
import { note, Progress, printLine, progressBar } from "../terminal.ts";

export const migrate = defineCommand({
  arguments: { schema_module: "A JavaScript or TypeScript module that exports the result of defineSchema." },
  settings: clusterAccessSettings,
  flags: {
    prefix: setting.text("", "Migrate only the boards whose id begins with this."),
    dryRun: setting.switch("Change nothing. Read each board's schema and rows, and say what would happen."),
    to: setting.optionalWhole("The version to stop at. By default, the schema's last."),
    concurrency: concurrencyFlag,
    json: setting.switch("Print a JSON object for each board."),
  },
  async run(given) {
    const { prefix, dryRun, concurrency, json } = given;
    checkPrefix(prefix);
    const schema = await loadSchema(given.schema_module);
    const { to = schema.version } = given;
    if (to > schema.version)
      throw new OperatorError(`--to is ${to}, but the schema's last version is ${schema.version}`);

    const progress = new Progress();
    const onBoard = (board: string, result: MigrationOutcome, tally: MigrationTally): void => {
      if (json || result.outcome !== "accepted") progress.clear();
      if (json) printLine({ board, ...result });
      else if (result.outcome !== "accepted") {
        const word = result.outcome === "uncertain" ? "uncertain" : dryRun ? "would fail" : "failed";
        console.log(`${board}: ${word}: ${describeError(result.error)}`);
      }
      const { total, migrated, current, failed, uncertain } = tally;
      progress.show(
        `${progressBar(migrated + current + failed + uncertain, total)} boards, ${failed} failed`,
      );
    };
    await withClient(given, async (client) => {
      const options = { prefix, dryRun, to, concurrency, onBoard };
      const tally = await client.migrateEach(schema, options).finally(() => progress.clear());
      if (tally.total === 0)
        note(`Note: the token can read no board${prefix && ` whose id begins with ${quoted(prefix)}`}.`);
      (json ? note : console.log)(summaryOf(tally, to, dryRun));
      if (tally.uncertain > 0) process.exitCode = uncertainStatus;
      else if (tally.failed > 0) process.exitCode = 1;
    });
  },
});

function summaryOf(
  { total, migrated, current, failed, uncertain }: MigrationTally,
  to: number,
  dryRun: boolean,
): string {
  const parts = [
    [migrated, `${dryRun ? "would be " : ""}migrated to version ${to}`],
    [current, "already there"],
    [failed, dryRun ? "would fail" : "failed and unchanged"],
    [uncertain, "uncertain"],
  ] as const;
  const counts = parts.flatMap(([count, what], at) =>
    count > 0 || at === 0 ? `${count.toLocaleString("en-US")} ${what}` : [],
  );
  const next = dryRun
    ? " Nothing was changed."
    : uncertain > 0
      ? " Run this again to settle those that are uncertain."
      : "";
  return `${counted(total, "board")}: ${counts.join(", ")}.${next}`;
}
