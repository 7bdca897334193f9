import type { DuckDBConnection } from "@duckdb/node-api";
import { LRUCache } from "lru-cache";
import { foldName } from "#protocol/board/fold";
import type { Json } from "#protocol/json";
import type { Pace } from "./pace.ts";
import type { Parameters } from "./parameters.ts";
import { type Cast, type Plan, type PlanType, planOf, type Step, widestDecimal } from "./plan.ts";
import type { Edit, Span } from "./sql-text.ts";
import type { Statement } from "./statement.ts";
import { expressionAround, isSameExpression, outwardFrom, type Place, placesIn } from "./syntax.ts";
import { isChangedBy, isInteger, rounds, spellsNumber, typeSpelledBy } from "./text-values.ts";

/** How many of the texts nearest to a binder's complaint are tried as the values that they spell. */
const guessesMax = 8;
const textMismatch = /STRING_LITERAL|VARCHAR/;

/** Binding costs about as much as a small query does. */
const plans = new LRUCache<string, Plan>({
  maxSize: 4 * 2 ** 20,
  sizeCalculation: (plan, key) => key.length + 256 * (1 + (plan.kind === "bound" ? plan.steps.length : 0)),
});

/** The folded names of number columns to read as DOUBLE. With "whole", each is BIGINT, which is only for planning. */
export type NumberTypes = string[] | "whole";

export interface Binding {
  connection: DuckDBConnection;
  statement: Statement;
  parameters: Parameters;
  pace: Pace;
  /** Differs whenever the columns of the statement's views, or their types, do. */
  schemaKey: string;
  /** Whether any number column of the views holds a fraction. */
  hasFractions: boolean;
  /** Whether it reads a decimal column. */
  readsDecimals: boolean;
  /** Defines the views again. */
  retype(types: NumberTypes): Promise<unknown>;
}

/** A text literal, or one use of a parameter. */
interface Constant extends Span {
  value: Json | undefined;
}

/**
 * DuckDB converts text to the type of whatever it meets, so `price > '9.5'` compares with 10 while every price is
 * whole. This reads the conversions from the bound plan, which covers every operator, clause and function, and
 * edits the statement until none of them changes a value.
 */
export class Conversions {
  readonly #binding: Binding;
  readonly #constants = new Map<number, Constant>();
  readonly #edits: Map<string, Edit>;
  #doubles: string[] = [];
  /** What `#doubles` was for the plan that is being corrected. */
  #planned: string[] | undefined;
  #integersPrinted = new Set<string>();

  constructor(binding: Binding, edits: Edit[]) {
    const { statement, parameters } = binding;
    this.#binding = binding;
    this.#edits = new Map(edits.map((edit) => [JSON.stringify(edit), edit]));
    for (const { name, start, end } of statement.text.parameters) {
      this.#constants.set(start, { start, end, value: parameters.get(name) });
    }
    for (const [start, { node }] of statement.expressions) {
      const lexeme = statement.text.lexemeAt(start);
      const value = node.class === "CONSTANT" ? node.value?.value : undefined;
      if (typeof value === "string" && lexeme?.kind === "quoted")
        this.#constants.set(start, { ...lexeme, value });
    }
  }

