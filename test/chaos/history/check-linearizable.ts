import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { succeed } from "#harness/succeed";
import { provide } from "../../../infra/tools/provide.mjs";
import { statelessErrors } from "./check-board.ts";
import {
  type BoardHistory,
  type History,
  type RealmHistory,
  type Tick,
  type Violation,
  verdictOf,
} from "./format.ts";
import { never } from "./timeline.ts";

export const porcupine = "lakefront-porcupine";

/** An operation on one row or one inbox. porcupine/main.go gives each kind its meaning. */
interface Step {
  key: string;
  kind: string;
  call: Tick;
  at: Tick;
  value?: number;
  version?: number;
  expect?: number;
}

function* boardSteps({ writes, reads, feed }: BoardHistory): Generator<Step> {
  // A write that stays in doubt had landed once a later one was acknowledged. Left open for ever, each would
  // double the search.
  const acknowledged = new Map(writes.map((write) => [write.id, verdictOf(write)?.at ?? never]));
  const landed = new Map<number, { position: number; by: Tick }>();
  let by = never;
  for (const { write, position } of feed.toReversed()) {
    by = Math.min(by, acknowledged.get(write) ?? never);
    landed.set(write, { position, by });
  }
  const rows = new Set(writes.map(({ action }) => action.row));
  for (const write of writes) {
    const { action, call } = write;
    const verdict = verdictOf(write);
    const at = verdict?.at ?? Math.max(call, landed.get(write.id)?.by ?? never);
    const step = { ...action, key: action.row, call, at };
    if (verdict?.outcome === "rejected") {
      // A rejected transfer does not say which of its rows was missing.
      if (!statelessErrors.has(verdict.error) && action.kind !== "transfer")
        yield { ...step, kind: verdict.error };
      continue;
    }
    const version = verdict?.position ?? landed.get(write.id)?.position;
    if (version === undefined) continue;
    if (action.kind !== "transfer") yield { ...step, version };
    else {
      yield { ...step, version, kind: "add", value: -action.value };
      yield { ...step, version, kind: "add", key: action.to };
    }
  }
  for (const { call, at, seen } of reads) {
    for (const key of seen.asked ?? rows) {
      const cell = seen.rows[key];
      yield {
        key,
        call,
        at,
        kind: cell ? "read" : "RowNotFound",
        value: cell?.value,
        version: cell?.position,
      };
    }
  }
}

function* realmSteps({ writes, reads, inputs }: RealmHistory): Generator<Step> {
  const numbers = new Map(Object.values(inputs).flatMap((ids) => ids.map((id, n) => [id, n + 1] as const)));
  for (const write of writes) {
    const verdict = verdictOf(write);
    const value = numbers.get(write.id);
    if (verdict ? verdict.outcome === "rejected" : value === undefined) continue;
    yield { key: write.action.process, kind: "enqueue", call: write.call, at: verdict?.at ?? never, value };
  }
  for (const { call, at, seen } of reads) {
    yield { key: seen.process, kind: "length", call, at, value: seen.received };
  }
}

/** Under rules, no row can be judged apart from the others. A saga has one write. */
function stepsOf(history: History): Iterable<Step> {
  if (history.surface === "rules" || history.surface === "sagas") return [];
  return history.surface === "board" ? boardSteps(history) : realmSteps(history);
}

/**
 * Has Porcupine search for an order of each row's and each inbox's operations. It is given no read's position,
 * so it does not rest on what the other checkers do. One run takes any number of histories.
 */
export async function checkLinearizable(histories: History[]): Promise<Violation[]> {
  const lines = histories.flatMap((history, index) =>
    Array.from(stepsOf(history), (step) =>
      JSON.stringify({ ...step, key: `${step.key} of history ${index}` }),
    ),
  );
  const folder = await mkdtemp(join(tmpdir(), "lakefront-steps-"));
  try {
    await writeFile(join(folder, "steps"), lines.join("\n"));
    const failures = await succeed(await provide(porcupine), [join(folder, "steps")]);
    return failures
      .split("\n")
      .filter(Boolean)
      .map((detail) => ({ lie: "not linearizable", detail }));
  } finally {
    await rm(folder, { recursive: true });
  }
}
