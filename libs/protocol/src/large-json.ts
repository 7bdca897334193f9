import { type Json, type JsonObject, repeatedKey } from "./json.ts";
import { flatten, JsonText } from "./json-text.ts";
import { stringify } from "./stringify.ts";
import { finish, type Task } from "./task.ts";

/**
 * Where a document has structure. `"text"` marks a place whose objects and arrays are only passed on. An array is
 * expected only where there are `items`, and an object only where there are `fields`. `others` is for the fields
 * that are not named.
 */
export type Layout = "text" | { items?: Layout; fields?: Record<string, Layout>; others?: Layout };

export const scalar: Layout = {};

export function layoutOfField(layout: Exclude<Layout, "text">, name: string): Layout {
  const { fields = {}, others = scalar } = layout;
  return Object.hasOwn(fields, name) ? (fields[name] as Layout) : others;
}

/** Structure at every level. */
const tree: Exclude<Layout, "text"> = { fields: {} };
tree.items = tree.others = tree;

/** In a JSON Schema, this marks an object that is read to any depth. */
export const treeMark = { type: "object", "x-tree": true } as const;

/** The layout of all that a JSON Schema accepts. */
export function layoutOf(schema: JsonObject): Layout {
  const { type, items, properties = {}, additionalProperties = {} } = schema;
  const options = (schema.oneOf ?? schema.anyOf) as JsonObject[] | undefined;
  if (schema["x-tree"]) return tree;
  if (options) return options.map(layoutOf).reduce(merge);
  if (type === undefined) return "text";
  if (type === "array") return { items: layoutOf(items as JsonObject) };
  if (type !== "object") return scalar;
  const fields = Object.entries(properties as Record<string, JsonObject>);
  return {
    fields: Object.fromEntries(fields.map(([name, field]) => [name, layoutOf(field)])),
    others: additionalProperties ? layoutOf(additionalProperties as JsonObject) : undefined,
  };
}

function merge(a: Layout, b: Layout): Layout {
  if (a === b) return a;
  if (a === "text" || b === "text") {
    throw new Error("a union has any JSON value in one option, where another has a structure");
  }
  const either = (x?: Layout, y?: Layout): Layout | undefined => (x && y ? merge(x, y) : (x ?? y));
  const names = Object.keys({ ...a.fields, ...b.fields });
  const fields = names.map((name) => [name, either(a.fields?.[name], b.fields?.[name])]);
  return {
    items: either(a.items, b.items),
    fields: (a.fields ?? b.fields) && Object.fromEntries(fields),
    others: either(a.others, b.others),
  };
}

/** Text that is parsed in one go. At its densest this much takes about two milliseconds. */
export const pieceBytes = 16 * 1024;

/** What is asked of text that a caller sent. Each call may throw, which ends the parse. */
export interface Scrutiny {
  /** Parses a piece that lies inside `depth` objects and arrays. */
  parse(piece: string, depth: number): Json;
  /** Told how many members an object or an array of the layout has so far, and if it is an array whose items have no structure. */
  count(members: number, holdsScalars: boolean): void;
  /** Told about how much more memory the result takes. */
  hold(bytes: number): void;
}

/** The heap that a parsed value takes at worst, as a field of an object with keys that no other object has. */
const scalarBytes = 64;
const containerBytes = 128;
/** A byte of text may be kept twice, once with its keys sorted, and a character may take two bytes. */
const textFactor = 4;

const [quote, backslash, comma, colon] = [0x22, 0x5c, 0x2c, 0x3a];
const [openArray, closeArray, openObject, closeObject] = [0x5b, 0x5d, 0x7b, 0x7d];
const byteOrderMark = [0xef, 0xbb, 0xbf];
const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

type Value = Json | JsonText;
/** Consecutive members of an array, or of an object. */
type Run = Value[] | Record<string, Value>;

/**
 * Parses JSON of any size in short steps, by cutting it between members into pieces for `JSON.parse`. Objects and
 * arrays become `JsonText` where the layout says so, and are left empty where it has no place for them. Without
 * `scrutiny`, the text must be what `stringify` wrote. Throws a `SyntaxError` if it is not JSON.
 */
export function parseLargeJson(bytes: Uint8Array, layout: Layout, scrutiny?: Scrutiny): Task<unknown> {
  return new Parser(bytes, scrutiny).document(layout);
}

