import type { DuckDBConnection } from "@duckdb/node-api";
import { scaleMax, wholeDigitsMax } from "#protocol/board/decimal";
import { sqlDecimal } from "#protocol/board/sql-types";
import { readSerialized } from "./syntax.ts";

export interface PlanType {
  id: string;
  type_info?: { alias?: string; width?: number; scale?: number };
}

/** It holds every value of a decimal column, and every BIGINT. */
export const widestDecimal = sqlDecimal(scaleMax);

/** A step of a bound query whose result can depend on a type that the query did not choose. */
export type Step = Cast | RowField | { kind: "floatDivision"; position: number };

export interface Cast {
  kind: "cast";
  position: number;
  /** What is cast may have no position. Then `position` is that of something inside it or around it. */
  located: "at" | "inside" | "around";
  ofCoalesce: boolean;
  /** In a join's condition, the name of the column on the other side. */
  joinedTo: string | undefined;
  from: PlanType;
  to: PlanType;
  /** It is an operand of `<` or its like. */
  ordered: boolean;
  /** Another operand is a decimal that is being converted too. */
  meetsDecimal: boolean;
}

/** A field of a row, as in `(price, id) > (9.5, 'a')`, whose type is not the one that it should be compared in. */
interface RowField {
  kind: "rowField";
  position: number;
  index: number;
  type: string;
}

export type Plan = { kind: "bound"; steps: Step[] } | { kind: "failed"; message: string; position: number };

interface Bound {
  expression_class?: string;
  type?: unknown;
  name?: string;
  alias?: string;
  /** Only a join's condition has one. */
  comparison?: string;
  left?: Bound;
  right?: Bound;
  query_location?: number;
  return_type?: PlanType;
  target_type?: PlanType;
  child?: Bound;
  children?: Bound[];
  value?: { type?: PlanType };
  /** Only a scan has one. */
  function_data?: { schema?: string };
}

/** Asks DuckDB's binder which conversions it would make. Runs nothing. */
export async function planOf(connection: DuckDBConnection, sql: string): Promise<Plan> {
  const serialize =
    "SELECT json_serialize_plan($1::VARCHAR, optimize := false, skip_null := true, skip_empty := true)";
  const text = (await connection.runAndReadAll(serialize, [sql])).value(0, 0) as string;
  const plan = readSerialized<Bound & { error_message?: string; position?: string }>(text);
  if (plan.error_message !== undefined) {
    return { kind: "failed", message: plan.error_message, position: Number(plan.position ?? -1) };
  }
  const steps: Step[] = [];
  const pending = [{ node: plan as Bound, parent: {} as Bound }];
  for (let visit = pending.pop(); visit; visit = pending.pop()) {
    const { node } = visit;
    // What lies straight on a table is its view, whose conversions are not the query's.
    if (node.children?.[0]?.function_data?.schema === "board") continue;
    const step = stepOf(node, visit.parent);
    if (step) steps.push(step);
    for (const field of rowFieldsOf(node)) steps.push(field);
    for (const child of Object.values(node)) {
      if (typeof child === "object" && child !== null) pending.push({ node: child, parent: node });
    }
  }
  // Operands come first, since a later edit goes around an earlier one.
  return { kind: "bound", steps: steps.reverse() };
}

function stepOf(node: Bound, parent: Bound): Step | undefined {
  const { expression_class, child, query_location: position = -1 } = node;
  const to = typeOf(node);
  if (expression_class === "BOUND_FUNCTION" && node.name === "//" && to?.id === "DOUBLE") {
    return { kind: "floatDivision", position };
  }
  const from = typeOf(child);
  if (expression_class !== "BOUND_CAST" || !from || !to) return undefined;
  if (from.id !== "VARCHAR" && to.id !== "VARCHAR") return undefined;
  const inside = positionIn(node);
  return {
    kind: "cast",
    position: inside ?? positionIn(parent) ?? -1,
    located: Number.isSafeInteger(position) ? "at" : inside === undefined ? "around" : "inside",
    ofCoalesce: child?.type === "OPERATOR_COALESCE",
    joinedTo: parent.comparison && ((parent.left === node ? parent.right : parent.left)?.alias ?? ""),
    from,
    to,
    ordered: /^COMPARE_(LESS|GREATER|BETWEEN)/.test(operatorOf(parent)),
    meetsDecimal: Array.isArray(parent) && parent.some(({ child }: Bound) => typeOf(child)?.id === "DECIMAL"),
  };
}

/**
 * DuckDB converts rows whole. It compares a number with text as text, and its optimiser rounds a fraction to
 * the type of the column that it meets.
 */
function* rowFieldsOf(node: Bound): Iterable<RowField> {
  if (!operatorOf(node).startsWith("COMPARE_") && !node.comparison) return;
  const rows = (node.children ?? [node.left, node.right]).map((operand) => operand?.child ?? operand);
  if (!rows.every((row): row is Bound => row?.name === "row")) return;
  for (const index of rows[0]?.children?.keys() ?? []) {
    const fields = rows.map((row) => row.children?.[index]);
    const ids = fields.map((field) => typeOf(field)?.id ?? "");
    if (comparesDecimals(fields)) {
      for (const { query_location: position = -1 } of rows)
        yield { kind: "rowField", position, index, type: widestDecimal };
      continue;
    }
    const computed = ids.filter((_, at) => fields[at]?.expression_class !== "BOUND_CONSTANT").join(" ");
    const type = /INT\b|INTEGER|DOUBLE/.test(computed)
      ? "DOUBLE"
      : /^TIMESTAMP|^DATE/.test(computed) && "TIMESTAMPTZ";
    const others = type === "DOUBLE" ? ["VARCHAR", "DECIMAL", "DOUBLE"] : ["VARCHAR"];
    if (!type || !ids.some((id) => others.includes(id))) continue;
    for (const [at, { query_location: position = -1 }] of rows.entries()) {
      if (ids[at] !== type) yield { kind: "rowField", position, index, type };
    }
  }
}

/** Whether a decimal like a column's meets text or another exact number. */
function comparesDecimals(fields: (Bound | undefined)[]): boolean {
  const types = fields.map((field): PlanType => typeOf(field) ?? { id: "" });
  const isLikeColumn = ({ id, type_info: { width = 0, scale = 0 } = {} }: PlanType): boolean =>
    id === "DECIMAL" && width - scale === wholeDigitsMax && scale <= scaleMax;
  return types.some(isLikeColumn) && types.every(({ id }) => /^(DECIMAL|VARCHAR|INTEGER|BIGINT)$/.test(id));
}

function typeOf(node: Bound | undefined): PlanType | undefined {
  return node?.target_type ?? node?.return_type ?? node?.value?.type;
}

function operatorOf({ type }: Bound): string {
  return typeof type === "string" ? type : "";
}

function positionIn({ query_location, child, children = child ? [child] : [] }: Bound): number | undefined {
  if (Number.isSafeInteger(query_location)) return query_location;
  return children.map(positionIn).findLast((position) => position !== undefined);
}
