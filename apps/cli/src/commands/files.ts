import { mkdtempSync, rmSync } from "node:fs";
import { constants, tmpdir } from "node:os";
import { join } from "node:path";
import type { Board, Column } from "#client/node";
import { exportFiles } from "#files/export/download";
import { exportFormats, formatHelp } from "#files/formats";
import { type ImportOptions, importOptions, optionForOneFile } from "#files/import/options";
import type { TargetEntity } from "#files/import/plan";
import { type PreparedImport, prepareImport } from "#files/import/prepare";
import { readTarget, type Stop, Upload } from "#files/import/upload";
import { planBoardImport, type SchemaWrite } from "#files/import/whole-board";
import { readManifest } from "#files/manifest";
import { counted, OperatorError, printable, quoted, shellWord } from "#operator/messages";
import { setting } from "#operator/settings";
import { defaultEntity } from "#protocol/board/limits";
import { atFlag, checkEntityName, parseAt } from "../arguments.ts";
import { boardAccessSettings, describeError, withBoard } from "../cluster.ts";
import { defineCommand } from "../command.ts";
import { flagOf } from "../flags.ts";
import { uncertainStatus } from "../mistakes.ts";
import { note, Progress, textTable } from "../terminal.ts";

const rerun = "Run the same command again to finish; it adds no row twice.";
const waitingNoticeMs = 10_000;

const importCommand = defineCommand({
  arguments: {
    file: "A CSV, TSV, JSON, JSON Lines, Parquet or Excel (.xlsx) file, or - for standard input. With --all, a folder.",
  },
  settings: {
    ...boardAccessSettings,
    // Longer than for other commands: nobody waits on one batch, and a busy cluster should not end a long import.
    retryForMs: setting.whole(600_000, boardAccessSettings.retryForMs.reason, { min: 0 }),
  },
  flags: importOptions,
  run: (given) =>
    withBoard(given, (board) => (given.all ? importBoard : importFile)(board, given.file, given)),
});

async function importFile(board: Board, file: string, options: ImportOptions): Promise<void> {
  checkEntityName(options.entity);
  const target = await readTarget(board, options.entity);
  const prepared = await check(file, options, target, scratchFolder(tmpdir()));
  if (options.dryRun) {
    console.log(textTable(["name", "type"], prepared.columns).join("\n"));
    console.log(`${counted(prepared.rowCount, "row")} can be read. Nothing was imported.`);
    return;
  }
  await declare(board, options.entity, prepared);
  await upload(board, options, target.columns, prepared);
}

async function importBoard(board: Board, folder: string, given: ImportOptions): Promise<void> {
  const stray = optionForOneFile(given);
  if (stray) throw new OperatorError(`${flagOf(stray)} is for one file, and does not go with --all`);
  const manifest = await readManifest(folder);
  const plan = await planBoardImport(board, manifest);
  const scratch = scratchFolder(tmpdir());
  const uploads: (() => Promise<void>)[] = [];
  for (const { entity, file, columns } of plan.entities) {
    const options = { ...given, entity, format: manifest.format, decimal: "point" as const };
    const target = { columns, holdsIsoDates: async () => false };
    const prepared = await check(join(folder, file), options, target, mkdtempSync(join(scratch, "entity-")));
    if (given.dryRun)
      console.log(printable(`${counted(prepared.rowCount, "row")} of ${entity} can be read.`));
    uploads.push(() => upload(board, options, columns, prepared));
  }
  if (given.dryRun) return console.log("Nothing was imported.");
  await changeSchema(board, plan.before, "No row was imported.");
  for (const run of uploads) await run();
  await changeSchema(board, plan.after, "Every row was imported.");
}

async function check(
  file: string,
  options: ImportOptions,
  target: TargetEntity,
  scratch: string,
): Promise<PreparedImport> {
  const progress = new Progress();
  const prepared = await prepareImport(file, options, target, scratch, (rows) =>
    progress.show(`Checked ${counted(rows, "row")}`),
  ).finally(() => progress.clear());
  for (const text of prepared.notes) note(`Note: ${options.all ? `${file}: ` : ""}${text}.`);
  return prepared;
}

async function changeSchema(
  board: Board,
  writes: SchemaWrite[],
  state: string,
  ifForbidden = "",
): Promise<void> {
  for (const { what, input } of writes) {
    const result = await board.write("schema.change", input);
    if (result.outcome === "accepted") continue;
    const remedy =
      result.error._tag === "Forbidden" ? ` Use a token with \`admin\`${ifForbidden}.` : remedyFor(result);
    fail(result, `${what} is ${result.outcome}. ${state}${remedy}`);
  }
}

