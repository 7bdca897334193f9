import { foldName } from "#protocol/board/fold";
import type { EngineError } from "./engine-error.ts";
import type { Statement } from "./statement.ts";

/** A column that a query names and nothing has written. It is added to a view as a NULL. */
export interface AbsentColumn {
  view: string;
  name: string;
  /** Only where a function cannot choose an overload for an untyped NULL, as `year` cannot. */
  type?: string;
}

export type Execution<Result> = { kind: "ran"; result: Result } | { kind: "failed"; error: EngineError };
export type Resolution<Result> = Execution<Result> & { absent: AbsentColumn[] };

const unknownReference =
  /^Referenced (column|table) |^(Table|Values list) ".*" does not have a column named/s;
const unknownName =
  /^Column "(.*)" (?:does not exist on \w+ side of join|in \w+ list not found|referenced that exists in the SELECT)/s;
const ambiguousOverload = /^Could not choose a best candidate function.*"NULL"/;
const unevenSetOperation = /^Set operations can only apply to expressions with the same number/;
const typesToTry = ["TIMESTAMPTZ", "DOUBLE", "VARCHAR"];

/**
 * Finds where the absent columns belong by letting DuckDB's binder say what it misses, so that its rules of
 * scope are not written a second time. A guess is taken back if it does not help, or if it causes an error.
 */
export async function resolveAbsent<Result>(
  statement: Statement,
  known: AbsentColumn[],
  attempt: (absent: AbsentColumn[]) => Promise<Execution<Result>>,
): Promise<Resolution<Result>> {
  async function proceed(absent: AbsentColumn[], outcome: Execution<Result>): Promise<Resolution<Result>> {
    if (outcome.kind === "ran" || outcome.error.type !== "Binder") return { ...outcome, absent };
    const { error } = outcome;
    const missing = missingColumn(error, statement);
    let resolution: Resolution<Result> = { ...outcome, absent };
    for (const guess of missing ? additions(missing, absent, statement) : retypings(error, absent)) {
      const next = await attempt(guess);
      if (next.kind === "failed" && isSameFault(error, next.error, statement)) continue;
      resolution = await proceed(guess, next);
      if (resolution.kind === "ran" || !missing || !isCausedBy(missing.name, resolution.error)) break;
    }
    return resolution;
  }
  return proceed(known, await attempt(known));
}

interface Missing {
  name: string;
  /** The view that its qualifier stands for. */
  view?: string | undefined;
}

function missingColumn({ message, position }: EngineError, statement: Statement): Missing | undefined {
  const named = unknownName.exec(message)?.[1];
  if (named !== undefined) return { name: named };
  const parts = (unknownReference.test(message) && statement.references.get(position ?? -2)) || [];
  const hasSchema =
    parts.length > 2 &&
    foldName(parts[0] ?? "") === "main" &&
    statement.relations.has(foldName(parts[1] ?? ""));
  const [first, second] = parts.slice(Number(hasSchema));
  if (first === undefined) return undefined;
  return second !== undefined && statement.relations.has(foldName(first))
    ? { name: second, view: statement.relations.get(foldName(first)) }
    : { name: first };
}

/** Each view by itself, the likeliest first, and then all of them, which a union of stars needs. */
function additions({ name, view }: Missing, absent: AbsentColumn[], statement: Statement): AbsentColumn[][] {
  const lacking = [...statement.views]
    .filter(
      (candidate) => !absent.some((had) => had.view === candidate && foldName(had.name) === foldName(name)),
    )
    .sort((a, b) => Number(b === view) - Number(a === view))
    .map((candidate) => ({ view: candidate, name }));
  const guesses = lacking.map((column) => [...absent, column]);
  return lacking.length > 1 ? [...guesses, [...absent, ...lacking]] : guesses;
}

function retypings(error: EngineError, absent: AbsentColumn[]): AbsentColumn[][] {
  if (!ambiguousOverload.test(error.message)) return [];
  return typesToTry.flatMap((type) =>
    absent
      .flatMap((column, index) => (column.type ? [] : [absent.with(index, { ...column, type })]))
      .reverse(),
  );
}

function isSameFault(before: EngineError, after: EngineError, statement: Statement): boolean {
  const samePlace = before.position !== undefined && before.position === after.position;
  return (
    samePlace && (missingColumn(before, statement) === undefined || unknownReference.test(after.message))
  );
}

function isCausedBy(name: string, { message }: EngineError): boolean {
  const ambiguity = `ambiguous reference to column name "${foldName(name)}"`;
  return foldName(message).startsWith(ambiguity) || unevenSetOperation.test(message);
}

/**
 * The result columns that only a star brought in. Their positions cannot be told from the names alone, since
 * DuckDB numbers repeated names, so a column that holds any value is never among them.
 */
export function starredAbsent(
  names: string[],
  isAllNull: (index: number) => boolean,
  absent: AbsentColumn[],
  { selected }: Statement,
): Set<number> {
  const hidden = new Set<number>();
  if (!selected.includes("*")) return hidden;
  for (const name of new Set(absent.map((column) => foldName(column.name)))) {
    const copies = [...names.keys()].filter((index) => {
      const found = foldName(names[index] as string);
      const numbered = found.replace(/_\d+$/, "") === name && !selected.includes(found);
      return (found === name || numbered) && isAllNull(index);
    });
    const asked = selected.filter((item) => item === name).length;
    for (const index of copies.slice(asked)) hidden.add(index);
  }
  return hidden;
}
