import { join } from "node:path";
import { OperatorError, printable } from "#operator/messages";
import { type ColumnType, foldName } from "#protocol/board/rows";
import { DuckDb } from "../duckdb.ts";
import { type Format, formatOf, importFormats } from "../formats.ts";
import { copyFile } from "../read/copy.ts";
import { delimitedSource } from "../read/delimited.ts";
import { jsonSource, parquetSource } from "../read/objects.ts";
import { FileProblem, type Note, type Source } from "../read/source.ts";
import { profileFile, withoutMarkers } from "./file-profile.ts";
import { checkOptions, columnOptionsOf, delimiterOf, type ImportOptions } from "./options.ts";
import { displacedId, type ImportPlan, planImport, type TargetEntity } from "./plan.ts";

export interface PreparedImport extends ImportPlan {
  rowCount: number;
  notes: string[];
  /** Where the row with this id is, such as `line 12`, if the file has one. */
  locate(id: string): Promise<string | undefined>;
}

/** Checks all of `file` and works out its rows, with its working files in `folder`. It writes no row. */
export async function prepareImport(
  file: string,
  options: ImportOptions,
  target: TargetEntity,
  folder: string,
  onProgress: (rowCount: number) => void = () => {},
): Promise<PreparedImport> {
  const format = formatOf(file, options.format, importFormats);
  checkOptions(options, format);
  const columns = columnOptionsOf(options, target.columns);
  const stored = new Map(target.columns.map(({ name, type }) => [foldName(name), type]));
  const demandedOf = (name: string): ColumnType | undefined => {
    const folded = foldName(name);
    return columns.get(folded)?.type ?? stored.get(folded === "id" ? displacedId : folded);
  };
  const copy = join(folder, "copy");
  let source: Source | undefined;
  const describe = async ({ message, place }: Note): Promise<string> =>
    source && place !== undefined ? `${await source.locate(place)}: ${message}` : message;
  try {
    const digest = await copyFile(file, copy, format, options.encoding);
    const db = await DuckDb.open(folder);
    const opened = await (format === "parquet"
      ? parquetSource(db, copy, demandedOf)
      : openSource(db, copy, format, options));
    source = withoutMarkers(opened, options.null, columns);
    const typeOf = (name: string): ColumnType | undefined => demandedOf(name) ?? opened.types?.get(name);
    const profile = await profileFile(db, source, { ...options, typeOf }, onProgress);
    const plan = await planImport(source, profile, { ...options, columns, target, digest });
    const notes: string[] = [];
    for (const note of source.notes.all()) notes.push(await describe(note));
    const locate = async (id: string): Promise<string | undefined> => {
      const found = await plan.find((row) => row.id === id);
      return found && opened.locate(found.place);
    };
    return { ...plan, rowCount: profile.rowCount, notes, locate };
  } catch (error) {
    if (!(error instanceof FileProblem)) throw error;
    const problem = (await describe(error)).replace(/\.$/, "");
    throw new OperatorError(printable(`${file}: ${problem}. Nothing was imported.`));
  }
}

async function openSource(db: DuckDb, copy: string, format: Format, options: ImportOptions): Promise<Source> {
  if (format === "json" || format === "jsonl") return jsonSource(db, copy, format === "jsonl");
  // Loaded here, so that other imports do not wait for its libraries.
  if (format === "xlsx") return (await import("../read/workbook.ts")).workbookSource(copy, options);
  const delimiter = delimiterOf(options) ?? (format === "tsv" ? "\t" : undefined);
  return delimitedSource(copy, { ...options, delimiter });
}
