import type { ColumnType } from "#protocol/board/rows";
import type { Json } from "#protocol/json";
import { quoted, shellWord } from "../terminal.ts";
import type { ColumnSurvey, Sighting } from "./column-survey.ts";
import { type DateOrder, withOffset } from "./dates.ts";
import { unguardFormula } from "./formula-guard.ts";
import { codePattern, type DecimalMark } from "./numbers.ts";
import { type Reading, readings } from "./readings.ts";
import { FileProblem } from "./source.ts";

/** What is known of a whole file's spelling. */
export interface Conventions {
  /** Absent for JSON and Parquet, whose values bring their own types. */
  delimiter: string | undefined;
  decimal: DecimalMark | undefined;
  /** The mark that the file's unambiguous columns agree on. */
  decimalSeen: DecimalMark | undefined;
  dateOrder: DateOrder | undefined;
}

export interface ColumnPlan {
  type: ColumnType;
  /** How text is read. With none it is kept. */
  reading?: Reading;
  remark?: FileProblem;
}

/** Decides how one column is read, or throws a `FileProblem` where that would be a guess. */
export class ColumnPlanner {
  readonly #name: string;
  readonly #survey: ColumnSurvey;
  readonly #conventions: Conventions;

  constructor(name: string, survey: ColumnSurvey, conventions: Conventions) {
    this.#name = name;
    this.#survey = survey;
    this.#conventions = conventions;
  }

