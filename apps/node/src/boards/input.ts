import { z } from "zod";
import { cursorOf } from "#authority/board/decide";
import { stepsOf } from "#authority/board/judge";
import { type Envelope, type Failure, failure, ok } from "#protocol/board/errors";
import { boardLimits } from "#protocol/board/limits";
import {
  idsIn,
  type Mutation,
  manyInput,
  mutationInputs,
  type SchemaStep,
  type Step,
} from "#protocol/board/mutations";
import { type ParsedInput, procedureInputs } from "#protocol/board/procedures";
import { isName, name as nameSchema, type Row, rowId } from "#protocol/board/rows";
import type { Procedure } from "#protocol/board/verbs";
import { firstFaultOnly, isJsonObject, type Json, parseStrictJson } from "#protocol/json";
import { JsonText } from "#protocol/json-text";
import { type Layout, layoutOf, parseLargeJson, pieceBytes, type Scrutiny } from "#protocol/large-json";
import { jsonSchemaOf } from "#protocol/openapi/parts";
import type { Task } from "#protocol/task";

// What can be found wrong with a request without looking at its board.

export interface InputLimits {
  nestingMax: number;
  mutationRowsMax: number;
  manyMax: number;
  columnsMax: number;
}

export interface Parsed<P extends Procedure> {
  /** In a large body, the objects and arrays inside rows, `meta` and `params` are `JsonText`. */
  input: ParsedInput<P>;
  /** The refusal for a number that a double does not keep. It waits until the write is known to be no retry. */
  rounded: Failure | undefined;
}

/** The deepest that a row lies in any input: `mutations[].input.steps[].rows[]`. */
const levelsAboveRow = 7;
/** A list of ids may name a row several times. */
const repeatsMax = 10;
/** The heap that one byte of JSON can take as objects. */
const parsedBytesFactor = 24;

const layouts = Object.fromEntries(
  Object.entries(procedureInputs).map(([name, schema]) => [name, layoutOf(jsonSchemaOf(schema))]),
) as Record<Procedure, Layout>;

const compiled = new WeakMap<z.ZodType, z.ZodType>();

/** Zod's generated code takes a quarter of the time. It hands a faulty value back to the schema, to be described. */
function compiledOf<Value>(schema: z.ZodType<Value>): z.ZodType<Value> {
  if (!compiled.has(schema)) compiled.set(schema, z.compile(schema));
  return compiled.get(schema) as z.ZodType<Value>;
}

/** A position or a time, in a header or a URL. */
export const wholeNumberText = compiledOf(
  z.string().regex(/^\d+$/, "expected a whole number").transform(Number).pipe(z.int()),
);

export function check<Value>(
  schema: z.ZodType<Value>,
  given: unknown,
  what: string,
  within: PropertyKey[] = [],
): Envelope<Value> {
  const result = schema.safeParse(given, firstFaultOnly);
  if (result.success) return ok(result.data);
  const { path, message } = result.error.issues[0] as z.core.$ZodIssue;
  const where = z.core.toDotPath([...within, ...path]).slice(0, 300);
  return failure("InvalidInput", `${where || what}: ${message.slice(0, 300)}`, { path: where });
}

export function pastLimit(what: string, limit: string, max: number): Failure {
  return failure("InvalidInput", `${what} is past the limit of ${max}`, { limit, max });
}

/** Ends the reading of a body. */
class Invalid {
  readonly failure: Failure;

  constructor(found: Failure) {
    this.failure = found;
  }
}

/** Reads and checks a body. `hold` is told of the memory that it takes, and may throw. */
export function* parseInput<P extends Procedure>(
  procedure: P,
  body: Uint8Array,
  limits: InputLimits,
  hold: (bytes: number) => void,
): Task<Parsed<P> | Failure> {
  const { nestingMax } = limits;
  let rounded: Failure | undefined;
  const onRounded = (problem: string): void => {
    rounded ??= refuseBody(problem);
  };
  const parse = (text: string | Uint8Array, depth: number): ReturnType<Scrutiny["parse"]> => {
    const depthMax = nestingMax + levelsAboveRow - depth;
    const parsed = parseStrictJson(text, { depthMax, statedDepthMax: nestingMax, onRounded });
    if (parsed.ok) return parsed.value;
    throw new SyntaxError(parsed.problem);
  };
  try {
    const isSmall = body.length <= pieceBytes;
    if (isSmall) hold(body.length * parsedBytesFactor);
    const given = isSmall
      ? parse(body, 0)
      : yield* parseLargeJson(body, layouts[procedure], { parse, hold, count: counter(limits) });
    return { input: (yield* validate(procedure, given)) as ParsedInput<P>, rounded };
  } catch (error) {
    if (error instanceof SyntaxError) return refuseBody(error.message);
    if (error instanceof Invalid) return error.failure;
    throw error;
  }
}

