import { quoted, shellWord } from "#operator/messages";
import type { ColumnType } from "#protocol/board/rows";
import { converted, describeType } from "#protocol/board/values";
import type { Json } from "#protocol/json";
import {
  codePattern,
  type DateOrder,
  type DecimalMark,
  holdsNumbers,
  isNeverInferred,
  type Parser,
  parsersFor,
  unguardFormula,
  withOffset,
} from "../cells.ts";
import { FileProblem, type Note, type Source } from "../read/source.ts";
import { asShown, type ColumnProfile, type Example } from "./column-profile.ts";

/** What is known of a whole file's spelling. */
export interface Conventions extends Pick<Source, "delimiter" | "isSheet"> {
  decimal?: DecimalMark | undefined;
  /** The mark that the file's unambiguous columns agree on. */
  decimalSeen?: DecimalMark | undefined;
  dateOrder?: DateOrder | undefined;
}

export interface ColumnPlan {
  type: ColumnType;
  /** How text is read. With none it is kept. */
  parser?: Parser;
  /** Whether numbers are cut to the digits that a spreadsheet shows. */
  rounds?: boolean;
  note?: Note | undefined;
}

/** Decides how one column is read, or throws a `FileProblem` where that would be a guess. */
export class ColumnPlanner {
  readonly #name: string;
  readonly #profile: ColumnProfile;
  readonly #conventions: Conventions;

  constructor(name: string, profile: ColumnProfile, conventions: Conventions) {
    this.#name = name;
    this.#profile = profile;
    this.#conventions = conventions;
  }

