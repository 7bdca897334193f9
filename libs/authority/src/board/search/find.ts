import type { ParsedInput, Value } from "#protocol/board/procedures";
import type { Row } from "#protocol/board/rows";
import type { Task } from "#protocol/task";
import type { Snapshot } from "../../machine.ts";
import { parseRow, rowText } from "../tables.ts";
import { type Asker, Workspace } from "../workspace.ts";
import { RowSearch, readableRows } from "./search.ts";

/** The value of `rows.find`, with its rows as text. */
export type Page = Omit<Value<"rows.find">, "rows"> & { rows: string[] };

/** Throws a `Rejection`. */
export function* findRows(
  { state, position: watermark }: Snapshot,
  { entity: name, where, orderBy, limit, cursor, select, count }: ParsedInput<"rows.find">,
  asker: Asker,
): Task<Page> {
  const space = new Workspace(state, watermark, asker);
  const entity = space.entity(name);
  for (const column of select ?? []) entity.typeOf(column);

  const search = new RowSearch(space, entity, { where, orderBy, after: cursor });
  // One more tells whether there is a next page.
  const matches = yield* search.first(limit > 0 ? limit + 1 : 0);
  const rows = matches.slice(0, limit).map(({ text }) => text);
  const page: Page = { rows, watermark };
  let scanned = space.scannedRows;
  if (matches.length > limit) page.cursor = search.order.cursorAt(yield* parseRow(rows.at(-1) as string));
  if (count) {
    const isWhole = limit > 0 && cursor === undefined && page.cursor === undefined;
    const counter = new Workspace(state, watermark, asker);
    page.count = isWhole ? rows.length : yield* new RowSearch(counter, entity, { where }).count();
    scanned += counter.scannedRows;
  }
  // These would tell a user of hidden rows.
  if (!asker.user) Object.assign(page, { index: search.index, scanned });
  if (!select) return page;
  const textOf = selecting(select);
  for (const [at, text] of rows.entries()) yield void rows.splice(at, 1, textOf(yield* parseRow(text)));
  return page;
}

/** Gives a row's text with only these columns, `id` and `_seq`. */
export function selecting(columns: string[]): (row: Row) => string {
  const wanted = new Set(["id", ...columns, "_seq"]);
  return (row) =>
    rowText(Object.fromEntries(Object.entries(row).filter(([name]) => wanted.has(name))) as Row);
}

/** `rows.get` for a user: the texts of the rows that exist and may be read. Throws a `Rejection`. */
export function* getReadable(
  { state, position }: Snapshot,
  { entity: name, ids }: ParsedInput<"rows.get">,
  asker: Asker,
): Task<Page> {
  const space = new Workspace(state, position, asker);
  return { rows: [...(yield* readableRows(space, space.entity(name), ids)).values()], watermark: position };
}
