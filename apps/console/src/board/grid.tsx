import type { ReactNode } from "react";
import type { Json, JsonObject } from "#protocol/json";
import { clipped } from "../wording.ts";

export interface GridColumn {
  name: string;
  type: string;
}

interface GridProps {
  columns: readonly GridColumn[];
  rows: readonly JsonObject[];
  /** The number of the first row, if the rows are numbered. */
  first?: number;
  head?(column: GridColumn): ReactNode;
  /** What stands for a row's id. With it, a row keeps its element while others come and go. */
  idCell?(id: string): ReactNode;
}

const cellCharsMax = 1000;
/** What a page lays out without a pause that a person would notice. */
const cellsMax = 10_000;
const pageRowsMax = 100;

export function pageRowsFor(columnCount: number): number {
  return Math.min(pageRowsMax, Math.ceil(cellsMax / Math.max(1, columnCount)));
}

/** By the type, because an integer that JavaScript would round arrives as text. */
function alignmentOf(type: string): string | undefined {
  return /^(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|NUMBER|DOUBLE|FLOAT|DECIMAL(\(.*\))?)$/i.test(type)
    ? "number"
    : undefined;
}

export function cellOf(row: JsonObject | null | undefined, column: string): Json {
  return row && Object.hasOwn(row, column) ? (row[column] ?? null) : null;
}

export function CellValue({ value }: { value: Json }): ReactNode {
  if (value === null) return <span className="null">NULL</span>;
  const text = clipped(typeof value === "string" ? value : JSON.stringify(value), cellCharsMax);
  return <span title={text}>{text}</span>;
}

export function Grid({ columns, rows, first, head, idCell }: GridProps): ReactNode {
  const numbered = rows.map((row, index) => ({ row, number: (first ?? 1) + index }));
  return (
    <div className="scroll tall">
      <table className="grid">
        <thead>
          <tr>
            {first !== undefined && (
              <th scope="col" className="number">
                #
              </th>
            )}
            {columns.map((column) => (
              <th key={column.name} scope="col" className={alignmentOf(column.type)}>
                {head ? head(column) : column.name}
                <small>{column.type}</small>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {numbered.map(({ row, number }) => (
            <tr key={idCell ? String(row.id) : number}>
              {first !== undefined && (
                <th scope="row" className="number">
                  {number}
                </th>
              )}
              {columns.map(({ name, type }) => (
                <td key={name} className={alignmentOf(type)}>
                  {idCell && name === "id" ? idCell(String(row.id)) : <CellValue value={cellOf(row, name)} />}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
