import { existsSync, statSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Board } from "#client/node";
import { defaultEntity } from "#protocol/board/limits";
import { OperatorError } from "#protocol/operator-error";
import { setting } from "#protocol/settings";
import { accessSettings, withBoard } from "../board-access.ts";
import { defineCommand } from "../command.ts";
import { EntityFile } from "../files/entity-file.ts";
import { type Format, formatFlag, formatOf } from "../files/formats.ts";
import { scratchFolder } from "../files/scratch.ts";
import { counted, note, Progress, quoted } from "../terminal.ts";

export const command = defineCommand({
  arguments: { file: "The file to write, or - for standard output. With --all, a folder." },
  settings: accessSettings,
  flags: {
    entity: setting.text(defaultEntity, "The entity to export."),
    all: setting.switch("Export every entity, each to a file of its own, at one watermark."),
    format: formatFlag,
  },
  run: (given) =>
    withBoard(given, async (board) => {
      const { file, all, entity } = given;
      const format =
        given.format === "auto" && (all || file === "-") ? "jsonl" : formatOf(file, given.format);
      if (file === "-" && (all || format === "parquet")) {
        throw new OperatorError(`${all ? "--all" : "Parquet"} cannot go to standard output; give a path`);
      }
      if (all) await mkdir(file, { recursive: true });
      else if (file !== "-") checkTarget(file);
      const drafts = file === "-" ? undefined : scratchFolder(all ? file : dirname(file));
      const { watermark, files, entities } = await download(board, format, drafts, all ? undefined : entity);
      if (files.size === 0) {
        const others = entities.length > 0 ? `; it has ${entities.map(quoted).join(", ")}` : "";
        throw new OperatorError(`the board has no entity${all ? "" : ` ${quoted(entity)}`}${others}`);
      }
      const taken = new Set<string>();
      for (const [name, written] of files) {
        const path = all ? join(file, `${fileNameOf(name, taken)}.${format}`) : file;
        await written.publish(path);
        note(`Exported ${counted(written.rowCount, "row")} of ${name} at watermark ${watermark} to ${path}.`);
        const flags = written.importFlags.join(" ");
        if (flags) note(`Note: to import it with the same types, add ${flags}`);
      }
    }),
});

function checkTarget(file: string): void {
  if (!existsSync(dirname(file))) throw new OperatorError(`there is no folder ${dirname(file)}`);
  if (statSync(file, { throwIfNoEntry: false })?.isFile() === false) {
    throw new OperatorError(`${file} is not a regular file; name one, or use - or --all`);
  }
}

/** An entity's name may hold anything, and some file systems ignore case. */
function fileNameOf(entity: string, taken: Set<string>): string {
  const stem = entity.replace(/[^\p{L}\p{N}_-]/gu, "_").slice(0, 60);
  let name = stem;
  for (let copy = 2; taken.has(name.toLowerCase()); copy++) name = `${stem}-${copy}`;
  taken.add(name.toLowerCase());
  return name;
}

interface Download {
  watermark: number;
  entities: string[];
  files: Map<string, EntityFile>;
}

/** Writes the entity `only`, or every entity, as drafts in the folder `drafts` or to standard output. */
async function download(
  board: Board,
  format: Format,
  drafts: string | undefined,
  only: string | undefined,
): Promise<Download> {
  const result: Download = { watermark: 0, entities: [], files: new Map() };
  const progress = new Progress();
  let current: EntityFile | undefined;
  for await (const line of board.export()) {
    if (line.kind === "row") {
      await current?.add(line.row);
      if (drafts && current && current.rowCount % 1000 === 0)
        progress.show(`Exported ${counted(current.rowCount, "row")}`);
      continue;
    }
    await current?.finish();
    current = undefined;
    if (line.kind === "begin") result.watermark = line.watermark;
    if (line.kind !== "entity") continue;
    const number = result.entities.push(line.entity);
    if (only !== undefined && line.entity !== only) continue;
    const columns = line.columns.filter(({ name }) => name !== "id" && name !== "_seq");
    current = new EntityFile(format, columns, drafts && join(drafts, String(number)));
    result.files.set(line.entity, current);
  }
  progress.clear();
  return result;
}
