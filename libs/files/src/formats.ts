import { extname } from "node:path";
import { OperatorError } from "#operator/messages";

export const exportFormats = ["csv", "tsv", "json", "jsonl", "parquet"] as const;
export const importFormats = [...exportFormats, "xlsx"] as const;
export type ExportFormat = (typeof exportFormats)[number];
export type Format = (typeof importFormats)[number];

export const formatHelp = "The format. `auto` goes by the file's extension.";

/** In a Parquet file's metadata: pairs of a column and its type, for the types that `import` would not give by itself. */
export const parquetTypesKey = "lakefront.types";

const otherExtensions: Record<string, Format> = { ndjson: "jsonl", tab: "tsv", txt: "csv", xlsm: "xlsx" };

export function formatOf<Known extends Format>(
  file: string,
  given: Known | "auto",
  formats: readonly Known[],
): Known {
  if (given !== "auto") return given;
  const extension = extname(file).slice(1).toLowerCase();
  const format = formats.find((known) => known === extension || known === otherExtensions[extension]);
  if (format) return format;
  const list = formats.join(", ");
  throw new OperatorError(
    /^(xls[xmb]?|ods|numbers|gz|zip)$/.test(extension)
      ? `${file}: .${extension} is not among the formats of this command, which are ${list}`
      : `the name ${file} does not tell the format; add --format with ${list}`,
  );
}