function refuseBody(problem: string): Failure {
  return failure("InvalidInput", `the body is refused: ${problem}`);
}

/** Ends the parse at a list or an object that no limit could allow. The exact limits are applied later. */
function counter({ mutationRowsMax, manyMax, columnsMax }: InputLimits): Scrutiny["count"] {
  const membersMax = Math.max(boardLimits.mutationRowsMax, mutationRowsMax, manyMax, columnsMax + 2);
  return (members, holdsScalars) => {
    if (members <= (holdsScalars ? repeatsMax * membersMax : membersMax)) return;
    throw new Invalid(pastLimit("the length of a list or an object", "mutationRowsMax", mutationRowsMax));
  };
}

function valid<Value>(schema: z.ZodType<Value>, given: unknown, within: PropertyKey[]): Value {
  const checked = check(compiledOf(schema), given, "the body", within);
  if (checked.status === "ok") return checked.value;
  throw new Invalid(checked);
}

/** A copy with only the first item of one list. */
function withFirstOf(list: string, given: unknown): unknown {
  const items = isJsonObject(given) ? given[list] : undefined;
  return Array.isArray(items) ? { ...(given as object), [list]: items.slice(0, 1) } : given;
}

/** Applies the procedure's schema a mutation and a step at a time. */
function* validate(procedure: Procedure, given: unknown): Task<unknown> {
  if (procedure !== "mutate.many") {
    const input = valid<object>(procedureInputs[procedure], withFirstOf("steps", given), []);
    return yield* withLaterSteps(procedure, input, given, []);
  }
  const mutations: unknown[] = [];
  for (const [index, item] of valid(anyMutations, given, []).mutations.entries()) {
    const within = ["mutations", index];
    const first = isJsonObject(item) ? { ...item, input: withFirstOf("steps", item.input) } : item;
    const mutation = valid(manyInput.shape.mutations.element, first, within);
    const { input } = item as { input: unknown };
    yield* withLaterSteps(mutation.procedure, mutation.input, input, [...within, "input"]);
    mutations.push(mutation);
    yield;
  }
  return { mutations };
}

const anyMutations = manyInput.extend({ mutations: z.array(z.unknown()).min(1) });

function* withLaterSteps(
  procedure: Procedure,
  input: object,
  given: unknown,
  within: PropertyKey[],
): Task<object> {
  if (procedure !== "mutate.batch" && procedure !== "schema.change") return input;
  const step: z.ZodType = mutationInputs[procedure].shape.steps.element;
  const { steps } = input as { steps: unknown[] };
  for (const later of (given as { steps: unknown[] }).steps.slice(1)) {
    yield;
    steps.push(valid(step, later, [...within, "steps", steps.length]));
  }
  return input;
}

/** Finds what is wrong with a mutation whatever the board holds, so that it is refused before it waits there. */
export function* screen(mutation: Mutation, limits: InputLimits): Task<Failure | undefined> {
  const { procedure, input } = mutation;
  if (input.idempotencyKey !== undefined && cursorOf(mutation)) {
    return failure("InvalidInput", "a mutation has an idempotencyKey or a cursor, not both");
  }
  if ("meta" in input && deeperThan(input.meta ?? null, limits.nestingMax)) {
    return pastLimit("the nesting of meta", "nestingMax", limits.nestingMax);
  }
  const steps = stepsOf(mutation);
  const { mutationRowsMax, nestingMax } = limits;
  let count = procedure === "schema.change" ? input.steps.length : 0;
  for (const step of steps) {
    count += rowsIn(step);
    yield;
  }
  if (count > mutationRowsMax) {
    return pastLimit(`the number of rows and steps, ${count},`, "mutationRowsMax", mutationRowsMax);
  }
  if (procedure === "schema.change") return yield* firstInTurns(input.steps, screenSchemaStep);
  for (const step of steps) {
    const fault = yield* screenStep(step, nestingMax);
    if (fault) return fault;
  }
  return undefined;
}

