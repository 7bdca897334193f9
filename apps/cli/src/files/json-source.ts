import { boardLimits } from "#protocol/board/limits";
import type { ColumnType } from "#protocol/board/rows";
import { isJsonObject } from "#protocol/json";
import { parseStrictJson } from "#protocol/strict-json";
import { type Engine, sqlName, sqlPath, sqlText } from "./engine.ts";
import { survivesAsDouble } from "./numbers.ts";
import { headOf, lineNumber } from "./snapshot.ts";
import { FileProblem, type Source, type SourceRecord } from "./source.ts";
import { quoted } from "./terminal.ts";

/** DuckDB gives the number of the record after the faulty one. */
const syntaxFault = /at byte (\d+) in (?:line|record\/value) (\d+): ([^.]+)/;

/** An array of objects, or one object after another. DuckDB finds each, and leaves its text as it is. */
export async function jsonSource(engine: Engine, copy: string, linewise: boolean): Promise<Source> {
  const head = (await headOf(copy)).trimStart();
  const isArray = head.startsWith("[");
  const layout = isArray ? "array" : linewise ? "newline_delimited" : "unstructured";
  const sql = `FROM read_json_objects(${sqlPath(copy)}, format = '${layout}')`;
  const locate = async (place: number): Promise<string> =>
    layout === "newline_delimited" ? `line ${await lineNumber(copy, place, /^\s*$/)}` : `record ${place}`;
  if (/^[^[{]/.test(head)) {
    const start = quoted(head.split("\n", 1)[0] as string);
    throw new FileProblem(`it begins with ${start}, but rows in JSON begin with [ or {`);
  }
  const rowCount = await countOrExplain(engine, sql, copy, "JSON").catch(async (problem: Error) => {
    const [, byte, next, cause] = syntaxFault.exec(problem.message) ?? [];
    if (cause === undefined) throw problem;
    const why =
      cause === "input length is 0" ? "a comma is followed by no value" : `${cause} at its byte ${byte}`;
    throw new FileProblem(`${await locate(Number(next) - 1)}: it cannot be read as JSON: ${why}`);
  });
  // No lines are a whole JSON Lines file, but a JSON file with no value is what a failed export leaves.
  if (layout === "unstructured" && rowCount === 0) throw new FileProblem("it is empty");
  const source = { ...objectSource(engine, sql, rowCount), locate };
  if (layout === "unstructured" && rowCount === 1) await refuseWrapper(source);
  return source;
}

export async function parquetSource(engine: Engine, copy: string): Promise<Source> {
  const file = `FROM read_parquet(${sqlPath(copy)}, hive_partitioning = false)`;
  await countOrExplain(engine, `${file} LIMIT 1`, copy, "Parquet");
  const columns = (await engine.all(`SELECT column_name, column_type FROM (DESCRIBE ${file})`)) as [
    string,
    string,
  ][];
  const fields = columns.map(([name, type]) => {
    // A JSON column is spliced in as text, because `to_json` would round its long numbers.
    const value =
      type === "JSON" ? `t.${sqlName(name)}::TEXT` : `to_json(${plainly(`t.${sqlName(name)}`, type)})::TEXT`;
    return `${sqlText(`${JSON.stringify(name)}:`)} || coalesce(${value}, 'null')`;
  });
  const sql = `SELECT '{' || concat_ws(',', ${fields}) || '}' ${file} t`;
  const types = new Map<string, ColumnType>();
  for (const [name, type] of columns) {
    if (type === "JSON") types.set(name, "json");
    if (type === "TIMESTAMP WITH TIME ZONE") types.set(name, "timestamp");
  }
  return { ...objectSource(engine, sql, await countOrExplain(engine, sql, copy, "Parquet")), types };
}

function plainly(column: string, type: string): string {
  // Widened directly, the float 0.1 would become 0.10000000149011612.
  if (type === "FLOAT") return `${column}::TEXT::DOUBLE`;
  if (type === "BLOB") return `to_base64(${column})`;
  if (!/^TIMESTAMP[\w ]*$/.test(type)) return column;
  return `replace(replace(${column}::TEXT, ' ', 'T'), '+00', 'Z')`;
}

async function countOrExplain(engine: Engine, sql: string, copy: string, format: string): Promise<number> {
  try {
    return await engine.count(sql);
  } catch (error) {
    const [cause] = (error as Error).message.replaceAll(copy, "").split("\n", 1);
    const plain = cause?.replace(/^[\w ]+ Error: (Malformed JSON in file "", )?| (""|'')/g, "").trim();
    throw new FileProblem(`it cannot be read as ${format}: ${plain}`);
  }
}

function objectSource(engine: Engine, sql: string, rowCount: number): Source {
  return {
    notes: [],
    locate: async (place) => `record ${place}`,
    async *records() {
      let place = 0;
      for await (const chunk of engine.chunks(sql, rowCount)) {
        yield chunk.map(([text]) => recordOf(text ?? "null", ++place));
      }
    },
  };
}

const stringOrNumber = /"[^"\\]*(?:\\.[^"\\]*)*"|-?(?:\d[\d.eE+-]*|NaN|Infinity)/g;
const mayNotSurvive = /[\d.]{16}|\d[eE]|NaN|Infinity/;

function recordOf(text: string, place: number): SourceRecord {
  const exact = mayNotSurvive.test(text) ? text.replace(stringOrNumber, quoteIfChanged) : text;
  const parsed = parseStrictJson(exact, { depthMax: boardLimits.nestingMax });
  if (!parsed.ok) throw new FileProblem(parsed.problem, place);
  if (!isJsonObject(parsed.value)) {
    throw new FileProblem(`a row must be an object, and this is ${quoted(parsed.value)}`, place);
  }
  return { place, fields: Object.entries(parsed.value) };
}

/** A number that a double would change is kept as its text. */
function quoteIfChanged(token: string): string {
  return token.startsWith('"') || survivesAsDouble(token) ? token : `"${token}"`;
}

/** `{"data": [...]}` would otherwise become one row that holds all the others. */
async function refuseWrapper(source: Source): Promise<void> {
  for await (const [record] of source.records()) {
    const [name] = record?.fields.find(([, value]) => Array.isArray(value) && isJsonObject(value[0])) ?? [];
    if (name === undefined) continue;
    throw new FileProblem(
      `it is one object, with rows under ${quoted(name)}; save that array alone, or put the object in [ ] to import it as one row`,
    );
  }
}
