// The shape of a `where` and of an `orderBy`. What they mean is in filter.ts.
import { z } from "zod";
import { isJsonObject, type Json } from "../json.ts";
import { treeMark } from "../large-json.ts";
import { ruleLimits } from "./limits.ts";
import { isName, mapOf } from "./rows.ts";
import type { Direction } from "./sort-keys.ts";

/** A column of the row around an `$exists`, or a claim of the token. */
export type Variable = { $row: string } | { $claim: string };
export type Operand = string | number | boolean | null | Variable;

export interface Comparisons {
  eq?: Operand;
  ne?: Operand;
  lt?: Operand;
  lte?: Operand;
  gt?: Operand;
  gte?: Operand;
  in?: readonly Operand[] | Variable;
  startsWith?: string | Variable;
  /** A part of a text, or an item of a JSON array. */
  contains?: Operand;
  isNull?: boolean;
}

export interface Subquery {
  entity: string;
  where?: Where;
}

/** All of its fields must hold. A bare operand means `eq`, and a bare null `isNull`. */
export interface Where {
  $and?: readonly Where[];
  $or?: readonly Where[];
  $not?: Where;
  $exists?: Subquery;
  [column: string]: Operand | Comparisons | Where | readonly Where[] | Subquery | undefined;
}

export function isVariable(value: unknown): value is Variable {
  return isJsonObject(value) && (Object.hasOwn(value, "$row") || Object.hasOwn(value, "$claim"));
}

const operators = ["eq", "ne", "lt", "lte", "gt", "gte", "in", "startsWith", "contains", "isNull"];

/** It alone reads the whole of a long value. */
const containsWeight = 5;

class Fault {
  constructor(
    readonly path: PropertyKey[],
    readonly message: string,
  ) {}
}

/** Throws the first `Fault` of a `where`. It is written out, since a schema of unions could not name the cause. */
class Checker {
  #conditions = 0;
  #values = 0;
  #chars = 0;

  where(given: unknown, path: PropertyKey[], isInner: boolean): void {
    if (!isJsonObject(given)) throw new Fault(path, "expected an object of conditions");
    for (const [key, value] of Object.entries(given)) {
      const at = [...path, key];
      if (key === "$and" || key === "$or") {
        if (!Array.isArray(value)) throw new Fault(at, "expected a list of conditions");
        for (const [place, part] of value.entries()) this.#part(part, [...at, place], isInner);
      } else if (key === "$not") this.#part(value, at, isInner);
      else if (key === "$exists") this.#subquery(value, at);
      else this.#column(value, at, isInner);
    }
  }

  #part(given: unknown, path: PropertyKey[], isInner: boolean): void {
    if (!isJsonObject(given) || Object.keys(given).length !== 1 || isNested(given)) this.#count(path);
    this.where(given, path, isInner);
  }

  #subquery(given: Json, path: PropertyKey[]): void {
    const { entity, where = {}, ...others } = isJsonObject(given) ? given : ({} as Record<string, Json>);
    if (!isName(entity) || Object.keys(others).length > 0)
      throw new Fault(path, "expected an entity and a where");
    this.#count(path);
    this.where(where, [...path, "where"], true);
  }

  #column(given: Json, path: PropertyKey[], isInner: boolean): void {
    if (!isName(path.at(-1))) throw new Fault(path, "expected the name of a column");
    const comparisons = isJsonObject(given) && !isVariable(given) ? Object.entries(given) : undefined;
    if (comparisons?.length === 0) throw new Fault(path, `expected one of ${operators.join(", ")}`);
    for (const [operator, operand] of comparisons ?? [["eq", given] as const]) {
      const at = comparisons ? [...path, operator] : path;
      this.#count(at, operator === "contains" ? containsWeight : 1);
      if (!operators.includes(operator)) throw new Fault(at, `expected one of ${operators.join(", ")}`);
      if (operator === "isNull") {
        if (typeof operand !== "boolean") throw new Fault(at, "expected true or false");
      } else if (operator !== "in" || isVariable(operand)) this.#operand(operand, at, isInner);
      else this.#list(operand, at, isInner);
    }
  }

  #list(given: Json, path: PropertyKey[], isInner: boolean): void {
    const max = ruleLimits.inValuesMax;
    if (!Array.isArray(given) || given.length > max)
      throw new Fault(path, `expected a list of up to ${max} values`);
    this.#values += given.length;
    if (this.#values > 2 * max)
      throw new Fault(path, `the lists of a where have at most ${2 * max} values in all`);
    for (const item of given) this.#operand(item, path, isInner);
  }

  #operand(given: unknown, path: PropertyKey[], isInner: boolean): void {
    if (typeof given === "string") this.#chars += given.length;
    const max = ruleLimits.whereCharsMax;
    if (this.#chars > max)
      throw new Fault(path, `the texts of a where have at most ${max} characters in all`);
    if (given === null || ["string", "number", "boolean"].includes(typeof given)) return;
    const [only, other] = isVariable(given) ? Object.values(given) : [];
    if (!isName(only) || other !== undefined)
      throw new Fault(path, "expected text, a number, a boolean, $row or $claim");
    if (!isInner && "$row" in (given as Variable)) throw new Fault(path, "$row belongs inside $exists");
  }

  #count(path: PropertyKey[], weight = 1): void {
    this.#conditions += weight;
    const max = ruleLimits.conditionsMax;
    if (this.#conditions <= max) return;
    throw new Fault(
      path,
      `a where has at most ${max} conditions, and a \`contains\` counts as ${containsWeight}`,
    );
  }
}

function isNested(where: object): boolean {
  return "$and" in where || "$or" in where || "$not" in where;
}

export const where = z
  .custom<Where>()
  .superRefine((given, context) => {
    try {
      new Checker().where(given, [], false);
    } catch (fault) {
      if (!(fault instanceof Fault)) throw fault;
      context.addIssue({ code: "custom", path: fault.path, message: fault.message });
    }
  })
  .meta({ ...treeMark, description: "Conditions by column, with `$and`, `$or`, `$not` and `$exists`" });

export const orderBy = z
  .array(
    mapOf<Direction>(z.enum(["asc", "desc"]), 'a column and "asc" or "desc"').refine(
      (item) => Object.keys(item).length === 1,
      "each item names one column",
    ),
  )
  .max(ruleLimits.keyColumnsMax);
export type OrderBy = z.output<typeof orderBy>;

/** A place in an order, as `rows.find` gives it. */
export const pageCursor = z.string().max(ruleLimits.cursorCharsMax);