  /** Returns the edits that it was given and its own. If the statement cannot be bound, running it says why. */
  async settle(): Promise<Edit[]> {
    // An edit can bring on another conversion, or uncover one that the plan had merged with its twin.
    for (let count = -1; count < this.#edits.size || this.#planned !== this.#doubles; ) {
      count = this.#edits.size;
      this.#planned = this.#doubles;
      const plan = await this.#plan([]);
      if (plan.kind === "failed") {
        await this.#guess(plan);
      } else {
        this.#integersPrinted = await this.#findIntegersPrinted(plan.steps);
        for (const step of plan.steps) await this.#correct(step);
      }
    }
    return [...this.#edits.values()];
  }

  async #plan(guesses: Edit[], types: NumberTypes = this.#doubles): Promise<Plan> {
    const { connection, statement, parameters, schemaKey, pace, retype } = this.#binding;
    await pace.rest();
    const edits = [...this.#edits.values(), ...guesses];
    const key = JSON.stringify([schemaKey, types, parameters.types, edits, statement.sql]);
    const known = plans.get(key);
    if (known) return known;
    const literals = statement.text.parameters.map(
      ({ name, start, end }): Edit => ({
        start,
        end,
        before: parameters.literal(name),
        replaces: true,
      }),
    );
    const { sql, origin } = statement.text.edited([...literals, ...edits]);
    if (types === "whole") await retype(types);
    const plan = await planOf(connection, sql);
    if (types === "whole") await retype(this.#doubles);
    // A failure can come from a parameter's value, so it is not kept.
    if (plan.kind === "failed") return { ...plan, position: origin(plan.position) ?? -1 };
    const steps: Step[] = [];
    for (const step of plan.steps) {
      await pace.rest();
      steps.push({ ...step, position: origin(step.position) ?? -1 });
    }
    plans.set(key, { kind: "bound", steps });
    return { kind: "bound", steps };
  }

  /** Where no text will do, as in `price * $1` or `price IN $1`, tries texts as the values that they spell. */
  async #guess({ message, position }: Plan & { kind: "failed" }): Promise<void> {
    if (!textMismatch.test(message)) return;
    const nearest = [...this.#constants.values()].sort(
      (a, b) => Math.abs(a.start - position) - Math.abs(b.start - position),
    );
    const casts: Edit[] = [];
    for (const constant of nearest) {
      await this.#binding.pace.rest();
      const type = typeSpelledBy(constant.value, this.#binding.readsDecimals);
      const cast = type && castOf(constant, type);
      if (cast && !this.#edits.has(JSON.stringify(cast)) && casts.push(cast) === guessesMax) break;
    }
    const severally = casts.map((cast) => [cast]);
    const together = casts.map((_, index) => casts.slice(0, index + 1)).slice(1);
    for (const guess of [...severally, ...together]) {
      const plan = await this.#plan(guess);
      if (plan.kind === "failed" && plan.position === position) continue;
      // A guess that only moves the complaint to what lies around the text has made things no better.
      if (plan.kind === "failed" && textMismatch.test(plan.message) && guess.length === casts.length)
        continue;
      for (const edit of guess) this.#add(edit);
      return;
    }
  }

  async #correct(step: Step): Promise<void> {
    const { statement, pace } = this.#binding;
    await pace.rest();
    const place = statement.expressions.get(step.position);
    if (step.kind === "floatDivision") {
      if (place?.node.function_name === "//") await this.#wrap(place, "trunc(", ")");
    } else if (step.kind === "rowField") {
      for (const { node } of place ? await this.#copiesOf(place) : []) {
        const field = statement.text.itemAt(node.query_location, step.index);
        if (field) this.#add(castOf(field, step.type));
      }
    } else if (step.from.id === "VARCHAR") {
      await this.#correctReading(step);
    } else if (step.from.id === "DOUBLE" && !step.to.type_info?.alias) {
      await this.#correctPrinting(step);
    }
  }

  /** The number 10 is "10" as text, whatever the other rows of its column hold. */
  async #correctPrinting(step: Cast): Promise<void> {
    const { connection, statement } = this.#binding;
    if (!this.#integersPrinted.has(siteOf(step))) return;
    const [operand, rival] = await this.#operandsOf(step);
    // `COLUMNS(*)` may stand for text too.
    if (!operand || rival || [...placesIn(operand.node)].some(({ node }) => node.columns === true)) return;
    if (!(await statement.text.spanOf(connection, operand.node))) return;
    await this.#wrap(operand, "regexp_replace(CAST(", String.raw`AS VARCHAR), '\.0$', '')`);
  }

  /** Text or JSON is read as another type. */
  async #correctReading(step: Cast): Promise<void> {
    const { position, located, to, ordered, joinedTo, meetsDecimal } = step;
    const constant = located === "at" ? this.#constants.get(position) : undefined;
    if (constant) {
      const text = typeof constant.value === "string" ? constant.value : "";
      const ordersJson = ordered && to.type_info?.alias === "JSON" && spellsNumber(text);
      const { readsDecimals } = this.#binding;
      // In `price + '0.5'`, DuckDB makes doubles of both.
      const spoilsDecimal = readsDecimals && meetsDecimal && to.id === "DOUBLE" && spellsNumber(text);
      if (!ordersJson && !spoilsDecimal && !isChangedBy(to, text)) return;
      const type = typeSpelledBy(text, readsDecimals);
      const place = this.#binding.statement.expressions.get(position);
      if (place) await this.#wrap(place, "CAST(", `AS ${type})`);
      else for (const use of this.#usesLike(constant)) this.#add(castOf(use, type as string));
    } else if (rounds(to) && position < 0 && joinedTo !== undefined) {
      await this.#readAsDouble(foldName(joinedTo));
    } else if (rounds(to)) {
      for (const operand of await this.#operandsOf(step)) {
        const { id, type_info } = operand.node.cast_type ?? { id: "VARCHAR" };
        // Any other cast that the statement spells out is the one that rounds, and is meant.
        if (id === "VARCHAR" || foldName(type_info?.name ?? "") === "json") await this.#widen(operand, to);
      }
    }
  }

  /** The expression that a step casts or, if the plan does not show which, those that it may be. */
  async #operandsOf({ position, located, ofCoalesce }: Cast): Promise<Place[]> {
    const { statement, connection, pace } = this.#binding;
    const place = statement.expressions.get(position);
    if (located === "at") return place ? [place] : [];
    if (!ofCoalesce) {
      const around = new Set(outwardFrom(place));
      return statement.subscripts.filter(
        (each) => place && (around.has(each) || expressionAround(each) === place),
      );
    }
    if (located === "around")
      return statement.coalesces.filter((each) => place && expressionAround(each) === place);
    for (const coalesce of statement.coalesces.toReversed()) {
      await pace.rest();
      const span = await statement.text.spanOf(connection, coalesce.node);
      if (span && span.start <= position && position < span.end) return [coalesce];
    }
    return [];
  }

  /** The casts that would turn an integer into text if no column held a fraction. */
  async #findIntegersPrinted(steps: Step[]): Promise<Set<string>> {
    const printsDouble = steps.some((step) => step.kind === "cast" && step.from.id === "DOUBLE");
    const whole = printsDouble && this.#binding.hasFractions ? await this.#plan([], "whole") : undefined;
    const casts = whole?.kind === "bound" ? whole.steps.filter((step) => step.kind === "cast") : [];
    return new Set(casts.filter(({ from }) => isInteger(from)).map(siteOf));
  }