  /** `why` says who demands the type. */
  as(type: ColumnType, why: string): ColumnPlan {
    if (type === "text" || (type === "json" && this.#conventions.delimiter === undefined)) return { type };
    const candidates = this.#candidates(type);
    const parser = this.#choose(candidates);
    const { kinds, misfit, noisy } = this.#profile;
    const ownKind = holdsNumbers(type) ? "number" : type;
    const stranger = [...kinds].find(([kind]) => kind !== "string" && kind !== ownKind)?.[1] ?? misfit;
    if (parser && !stranger) {
      if (!noisy || !this.#conventions.isSheet) return { type, parser };
      const note = this.#note(
        noisy,
        `which is read as ${asShown(noisy.value as number)}, as a spreadsheet shows it`,
      );
      return { type, parser, rounds: true, note };
    }
    const { place, value } = stranger ?? this.#mismatch(candidates);
    // No flag makes a date of digits that are none, such as a spreadsheet's count of days.
    const remedy = type === "date" && /\d/.test(String(value)) ? "" : this.#remedy(value);
    const expected =
      remedy || !isNeverInferred(type) || type === "float"
        ? ""
        : ` to ${describeType(type).replace(" as text", "")}`;
    throw new FileProblem(
      `${this.#holds(value)}, but is ${type} ${why}; correct it${expected}${remedy && `, or ${remedy}`}`,
      place,
    );
  }

  /** Nobody has asked for the type that the board's column has, so a value that it changes gets a note. */
  asStored(type: ColumnType): ColumnPlan {
    const plan = this.as(type, "on the board");
    const changed = this.#firstChangedBy(plan);
    if (plan.note || !changed || changed.value === null) return plan;
    const value = quoted(convert(changed.value, plan, false));
    return {
      ...plan,
      note: this.#note(changed, `which is read as ${value}, since it is ${type} on the board`),
    };
  }

  #firstChangedBy({ type, parser }: ColumnPlan): Example | undefined {
    const { kinds, respelled, unzoned } = this.#profile;
    if (type === "text") return kinds.get("number") ?? kinds.get("boolean") ?? kinds.get("object");
    if (type === "timestamp") return unzoned ?? respelled.date;
    if (type === "date") return respelled.date;
    return parser === "point" || parser === "comma" ? respelled[parser] : undefined;
  }

  infer(): ColumnPlan {
    const plan = this.#fromValues();
    const [first] = this.#profile.kinds.values();
    // Spreadsheets count days, and since 1954 the count has had five digits.
    const isSerial =
      plan.type === "number" &&
      /(^|[\W_])(date|day)$/i.test(this.#name) &&
      /^[2-5]\d{4}(\.|$)/.test(String(first?.value));
    if (!first || !isSerial || plan.note) return plan;
    return {
      ...plan,
      note: this.#note(
        first,
        "which is read as a number; if it is a spreadsheet's date, format it as one there",
      ),
    };
  }

  #fromValues(): ColumnPlan {
    const { delimiter, isSheet } = this.#conventions;
    const { kinds } = this.#profile;
    const text = kinds.get("string");
    if (delimiter !== undefined) return text ? this.#fromText() : { type: "text" };
    if (!text || kinds.size > 1) return this.#fromKinds();
    if (!this.#profile.fits("point") && !this.#profile.fits("comma"))
      return isSheet ? this.#datesOrText() : { type: "text" };
    const remedy = `add ${this.#typeFlag("number")} to read them as numbers`;
    return {
      type: "text",
      note: this.#note(text, `and other numbers stored as text, which stay text; ${remedy}`),
    };
  }

  /** Whether it is a table's column of dates, some of which are not in ISO 8601. */
  get hasLocalDates(): boolean {
    const { delimiter, isSheet } = this.#conventions;
    const profile = this.#profile;
    const isDates =
      profile.kinds.size === 1 && this.#candidates("timestamp").some((order) => profile.fits(order));
    return (delimiter !== undefined || isSheet === true) && isDates && profile.respelled.date !== undefined;
  }

  /** Only for a column that `hasLocalDates`. */
  asIsoDates(): ColumnPlan {
    const parser = this.#choose(this.#candidates("timestamp")) as Parser;
    return { type: "text", parser, note: this.#respelling(this.#profile.respelled.date, parser) };
  }

  #fromKinds(): ColumnPlan {
    const { kinds } = this.#profile;
    if (kinds.has("object")) return { type: "json" };
    if (kinds.size < 2)
      return { type: kinds.has("number") ? "number" : kinds.has("boolean") ? "boolean" : "text" };
    const [first, second] = [...kinds.values()] as [Example, Example];
    const [odd, usual] =
      this.#conventions.isSheet && typeof first.value === "string" ? [first, second] : [second, first];
    const remedy =
      typeof odd.value === "string" && kinds.has("number")
        ? `; ${this.#remedy(odd.value) || "correct it"}`
        : "";
    const note = this.#note(odd, `as well as ${quoted(usual.value)}, so all of it is kept as text${remedy}`);
    return { type: "text", note };
  }

  #fromText(): ColumnPlan {
    const profile = this.#profile;
    if (profile.fits("boolean")) return { type: "boolean", parser: "boolean" };
    if (profile.fits("structure")) return { type: "json", parser: "structure" };
    const mark = this.#choose(this.#candidates("number")) as DecimalMark | undefined;
    if (!mark) return this.#datesOrText();
    const { delimiter, decimal, decimalSeen } = this.#conventions;
    // 10.100.200 is a number only in a file that shows some sign of writing numbers so.
    if (mark === "comma" && !profile.hasComma && delimiter !== ";" && (decimal ?? decimalSeen) !== "comma") {
      return { type: "text" };
    }
    return { type: "number", parser: mark, note: this.#respelling(profile.respelled[mark], mark) };
  }

  #datesOrText(): ColumnPlan {
    if (this.hasLocalDates) return this.asIsoDates();
    const profile = this.#profile;
    const dates = this.#candidates("timestamp");
    if (!profile.mostlyNumeric || dates.some((order) => profile.fits(order))) return { type: "text" };
    const example = this.#mismatch([...this.#candidates("number"), ...dates]);
    const text = String(example.value).trim();
    if (codePattern.test(text)) {
      return { type: "text", note: this.#note(example, "so all of it is kept as text, digit for digit") };
    }
    const remedy =
      this.#remedy(text) || "write plain numbers, or dates with four-digit years, if it should not be";
    const cause = "which is not a number or date like the others, so all of it is kept as text";
    return { type: "text", note: this.#note(example, `${cause}; ${remedy}`) };
  }

  /** `1.10` may be a version and `12E3` a part's number, so the user is told whenever a spelling is lost. */
  #respelling(example: Example | undefined, parser: Parser): Note | undefined {
    if (!example) return undefined;
    const value = this.#profile.parsers[parser](String(example.value).trim()) ?? null;
    return this.#note(
      example,
      `which is read as ${quoted(value)}; add ${this.#typeFlag("text")} to keep it as it is`,
    );
  }

