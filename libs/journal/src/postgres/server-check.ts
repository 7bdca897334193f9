import { Declined } from "../failures.ts";
import type { JournalSettings } from "../settings.ts";
import { applicationName, type Connection } from "./connection.ts";
import { isServerError } from "./refusals.ts";

const majorVersionMin = 14;

const settingNames = [
  "fsync",
  "full_page_writes",
  "synchronous_commit",
  "synchronous_standby_names",
  "max_wal_senders",
] as const;

export type ServerSettings = Record<(typeof settingNames)[number], string>;

export const sqlSettings = `json_build_object(${settingNames.map((name) => `'${name}', current_setting('${name}')`)})`;

/** How many standbys a commit waits for: `N` in `[ANY|FIRST] N (names)`, and otherwise one of any that are named. */
export function standbysAwaited(names: string): number {
  if (names.trim() === "") return 0;
  return Number(/^\s*(?:(?:any|first)\s+)?(\d+)\s*\(/i.exec(names)?.[1] ?? 1);
}

function unfit(message: string): Declined {
  return new Declined(message, { fault: "journal_settings" });
}

/** Why a commit under these settings would not be what the flags ask for. */
export function faultInSettings(
  found: ServerSettings,
  { replicas, allowWeakDurability }: Pick<JournalSettings, "replicas" | "allowWeakDurability">,
): Declined | undefined {
  const { synchronous_standby_names: names, synchronous_commit: commit } = found;
  if (standbysAwaited(names) < replicas) {
    const message = `synchronous_standby_names is '${names}', and must wait for ${replicas} for --replicas ${replicas}`;
    return new Declined(message, { fault: "journal_replicas" });
  }
  if (replicas > 0 && (commit === "off" || commit === "local"))
    return unfit(`synchronous_commit is ${commit} and must be on, or no commit waits for a standby`);
  if (replicas > 0 && found.max_wal_senders === "0")
    return unfit("max_wal_senders is 0 and must be higher, or no commit waits for a standby");
  if (allowWeakDurability) return undefined;
  const weak = settingNames.filter((name) => name !== "synchronous_standby_names" && found[name] === "off");
  if (replicas > 0 && commit === "remote_write") weak.push("synchronous_commit");
  if (weak.length === 0) return undefined;
  const faults = weak.map((name) => `${name} is ${found[name]} and must be on`).join(", ");
  return unfit(`${faults}: change PostgreSQL's settings, or accept the risk with --allow-weak-durability`);
}

export interface Status {
  /** Each promotion begins a higher one. A standby has none. */
  timeline?: number;
  /** Why the server must not be given calls. */
  problem?: Declined;
}

interface StatusRow {
  version: number;
  encoding: string;
  is_standby: boolean;
  is_read_only: boolean;
  is_stalled: boolean;
  settings: ServerSettings;
}

const statusQuery = `SELECT
  current_setting('server_version_num')::int / 10000 AS version,
  current_setting('server_encoding') AS encoding,
  pg_is_in_recovery() AS is_standby,
  current_setting('transaction_read_only')::boolean AS is_read_only,
  EXISTS (
    SELECT FROM pg_stat_activity
    WHERE wait_event = 'SyncRep' AND application_name = '${applicationName}'
      AND query_start < now() - $1 * interval '1 ms'
  ) AS is_stalled,
  ${sqlSettings} AS settings`;

/** Services with a storage of their own may not show the WAL. They also see to it that there is one primary. */
const hiddenCodes = new Set(["0A000", "42501", "42883", "55000"]);

async function timelineOf(connection: Connection): Promise<number> {
  try {
    const [row] = await connection.query<{ file: string }>(
      "SELECT pg_walfile_name(pg_current_wal_lsn()) AS file",
    );
    return Number.parseInt(row?.file.slice(0, 8) ?? "0", 16);
  } catch (error) {
    if (isServerError(error) && hiddenCodes.has(error.code ?? "")) return 0;
    throw error;
  }
}

function problemOf(row: StatusRow, settings: JournalSettings, stallMs: number): Declined | undefined {
  if (row.version < majorVersionMin)
    return unfit(`PostgreSQL ${row.version} is too old: use ${majorVersionMin} or later`);
  if (row.encoding !== "UTF8" && row.encoding !== "SQL_ASCII")
    return unfit(`the database's encoding is ${row.encoding} and must be UTF8`);
  if (row.is_read_only)
    return new Declined("default_transaction_read_only is on", { fault: "journal_read_only" });
  // Such a commit outlives its connection, and keeps a server process. More of them would use up max_connections.
  if (row.is_stalled) {
    const names = row.settings.synchronous_standby_names;
    const message = `a commit has waited over ${stallMs} ms for the standbys of synchronous_standby_names, '${names}'`;
    return new Declined(message, { fault: "journal_replicas" });
  }
  return faultInSettings(row.settings, settings);
}

/** Must be asked before a new connection carries any call. It never waits for a standby. */
export async function statusOf(connection: Connection, settings: JournalSettings): Promise<Status> {
  const stallMs = Math.ceil(settings.journalTimeoutMs / 2);
  const [row] = (await connection.query<StatusRow>(statusQuery, [stallMs])) as [StatusRow];
  if (row.is_standby)
    return { problem: new Declined("the server is a standby", { fault: "journal_read_only" }) };
  return { timeline: await timelineOf(connection), problem: problemOf(row, settings, stallMs) };
}