async function declare(board: Board, entity: string, { declarations }: PreparedImport): Promise<void> {
  if (declarations.length === 0) return;
  const names = declarations.map(([name, type]) => `${quoted(name)} as ${type}`).join(", ");
  const steps = [{ kind: "declare" as const, entity, columns: Object.fromEntries(declarations) }];
  await changeSchema(
    board,
    [{ what: `Declaring ${names}`, input: { steps } }],
    "No row was imported.",
    ", or --type COLUMN=text",
  );
}

async function upload(
  board: Board,
  { entity, onConflict }: ImportOptions,
  columns: Column[],
  file: PreparedImport,
): Promise<void> {
  const progress = new Progress();
  const writes = new Upload(board.entity(entity), columns, onConflict);
  const interrupted = (): void => note(`Interrupted: ${tally(writes, file.rowCount)}. ${rerun}`);
  process.on("exit", interrupted);
  const show = (more = ""): void =>
    progress.show(
      `Imported ${writes.done.toLocaleString("en-US")} of ${counted(file.rowCount, "row")}${more}`,
    );
  const waiting = setInterval(() => show("; waiting for the cluster"), waitingNoticeMs);
  const stop = await writes
    .run(file.rows(), () => {
      waiting.refresh();
      show();
    })
    .finally(() => clearInterval(waiting));
  process.off("exit", interrupted);
  progress.clear();
  if (stop)
    fail(stop, `${await placesOf(stop, file)}Stopped: ${tally(writes, file.rowCount)}.${remedyFor(stop)}`);
  const imported = `Imported ${counted(file.rowCount, "row")} into ${entity} on ${board.boardId}`;
  console.log(
    printable(
      writes.accepted === file.rowCount ? `${imported}.` : `${imported}: ${tally(writes, file.rowCount)}.`,
    ),
  );
}

/** Where the file has the rows that a rejection names. */
async function placesOf({ error: { details } }: Stop, file: PreparedImport): Promise<string> {
  let text = "";
  for (const id of [details?.id, details?.other]) {
    const place = typeof id === "string" && (await file.locate(id));
    if (place) text += `Row ${quoted(id)} is on ${place}. `;
  }
  return printable(text);
}

function remedyFor({ outcome, error }: Stop): string {
  return outcome === "uncertain" || ["Overloaded", "NodeUnavailable"].includes(error._tag) ? ` ${rerun}` : "";
}

function tally({ accepted, present, skipped, uncertain, done }: Upload, rowCount: number): string {
  const others = {
    "already there": present,
    skipped,
    "uncertain (they may have been written)": uncertain,
    "not written": rowCount - done - uncertain,
  };
  const parts = Object.entries(others).flatMap(([what, count]) =>
    count > 0 ? `${count.toLocaleString("en-US")} ${what}` : [],
  );
  return [`${counted(accepted, "row")} accepted`, ...parts].join(", ");
}

function fail({ outcome, error }: Stop, consequence: string): never {
  if (outcome === "uncertain") process.exitCode = uncertainStatus;
  throw new OperatorError(`${outcome}: ${describeError(error).replace(/\.?$/, ".")} ${consequence}`);
}

const exportCommand = defineCommand({
  arguments: { file: "The file to write, or - for standard output. With --all, a folder." },
  settings: boardAccessSettings,
  flags: {
    entity: setting.text(defaultEntity, "The entity to export."),
    all: setting.switch("Export every entity, each to a file of its own, at one watermark."),
    format: setting.choice(["auto", ...exportFormats], formatHelp),
    at: atFlag,
  },
  run: (given) =>
    withBoard(given, async (board) => {
      const progress = new Progress();
      const files = await exportFiles(board, { ...given, at: parseAt(given.at) }, scratchFolder, (rows) =>
        progress.show(`Exported ${counted(rows, "row")}`),
      ).finally(() => progress.clear());
      for (const { entity, path, rowCount, watermark, types } of files) {
        note(`Exported ${counted(rowCount, "row")} of ${entity} at watermark ${watermark} to ${path}.`);
        const flags = types.map((pair) => `--type ${shellWord(pair)}`).join(" ");
        if (flags) note(`Note: to import it${given.all ? " alone" : ""} with the same types, add ${flags}`);
      }
    }),
});

/** A private folder below `parent` that goes when the program ends, by a signal too. */
function scratchFolder(parent: string): string {
  const folder = mkdtempSync(join(parent, ".lakefront-"));
  process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
    process.once(signal, () => process.exit(128 + constants.signals[signal]));
  }
  return folder;
}

export { exportCommand as export, importCommand as import };
