import { quoted } from "#operator/messages";
import { type Column, type ColumnType, foldName, type Row } from "#protocol/board/rows";
import type { Json } from "#protocol/json";
import { type DecimalMark, holdsNumbers, isNeverInferred } from "../cells.ts";
import { FileProblem, type Source } from "../read/source.ts";
import { type ColumnPlan, ColumnPlanner, type Conventions, convert, decimalShown } from "./column-plan.ts";
import type { ColumnProfile } from "./column-profile.ts";
import { type FileProfile, idText, requireColumn } from "./file-profile.ts";
import type { ColumnOption, ImportOptions } from "./options.ts";

/** What the entity already has. */
export interface TargetEntity {
  columns: Column[];
  strict?: boolean | undefined;
  /** Whether a text column has values, and each of them is a date in ISO 8601. */
  holdsIsoDates(column: string): Promise<boolean>;
}

export interface PlanOptions extends Pick<ImportOptions, "decimal" | "dateOrder"> {
  columns: Map<string, ColumnOption>;
  target: TargetEntity;
  /** Of the file's content. Generated ids come from it, so a second run makes the same ones. */
  digest: string;
}

export interface ImportPlan {
  columns: Column[];
  /** New columns whose first value would not give them their type. */
  declarations: [column: string, type: ColumnType][];
  rows(): AsyncGenerator<Row[]>;
  /** The place in the file of the first row that passes `test`. */
  find(test: (row: Row) => boolean): Promise<{ row: Row; place: number } | undefined>;
}

/** What a file's own `id` column is called when the ids come from elsewhere. */
export const displacedId = "source_id";

