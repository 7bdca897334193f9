import { type ReactNode, useEffect } from "react";
import type { Row, Where } from "#client/index";
import { useRead } from "../read.ts";
import { go, hrefOf, useRoute } from "../route.ts";
import { Filters } from "../ui/filters.tsx";
import { Card, Empty, Link, Loaded, Notice } from "../ui/parts.tsx";
import { Pager } from "../ui/table.tsx";
import { counted, whole } from "../wording.ts";
import { NewRow } from "./edit.tsx";
import { Grid, type GridColumn, pageRowsFor } from "./grid.tsx";
import { userOf, whereOf } from "./search.ts";
import type { EntityShape, Opened } from "./shape.ts";

const filters = [
  { name: "where", label: "Filter", hint: "owner = ann, rank >= 2, title ~ bug", isWide: true },
  { name: "as", label: "View as user", hint: 'ann, or {"sub": "ann", …}' },
];

function EntityRows({ board, shape, at, entity }: Opened & { entity: EntityShape }): ReactNode {
  const route = useRoute();
  const { where = "", as: user, sort, order, after } = route;
  const columns: GridColumn[] = [
    { name: "id", type: "text" },
    ...entity.columns.filter(({ name }) => name !== "id"),
  ];
  const page = useRead(
    ["rows", board.boardId, entity.name, at, where, user, sort, order, after],
    async (signal) =>
      board.entity(entity.name).find({
        where: whereOf(where, columns) as Where<Row> | undefined,
        orderBy: sort ? [{ [sort]: order === "desc" ? "desc" : "asc" }] : undefined,
        asUser: userOf(user),
        limit: pageRowsFor(columns.length),
        cursor: after,
        at,
        signal,
      }),
    { everyMs: 500, isStale: ({ watermark }) => watermark < shape.watermark },
  );
  const head = ({ name }: GridColumn): ReactNode => (
    <Link
      to={{ ...route, sort: name, order: sort === name && !order ? "desc" : undefined, after: undefined }}
    >
      {name}
      {sort === name && (order ? " ↓" : " ↑")}
    </Link>
  );
  const idCell = (row: string): ReactNode => (
    <Link to={{ board: board.boardId, entity: entity.name, row, at: route.at }}>{row}</Link>
  );
  return (
    <Card title={entity.name} aside={at === undefined && !user && <NewRow board={board} entity={entity} />}>
      <Filters filters={filters} />
      {user && (
        <Notice tone="info">
          These are the rows that the policies show to {user}.
          {!entity.policy && " This entity has no policy, so users see none."}
        </Notice>
      )}
      <Loaded read={page}>
        {({ rows, cursor, index, scanned }) => (
          <>
            {rows.length === 0 ? (
              <Empty>No rows match.</Empty>
            ) : (
              <Grid key={hrefOf(route)} columns={columns} rows={rows} head={head} idCell={idCell} />
            )}
            <Pager next={cursor}>
              {counted(rows.length, "row")}
              {scanned !== undefined && ` · ${whole(scanned)} read`}
              {index && ` · by index ${index}`}
            </Pager>
          </>
        )}
      </Loaded>
    </Card>
  );
}

export function Rows(opened: Opened): ReactNode {
  const route = useRoute();
  const { board, shape, at } = opened;
  const name = route.entity ?? shape.entities[0]?.name;
  // Otherwise a new entity could take the first one's place under the same URL.
  useEffect(() => {
    if (route.entity !== name) go({ ...route, entity: name }, "replace");
  }, [route, name]);
  const entity = shape.entities.find((each) => each.name === name);
  if (shape.entities.length === 0) {
    return (
      <Card title="Rows" aside={at === undefined && <NewRow board={board} />}>
        <Empty>Nothing is written to this board yet.</Empty>
      </Card>
    );
  }
  return (
    <div className="split">
      <nav className="entities" aria-label="Entities">
        {shape.entities.map((each) => (
          <Link
            key={each.name}
            to={{ board: board.boardId, entity: each.name, at: route.at, as: route.as }}
            isCurrent={each === entity}
          >
            <span>{each.name}</span>
            {each.rowCount !== undefined && <small>{whole(each.rowCount)}</small>}
          </Link>
        ))}
      </nav>
      {entity ? <EntityRows {...opened} entity={entity} /> : <Empty>There is no entity {name}.</Empty>}
    </div>
  );
}