  /** `why` says who demands the type. */
  as(type: ColumnType, why: string): ColumnPlan {
    if (type === "text" || (type === "json" && this.#conventions.delimiter === undefined)) return { type };
    const candidates = this.#candidates(type);
    const reading = this.#choose(candidates);
    const stranger = [...this.#survey.kinds].find(([kind]) => kind !== "string" && kind !== type);
    if (reading && !stranger) return { type, reading };
    const { place, value } = stranger?.[1] ?? this.#misfit(candidates);
    const remedy =
      typeof value === "string"
        ? `, or add --null ${shellWord(value.trim().slice(0, 80))} if it means no value`
        : "";
    throw new FileProblem(`${this.#holds(value)}, but is ${type} ${why}; correct it${remedy}`, place);
  }

  infer(): ColumnPlan {
    return this.#conventions.delimiter === undefined ? this.#fromKinds() : this.#fromText();
  }

  /** Text, with any dates respelled just as the import that made the column would have. */
  asStoredText(): ColumnPlan {
    const isDates = this.#conventions.delimiter !== undefined && this.#survey.hasLocalDate;
    return { type: "text", reading: isDates ? this.#choose(this.#candidates("timestamp")) : undefined };
  }

  #fromKinds(): ColumnPlan {
    const { kinds } = this.#survey;
    if (kinds.has("object")) return { type: "json" };
    if (kinds.size < 2)
      return { type: kinds.has("number") ? "number" : kinds.has("boolean") ? "boolean" : "text" };
    const [first, second] = [...kinds.values()] as [Sighting, Sighting];
    const message = `${this.#holds(second.value)} as well as ${quoted(first.value)}, so all of it is kept as text`;
    return { type: "text", remark: new FileProblem(message, second.place) };
  }

  #fromText(): ColumnPlan {
    const survey = this.#survey;
    if (survey.kinds.size === 0) return { type: "text" };
    if (survey.fits("boolean")) return { type: "boolean", reading: "boolean" };
    if (survey.fits("structure")) return { type: "json", reading: "structure" };
    const marks = this.#candidates("number");
    const mark = this.#choose(marks);
    const { delimiter, decimal, decimalSeen } = this.#conventions;
    // 10.100.200 is a number only in a file that shows some sign of writing numbers so.
    const dotted =
      mark === "comma" && !survey.hasComma && delimiter !== ";" && (decimal ?? decimalSeen) !== "comma";
    if (mark && !dotted) return { type: "number", reading: mark, remark: this.#commaRemark(mark) };
    const plan = this.asStoredText();
    const isDates = survey.fits("dmy") || survey.fits("mdy");
    if (plan.reading || dotted || (isDates && !survey.hasLocalDate) || !survey.mostlyNumeric) return plan;
    return { ...plan, remark: this.#whyText(marks) };
  }

  /** Between commas, "1,5" may as well be a list. */
  #commaRemark(mark: Reading): FileProblem | undefined {
    const { delimiter, decimal } = this.#conventions;
    if (mark !== "comma" || delimiter !== "," || decimal) return undefined;
    return new FileProblem(
      `column ${quoted(this.#name)} is read as numbers with a decimal comma; add ${this.#keepAsText()}`,
    );
  }

  #keepAsText(): string {
    return `--type ${shellWord(`${this.#name}=text`)} to keep it as it is`;
  }

  #whyText(marks: Reading[]): FileProblem {
    const { place, value } = this.#misfit([...marks, ...this.#candidates("timestamp")]);
    const text = String(value).trim();
    if (codePattern.test(text)) {
      return new FileProblem(`${this.#holds(value)}, so all of it is kept as text, digit for digit`, place);
    }
    const remedy =
      /\p{Nd}/u.test(text) && !text.startsWith("#")
        ? "write plain numbers or dates with four-digit years if it should not be"
        : `--null ${shellWord(text.slice(0, 80))} reads that as no value`;
    const cause = "which is not a number or date like the others, so all of it is kept as text";
    return new FileProblem(`${this.#holds(value)}, ${cause}; ${remedy}`, place);
  }

  #candidates(type: Exclude<ColumnType, "text">): Reading[] {
    const { decimal, dateOrder } = this.#conventions;
    if (type === "number") return decimal ? [decimal] : ["point", "comma"];
    if (type === "timestamp") return dateOrder ? [dateOrder] : ["dmy", "mdy"];
    return [type];
  }

  #choose(candidates: Reading[]): Reading | undefined {
    const [reading, rival] = candidates.filter((candidate) => this.#survey.fits(candidate));
    const doubt = rival && this.#survey.doubts[reading === "point" ? "decimal" : "date"];
    if (!doubt) return reading;
    const mark = reading === "point" ? this.#markOfFile() : undefined;
    if (mark) return mark;
    const flag = reading === "point" ? "--decimal" : "--date-order";
    const meanings = candidates.map(
      (one) => `${flag} ${one} for ${readings[one](String(doubt.value).trim())}`,
    );
    throw new FileProblem(
      `${this.#holds(doubt.value)}, which is ambiguous; add ${meanings.join(", ")}, or ${this.#keepAsText()}`,
      doubt.place,
    );
  }

  /** Files that set off thousands with a point set their cells apart with semicolons. */
  #markOfFile(): DecimalMark | undefined {
    const { delimiter, decimalSeen } = this.#conventions;
    if (delimiter === ";" || this.#survey.hasComma) return decimalSeen;
    return decimalSeen === "comma" ? undefined : "point";
  }

  /** Where the reading that held out longest gave up. */
  #misfit(candidates: Reading[]): Sighting {
    const misfits = candidates.flatMap((reading) => this.#survey.misfits.get(reading) ?? []);
    return misfits.reduce((latest, misfit) => (misfit.place > latest.place ? misfit : latest));
  }

  #holds(value: Json): string {
    return `column ${quoted(this.#name)} holds ${quoted(value)}`;
  }
}

/** The mark that a column can only be using, if it shows one. */
export function decimalShown(survey: ColumnSurvey): DecimalMark | undefined {
  if (survey.fits("point") === survey.fits("comma")) return undefined;
  if (survey.fits("point")) return "point";
  return survey.hasComma ? "comma" : undefined;
}

/** The value to store. `value` must have been part of the survey behind `plan`. */
export function convert(value: Exclude<Json, null>, { type, reading }: ColumnPlan, isCell: boolean): Json {
  if (typeof value !== "string") return type === "text" ? JSON.stringify(value) : value;
  if (reading) {
    const read = readings[reading](value.trim()) ?? null;
    return type === "timestamp" && typeof read === "string" ? withOffset(read) : read;
  }
  if (type === "text" || type === "json") return isCell ? unguardFormula(value) : value;
  return null; // Blank text among numbers or booleans.
}