  /** The flag, if any, that would let `value` stand among numbers. */
  #remedy(value: Json): string {
    if (typeof value !== "string") return "";
    const text = value.trim();
    if (!/\p{Nd}/u.test(text) || text.startsWith("#")) {
      return `add --null ${shellWord(text.slice(0, 80))} if it means no value`;
    }
    const [, before, after] =
      /^[-−+]?(\p{L}{0,2}\p{Sc})? ?[-−]?\d[\d.,]*\s?([\p{L}\p{Sc}%°]{1,6})?$/u.exec(text) ?? [];
    const unit = before ?? after;
    if (unit) return `add --unit ${shellWord(`${this.#name}=${unit}`)} to read numbers without the ${unit}`;
    const isNumbers = this.#candidates("number").some((mark) => this.#profile.fits(mark));
    return isNumbers ? `add ${this.#typeFlag("number")} to read it as a number` : "";
  }

  #typeFlag(type: ColumnType): string {
    return `--type ${shellWord(`${this.#name}=${type}`)}`;
  }

  #note({ value, place }: Example, text: string): Note {
    return { message: `${this.#holds(value)}, ${text}`, place };
  }

  #candidates(type: Exclude<ColumnType, "text">): Parser[] {
    const { decimal, dateOrder } = this.#conventions;
    if (type === "boolean" || type === "json") return [type];
    if (type === "timestamp" || type === "date") return dateOrder ? [dateOrder] : ["dmy", "mdy"];
    return decimal ? [decimal] : ["point", "comma"];
  }

  #choose(candidates: Parser[]): Parser | undefined {
    const [parser, rival] = candidates.filter((candidate) => this.#profile.fits(candidate));
    const ambiguous = rival && this.#profile.ambiguous[parser === "point" ? "decimal" : "date"];
    if (!ambiguous) return parser;
    const mark = parser === "point" ? this.#markOfFile() : undefined;
    if (mark) return mark;
    const flag = parser === "point" ? "--decimal" : "--date-order";
    const meanings = candidates.map(
      (one) => `${flag} ${one} for ${this.#profile.parsers[one](String(ambiguous.value).trim())}`,
    );
    throw new FileProblem(
      `${this.#holds(ambiguous.value)}, which is ambiguous; add ${meanings.join(", ")}, or ${this.#typeFlag("text")} to keep it as it is`,
      ambiguous.place,
    );
  }

  /** Files that set off thousands with a point set their cells apart with semicolons. */
  #markOfFile(): DecimalMark | undefined {
    const { delimiter, decimalSeen } = this.#conventions;
    if (delimiter === ";" || this.#profile.hasComma) return decimalSeen;
    return decimalSeen === "comma" ? undefined : "point";
  }

  /** Where the parser that held out longest gave up. */
  #mismatch(candidates: Parser[]): Example {
    const mismatches = candidates.flatMap((parser) => this.#profile.mismatches.get(parser) ?? []);
    return mismatches.reduce((latest, mismatch) => (mismatch.place > latest.place ? mismatch : latest));
  }

  #holds(value: Json): string {
    return `column ${quoted(this.#name)} holds ${quoted(value)}`;
  }
}

/** The mark that a column can only be using, if it shows one. */
export function decimalShown(profile: ColumnProfile): DecimalMark | undefined {
  if (profile.fits("point") === profile.fits("comma")) return undefined;
  if (profile.fits("point")) return "point";
  return profile.hasComma ? "comma" : undefined;
}

/** The value to store. `value` must have been part of the profile behind `plan`. */
export function convert(
  value: Exclude<Json, null>,
  { type, parser, rounds }: ColumnPlan,
  isCell: boolean,
): Json {
  if (type === "decimal" && typeof value === "number")
    return converted(rounds ? asShown(value) : value, type) as string;
  if (typeof value !== "string") return type === "text" ? JSON.stringify(value) : value;
  if (parser) {
    const read = parsersFor(type)[parser](value.trim()) ?? null;
    return type === "timestamp" && typeof read === "string" ? withOffset(read) : read;
  }
  if (type === "text" || type === "json") return isCell ? unguardFormula(value) : value;
  return null; // Blank text among numbers or booleans.
}
