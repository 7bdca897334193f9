import type { ReactNode } from "react";
import { useRoute } from "../route.ts";
import { Badge, Card, Empty, JsonText, Link } from "../ui/parts.tsx";
import { Pager, Table } from "../ui/table.tsx";
import { counted } from "../wording.ts";
import type { EntityShape, Opened } from "./shape.ts";

/** A board may have a thousand entities of a thousand columns. */
const entitiesAtOnce = 10;

function rulesOf(column: EntityShape["columns"][number]): string {
  const { required, references } = column;
  return [
    required && "required",
    column.default !== undefined && `default ${JSON.stringify(column.default)}`,
    references && `refers to ${references.entity}, on delete ${references.onDelete ?? "restrict"}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

export function SchemaTab({ board, shape }: Opened): ReactNode {
  const { at, after } = useRoute();
  const start = Number(after) || 0;
  const end = start + entitiesAtOnce;
  return (
    <>
      {shape.entities.slice(start, end).map(({ name, columns, indexes = [], policy, strict, rowCount }) => (
        <Card
          key={name}
          title={name}
          aside={
            <>
              {strict && <Badge tone="info">strict</Badge>}
              <Link to={{ board: board.boardId, entity: name, at }}>
                {rowCount === undefined ? "Rows" : counted(rowCount, "row")}
              </Link>
            </>
          }
        >
          <div className="columns">
            <Table
              items={columns}
              keyOf={(column) => column.name}
              empty="It has only ids."
              columns={{
                Column: (column) => <code>{column.name}</code>,
                Type: ({ type }) => type,
                Rules: rulesOf,
              }}
            />
            {rowCount === undefined ? (
              <Empty>A user's token cannot read indexes and policies.</Empty>
            ) : (
              <div className="stack">
                <Table
                  items={indexes}
                  keyOf={(index) => index.name}
                  empty="No indexes."
                  columns={{
                    Index: (index) => (
                      <>
                        {index.name} {index.unique && <Badge tone="info">unique</Badge>}
                      </>
                    ),
                    Columns: (index) => <code>{index.columns.join(", ")}</code>,
                  }}
                />
                {policy ? (
                  <>
                    <h3>Policy</h3>
                    <JsonText value={policy} />
                  </>
                ) : (
                  <Empty>No policy, so users can do nothing here.</Empty>
                )}
              </div>
            )}
          </div>
        </Card>
      ))}
      <Pager next={end < shape.entities.length ? String(end) : undefined}>
        Entities: {shape.entities.length} · schema version {shape.version ?? 0}
      </Pager>
    </>
  );
}
