import type { ReactNode } from "react";
import { useMemo } from "react";
import { useRead } from "../read.ts";
import { useRoute } from "../route.ts";
import { useSession } from "../session.ts";
import { Filters } from "../ui/filters.tsx";
import { Badge, Heading, Link, Loaded } from "../ui/parts.tsx";
import { whole } from "../wording.ts";
import { Feed } from "./feed.tsx";
import { Restore } from "./restore.tsx";
import { RowPage } from "./row.tsx";
import { Rows } from "./rows.tsx";
import { SchemaTab } from "./schema.tsx";
import { parseAt, readShape } from "./shape.ts";
import { SqlTab } from "./sql.tsx";

const tabs = { "": "Rows", sql: "SQL", schema: "Schema", changes: "Changes" };
const atFilter = [{ name: "at", label: "Read at", hint: "A seq, or 2027-01-31 14:00" }];

export function BoardPage({ id }: { id: string }): ReactNode {
  const { client } = useSession();
  const route = useRoute();
  const { tab = "", entity, row } = route;
  const board = useMemo(() => client.board(id), [client, id]);
  const at = parseAt(route.at);
  const read = useRead(
    ["shape", id, at],
    (signal) => readShape(board, at, signal),
    at === undefined ? {} : { isStale: () => false },
  );
  return (
    <>
      <Heading title={id} above={<Link to={{ view: "boards" }}>Boards</Link>}>
        {read.data && (
          <Badge tone={at === undefined ? "plain" : "warn"}>seq {whole(read.data.watermark)}</Badge>
        )}
        <Filters filters={atFilter} />
      </Heading>
      <nav className="tabs" aria-label="Board">
        {Object.entries(tabs).map(([name, label]) => (
          <Link key={name} to={{ board: id, tab: name, entity, at: route.at }} isCurrent={name === tab}>
            {label}
          </Link>
        ))}
      </nav>
      {at !== undefined && (
        <div className="notice actions" data-tone="warn">
          <span>This is the board's past, which cannot be edited.</span>
          <Link to={{ ...route, at: undefined, after: undefined }}>Back to the present</Link>
          {read.data && <Restore board={board} seq={read.data.watermark} />}
        </div>
      )}
      <Loaded read={read}>
        {(shape) => {
          const opened = { board, shape, at };
          if (tab === "sql") return <SqlTab {...opened} />;
          if (tab === "schema") return <SchemaTab {...opened} />;
          if (tab === "changes") return <Feed key={at} {...opened} isAnswering={!read.error} />;
          return row && entity ? <RowPage {...opened} entity={entity} id={row} /> : <Rows {...opened} />;
        }}
      </Loaded>
    </>
  );
}
