import { OperatorError, quoted } from "#operator/messages";
import { defaultsOf, type SettingsOf, setting } from "#operator/settings";
import { defaultEntity } from "#protocol/board/limits";
import { type Column, type ColumnType, columnType, foldName } from "#protocol/board/rows";
import { holdsNumbers } from "../cells.ts";
import { type Format, formatHelp, importFormats } from "../formats.ts";

export const importOptions = {
  entity: setting.text(defaultEntity, "The entity to write to."),
  all: setting.switch("Import a whole board with its rules, from a folder that `export --all` wrote."),
  id: setting.optionalText("The column that gives the ids. By default `id`; without one, ids are generated."),
  generateIds: setting.switch("Generate ids even if the file has an `id` column."),
  onConflict: setting.choice(
    ["stop", "skip", "replace"],
    "What to do if the board has an id with other values.",
  ),
  format: setting.choice(["auto", ...importFormats], formatHelp),
  sheet: setting.optionalText("The sheet of a workbook to read. It is needed if there are several."),
  encoding: setting.text("utf-8", "The encoding of a text file, such as windows-1252 or utf-16."),
  type: setting.list(`COLUMN=TYPE, where TYPE is one of ${columnType.options.join(", ")}.`),
  unit: setting.list("COLUMN=TEXT, to read a column as numbers without a unit or currency, as in price=$."),
  null: setting.list("A text that stands for no value, such as n/a."),
  decimal: setting.choice(["auto", "point", "comma"], "The decimal mark."),
  dateOrder: setting.choice(["auto", "dmy", "mdy"], "Whether 01/02/2024 has the day or the month first."),
  delimiter: setting.optionalText("The character between cells, or `tab`. By default it is detected."),
  headerLine: setting.optionalWhole("The line that names the columns. By default it is detected."),
  noHeader: setting.switch("The first row is data. Columns are named column1, column2 and so on."),
  comment: setting.optionalText("Leave out rows that begin with this text, such as #."),
  skipRows: setting.optionalWhole("How many rows below the header to leave out, such as one of units.", {
    min: 0,
  }),
  footerRows: setting.optionalWhole("How many rows at the end to leave out.", { min: 0, max: 10_000 }),
  dryRun: setting.switch("Check the file and show its columns' types, but write nothing."),
};

export type ImportOptions = SettingsOf<typeof importOptions>;

/** What `--type` and `--unit` say of one column. */
export interface ColumnOption {
  name: string;
  flag: string;
  type: ColumnType;
  unit: string | undefined;
}

/** By the column's folded name. `stored` are the entity's columns. */
export function columnOptionsOf(options: ImportOptions, stored: Column[]): Map<string, ColumnOption> {
  // A unit goes with any type of number.
  const numberTypeOf = (folded: string): ColumnType => {
    const known = columns.get(folded) ?? stored.find(({ name }) => foldName(name) === folded);
    return known && holdsNumbers(known.type) ? known.type : "number";
  };
  const columns = new Map<string, ColumnOption>();
  for (const flag of ["type", "unit"] as const) {
    for (const pair of options[flag]) {
      const [, name, text] = /^(.+)=(.+)$/s.exec(pair) ?? [];
      const type = flag === "unit" ? numberTypeOf(foldName(name ?? "")) : columnType.safeParse(text).data;
      if (!name || !type) {
        throw new OperatorError(
          `--${flag} cannot be ${quoted(pair)}. It takes ${importOptions[flag].reason}`,
        );
      }
      columns.set(foldName(name), {
        name,
        flag: `--${flag}`,
        type,
        unit: flag === "unit" ? text : undefined,
      });
    }
  }
  return columns;
}

/** Refuses flags that contradict each other or that the format would ignore. */
export function checkOptions(options: ImportOptions, format: Format): void {
  const { id, generateIds, headerLine, noHeader, sheet, comment, skipRows } = options;
  if (id !== undefined && generateIds) throw new OperatorError("give --id or --generate-ids, not both");
  if (headerLine !== undefined && noHeader)
    throw new OperatorError("give --header-line or --no-header, not both");
  if (sheet !== undefined && format !== "xlsx") throw new OperatorError("--sheet is only for a workbook");
  if ((noHeader || (comment ?? skipRows) !== undefined) && !["csv", "tsv", "xlsx"].includes(format)) {
    throw new OperatorError("--no-header, --comment and --skip-rows are only for CSV, TSV and workbooks");
  }
}

/** The first option given that says how to read one file. For a whole board, its manifest says that. */
export function optionForOneFile(options: ImportOptions): string | undefined {
  const { all: _, onConflict: __, dryRun: ___, ...defaults } = defaultsOf(importOptions);
  return Object.entries(defaults).find(
    ([name, value]) => String(options[name as keyof ImportOptions]) !== String(value),
  )?.[0];
}

export function delimiterOf({ delimiter }: ImportOptions): string | undefined {
  if (delimiter === "tab" || delimiter === "\\t") return "\t";
  if (delimiter === undefined || /^[^"\r\n]$/.test(delimiter)) return delimiter;
  throw new OperatorError(`--delimiter must be one character or \`tab\`, not ${quoted(delimiter)}`);
}
