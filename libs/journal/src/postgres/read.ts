import { type Entry, emptyHead, parseHead } from "../entry.ts";
import { lostLog } from "../failures.ts";
import {
  decodeCheckpoint,
  type Journal,
  type LogId,
  type LogKind,
  type LogRead,
  readEntriesMax,
} from "../journal.ts";
import type { Store } from "../store.ts";
import {
  bytesIn,
  keyOf,
  pieceBytes,
  quickBytesMax,
  type Routine,
  type Run,
  readInPieces,
  sqlHasLeftovers,
  sqlPieceOf,
  tablesOfHeads,
} from "./routine.ts";
import { parseHeader } from "./tables.ts";

// Payloads come with the reply until they add up to one piece. The rest are then asked for.
const read: Routine = {
  name: "read",
  changes: "nothing",
  body: `
  DECLARE
    after_position bigint := (args->'after')::bigint; state record; entry record; taken bigint := 0; page json[];
  BEGIN
    SELECT logs.*, checkpoint INTO state FROM logs LEFT JOIN checkpoints USING (log) WHERE log = key;
    IF NOT FOUND THEN RETURN CASE WHEN ${sqlHasLeftovers} THEN '"lostHead"' ELSE '"absent"' END; END IF;

    IF after_position >= state.trimmed_through AND after_position < state.position AND (args->'bytesMax')::bigint > 0 THEN
      FOR entry IN
        SELECT head, header, payload FROM entries WHERE log = key AND position > after_position
          ORDER BY position LIMIT ${readEntriesMax}
      LOOP
        taken := taken + octet_length(entry.payload);
        IF taken > ${quickBytesMax} AND (args->'isQuick')::boolean THEN RETURN '"tooLarge"'; END IF;
        page := array_append(page, json_build_array(entry.head, entry.header, octet_length(entry.payload),
          CASE WHEN taken <= ${pieceBytes} THEN encode(entry.payload, 'base64') END));
        EXIT WHEN taken >= (args->'bytesMax')::bigint;
      END LOOP;
    END IF;
    RETURN json_build_array(state.head, state.trimmed_through, state.checkpoint_position, state.checkpoint,
      state.bytes - state.checkpoint_bytes, state.quarantine_position, state.quarantine_reason, page);
  END`,
};

type StoredEntry = [head: string, header: string, size: number, payload: string | null];
type Found = [
  head: string,
  trimmedThrough: number,
  checkpointPosition: number,
  checkpoint: string | null,
  bytesSinceCheckpoint: number,
  quarantinePosition: number,
  quarantineReason: string | null,
  entries: StoredEntry[] | null,
];

const readPayload: Routine = {
  name: "read_payload",
  changes: "nothing",
  body: `BEGIN
    RETURN (SELECT ${sqlPieceOf("payload")} FROM entries
      WHERE log = key AND position = (args->'position')::bigint AND head = args->>'head');
  END`,
};

// `key` is the prefix, and `end` is that with the last code point after it.
const list: Routine = {
  name: "list",
  changes: "nothing",
  body: `BEGIN
    RETURN (SELECT coalesce(json_agg(json_build_array(log, position, trimmed_through, checkpoint) ORDER BY log), '[]')
      FROM (
        SELECT log, position, trimmed_through, (SELECT checkpoint FROM checkpoints WHERE checkpoints.log = logs.log)
        FROM logs WHERE log >= key AND log > args->>'after' AND log < args->>'end'
        ORDER BY log LIMIT (args->'limit')::int
      ) AS page);
  END`,
};

/** Some milliseconds of work, so that a search of any number of logs stays within each call's time limit. */
export const searchStepLogs = 1000;

