// What runs in PostgreSQL: one procedure, which makes any number of calls in one transaction and commits it. The client
// has no say between the first lock and the commit, so a node that freezes holds no lock.
import { createHash } from "node:crypto";
import { crc32 } from "node:zlib";
import { type Call, keyOf, type Routine } from "./routine.ts";
import { type ServerSettings, sqlSettings } from "./server-check.ts";
import { tables } from "./tables.ts";

/**
 * A commit can be visible and yet not on the standby, and a deposed primary still answers queries. So every transaction
 * writes to the WAL, after all that it has seen, and its commit then waits for the standbys to have all of that. Taking
 * a transaction id would not do: a commit that has written nothing else does not wait. This write leaves no dead row.
 */
const barrier = "unused := pg_logical_emit_message(true, 'lakefront', ''::text)::text;";

export interface Reply {
  /** As they were for this transaction. */
  settings: ServerSettings;
  marker: string | null;
  /** In the order of the calls. Null if the marker was not the expected one, so that none was made. */
  results: unknown[] | null;
  /** The numbers of the calls that were not made, because their log was locked. */
  busy: number[];
}

export interface Statement {
  /** The text that the marker must have, unless the calls are about the marker itself. */
  marker: string | undefined;
  calls: Call[];
  waitsForLocks: boolean;
  lockWaitMsMax: number;
}

/** Nodes of every release must agree on this. Two logs with one number only take turns. */
function lockNumberOf(name: string): number {
  return crc32(name) | 0;
}

function lockOf({ routine: { changes }, log }: Call): number | undefined {
  if (changes === "nothing" || changes === "marker") return undefined;
  return lockNumberOf(`${changes} ${log ? keyOf(log) : ""}`);
}

// An assignment is evaluated without the executor, and so costs much less than PERFORM.
function runnerBody(routines: Routine[], lockSpace: number): string {
  const cases = routines.map(({ name }) => `WHEN '${name}' THEN result := ${name}_@(key, args, data);`);
  return `
    DECLARE
      request jsonb := request_text::jsonb; calls jsonb := request->'calls'; unused text;
      found_marker text; item jsonb; key text; args jsonb; data bytea; result json; results json[]; busy int[] := '{}';
    BEGIN
      IF pg_is_in_recovery() THEN RAISE 'the server is a standby' USING ERRCODE = 'read_only_sql_transaction'; END IF;
      unused := set_config('lock_timeout', request->>'lockWaitMsMax', true);
      -- So a change of the marker waits for every call that has seen the old one.
      IF (request->'changesMarker')::boolean THEN LOCK marker IN EXCLUSIVE MODE;
      ELSE LOCK marker IN ROW SHARE MODE; END IF;
      SELECT marker INTO found_marker FROM marker;

      IF NOT request ? 'marker' OR request->>'marker' = found_marker THEN
        FOR number IN 0 .. jsonb_array_length(request->'awaitedLocks') - 1 LOOP
          PERFORM pg_advisory_xact_lock(${lockSpace}, (request->'awaitedLocks'->number)::int);
        END LOOP;
        FOR number IN 0 .. jsonb_array_length(calls) - 1 LOOP
          item := calls->number;
          IF pg_try_advisory_xact_lock(${lockSpace}, (item->'lock')::int) IS FALSE THEN
            busy := busy || number;
            result := NULL;
          ELSE
            key := item->>'key';
            args := item->'args';
            data := substr(all_data, (item->'from')::int, (item->'bytes')::int);
            CASE item->>'routine' ${cases.join("\n")} END CASE;
          END IF;
          results := array_append(results, result);
        END LOOP;
      END IF;

      IF current_setting('synchronous_standby_names') <> '' THEN ${barrier} END IF;
      RETURN json_build_object('settings', ${sqlSettings}, 'marker', found_marker, 'results', results, 'busy', busy);
    END`;
}

/** Every query here has an index. A plan that was made while its table was small must not scan it once it is large. */
const planning = `SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
  SET plan_cache_mode = force_generic_plan`;