  /**
   * `USING (price)` has no expression to edit, so the number column is read as it would be if it held a fraction.
   * If the text is still rounded, that name was an alias, and the column is among those that the statement names.
   */
  async #readAsDouble(name: string): Promise<void> {
    const { statement, retype } = this.#binding;
    const named = [...statement.references.values()].map((parts) => foldName(parts.at(-1) ?? ""));
    const doubles = new Set([...this.#doubles, ...(this.#planned?.includes(name) ? named : [name])]);
    if (doubles.size === this.#doubles.length) return;
    this.#doubles = [...doubles];
    await retype(this.#doubles);
  }

  /** For text or JSON from a row. A double would confuse the neighbours of a long decimal or a very large integer. */
  #widen(place: Place, to: PlanType): Promise<void> {
    const { statement, readsDecimals } = this.#binding;
    const isExact = statement.hasHugeInteger || (readsDecimals && to.id === "DECIMAL");
    return this.#wrap(place, "CAST(", `AS ${isExact ? widestDecimal : "DOUBLE"})`);
  }

  /** The select list may repeat a parameter of GROUP BY. The plan shows only the latter, and they must stay alike. */
  #usesLike(constant: Constant): Span[] {
    const { text, groupedParameters } = this.#binding.statement;
    const name = text.parameters.find(({ start }) => start === constant.start)?.name ?? "";
    return groupedParameters.has(name) ? text.parameters.filter((use) => use.name === name) : [constant];
  }

  async #wrap(place: Place, before: string, after: string): Promise<void> {
    const { connection, statement, pace } = this.#binding;
    for (const { node } of await this.#copiesOf(place)) {
      await pace.rest();
      const span =
        this.#constants.get(node.query_location ?? -1) ?? (await statement.text.spanOf(connection, node));
      if (!span) {
        const near = statement.text.lexemeAt(node.query_location)?.text;
        throw new Error(`The expression at ${near} would be rounded. Cast it to the type that you mean.`);
      }
      this.#add({ start: span.start, end: span.end, before, after });
    }
  }

  /** Likewise, each copy that the same query holds of a part of a GROUP BY expression. */
  async #copiesOf(place: Place): Promise<Place[]> {
    const { statement, pace } = this.#binding;
    const query = [...outwardFrom(place)].find(({ field }) => field === "group_expressions")?.parent;
    if (!query) return [place];
    const copies: Place[] = [];
    for (const other of [
      ...statement.expressions.values(),
      ...statement.subscripts,
      ...statement.coalesces,
    ]) {
      await pace.rest();
      if (!isSameExpression(other.node, place.node)) continue;
      const sameQuery = [...outwardFrom(other)].find(({ node }) => node.type === "SELECT_NODE") === query;
      const whole = place.parent?.field === "group_expressions";
      if (
        sameQuery &&
        (whole || isSameExpression(expressionAround(other)?.node, expressionAround(place)?.node))
      )
        copies.push(other);
    }
    return copies;
  }

  #add(edit: Edit): void {
    this.#edits.set(JSON.stringify(edit), edit);
  }
}

function castOf({ start, end }: Span, type: string): Edit {
  return { start, end, before: "CAST(", after: `AS ${type})` };
}

function siteOf({ located, position }: Cast): string {
  return `${located} ${position}`;
}
