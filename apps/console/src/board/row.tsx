import { type ReactNode, useState } from "react";
import { firstOf, useRead } from "../read.ts";
import { useRoute } from "../route.ts";
import { Badge, Card, Empty, JsonText, Link, Loaded } from "../ui/parts.tsx";
import { clipped, moment } from "../wording.ts";
import { Difference } from "./difference.tsx";
import { RowActions } from "./edit.tsx";
import type { Opened } from "./shape.ts";

type Props = Opened & { entity: string; id: string };

const versionsAtOnce = 25;
const versionsMax = 500;

function Versions({ board, entity, id, seq }: Props & { seq: number | undefined }): ReactNode {
  const route = useRoute();
  const [count, setCount] = useState(versionsAtOnce);
  // One more than is shown, since each is shown as its difference from the one before.
  const history = useRead(
    ["history", board.boardId, entity, id, seq, count],
    (signal) => firstOf(board.entity(entity).history(id, { limit: count + 2, signal }), count + 1),
    { isStale: () => false },
  );
  return (
    <Loaded read={history}>
      {({ items }) => (
        <>
          {items.length === 0 && <Empty>No version is kept.</Empty>}
          <ol className="events">
            {items.slice(0, count).map(({ seq, at, actor, meta, row }, index) => (
              <li key={seq}>
                <header>
                  <Link to={{ ...route, at: String(seq) }}>seq {seq}</Link>
                  {!row && <Badge tone="bad">deleted</Badge>}
                  <span className="faint">
                    {moment(at)}
                    {actor && ` · by ${actor}`}
                    {meta !== undefined && ` · ${clipped(JSON.stringify(meta), 200)}`}
                  </span>
                </header>
                <Difference before={items[index + 1]?.row} after={row} />
              </li>
            ))}
          </ol>
          {items.length > count &&
            (count < versionsMax ? (
              <button type="button" onClick={() => setCount(count + versionsAtOnce)}>
                Older versions
              </button>
            ) : (
              <p className="faint">For older versions, use lakefront history show.</p>
            ))}
        </>
      )}
    </Loaded>
  );
}

export function RowPage(props: Props): ReactNode {
  const { board, shape, at, entity, id } = props;
  const route = useRoute();
  const found = useRead(
    ["row", board.boardId, entity, id, at],
    (signal) => board.entity(entity).get([id], { at, signal }),
    {
      everyMs: 500,
      isStale: ({ watermark }) => watermark < shape.watermark,
    },
  );
  const row = found.data?.rows[0];
  return (
    <>
      <p className="crumbs">
        <Link to={{ ...route, row: undefined }}>{entity}</Link> / {id}
      </p>
      <div className="columns">
        <Card
          title="Row"
          aside={row && at === undefined && <RowActions board={board} entity={entity} row={row} />}
        >
          <Loaded read={found}>
            {() => (row ? <JsonText value={row} /> : <Empty>There is no such row.</Empty>)}
          </Loaded>
        </Card>
        <Card title="History">{found.data && <Versions {...props} seq={row?._seq} />}</Card>
      </div>
    </>
  );
}