/** `@` stands for the digest of the text. */
function definitionsOf(schema: string, routines: Routine[], lockSpace: number): string {
  const functions = routines.map(
    ({ name, changes, body }) =>
      `CREATE FUNCTION ${name}_@(key text, args jsonb, data bytea) RETURNS json LANGUAGE plpgsql
        ${changes === "nothing" ? "STABLE" : ""} AS $body$ ${body} $body$;`,
  );
  return `${functions.join("\n")}
    CREATE FUNCTION run_@(request_text text, all_data bytea) RETURNS json LANGUAGE plpgsql
      SET search_path = "${schema}", pg_temp ${planning} AS $body$ ${runnerBody(routines, lockSpace)} $body$;

    CREATE PROCEDURE commit_@(request text, data bytea, INOUT reply text) LANGUAGE plpgsql AS $body$
    DECLARE unused text;
    BEGIN
      -- A call must see all that was committed before it got its lock.
      IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
      END IF;
      -- Only a warning tells of a commit that gave up waiting for its standby.
      unused := set_config('client_min_messages', 'warning', true);
      reply := "${schema}".run_@(request, data);
      COMMIT;
    END $body$;`;
}

/** The routines are named after their text, so nodes of different releases each have their own. */
export class Program {
  readonly call: string;
  /** An error whose context names this function arose before the commit. */
  readonly runner: string;
  readonly createTables: string;
  /** Does nothing in a schema that has no tables. */
  readonly createRoutines: string;

  constructor(schema: string, routines: Routine[]) {
    const lockSpace = lockNumberOf(`lakefront ${schema}`);
    const definitions = definitionsOf(schema, routines, lockSpace);
    const digest = createHash("sha256").update(definitions).digest("hex").slice(0, 12);
    this.call = `CALL "${schema}".commit_${digest}($1, $2, NULL)`;
    this.runner = `run_${digest}`;

    const namespace = `(SELECT oid FROM pg_namespace WHERE nspname = '${schema}')`;
    const hasTables = `EXISTS (SELECT FROM pg_class WHERE relnamespace = ${namespace} AND relname = 'marker')`;
    const hasRoutines = `EXISTS (SELECT FROM pg_proc WHERE pronamespace = ${namespace} AND proname = '${this.runner}')`;
    const alone = (source: string): string => `
      SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
      DO $alone$ BEGIN
        PERFORM pg_advisory_xact_lock(${lockSpace}, 0);
        SET LOCAL search_path = "${schema}", pg_temp;
        ${source}
      END $alone$`;
    // IF NOT EXISTS would ask for the right to create a schema, even where an administrator has made it.
    this.createTables = alone(`
      IF ${namespace} IS NULL THEN CREATE SCHEMA "${schema}"; END IF;
      IF NOT ${hasTables} THEN ${tables} END IF;`);
    this.createRoutines = alone(
      `IF ${hasTables} AND NOT ${hasRoutines} THEN ${definitions.replaceAll("_@(", `_${digest}(`)} END IF;`,
    );
  }
}

/** Whoever waits for locks takes them all first, in ascending order, so no two statements can deadlock. */
export function parametersOf({ marker, calls, waitsForLocks, lockWaitMsMax }: Statement): [string, Buffer] {
  let from = 1;
  const items = calls.map((call) => {
    const { routine, log, args, data } = call;
    const bytes = data?.reduce((sum, part) => sum + part.length, 0);
    const item = { routine: routine.name, key: log && keyOf(log), lock: lockOf(call), args, from, bytes };
    from += bytes ?? 0;
    return item;
  });
  const awaitedLocks = waitsForLocks ? items.flatMap(({ lock }) => lock ?? []).sort((a, b) => a - b) : [];
  const changesMarker = calls.some(({ routine }) => routine.changes === "marker");
  return [
    JSON.stringify({ marker, changesMarker, awaitedLocks, lockWaitMsMax, calls: items }),
    Buffer.concat(calls.flatMap(({ data = [] }) => data)),
  ];
}
