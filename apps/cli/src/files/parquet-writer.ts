import { dirname } from "node:path";
import type { Column, ColumnType } from "#protocol/board/rows";
import { Engine, sqlName, sqlPath, sqlText } from "./engine.ts";
import { type RowWriter, valueIn } from "./row-writers.ts";

const sqlTypes: Record<ColumnType, string> = {
  text: "TEXT",
  number: "BIGINT",
  boolean: "BOOLEAN",
  json: "JSON",
  timestamp: "TIMESTAMPTZ",
};

/** Stages each row as JSON with its columns numbered, for `stagedToParquet`. */
export function stagingWriter(columns: Column[]): RowWriter {
  return {
    start: "",
    row: (row) => `${JSON.stringify({ ...[row.id, ...columns.map(({ name }) => valueIn(row, name))] })}\n`,
    end: () => "",
    importFlags: () => [],
  };
}

export async function stagedToParquet(staged: string, target: string, columns: Column[]): Promise<void> {
  const all: Column[] = [{ name: "id", type: "text" }, ...columns];
  const types = all.map(
    ({ type, fractional }, index) => `'${index}': '${fractional ? "DOUBLE" : sqlTypes[type]}'`,
  );
  const names = all.map(({ name }, index) => `"${index}" AS ${sqlName(name)}`);
  const engine = await Engine.open(dirname(staged));
  await engine.all(`COPY (SELECT ${names} FROM read_json(${sqlPath(staged)}, format = 'newline_delimited',
    hive_partitioning = false, columns = {${types}})) TO ${sqlText(target)} (FORMAT parquet)`);
}