class Parser {
  readonly #bytes: Uint8Array;
  readonly #scrutiny: Scrutiny | undefined;
  #at = 0;

  constructor(bytes: Uint8Array, scrutiny: Scrutiny | undefined) {
    this.#bytes = bytes;
    this.#scrutiny = scrutiny;
  }

  *document(layout: Layout): Task<Value> {
    if (byteOrderMark.every((byte, at) => this.#bytes[at] === byte)) this.#at = byteOrderMark.length;
    const value = yield* this.#value(layout, 0);
    if (this.#peek() !== undefined) throw this.#unexpected();
    return value;
  }

  /** A value that may be longer than a piece. */
  *#value(layout: Layout, depth: number): Task<Value> {
    const first = this.#peek();
    if (first !== openArray && first !== openObject) {
      const end = this.#endOfMember();
      yield;
      const text = this.#take(end);
      yield;
      return this.#parse(text, depth);
    }
    const isList = first === openArray;
    if (layout === "text" && !this.#scrutiny) return new JsonText(this.#take(this.#endOfMember()));
    if (layout === "text") return yield* this.#text(isList, depth);
    if (!(isList ? layout.items : layout.fields)) {
      yield* this.#value("text", depth);
      return isList ? [] : {};
    }

    const members: unknown[] = [];
    yield* this.#runs(layout, depth, (run, isFitted) => {
      const fitted = isFitted ? run : (this.#fit(run as Json, layout) as Run);
      members.push(...(Array.isArray(fitted) ? fitted : Object.entries(fitted)));
      this.#scrutiny?.count(members.length, isList && (layout.items === scalar || layout.items === "text"));
    });
    return isList ? (members as Json[]) : Object.fromEntries(members as [string, Json][]);
  }

  *#text(isList: boolean, depth: number): Task<JsonText> {
    const texts: string[] = [];
    const sortedItems: string[] = [];
    const sortedRuns: Field[][] = [];
    yield* this.#runs("text", depth, (run, isFitted) => {
      texts.push((isFitted ? finish(stringify(run)) : JSON.stringify(run)).slice(1, -1));
      if (Array.isArray(run)) return void sortedItems.push(sortedText(run).slice(1, -1));
      const names = Object.keys(run).sort();
      sortedRuns.push(names.map((name) => [name, [JSON.stringify(name), sortedText(run[name])].join(":")]));
      this.#scrutiny?.hold(names.length * containerBytes);
    });
    if (isList) return new JsonText(`[${texts.join()}]`, `[${sortedItems.join()}]`);
    const fields = yield* mergeSorted(sortedRuns);
    for (let at = 0; at < fields.length; at += fieldsPerStep) {
      sortedItems.push(
        fields
          .slice(at, at + fieldsPerStep)
          .map(([, text]) => text)
          .join(),
      );
      yield;
    }
    return new JsonText(`{${texts.join()}}`, `{${sortedItems.join()}}`);
  }

  /** Hands over the members of the object or array that begins here: many small ones at a time, or one large. */
  *#runs(layout: Layout, depth: number, take: (run: Run, isFitted: boolean) => void): Task {
    const isList = this.#bytes[this.#at++] === openArray;
    const [open, close] = isList ? "[]" : "{}";
    const closer = isList ? closeArray : closeObject;
    const names = new Set<string>();
    this.#parse(`${open}${close}`, depth);
    if (this.#peek() === closer) return void this.#at++;

    for (let next: number | undefined = comma; next === comma; this.#at++) {
      this.#peek();
      const end = this.#endOfMembers(this.#at + pieceBytes);
      if (end === this.#at) throw this.#unexpected();
      if (end === undefined) yield;
      const run =
        end === undefined
          ? yield* this.#largeMember(isList, layout, depth + 1)
          : (this.#parse(`${open}${this.#take(end)}${close}`, depth) as Run);
      for (const name of isList ? [] : Object.keys(run)) {
        if (names.size === names.add(name).size) throw new SyntaxError(repeatedKey(name));
      }
      take(run, end === undefined);
      yield;
      next = this.#peek();
      if (next !== comma && next !== closer) throw this.#unexpected();
    }
  }

  *#largeMember(isList: boolean, layout: Layout, depth: number): Task<Run> {
    if (isList) return [yield* this.#value(layout === "text" ? layout : (layout.items as Layout), depth)];
    if (this.#peek() !== quote) throw this.#unexpected();
    const name = this.#parse(this.#take(this.#endOfString(this.#at) + 1), depth) as string;
    if (this.#peek() !== colon) throw this.#unexpected();
    this.#at++;
    return { [name]: yield* this.#value(layout === "text" ? layout : layoutOfField(layout, name), depth) };
  }

  /** Brings a parsed piece into its layout. */
  #fit(value: Json, layout: Layout): Value {
    const nested = typeof value === "object" && value !== null;
    this.#scrutiny?.hold(nested ? containerBytes : scalarBytes);
    if (!nested) return value;
    if (layout === "text") return new JsonText(JSON.stringify(value), this.#scrutiny && sortedText(value));
    const { items, fields } = layout;
    if (Array.isArray(value)) return items ? (value.map((item) => this.#fit(item, items)) as Json[]) : [];
    if (!fields) return {};
    for (const name of Object.keys(value)) {
      (value as Record<string, Value>)[name] = this.#fit(value[name] as Json, layoutOfField(layout, name));
    }
    return value;
  }

  #parse(piece: string, depth: number): Json {
    this.#scrutiny?.hold(piece.length * textFactor);
    return this.#scrutiny ? this.#scrutiny.parse(piece, depth) : JSON.parse(piece);
  }

  #take(end: number): string {
    const piece = this.#bytes.subarray(this.#at, end);
    this.#at = end;
    try {
      return utf8.decode(piece);
    } catch {
      throw new SyntaxError("it is not UTF-8");
    }
  }

  /** Moves past white space, and returns the byte after it. */
  #peek(): number | undefined {
    for (; ; this.#at++) {
      const byte = this.#bytes[this.#at];
      if (byte !== 0x20 && byte !== 0x0a && byte !== 0x0d && byte !== 0x09) return byte;
    }
  }

  #endOfMember(): number {
    return this.#endOfMembers(this.#bytes.length, true) ?? this.#bytes.length;
  }

  /** The offset of the comma or the bracket after the last member, or the first, that ends before `limit`. */
  #endOfMembers(limit: number, firstOnly = false): number | undefined {
    const bytes = this.#bytes;
    let depth = 0;
    let end: number | undefined;
    for (let at = this.#at; at < limit && at < bytes.length; at++) {
      const byte = bytes[at];
      if (byte === quote) at = this.#endOfString(at, limit);
      else if (byte === openArray || byte === openObject) depth++;
      else if (byte === closeArray || byte === closeObject) {
        if (depth-- === 0) return at;
      } else if (byte === comma && depth === 0) {
        if (firstOnly) return at;
        end = at;
      }
    }
    return end;
  }

  /** The offset of the closing quote, unless that is past `limit`. */
  #endOfString(opening: number, limit = this.#bytes.length): number {
    const bytes = this.#bytes;
    let at = opening + 1;
    while (at < limit && bytes[at] !== quote) at += bytes[at] === backslash ? 2 : 1;
    return at;
  }

  #unexpected(): SyntaxError {
    const what = this.#at < this.#bytes.length ? `character at byte ${this.#at}` : "end";
    return new SyntaxError(`not valid JSON: unexpected ${what}`);
  }
}

function sortedText(value: unknown): string {
  return flatten(finish(stringify(value, true)));
}

/** A key, and the text of its whole field. */
type Field = [name: string, text: string];

const fieldsPerStep = 4096;

function* mergeSorted(runs: Field[][]): Task<Field[]> {
  for (let next = 0; next + 1 < runs.length; next += 2) {
    const [left, right] = runs.slice(next, next + 2) as [Field[], Field[]];
    const merged: Field[] = [];
    for (let l = 0, r = 0; l < left.length || r < right.length; ) {
      const leftFirst =
        r === right.length || (l < left.length && (left[l] as Field)[0] < (right[r] as Field)[0]);
      if (merged.push((leftFirst ? left[l++] : right[r++]) as Field) % fieldsPerStep === 0) yield;
    }
    runs.fill([], next, next + 2).push(merged);
  }
  return runs.at(-1) ?? [];
}
