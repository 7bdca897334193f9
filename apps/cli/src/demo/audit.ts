import type { Board } from "#client/board/board";
import { counter, type Load } from "./load.ts";

/** What the board holds, read in three independent ways. */
export interface Found {
  rows: number;
  counter: number;
  /** An order's id for each time that the change feed shows it written. */
  written: string[];
}

export async function readBack(board: Board): Promise<Found> {
  const written: string[] = [];
  for (
    let page = await board.changes(0);
    page.changes.length > 0;
    page = await board.changes(page.watermark)
  ) {
    const steps = page.changes.flatMap((change) => (change.kind === "batch" ? change.payload.steps : []));
    written.push(...steps.flatMap((step) => (step.kind === "insert" ? step.rows.map(({ id }) => id) : [])));
  }
  const { rows } = await board.query("SELECT count(*) AS orders FROM {{orders}}");
  const totals = await board.entity(counter.entity).get([counter.id]);
  return { rows: Number(rows[0]?.orders), counter: Number(totals.rows[0]?.[counter.column]), written };
}

/** Compares what the writers were told with what the board holds. */
export function audit(outcomes: Load["outcomes"], found: Found): { lines: string[]; passed: boolean } {
  const told = (outcome: string): number => [...outcomes.values()].filter((each) => each === outcome).length;
  const distinct = new Set(found.written);
  const lost = [...outcomes].filter(([id, outcome]) => outcome === "accepted" && !distinct.has(id)).length;
  const repeated = found.written.length - distinct.size;
  const accepted = told("accepted");
  const passed =
    accepted > 0 &&
    lost + repeated === 0 &&
    [outcomes.size, found.rows, found.counter, distinct.size].every((count) => count === accepted);
  const lines = [
    `Writes sent   ${outcomes.size}: ${accepted} accepted, ${told("rejected")} rejected, ${told("uncertain")} uncertain`,
    `Rows, by SQL  ${found.rows}`,
    `Counter       ${found.counter}`,
    `Change feed   ${found.written.length}: ${lost} lost, ${repeated} applied twice`,
    "",
    passed
      ? "Every write landed exactly once."
      : "FAILED: not every write is known to have landed exactly once.",
  ];
  return { lines, passed };
}
