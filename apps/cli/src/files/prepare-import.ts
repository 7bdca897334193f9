import { join } from "node:path";
import type { Column } from "#protocol/board/rows";
import { OperatorError } from "#protocol/operator-error";
import { Progress, printable } from "../terminal.ts";
import { delimitedSource } from "./delimited-source.ts";
import { Engine } from "./engine.ts";
import { surveyFile } from "./file-survey.ts";
import { type Format, formatOf } from "./formats.ts";
import { delimiterOf, type ImportFlags, typesOf } from "./import-flags.ts";
import { type ImportPlan, planImport } from "./import-plan.ts";
import { jsonSource } from "./json-source.ts";
import { parquetSource } from "./parquet-source.ts";
import { snapshot } from "./snapshot.ts";
import { FileProblem, type Source } from "./source.ts";

export type PreparedImport = Omit<ImportPlan, "remarks"> & { rowCount: number; notes: string[] };

/** Checks all of `file` and works out its rows, with its working files in `folder`. It needs no cluster. */
export async function prepareImport(
  file: string,
  flags: ImportFlags,
  existing: Column[],
  folder: string,
): Promise<PreparedImport> {
  if (flags.id !== undefined && flags.generateIds)
    throw new OperatorError("give --id or --generate-ids, not both");
  const format = formatOf(file, flags.format);
  const types = typesOf(flags);
  const nulls = new Set(flags.null);
  const copy = join(folder, "copy");
  const progress = new Progress();
  let source: Source | undefined;
  try {
    const digest = await snapshot(file, copy, format === "parquet" ? undefined : flags.encoding);
    const engine = await Engine.open(folder);
    source = await openSource(engine, copy, format, flags);
    const survey = await surveyFile(engine, source, { ...flags, nulls }, progress);
    const decimal = flags.decimal === "auto" ? undefined : flags.decimal;
    const dateOrder = flags.dateOrder === "auto" ? undefined : flags.dateOrder;
    const { remarks, ...plan } = planImport(source, survey, {
      types,
      nulls,
      existing,
      digest,
      decimal,
      dateOrder,
    });
    const notes = [...source.notes];
    for (const remark of remarks) notes.push(await remark.describe(source));
    return { ...plan, rowCount: survey.rowCount, notes };
  } catch (error) {
    if (!(error instanceof FileProblem)) throw error;
    const problem = (await error.describe(source)).replace(/\.$/, "");
    throw new OperatorError(printable(`${file}: ${problem}. Nothing was imported.`));
  } finally {
    progress.clear();
  }
}

function openSource(engine: Engine, copy: string, format: Format, flags: ImportFlags): Promise<Source> {
  if (format === "parquet") return parquetSource(engine, copy);
  if (format === "json" || format === "jsonl") return jsonSource(engine, copy, format === "jsonl");
  const delimiter = delimiterOf(flags) ?? (format === "tsv" ? "\t" : undefined);
  return delimitedSource(engine, copy, { ...flags, delimiter });
}