function* screenStep(step: Step, nestingMax: number): Task<Failure | undefined> {
  if (step.kind === "check") {
    if (step.count && Object.keys(step.count).length === 0)
      return failure("InvalidInput", "a check's `count` needs `eq`, `lte` or `gte`");
    const isIdle = (step.where || step.page) && !step.count && step.unchangedSince === undefined;
    return isIdle
      ? failure("InvalidInput", "a check with `where` needs `count` or `unchangedSince`")
      : undefined;
  }
  if (step.kind === "updateWhere") {
    const { set = {}, increment = {} } = step;
    if (Object.hasOwn(set, "id"))
      return failure("InvalidInput", "a row's id cannot be set", { column: "id" });
    return screenRow({ id: "", ...set }, nestingMax) ?? first(Object.keys(increment), screenName);
  }
  if (step.kind !== "insert" && step.kind !== "update") return undefined;
  const rowFault = yield* firstInTurns(step.rows, (row) => screenRow(row, nestingMax));
  const byId = step.kind === "insert" ? [step.increment, step.next] : [step.increment];
  if (rowFault || byId.every((map) => !map)) return rowFault;
  return yield* firstInTurns(
    byId.flatMap((map) => Object.entries<object>(map ?? {})),
    ([id, columns]) => {
      // On an insert, these can make a row.
      if (step.kind === "insert" && (!z.validate(rowId, id) || Object.hasOwn(columns, "id")))
        return failure("InvalidInput", "`increment` and `next` take valid row ids, and cannot set an id");
      return first(Object.keys(columns), screenName);
    },
  );
}

function* firstInTurns<Item>(
  items: Item[],
  fault: (item: Item) => Failure | undefined,
): Task<Failure | undefined> {
  for (const item of items) {
    const found = fault(item);
    if (found) return found;
    yield;
  }
  return undefined;
}

function first<Item>(items: Iterable<Item>, fault: (item: Item) => Failure | undefined): Failure | undefined {
  for (const item of items) {
    const found = fault(item);
    if (found) return found;
  }
  return undefined;
}

function rowsIn(step: Step): number {
  const isPlainInsert = step.kind === "insert" && !step.increment && !step.next;
  return (isPlainInsert ? step.rows.length : new Set(idsIn(step)).size) || 1;
}

function screenRow(row: Row, nestingMax: number): Failure | undefined {
  if (!deeperThan(row, nestingMax)) return first(Object.keys(row), screenName);
  return pastLimit(`the nesting of row ${JSON.stringify(row.id)}`, "nestingMax", nestingMax);
}

function screenSchemaStep(step: SchemaStep): Failure | undefined {
  if (step.kind === "declare") return first(Object.keys(step.columns), screenName);
  if (!("column" in step) || (step.column !== "id" && step.column !== "_seq")) return undefined;
  const what = { dropColumn: "dropped", renameColumn: "renamed", retypeColumn: "retyped" }[step.kind];
  return failure("InvalidInput", `every row has ${step.column}, so it cannot be ${what}`, {
    column: step.column,
  });
}

function screenName(column: string): Failure | undefined {
  if (isName(column)) return undefined;
  const problem = nameSchema.safeParse(column).error?.issues[0]?.message;
  const shown = column.slice(0, 80).toWellFormed();
  return failure("InvalidInput", `column name ${JSON.stringify(shown)}: ${problem}`, { column: shown });
}

function deeperThan(value: Json, levels: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  if (value instanceof JsonText) return value.depth > levels;
  return levels === 0 || Object.values(value).some((inner) => deeperThan(inner, levels - 1));
}

/** Names the item of a `mutate.many` that is at fault, so that its sender can send the others without it. */
export function inMutation(index: number, { error }: Failure): Failure {
  return failure(error._tag, `mutations[${index}]: ${error.message}`, { ...error.details, index });
}
