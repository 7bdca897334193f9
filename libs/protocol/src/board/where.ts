// The shape of a `where` and of an `orderBy`. What they mean is in filter.ts.
import { z } from "zod";
import { isJsonObject, type Json } from "../json.ts";
import { JsonText, textOf } from "../json-text.ts";
import { ruleLimits } from "./limits.ts";
import { mapOf, name } from "./rows.ts";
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

/** In a large body, a `where` arrives as text. */
export function parsedWhere(given: Where | JsonText): Where {
  return given instanceof JsonText ? (given.toJSON() as Where) : given;
}

const operators = ["eq", "ne", "lt", "lte", "gt", "gte", "in", "startsWith", "contains", "isNull"];

class Fault {
  constructor(
    readonly path: PropertyKey[],
    readonly message: string,
  ) {}
}

/** Throws the first `Fault` of a `where`. It is written out, since a schema of unions could not name the cause. */
class Checker {
  #conditions = 0;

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
    if (!z.validate(name, entity) || Object.keys(others).length > 0)
      throw new Fault(path, "expected an entity and a where");
    this.#count(path);
    this.where(where, [...path, "where"], true);
  }

  #column(given: Json, path: PropertyKey[], isInner: boolean): void {
    if (!z.validate(name, path.at(-1))) throw new Fault(path, "expected the name of a column");
    const comparisons = isJsonObject(given) && !isVariable(given) ? Object.entries(given) : undefined;
    if (comparisons?.length === 0) throw new Fault(path, `expected one of ${operators.join(", ")}`);
    for (const [operator, operand] of comparisons ?? [["eq", given] as const]) {
      const at = comparisons ? [...path, operator] : path;
      this.#count(at);
      if (!operators.includes(operator)) throw new Fault(at, `expected one of ${operators.join(", ")}`);
      if (operator === "isNull") {
        if (typeof operand !== "boolean") throw new Fault(at, "expected true or false");
      } else if (operator !== "in" || isVariable(operand)) checkOperand(operand, at, isInner);
      else if (Array.isArray(operand) && operand.length <= ruleLimits.inValuesMax)
        for (const item of operand) checkOperand(item, at, isInner);
      else throw new Fault(at, `expected a list of up to ${ruleLimits.inValuesMax} values`);
    }
  }

  #count(path: PropertyKey[]): void {
    if (++this.#conditions <= ruleLimits.conditionsMax) return;
    throw new Fault(path, `a where has at most ${ruleLimits.conditionsMax} conditions`);
  }
}

function isNested(where: object): boolean {
  return "$and" in where || "$or" in where || "$not" in where;
}

function checkOperand(given: unknown, path: PropertyKey[], isInner: boolean): void {
  if (given === null || ["string", "number", "boolean"].includes(typeof given)) return;
  const [only, other] = isVariable(given) ? Object.values(given) : [];
  if (!z.validate(name, only) || other !== undefined)
    throw new Fault(path, "expected text, a number, a boolean, $row or $claim");
  if (!isInner && "$row" in (given as Variable)) throw new Fault(path, "$row belongs inside $exists");
}

export const where = z
  .custom<Where>()
  .superRefine((given, context) => {
    try {
      if (textOf((given ?? null) as Json).length > ruleLimits.whereCharsMax)
        throw new Fault([], `a where has at most ${ruleLimits.whereCharsMax} characters`);
      new Checker().where(parsedWhere(given), [], false);
    } catch (fault) {
      if (!(fault instanceof Fault)) throw fault;
      context.addIssue({ code: "custom", path: fault.path, message: fault.message });
    }
  })
  .meta({ description: "Conditions by column, with `$and`, `$or`, `$not` and `$exists`" });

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
