import { createReadStream } from "node:fs";
import { createInterface } from "node:readline";
import { z } from "zod";
import { quoted } from "#operator/messages";
import { boardLimits } from "#protocol/board/limits";
import { type ColumnType, columnType } from "#protocol/board/rows";
import { isJsonObject, parseStrictJson } from "#protocol/json";
import { quoteLongNumbers } from "../cells.ts";
import { type DuckDb, sqlName, sqlPath, sqlText } from "../duckdb.ts";
import { parquetTypesKey } from "../formats.ts";
import { headOf } from "./copy.ts";
import { FileProblem, Notes, type Source, type SourceRecord } from "./source.ts";

async function countOrExplain(db: DuckDb, sql: string, copy: string, format: string): Promise<number> {
  try {
    return await db.count(sql);
  } catch (error) {
    const [cause] = (error as Error).message.replaceAll(copy, "").split("\n", 1);
    const plain = cause?.replace(/^[\w ]+ Error: (Malformed JSON in file "", )?| (""|'')/g, "").trim();
    throw new FileProblem(`it cannot be read as ${format}: ${plain}`);
  }
}

/** The records of a query that gives each as the text of a JSON object. */
function objectSource(db: DuckDb, sql: string, rowCount: number): Source {
  const notes = new Notes();
  return {
    notes,
    locate: async (place) => `record ${place}`,
    async *records() {
      let place = 0;
      for await (const chunk of db.chunks(sql, rowCount)) {
        yield chunk.map(([text]) => recordOf(text ?? "null", ++place, notes));
      }
    },
  };
}

function recordOf(text: string, place: number, notes: Notes): SourceRecord {
  const { json, numbers } = quoteLongNumbers(text);
  const parsed = parseStrictJson(json, { depthMax: boardLimits.nestingMax });
  if (!parsed.ok) throw new FileProblem(parsed.problem, place);
  if (!isJsonObject(parsed.value)) {
    throw new FileProblem(`a row must be an object, and this is ${quoted(parsed.value)}`, place);
  }
  const fields = Object.entries(parsed.value);
  for (const [name, value] of numbers.size > 0 ? fields : []) {
    const number = JSON.stringify(value)
      .split('"')
      .find((part) => numbers.has(part));
    if (number === undefined) continue;
    const message = `column ${quoted(name)} holds ${number.slice(0, 80)}, which a board cannot hold as a number, so it is kept as text`;
    notes.add(`long number ${name}`, message, place);
  }
  return { place, fields };
}

/** DuckDB gives the number of the record after the faulty one. */
const syntaxFault = /at byte (\d+) in (?:line|record\/value) (\d+): ([^.]+)/;

/** An array of objects, or one object after another. DuckDB finds each, and leaves its text as it is. */
export async function jsonSource(db: DuckDb, copy: string, linewise: boolean): Promise<Source> {
  const head = (await headOf(copy)).trimStart();
  const isArray = head.startsWith("[");
  const layout = isArray ? "array" : linewise ? "newline_delimited" : "unstructured";
  const sql = `FROM read_json_objects(${sqlPath(copy)}, format = '${layout}')`;
  const locate = async (place: number): Promise<string> =>
    layout === "newline_delimited" ? `line ${await lineNumber(copy, place)}` : `record ${place}`;
  if (/^[^[{]/.test(head)) {
    const start = quoted(head.split("\n", 1)[0] as string);
    throw new FileProblem(`it begins with ${start}, but rows in JSON begin with [ or {`);
  }
  const rowCount = await countOrExplain(db, sql, copy, "JSON").catch(async (problem: Error) => {
    const [, byte, next, cause] = syntaxFault.exec(problem.message) ?? [];
    if (cause === undefined) throw problem;
    const why =
      cause === "input length is 0" ? "a comma is followed by no value" : `${cause} at its byte ${byte}`;
    throw new FileProblem(`${await locate(Number(next) - 1)}: it cannot be read as JSON: ${why}`);
  });
  // No lines are a whole JSON Lines file, but a JSON file with no value is what a failed export leaves.
  if (layout === "unstructured" && rowCount === 0) throw new FileProblem("it is empty");
  const source = { ...objectSource(db, sql, rowCount), locate };
  if (layout === "unstructured" && rowCount === 1) await refuseWrapper(source);
  return source;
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

/** DuckDB passes over blank lines, so a place counts the others. This finds the line that an editor shows. */
async function lineNumber(copy: string, place: number): Promise<number> {
  let number = 0;
  let filled = 0;
  for await (const line of createInterface({ input: createReadStream(copy) })) {
    number++;
    if (line.trim() !== "" && ++filled === place) break;
  }
  return number;
}

/** `demandedOf` gives the type that a column must have, if any. */
export async function parquetSource(
  db: DuckDb,
  copy: string,
  demandedOf: (column: string) => ColumnType | undefined,
): Promise<Source> {
  const file = `FROM read_parquet(${sqlPath(copy)}, hive_partitioning = false)`;
  await countOrExplain(db, `${file} LIMIT 1`, copy, "Parquet");
  // As JSON, because DuckDB's binding drops a byte order mark from the start of a text.
  const described = await db.all(`SELECT to_json([column_name, column_type])::TEXT FROM (DESCRIBE ${file})`);
  const columns = described.map(([pair]): [name: string, type: string] => JSON.parse(pair as string));
  const types = await recordedTypes(db, copy);
  for (const [name, type] of columns) {
    if (type === "JSON") types.set(name, "json");
    if (type === "TIMESTAMP WITH TIME ZONE") types.set(name, "timestamp");
  }
  const fields = columns.map(([name, type]) => {
    // A JSON column is spliced in as text, because `to_json` would round its long numbers.
    const value =
      type === "JSON"
        ? `t.${sqlName(name)}::TEXT`
        : `to_json(${plainly(`t.${sqlName(name)}`, type, demandedOf(name) ?? types.get(name))})::TEXT`;
    return `${sqlText(`${JSON.stringify(name)}:`)} || coalesce(${value}, 'null')`;
  });
  const sql = `SELECT '{' || concat_ws(',', ${fields}) || '}' ${file} t`;
  return { ...objectSource(db, sql, await countOrExplain(db, sql, copy, "Parquet")), types };
}

async function recordedTypes(db: DuckDb, copy: string): Promise<Map<string, ColumnType>> {
  const [[text] = []] = await db.all(`SELECT decode(value) FROM parquet_kv_metadata(${sqlPath(copy)})
    WHERE key = encode(${sqlText(parquetTypesKey)})`);
  const parsed = parseStrictJson(text ?? "[]", { depthMax: 2 });
  const pairs = z.array(z.tuple([z.string(), columnType])).safeParse(parsed.ok && parsed.value).data;
  if (pairs) return new Map(pairs);
  throw new FileProblem(`its metadata ${quoted(parquetTypesKey)} is damaged, or from a later release`);
}

function plainly(column: string, type: string, wanted: ColumnType | undefined): string {
  if (wanted === "decimal" && /^DECIMAL.*\)$/.test(type)) return `${column}::TEXT`;
  // As text, the year 0 would be 1 BC.
  if (wanted === "date" && type === "DATE") return `strftime(${column}, '%Y-%m-%d')`;
  // Widened directly, the float 0.1 would become 0.10000000149011612.
  if (type === "FLOAT") return `${column}::TEXT::DOUBLE`;
  if (type === "BLOB") return `to_base64(${column})`;
  if (!/^TIMESTAMP[\w ]*$/.test(type)) return column;
  return `replace(replace(${column}::TEXT, ' ', 'T'), '+00', 'Z')`;
}