/** Adds to the notes of `source` whatever it will change. */
export async function planImport(
  source: Source,
  profile: FileProfile,
  options: PlanOptions,
): Promise<ImportPlan> {
  const { columns: demanded, decimal, dateOrder } = options;
  if (profile.rowCount > 0)
    for (const { name, flag } of demanded.values()) requireColumn(profile, name, flag);
  const conventions: Conventions = {
    ...source,
    decimal: decimal === "auto" ? undefined : decimal,
    dateOrder: dateOrder === "auto" ? undefined : dateOrder,
    decimalSeen: agreedDecimal(profile, demanded),
  };
  const existing = new Map(options.target.columns.map((column) => [foldName(column.name), column]));
  const targets = new Map<string, ColumnPlan & { name: string; keepsNull: boolean }>();
  const declarations: ImportPlan["declarations"] = [];

  async function planColumn(
    name: string,
    column: ColumnProfile,
    stored: Column | undefined,
  ): Promise<ColumnPlan> {
    const planner = new ColumnPlanner(name, column, conventions);
    const option = demanded.get(foldName(name));
    if (option && stored && option.type !== stored.type) {
      throw new FileProblem(
        `${option.flag} makes ${quoted(name)} ${option.type}, but on the board it is ${stored.type}`,
      );
    }
    if (option) return planner.as(option.type, `by ${option.flag}`);
    // The column that gives the ids stays as it is, so that it still equals them.
    const givesIds =
      name === profile.idColumn &&
      (source.delimiter !== undefined || (source.isSheet && column.kinds.has("string")));
    if (stored?.type === "text" && !givesIds && planner.hasLocalDates) {
      // A second run, or the next day's file, must spell its dates as the first did.
      if (await options.target.holdsIsoDates(stored.name)) return planner.asIsoDates();
    }
    if (stored) return planner.asStored(stored.type);
    const stated = givesIds ? "text" : source.types?.get(name);
    return stated ? planner.as(stated, "in the file's schema") : planner.infer();
  }

  for (const [name, column] of profile.columns) {
    if (column.guarded && source.delimiter !== undefined) {
      const { value, place } = column.guarded;
      const message = `column ${quoted(name)} holds ${quoted(value)}, whose first apostrophe guards a formula and is left out`;
      source.notes.add(`guard ${name}`, message, place);
    }
    const isId = foldName(name) === "id";
    if (isId && name === profile.idColumn) continue;
    if (isId) source.notes.add("id", displaceId(profile, name));
    const target = isId ? displacedId : name;
    const stored = existing.get(foldName(target));
    if (!stored && options.target.strict) {
      const [first = column.blank] = column.kinds.values();
      if (!first) continue;
      const known = ["id", ...options.target.columns.map((each) => each.name)]
        .slice(0, 30)
        .map(quoted)
        .join(", ");
      const message = `the entity is strict and has no column ${quoted(target)}; declare, rename or remove it. It has ${known}`;
      throw new FileProblem(message, first.place);
    }
    const plan = await planColumn(name, column, stored);
    // An empty cell takes the default only where the column must have a value.
    const keepsNull = stored?.default !== undefined && !stored.required;
    targets.set(name, { ...plan, name: stored?.name ?? target, keepsNull });
    if (plan.type === "decimal" || plan.type === "float") source.notes.remove(`long number ${name}`);
    if (plan.note) source.notes.add(`type ${name}`, plan.note.message, plan.note.place);
    // A blank cell is no value, but in JSON it is a string like any other.
    if (column.blank && source.delimiter === undefined && plan.type !== "text" && plan.type !== "json") {
      const message = `column ${quoted(name)} holds ${quoted(column.blank.value)}, which is read as no value`;
      source.notes.add(`blank ${name}`, message, column.blank.place);
    }
    const showsItself =
      plan.parser === "structure" || (column.kinds.size === 1 && column.kinds.has("object") && !column.blank);
    if (
      !stored &&
      (isNeverInferred(plan.type) || plan.type === "timestamp" || (plan.type === "json" && !showsItself))
    ) {
      declarations.push([target, plan.type]);
    }
  }

  async function* placedRows(): AsyncGenerator<{ row: Row; place: number }[]> {
    const digits = String(profile.rowCount).length;
    let number = 0;
    const generatedId = (): string =>
      `${options.digest.slice(0, 16)}-${String(++number).padStart(digits, "0")}`;
    for await (const records of source.records()) {
      yield records.map(({ fields, place }) => {
        const id = fields.find(([name]) => name === profile.idColumn);
        const row: [string, Json][] = [["id", id ? idText(id[1], source) : generatedId()]];
        for (const [name, value] of fields) {
          const target = targets.get(name);
          if (!target) continue;
          const converted = value === null ? null : convert(value, target, source.delimiter !== undefined);
          if (converted !== null || target.keepsNull) row.push([target.name, converted]);
        }
        return { row: Object.fromEntries(row) as Row, place };
      });
    }
  }

  async function* rows(): AsyncGenerator<Row[]> {
    for await (const chunk of placedRows()) yield chunk.map(({ row }) => row);
  }

  const find: ImportPlan["find"] = async (test) => {
    for await (const chunk of placedRows()) {
      const found = chunk.find(({ row }) => test(row));
      if (found) return found;
    }
    return undefined;
  };

  await checkRequired(options.target, find);

  const columns = Array.from(targets.values(), ({ name, type }) => ({ name, type }));
  return { columns, declarations, rows, find };
}

async function checkRequired({ columns }: TargetEntity, find: ImportPlan["find"]): Promise<void> {
  const needed = columns.filter((column) => column.required && column.default === undefined);
  const lackIn = (row: Row): Column | undefined => needed.find(({ name }) => !Object.hasOwn(row, name));
  const found = needed.length > 0 && (await find((row) => lackIn(row) !== undefined));
  if (!found) return;
  const { name } = lackIn(found.row) as Column;
  throw new FileProblem(
    `the row has no value for column ${quoted(name)}, which is required; fill it in`,
    found.place,
  );
}

function agreedDecimal(
  { columns, idColumn }: FileProfile,
  demanded: Map<string, ColumnOption>,
): DecimalMark | undefined {
  const numeric = [...columns].filter(
    ([name]) => name !== idColumn && holdsNumbers(demanded.get(foldName(name))?.type ?? "number"),
  );
  const [mark, other] = new Set(numeric.flatMap(([, column]) => decimalShown(column) ?? []));
  return other ? undefined : mark;
}

function displaceId({ columns }: FileProfile, name: string): string {
  if ([...columns.keys()].some((other) => foldName(other) === displacedId)) {
    throw new FileProblem(
      `column ${quoted(name)} does not give the ids, and ${displacedId} is taken; rename one`,
    );
  }
  return `column ${quoted(name)} does not give the ids, so it is imported as ${displacedId}`;
}
