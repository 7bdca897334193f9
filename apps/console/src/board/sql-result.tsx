import { type ReactNode, useState } from "react";
import type { JsonObject, QueryResult } from "#client/index";
import { Notice } from "../ui/parts.tsx";
import { counted, duration, whole } from "../wording.ts";
import { Grid, pageRowsFor } from "./grid.tsx";

export function SqlResult({ result, ms }: { result: QueryResult<JsonObject>; ms: number }): ReactNode {
  const { rows, columns, watermark, absentColumns, absentEntities } = result;
  const [asked, setStart] = useState(0);
  const step = pageRowsFor(columns.length);
  const start = asked < rows.length ? asked : 0;
  const end = Math.min(rows.length, start + step);
  return (
    <>
      {absentEntities.length > 0 && (
        <Notice tone="warn">Never written, so empty: {absentEntities.join(", ")}</Notice>
      )}
      {absentColumns.length > 0 && (
        <Notice tone="warn">Never written, so NULL: {absentColumns.join(", ")}</Notice>
      )}
      <Grid key={start} columns={columns} rows={rows.slice(start, end)} first={start + 1} />
      <footer className="pager">
        <span role="status">
          {rows.length > step && `${whole(start + 1)} to ${whole(end)} of `}
          {counted(rows.length, "row")} · seq {watermark} · {duration(ms)}
        </span>
        <button type="button" disabled={start === 0} onClick={() => setStart(start - step)}>
          Previous page
        </button>
        <button type="button" disabled={end === rows.length} onClick={() => setStart(end)}>
          Next page
        </button>
      </footer>
    </>
  );
}
