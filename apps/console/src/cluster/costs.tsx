import type { ReactNode } from "react";
import type { Client } from "#client/index";
import type { BoardCost } from "#protocol/board/procedures";
import { firstOf, useRead } from "../read.ts";
import { useSession } from "../session.ts";
import { Card, Link, Loaded } from "../ui/parts.tsx";
import { Table } from "../ui/table.tsx";
import { duration, size, whole } from "../wording.ts";
import { readings } from "./readings.ts";

const boardsAskedMax = 24;
const shownMax = 10;
const everyMs = 15_000;

interface Costs {
  nodes: string[];
  boards: (BoardCost & { rows: number | undefined; bytes: number | undefined })[];
}

/** A request goes to its board's node, so this asks by way of one board after another until it has heard every node. */
async function readCosts(client: Client, signal: AbortSignal): Promise<Costs> {
  const { items } = await firstOf(client.boards("", { signal }), boardsAskedMax);
  const byNode = new Map<string, BoardCost[]>();
  for (const { board } of items.filter(({ dropped }) => !dropped)) {
    // A board that is quarantined must not hide the others.
    const stats = await client
      .board(board)
      .stats({ costliest: true, signal })
      .catch(() => undefined);
    if (stats) byNode.set(stats.nodeId, stats.costliest ?? []);
    if (byNode.size === readings.get().at(-1)?.status?.nodes.length) break;
  }
  const totals = new Map<string, BoardCost>();
  for (const { board, requests, ms } of [...byNode.values()].flat()) {
    const before = totals.get(board) ?? { requests: 0, ms: 0 };
    totals.set(board, { board, requests: before.requests + requests, ms: before.ms + ms });
  }
  const top = [...totals.values()].sort((a, b) => b.ms - a.ms).slice(0, shownMax);
  const boards = top.map(async (cost) => {
    const stats = await client
      .board(cost.board)
      .stats({ signal })
      .catch(() => undefined);
    return { ...cost, rows: stats?.board.rows, bytes: stats?.board.bytes };
  });
  return { nodes: [...byNode.keys()].sort(), boards: await Promise.all(boards) };
}

export function CostliestBoards(): ReactNode {
  const { client } = useSession();
  const costs = useRead(["costs"], (signal) => readCosts(client, signal), { everyMs });
  const heard = costs.data?.nodes.length ? `, on ${costs.data.nodes.join(", ")}` : "";
  return (
    <Card
      title="Boards that cost the most"
      aside={<span className="faint">In the last one to two minutes{heard}</span>}
    >
      <Loaded read={costs}>
        {({ boards }) => (
          <Table
            items={boards}
            keyOf={({ board }) => board}
            empty="No board where you have admin has had a request lately."
            columns={{
              Board: ({ board }) => <Link to={{ board }}>{board}</Link>,
              "Time in requests": ({ ms }) => (
                <>
                  <meter value={ms} max={boards[0]?.ms} aria-hidden /> {duration(ms)}
                </>
              ),
              Requests: ({ requests }) => whole(requests),
              Rows: ({ rows }) => (rows === undefined ? "–" : whole(rows)),
              Size: ({ bytes }) => (bytes === undefined ? "–" : size(bytes)),
            }}
          />
        )}
      </Loaded>
    </Card>
  );
}