// Each steps through one table's index from log to log. It answers the last that it saw, and those that have no head.
const searchSteps = tablesOfHeads.map((table): Routine => {
  const next = (after: string): string =>
    `(SELECT log FROM ${table} WHERE log > ${after} ORDER BY log LIMIT 1)`;
  return {
    name: `search_${table}`,
    changes: "nothing",
    body: `BEGIN
      RETURN (
        WITH RECURSIVE seen (log, number) AS (
          SELECT ${next("args->>'after'")}, 1
          UNION ALL SELECT ${next("seen.log")}, number + 1 FROM seen WHERE log IS NOT NULL AND number < ${searchStepLogs}
        )
        SELECT json_build_array(max(log), json_agg(log) FILTER (WHERE (SELECT true FROM logs WHERE log = seen.log) IS NULL))
          FROM seen WHERE log IS NOT NULL);
    END`,
  };
});

type SearchStep = [last: string | null, headless: string[] | null];

export const readRoutines = [read, readPayload, list, ...searchSteps];

function logOf(key: string): LogId {
  const colon = key.indexOf(":");
  return { kind: key.slice(0, colon) as LogKind, name: key.slice(colon + 1) };
}

export function readsOn(run: Run): Pick<Journal, "read" | "list"> & Pick<Store, "unlistedLogs"> {
  /** Undefined if the entry has been trimmed since it was found. */
  async function entryOf(
    log: LogId,
    [headText, header, size, inline]: StoredEntry,
  ): Promise<Entry | undefined> {
    const head = parseHead(headText);
    const payload =
      inline !== null
        ? bytesIn(inline)
        : await readInPieces({ offset: 0, length: size }, (offset, length) => {
            const args = { head: headText, position: head.position, offset, length };
            return run({ routine: readPayload, log, args, replyBytes: length, traffic: "bulk" });
          });
    return payload && { ...parseHeader(header), head, payload };
  }

  async function readLog(log: LogId, after: number, bytesMax: number, isQuick = true): Promise<LogRead> {
    const reply = await run<Found | "absent" | "lostHead" | "tooLarge">({
      routine: read,
      log,
      args: { after, bytesMax, isQuick },
      ...(!isQuick && { replyBytes: pieceBytes, traffic: "slow" }),
    });
    if (reply === "tooLarge") return readLog(log, after, bytesMax, false);
    if (reply === "lostHead") return lostLog;
    if (reply === "absent")
      return {
        head: emptyHead,
        trimmedThrough: 0,
        checkpointPosition: 0,
        bytesSinceCheckpoint: 0,
        entries: [],
      };

    const [
      head,
      trimmedThrough,
      checkpointPosition,
      checkpoint,
      bytesSinceCheckpoint,
      position,
      reason,
      page,
    ] = reply;
    const entries = await Promise.all((page ?? []).map((stored) => entryOf(log, stored)));
    if (!entries.every((entry) => entry !== undefined)) return readLog(log, after, bytesMax);
    return {
      head: parseHead(head),
      trimmedThrough,
      checkpointPosition,
      checkpoint: decodeCheckpoint(checkpoint),
      bytesSinceCheckpoint,
      quarantine: reason === null ? undefined : { reason: JSON.parse(reason), position },
      entries,
    };
  }

  return {
    read: (log, after, bytesMax) => readLog(log, after, Math.min(bytesMax, Number.MAX_SAFE_INTEGER)),

    async list(kind, { prefix, after, limit }) {
      const log = { kind, name: prefix };
      const args = { after: keyOf({ kind, name: after }), end: `${keyOf(log)}\u{10ffff}`, limit };
      const page = await run<[string, number, number, string | null][]>({
        routine: list,
        log,
        args,
        traffic: "bulk",
      });
      return page.map(([key, position, trimmedThrough, checkpoint]) => ({
        name: logOf(key).name,
        position,
        trimmedThrough,
        checkpoint: decodeCheckpoint(checkpoint),
      }));
    },

    async unlistedLogs() {
      const found = new Set<string>();
      for (const routine of searchSteps) {
        for (let after: string | null = ""; after !== null; ) {
          const [last, headless]: SearchStep = await run({ routine, args: { after }, traffic: "bulk" });
          for (const key of headless ?? []) found.add(key);
          after = last;
        }
      }
      return Array.from(found, logOf);
    },
  };
}
