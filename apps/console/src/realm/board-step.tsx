import type { ReactNode } from "react";
import type { HistoryStep } from "#client/index";
import type { OutlinedStep, WriteOutline } from "#client/transit/workflows/write-outline";
import { type Change, type ChangeStep, stepsOf } from "#protocol/board/changes";
import type { Row } from "#protocol/board/rows";
import { Difference } from "../board/difference.tsx";
import { useRead } from "../read.ts";
import { useSession } from "../session.ts";
import { Badge, Empty, Facts, JsonText, Link, Loaded } from "../ui/parts.tsx";
import { counted, whole } from "../wording.ts";

const rowsShownMax = 20;

function seqOf({ result }: HistoryStep): number | undefined {
  return (result as { seq?: number } | undefined)?.seq;
}

function describe({ kind, entity, count, ids = [] }: OutlinedStep): string {
  if (count === undefined) return `${kind} ${entity}`;
  if (ids.length === 0) return `${kind} ${entity}: ${counted(count, "row")}`;
  const rest = count > ids.length ? ` and ${whole(count - ids.length)} more` : "";
  return `${kind} ${entity}: ${ids.join(", ")}${rest}`;
}

function describeAll({ steps, stepCount }: WriteOutline): string {
  const rest = stepCount > steps.length ? [counted(stepCount - steps.length, "more step")] : [];
  return [...steps.map(describe), ...rest].join("; ");
}

/** One line, from the run's history alone. */
export function WriteSummary({ step }: { step: HistoryStep }): ReactNode {
  const { target, write, rejection } = step;
  const seq = seqOf(step);
  const parts = [
    `Board ${target}`,
    write && describeAll(write),
    seq !== undefined && `accepted as seq ${seq}`,
    rejection && `rejected with ${rejection._tag}`,
  ];
  return <p className="write">{parts.filter(Boolean).join(" · ")}</p>;
}

interface ChangedRow {
  kind: ChangeStep["kind"];
  entity: string;
  id: string;
  before: Row | undefined;
  after?: Row;
}

function ChangedRows({ change }: { change: Change }): ReactNode {
  const all = stepsOf(change).flatMap((step): ChangedRow[] => {
    const { kind, entity } = step;
    const old = new Map(step.before.map((row) => [row.id, row]));
    if (step.kind === "delete") return step.ids.map((id) => ({ kind, entity, id, before: old.get(id) }));
    // The feed has only the old values that changed.
    return step.rows.map((after) => {
      const changed = old.get(after.id);
      return { kind, entity, id: after.id, before: changed && { ...after, ...changed }, after };
    });
  });
  if (all.length === 0) return <Empty>It changed no row.</Empty>;
  return (
    <ol className="events" aria-label="Rows written">
      {all.slice(0, rowsShownMax).map(({ kind, entity, id, before, after }, index) => (
        <li key={index}>
          <header>
            <Badge tone="plain">{kind}</Badge>
            {entity} · {id}
          </header>
          <Difference before={before} after={after} />
        </li>
      ))}
      {all.length > rowsShownMax && (
        <li className="faint">and {counted(all.length - rowsShownMax, "more row")}</li>
      )}
    </ol>
  );
}

/** The values come from the board's feed, so that only a token that may read them shows them. */
function Written({ board, seq }: { board: string; seq: number }): ReactNode {
  const { client } = useSession();
  const read = useRead(
    ["change", board, seq],
    (signal) => client.board(board).changes(seq - 1, { limit: 1, signal }),
    { isStale: () => false },
  );
  return (
    <Loaded read={read}>
      {({ changes: [change] }) =>
        change?.seq === seq ? (
          <ChangedRows change={change} />
        ) : (
          <Empty>
            The board's feed has no rows for this write: it changed none, or they are no longer kept.
          </Empty>
        )
      }
    </Loaded>
  );
}

export function WriteDetails({ step, board }: { step: HistoryStep; board: string }): ReactNode {
  const { write, rejection, result } = step;
  const seq = seqOf(step);
  const answer = rejection ?? result;
  return (
    <>
      <Facts facts={{ Board: <Link to={{ board }}>{board}</Link>, Procedure: write?.procedure }} />
      {seq !== undefined && <Written board={board} seq={seq} />}
      {answer !== undefined && (
        <section aria-label={rejection ? "Rejection" : "Receipt"}>
          <small>{rejection ? "Rejection" : "Receipt"}</small>
          <JsonText value={answer} />
        </section>
      )}
    </>
  );
}
