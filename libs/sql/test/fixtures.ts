import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { afterAll } from "vitest";
import { defaultsOf } from "#operator/settings";
import { type Column, foldName } from "#protocol/board/rows";
import { SqlEngine } from "../src/engine.ts";
import { type SqlSettings, sqlSettings } from "../src/settings.ts";
import type { BoardSnapshot, EntitySnapshot } from "../src/source.ts";

export const childPath = join(process.env.LAKEFRONT_TEST_DIST as string, "sql-child.js");

const engines: SqlEngine[] = [];
afterAll(() => Promise.all(engines.map((engine) => engine.close())));

/** Time limits are far off unless a test sets them, so that a slow machine trips none. */
export function startEngine(settings: Partial<SqlSettings> = {}, path = childPath) {
  const patient = { queryMsMax: 100_000, queryWaitMsMax: 100_000, sqlSilenceMsMax: 100_000 };
  const engine = new SqlEngine({ ...defaultsOf(sqlSettings), ...patient, ...settings }, path);
  engines.push(engine);
  return engine;
}

type Row = { id: string; [column: string]: unknown };

/** The rows of each version that has been made. */
const versions: Map<string, string>[] = [];

class Rows implements EntitySnapshot {
  readonly version = { lineage: 1, watermark: versions.length };
  readonly texts: Map<string, string>;
  readonly rowCount: number;
  readonly bytes: number;

  constructor(
    rows: Row[],
    readonly columns: Column[],
  ) {
    this.texts = new Map(rows.map((row) => [row.id, JSON.stringify({ _seq: 1, ...row })]));
    this.rowCount = this.texts.size;
    this.bytes = [...this.texts.values()].reduce((sum, text) => sum + text.length, 0);
    versions.push(this.texts);
  }

  async *rows() {
    yield this.texts.values();
  }

  async differenceFrom({ watermark }) {
    const before = versions[watermark];
    const written = [...this.texts].filter(([id, text]) => before.get(id) !== text).map(([, text]) => text);
    const deletedIds = [...before.keys()].filter((id) => !this.texts.has(id));
    return { written, deletedIds };
  }
}

function columnsOf(rows: Row[], declared: Column[]) {
  const columns = new Map(declared.map((column) => [column.name, column]));
  for (const [name, value] of rows.flatMap((row) => Object.entries(row))) {
    if (name === "id" || name === "_seq") continue;
    const type = ({ string: "text", number: "number", boolean: "boolean" } as const)[
      typeof value as "string"
    ];
    const column = columns.get(name) ?? { name, type: type ?? "json" };
    const fractional = column.type === "number" && !Number.isSafeInteger(value);
    columns.set(name, fractional ? { ...column, fractional } : column);
  }
  return [...columns.values()];
}

export function entity(rows: Row[], declared: Column[] = []): EntitySnapshot {
  return new Rows(rows, columnsOf(rows, declared));
}

export function snapshotOf(entities: Record<string, EntitySnapshot> = {}, watermark = 1): BoardSnapshot {
  const byName = new Map(Object.entries(entities));
  const storedName = (name) => [...byName.keys()].find((key) => foldName(key) === foldName(name));
  return { watermark, entity: (name) => byName.get(name), storedName };
}

/** Asks with each `{{word}}` standing for the entity of that name, and gives the value or the error. */
export async function ask(engine: SqlEngine, board: string, snapshot: BoardSnapshot, sql: string, more = {}) {
  const { signal, reserve, ...input } = more as { signal?: AbortSignal; reserve?: () => boolean };
  const tables = [...sql.matchAll(/\{\{(\w+)\}\}/g)].map(([, name]) => ({ token: name, entity: name }));
  const answer = await engine.query(board, snapshot, { sql, tables, ...input }, signal, reserve);
  return answer.status === "ok" ? JSON.parse(answer.json.toString()) : answer.error;
}

/** A zombie has ended: where nothing reaps orphans, it stays listed for good. */
export function isRunning(pid: number) {
  return /^\s*[^Z\s]/.test(spawnSync("ps", ["-o", "stat=", "-p", String(pid)], { encoding: "utf8" }).stdout);
}
