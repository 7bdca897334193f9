import { describeRow, quote, Rejection } from "#protocol/board/rejection";
import { field } from "#protocol/board/values";
import type { Task } from "#protocol/task";
import { forEachLoaded, scanEachLoaded } from "#state/stored-table";
import type { Scan } from "#state/table";
import { table } from "#state/table";
import type { EntityDraft } from "./catalog.ts";
import { idsReferringTo, type RowChange } from "./indexes.ts";
import { type Entity, type StoredColumn, type StoredIndex, tableNameOf } from "./tables.ts";
import { lookupBytes, type Workspace } from "./workspace.ts";

/** A column that refers to an entity, with all that it takes to check that from either end. */
export interface Link {
  child: string;
  column: string;
  /** Of the child, with that column first. */
  index: StoredIndex;
  parent: string;
  parentTable: string;
}

export function indexLeadingWith(
  indexes: StoredIndex[] | undefined,
  column: string,
): StoredIndex | undefined {
  return indexes?.find(({ columns }) => columns[0] === column);
}

export function linkOf(
  child: Omit<Entity, "columns">,
  { name: column }: StoredColumn,
  parent: Omit<Entity, "columns">,
): Link {
  const index = indexLeadingWith(child.indexes, column) as StoredIndex;
  return { child: child.name, column, index, parent: parent.name, parentTable: tableNameOf(parent) };
}

type OnDelete = "restrict" | "cascade" | "setNull";

/** The references to an entity. */
export function* linksTo(space: Workspace, parent: EntityDraft): Task<(Link & { onDelete: OnDelete })[]> {
  const links: (Link & { onDelete: OnDelete })[] = [];
  for (const name of parent.shape.referrers ?? []) {
    const child = space.catalog.findOrEmpty(name);
    for (const column of child.ruledColumns) {
      const { entity, onDelete = "restrict" } = column.references ?? {};
      if (entity === parent.name) links.push({ ...linkOf(child.shape, column, parent.shape), onDelete });
    }
    yield space.charge(lookupBytes);
  }
  return links;
}

/** An entity's own references. */
export function linksFrom({ catalog }: Workspace, child: EntityDraft): Link[] {
  return child.ruledColumns.flatMap((column) =>
    column.references
      ? linkOf(child.shape, column, (catalog.find(column.references.entity) as EntityDraft).shape)
      : [],
  );
}

/** `changes` are the child's. */
export function checkParentsExist(space: Workspace, link: Link, changes: readonly RowChange[]): Task {
  const { column } = link;
  const parents = table<string, string>(link.parentTable);
  return forEachLoaded(changes, ({ id, old, row }) => {
    const target = row ? (field(row, column) as string | null) : null;
    if (target === null) return;
    if (old && field(old, column) === target && !space.tx.hasWritten(parents, target)) return;
    const found = space.tx.get(parents, target);
    // Reading it costs less than its size, since it is not parsed or kept.
    space.charge(lookupBytes + ((found?.length ?? 0) >> 6));
    if (found === undefined) throw danglingReference(link, id, target);
  });
}

export function danglingReference({ child, column, parent }: Link, id: string, target: string): Rejection {
  return new Rejection(
    "ReferenceViolation",
    `column ${quote(column)} of ${describeRow(child, id)} refers to ${describeRow(parent, target.slice(0, 80))}, which does not exist`,
    { entity: child, id, column, references: parent },
  );
}

/** `changes` are the parent's. */
export function checkNoneOrphaned(space: Workspace, link: Link, changes: readonly RowChange[]): Task {
  const { child, column, index, parent } = link;
  const referrersOf = ({ id, old, row }: RowChange): Scan<string> =>
    old && !row ? idsReferringTo(space, index, id) : [];
  return scanEachLoaded(changes, referrersOf, (referrer, { id }) => {
    throw new Rejection(
      "ReferenceViolation",
      `${describeRow(parent, id)} cannot be deleted, since column ${quote(column)} of ${describeRow(child, referrer)} refers to it`,
      { entity: child, id: referrer, column, references: parent },
    );
  });
}
