import { z } from "zod";
import { describeColumn, quote, Rejection } from "#protocol/board/rejection";
import type { ColumnType } from "#protocol/board/rows";
import { type SchemaStep, schemaStep } from "#protocol/board/schema-steps";
import { describeType, fits } from "#protocol/board/values";
import type { Where } from "#protocol/board/where";
import type { Json } from "#protocol/json";
import { findJsonLoss } from "../../exact-json.ts";
import { checkOptions } from "../../options.ts";
import { Shape } from "./shape.ts";

export type ColumnDefinition =
  | ColumnType
  | {
      type: ColumnType;
      required?: boolean;
      default?: Json | object;
      references?: { entity: string; onDelete?: "restrict" | "cascade" | "setNull" };
    };

/** What a user's token may do. A rule that is left out allows no row, and `{}` allows all. */
export interface PolicyDefinition {
  read?: Where;
  insert?: Where;
  /** It must hold of the row before and after. */
  update?: Where;
  delete?: Where;
  /** The columns that a user may set. Without it: all but those of `sequences`. */
  writable?: readonly string[];
  /** By column, the sequence that `next` may draw from. In its name, `{project}` is that column of the row. */
  sequences?: Record<string, string>;
}

export interface EntityDefinition {
  /** Every row also has `id`. */
  columns: Record<string, ColumnDefinition>;
  indexes?: Record<string, { columns: readonly string[]; unique?: boolean }>;
  /** Whether a column that is not declared is an error. True by default. */
  strict?: boolean;
  /** Without one, users can do nothing with the entity. */
  policy?: PolicyDefinition;
}

type PolicyStep = { kind: "policy"; entity?: string } & PolicyDefinition;

export type Entities = Record<string, EntityDefinition>;

export interface SchemaDefinition<Declared extends Entities = Entities> {
  /** As they are after the last migration. The types come from these. */
  entities: Declared;
  /** By number, from 1. Never change one that a board has had. */
  migrations: Record<number, readonly (z.input<typeof schemaStep> | PolicyStep)[]>;
}

/** It is plain data, so `lakefront migrate` can take one that another copy of this library made. */
export interface Schema<Declared extends Entities = Entities> extends SchemaDefinition<Declared> {
  /** The number of the last migration. */
  version: number;
  migrations: Record<number, SchemaStep[]>;
}

/** Throws a `TypeError` unless the migrations lead to exactly these entities. It names the steps that are missing. */
export function defineSchema<const Declared extends Entities>(
  definition: SchemaDefinition<Declared>,
): Schema<Declared> {
  checkOptions("defineSchema", definition, ["entities", "migrations"]);
  const { entities, migrations: given = {} } = definition;
  const loss = findJsonLoss(definition);
  if (loss) throw mistake(loss);
  const declared = shapeOfDeclared(entities);
  const version = Object.keys(given).length;
  const migrations: Schema["migrations"] = {};
  const shape = new Shape();
  for (let number = 1; number <= version; number++) {
    const steps = given[number];
    if (!steps) throw mistake(`migration ${number} is missing; they are numbered from 1, with no gap`);
    if (!Array.isArray(steps) || steps.length === 0)
      throw mistake(`migration ${number} must be a list of one step or more`);
    migrations[number] = steps.map((each, at) => {
      const where = `migration ${number}, step ${at + 1}`;
      const step = parsed(where, each);
      if (step.kind === "declare" && !shape.entities.has(step.entity)) step.strict ??= true;
      follow(where, shape, step);
      return step;
    });
    within(`migration ${number}`, () => shape.checkPolicies());
  }
  const missing = shape.stepsToward(declared, "drop").map((step) => `    ${JSON.stringify(step)},\n`);
  if (missing.length === 0) return { version, entities, migrations };
  const warning = missing.some((step) => /"kind":"drop[CE]/.test(step))
    ? "A drop loses data: to keep it, use renameColumn or renameEntity. "
    : "";
  throw mistake(
    `the migrations do not lead to the entities. ${warning}This one would:\n  ${version + 1}: [\n${missing.join("")}  ],`,
  );
}

/** The steps that take a board from one version to a later one. */
export function stepsBetween({ migrations }: Schema, from: number, to: number): SchemaStep[] {
  return Array.from({ length: to - from }, (_, at) => migrations[from + at + 1] ?? []).flat();
}

export function isSchema(value: unknown): value is Schema {
  const { version, migrations } = (value ?? {}) as Partial<Schema>;
  return typeof migrations === "object" && migrations !== null && version === Object.keys(migrations).length;
}

function shapeOfDeclared(entities: Entities | undefined): Shape {
  if (Object.keys(entities ?? {}).length === 0) throw mistake("`entities` must name at least one");
  const shape = new Shape();
  for (const [entity, definition] of Object.entries(entities as Entities)) {
    const where = `entity ${quote(entity)}`;
    checkOptions(`defineSchema: ${where}`, definition, ["columns", "indexes", "strict", "policy"]);
    const { columns, indexes = {}, strict = true, policy } = definition;
    follow(where, shape, parsed(where, { kind: "declare", entity, columns, strict }));
    for (const [name, index] of Object.entries(indexes)) {
      const own = `index ${quote(name)} of ${quote(entity)}`;
      follow(own, shape, parsed(own, { ...index, kind: "createIndex", entity, name }));
    }
    const own = `the policy of ${quote(entity)}`;
    if (policy) follow(own, shape, parsed(own, { ...policy, kind: "policy", entity }));
  }
  within("entities", () => shape.checkPolicies());
  for (const [entity, { columns }] of shape.entities) {
    for (const [name, { rules }] of columns) {
      const [column, parent] = [describeColumn(entity, name), rules.references?.entity];
      if (parent !== undefined && !shape.entities.has(parent))
        throw mistake(`${column} refers to ${quote(parent)}, which is not among the entities`);
      if (rules.default !== undefined && !fits(rules.default, rules.type))
        throw mistake(`${column} holds ${describeType(rules.type)}, which its default is not`);
    }
  }
  return shape;
}

function parsed(where: string, given: unknown): SchemaStep {
  const { data, error } = schemaStep.safeParse(structuredClone(given));
  if (data) return data;
  const [{ path, message }] = error.issues as [z.core.$ZodIssue];
  throw mistake([where, z.core.toDotPath(path), message].filter(Boolean).join(": "));
}

function follow(where: string, shape: Shape, step: SchemaStep): void {
  within(where, () => shape.follow([step]));
}

function within(where: string, work: () => void): void {
  try {
    work();
  } catch (error) {
    throw error instanceof Rejection ? mistake(`${where}: ${error.error.message}`) : error;
  }
}

function mistake(problem: string): TypeError {
  return new TypeError(`defineSchema: ${problem}`);
}
