import type { ReactNode } from "react";
import type { JsonObject } from "#protocol/json";
import { CellValue, cellOf } from "./grid.tsx";

type Version = JsonObject | null | undefined;

const shownMax = 30;

export function changedColumns(before: Version, after: Version): string[] {
  const names = new Set([...Object.keys(before ?? {}), ...Object.keys(after ?? {})]);
  const differs = (name: string): boolean =>
    JSON.stringify(cellOf(before, name)) !== JSON.stringify(cellOf(after, name));
  return [...names].filter((name) => name !== "id" && name !== "_seq" && differs(name));
}

export function Difference({ before, after }: { before: Version; after: Version }): ReactNode {
  const names = changedColumns(before, after);
  return (
    <ul className="difference">
      {names.slice(0, shownMax).map((name) => (
        <li key={name}>
          <span className="faint">{name}</span>
          {before && (
            <del>
              <CellValue value={cellOf(before, name)} />
            </del>
          )}
          {after && (
            <ins>
              <CellValue value={cellOf(after, name)} />
            </ins>
          )}
        </li>
      ))}
      {names.length > shownMax && <li className="faint">and {names.length - shownMax} more columns</li>}
    </ul>
  );
}
