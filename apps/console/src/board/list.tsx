import type { ReactNode } from "react";
import { firstOf, useRead } from "../read.ts";
import { go, useRoute } from "../route.ts";
import { useSession } from "../session.ts";
import { Badge, Card, Heading, Link, Loaded } from "../ui/parts.tsx";
import { Table } from "../ui/table.tsx";
import { whole } from "../wording.ts";

const shownMax = 200;
const everyMs = 4000;

export function BoardList(): ReactNode {
  const { client } = useSession();
  const { prefix = "" } = useRoute();
  const boards = useRead(
    ["boards", prefix],
    (signal) => firstOf(client.boards(prefix, { signal }), shownMax),
    { everyMs },
  );
  return (
    <>
      <Heading title="Boards" />
      <form
        className="filters"
        onSubmit={(event) => {
          event.preventDefault();
          go({ board: prefix });
        }}
      >
        <label className="field wide">
          Search by the start of an id
          <input
            type="search"
            value={prefix}
            required
            maxLength={64}
            spellCheck={false}
            autoCapitalize="off"
            onChange={({ target }) =>
              go({ view: "boards", prefix: target.value.replace(/\W/g, "") }, "replace")
            }
          />
        </label>
        <button type="submit">Open this id</button>
      </form>
      <Card title="Boards that you may read">
        <Loaded read={boards}>
          {({ items, hasMore }) => (
            <>
              <Table
                items={items}
                keyOf={({ board }) => board}
                empty={
                  prefix
                    ? "No board's id starts with that."
                    : "There are no boards yet. The first write to an id makes one."
                }
                columns={{
                  Board: ({ board, dropped }) =>
                    dropped ? (
                      <>
                        {board} <Badge tone="plain">dropped</Badge>
                      </>
                    ) : (
                      <Link to={{ board }}>{board}</Link>
                    ),
                  "Latest seq": ({ watermark }) => whole(watermark),
                }}
              />
              {hasMore && <p className="faint">These are the first {shownMax}. Search to find the others.</p>}
            </>
          )}
        </Loaded>
      </Card>
    </>
  );
}
