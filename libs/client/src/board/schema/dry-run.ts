// Reads a board's rows to find the one that would fail a migration. It writes nothing.

import { z } from "zod";
import { describeRow, quote, Rejection } from "#protocol/board/rejection";
import { type Row, rowId } from "#protocol/board/rows";
import { sortKey } from "#protocol/board/sort-keys";
import { field } from "#protocol/board/values";
import { exportBoard } from "../export.ts";
import type { BoardLink } from "../link.ts";
import type { EntityShape, Shape } from "./shape.ts";

/** The rows of one board whose unique values are held at once: some tens of MB. More are checked in several reads. */
const heldRowsMax = 250_000;
/** Referred ids that are looked up together. */
const lookupsMax = 500;

/** `shape` is the board's, after the steps. Throws a `Rejection` at the first row that does not fit it. */
export async function checkRows(
  link: BoardLink,
  shape: Shape,
  signal: AbortSignal | undefined,
): Promise<void> {
  const concerned = [...shape.entities].filter(([, entity]) => entity.stored?.rowCount && hasChecks(entity));
  const rowCount = concerned.reduce(
    (sum, [, entity]) => sum + (uniqueIndexesOf(entity).length > 0 ? (entity.stored?.rowCount ?? 0) : 0),
    0,
  );
  const parts = concerned.length === 0 ? 0 : Math.max(1, Math.ceil(rowCount / heldRowsMax));
  for (let part = 0; part < parts; part++) {
    const references = new References(link, shape, signal);
    let check: ((row: Row) => void) | undefined;
    for await (const line of exportBoard(link.api, link.board, { signal })) {
      if (line.kind === "entity") {
        const found = concerned.find(([, { stored }]) => stored?.name === line.entity);
        check =
          found &&
          checkerOf(...found, (key) => hashOf(key) % parts === part, part === 0 ? references : undefined);
      }
      if (line.kind === "row") check?.(line.row);
      if (line.kind === "end" || references.count >= lookupsMax) await references.check();
    }
  }
}

function hasChecks(entity: EntityShape): boolean {
  return (
    uniqueIndexesOf(entity).length > 0 || [...entity.columns.values()].some(({ needsCheck }) => needsCheck)
  );
}

/** Those that are new, or whose values may change. */
function uniqueIndexesOf({ indexes, columns }: EntityShape): { name: string; columns: string[] }[] {
  return [...indexes].flatMap(([name, index]) =>
    index.unique && (index.isNew || index.columns.some((column) => columns.get(column)?.needsCheck))
      ? { name, columns: index.columns }
      : [],
  );
}

function checkerOf(
  entity: string,
  shape: EntityShape,
  isOwn: (key: string) => boolean,
  references: References | undefined,
): (row: Row) => void {
  const checked = [...shape.columns].filter(([, { needsCheck }]) => needsCheck);
  const indexes = uniqueIndexesOf(shape).map((index) => ({ ...index, holders: new Map<string, string>() }));
  const keyOf = (row: Row, name: string): string | undefined => {
    const column = shape.columns.get(name);
    const value = column ? column.valueIn(row) : field(row, name);
    return value === null ? undefined : sortKey(column?.rules.type ?? "text", value);
  };
  return (row) => {
    const { id } = row;
    for (const [column, { rules, valueIn }] of checked) {
      const value = valueIn(row);
      if (value !== null && rules.references)
        references?.add(rules.references.entity, String(value), { entity, id, column });
      if (value !== null || !rules.required) continue;
      const message = `${describeRow(entity, id)} has no value in the required column ${quote(column)}`;
      throw new Rejection("MissingValue", message, { entity, id, column });
    }
    for (const { name, columns, holders } of indexes) {
      const keys = columns.map((column) => keyOf(row, column));
      const key = keys.join("");
      if (keys.includes(undefined) || !isOwn(key)) continue;
      const other = holders.get(key);
      holders.set(key, id);
      if (other === undefined) continue;
      const message = `${describeRow(entity, id)} has the same values as row ${quote(other)} in the unique index ${quote(name)}`;
      throw new Rejection("UniqueViolation", message, { entity, id, index: name });
    }
  };
}

function hashOf(key: string): number {
  let hash = 0;
  for (let at = 0; at < key.length; at++) hash = Math.imul(hash ^ key.charCodeAt(at), 0x01000193);
  return hash >>> 8;
}

type Referrer = { entity: string; id: string; column: string };

/** Ids that rows refer to, until they are looked up. */
class References {
  count = 0;
  readonly #byParent = new Map<string, Map<string, Referrer>>();

  constructor(
    private readonly link: BoardLink,
    private readonly shape: Shape,
    private readonly signal: AbortSignal | undefined,
  ) {}

  add(parent: string, id: string, referrer: Referrer): void {
    this.#byParent.set(parent, (this.#byParent.get(parent) ?? new Map<string, Referrer>()).set(id, referrer));
    this.count++;
  }

  async check(): Promise<void> {
    for (const [parent, referrers] of this.#byParent) {
      const entity = this.shape.entities.get(parent)?.stored?.name;
      const ids = [...referrers.keys()].filter((id) => z.validate(rowId, id));
      const found =
        entity === undefined ? undefined : await this.link.read("rows.get", { entity, ids }, this.signal);
      for (const { id } of found?.rows ?? []) referrers.delete(id);
      for (const [target, referrer] of referrers) {
        const holder = `column ${quote(referrer.column)} of ${describeRow(referrer.entity, referrer.id)}`;
        const message = `${holder} refers to ${describeRow(parent, target.slice(0, 80))}, which does not exist`;
        throw new Rejection("ReferenceViolation", message, { ...referrer, references: parent });
      }
    }
    this.#byParent.clear();
    this.count = 0;
  }
}
