import type { DuckDBConnection } from "@duckdb/node-api";
import { foldName } from "#protocol/board/fold";
import { type Lexeme, lexemesOf } from "./lexemes.ts";
import { isSameExpression, parse, placesIn, type Syntax } from "./syntax.ts";

/** In bytes, as DuckDB gives positions. */
export interface Span {
  start: number;
  end: number;
}

/** Puts text around a span. Edits may nest, the later around the earlier, but not overlap otherwise. */
export interface Edit extends Span {
  before: string;
  after?: string;
  /** `before` takes the span's place. */
  replaces?: true;
}

export interface Edited {
  sql: string;
  /** Where a position of the edited text lay at first. Undefined in what was put around a span. */
  origin(position: number | undefined): number | undefined;
}

/** How far an expression's text may go on past its last part that has a position, not counting brackets. */
const trailingLexemesMax = 24;

/** A statement's text, which is edited rather than printed from its tree: DuckDB's printer changes constants. */
export class SqlText {
  /** Each use of a parameter, under its folded name or its number. */
  readonly parameters: (Span & { name: string })[] = [];
  /** One character for each byte. */
  readonly #bytes: string;
  readonly #lexemes: Lexeme[];
  readonly #indexes: Map<number, number>;
  readonly #spans = new Map<Syntax, Span | undefined>();

  constructor(sql: string) {
    this.#bytes = Buffer.from(sql).toString("latin1");
    this.#lexemes = [...lexemesOf(this.#bytes)].filter(({ kind }) => kind !== "blank");
    this.#indexes = new Map(this.#lexemes.map(({ start }, index) => [start, index]));
    let highest = 0;
    for (const { kind, start, end } of this.#lexemes) {
      if (kind !== "parameter") continue;
      const name = foldName(this.#slice(start + 1, end)) || String(highest + 1);
      highest = Math.max(highest, Number(name) || 0);
      this.parameters.push({ name, start, end });
    }
  }

  lexemeAt(position: number | undefined): Lexeme | undefined {
    return this.#lexemes[this.#indexes.get(position ?? -1) ?? -1];
  }

  async spanOf(connection: DuckDBConnection, expression: Syntax): Promise<Span | undefined> {
    if (!this.#spans.has(expression))
      this.#spans.set(expression, await this.#findSpan(connection, expression));
    return this.#spans.get(expression);
  }

  /** One of the items between the first brackets at or after a position. */
  itemAt(position: number | undefined, index: number): Span | undefined {
    let first = 0;
    for (
      let at = this.#indexes.get(position ?? -1) ?? Infinity, depth = 0, item = 0;
      at < this.#lexemes.length;
      at++
    ) {
      const { text } = this.#lexemes[at] as Lexeme;
      depth += depthChangeOf(text);
      if (depth === 1 && text === "(") first = at + 1;
      if (first === 0 || !(depth === 0 || (depth === 1 && text === ","))) continue;
      if (item++ === index)
        return { start: (this.#lexemes[first] as Lexeme).start, end: (this.#lexemes[at - 1] as Lexeme).end };
      if (depth === 0) break;
      first = at + 1;
    }
    return undefined;
  }

  edited(edits: readonly Edit[]): Edited {
    const marks = edits.flatMap(({ start, end, before, after = "", replaces }, index) => [
      { at: start, rank: 1, reach: -end, layer: -index, text: before, resume: replaces ? end : start },
      { at: end, rank: 0, reach: -start, layer: index, text: after, resume: end },
    ]);
    marks.sort((a, b) => a.at - b.at || a.rank - b.rank || a.reach - b.reach || a.layer - b.layer);
    const parts: { at: number; origin(offset: number): number | undefined }[] = [];
    let sql = "";
    let at = 0;
    const add = (text: string, origin: (offset: number) => number | undefined): void => {
      parts.push({ at, origin });
      sql += text;
      at += Buffer.byteLength(text);
    };
    let copied = 0;
    for (const mark of [...marks, { at: this.#bytes.length, text: "", resume: 0 }]) {
      const from = copied;
      if (mark.at > from) add(this.#slice(from, mark.at), (offset) => from + offset);
      if (mark.text !== "") add(` ${mark.text} `, () => (mark.resume > mark.at ? mark.at : undefined));
      copied = Math.max(copied, mark.resume);
    }
    const origin = (position = -1): number | undefined => {
      const part = position < at ? parts.findLast((each) => each.at <= position) : undefined;
      return part?.origin(position - part.at);
    };
    return { sql, origin };
  }

  /** The tree gives no ends, so this lengthens a piece of the text until the parser reads it as the expression. */
  async #findSpan(connection: DuckDBConnection, expression: Syntax): Promise<Span | undefined> {
    const known = [...placesIn(expression)].flatMap(
      ({ node }) => this.#indexes.get(node.query_location ?? -1) ?? [],
    );
    if (known.length === 0) return undefined;
    let first = known.reduce((a, b) => Math.min(a, b));
    const lastKnown = known.reduce((a, b) => Math.max(a, b));
    // A parameter has no position, and may be the left operand.
    if (this.#lexemes[first - 1]?.kind === "parameter") first--;
    let depth = 0;
    for (let last = first, tries = 0; last < this.#lexemes.length && tries < trailingLexemesMax; last++) {
      const { text, end } = this.#lexemes[last] as Lexeme;
      depth += depthChangeOf(text);
      if (depth < 0) {
        while (depth < 0 && first > 0) depth += depthChangeOf((this.#lexemes[--first] as Lexeme).text);
        // Nor has the name of this function a position.
        if (/^(coalesce|ifnull)$/i.test(this.#lexemes[first - 1]?.text ?? "")) first--;
      }
      if (last < lastKnown || depth > 0) continue;
      tries++;
      const { start } = this.#lexemes[first] as Lexeme;
      const { statements } = await parse(connection, `SELECT ${this.#slice(start, end)}`);
      if (isSameExpression(statements?.[0]?.node?.select_list, [expression])) return { start, end };
    }
    return undefined;
  }

  #slice(start: number, end: number): string {
    return Buffer.from(this.#bytes.slice(start, end), "latin1").toString();
  }
}

function depthChangeOf(text: string): number {
  return Number("([{".includes(text)) - Number(")]}".includes(text));
}
