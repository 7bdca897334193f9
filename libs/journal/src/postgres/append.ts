import { type Entry, emptyHead, headText } from "../entry.ts";
import { failedAppend, lostHead } from "../failures.ts";
import { type AppendOptions, appendedBytes, claimMs, type Journal } from "../journal.ts";
import { sqlOldestLease } from "./leases.ts";
import {
  quickBytesMax,
  type Routine,
  type Run,
  sqlHasLeftovers,
  sqlNow,
  sqlRemoveLeftovers,
} from "./routine.ts";
import { headerText } from "./tables.ts";

const sqlAdvance =
  "head = args->>'head', position = (args->'position')::bigint, bytes = bytes + length(data)";

// `data` is the payload and then the blobs. A usual append has no `more`, and takes two statements.
const append: Routine = {
  name: "append",
  changes: "log",
  body: `
  DECLARE
    more jsonb := args->'more'; total bigint; state logs; now_ms bigint; holder text;
  BEGIN
    UPDATE logs SET ${sqlAdvance}
      WHERE log = key AND more IS NULL AND head = args->>'expected' AND claimant IS NULL AND quarantine_reason IS NULL
      RETURNING bytes INTO total;

    IF NOT FOUND THEN
      SELECT * INTO state FROM logs WHERE log = key;
      IF state.quarantine_position >= coalesce((more->'liftAt')::bigint, 0) THEN
        RETURN json_build_array(state.quarantine_reason);
      END IF;
      IF state.log IS NULL AND more->'liftAt' IS NULL AND (${sqlHasLeftovers}) THEN
        RETURN json_build_array('${JSON.stringify(lostHead)}');
      END IF;
      now_ms := ${sqlNow};
      -- A claim that ends too far ahead was made before the clock was set back.
      IF state.claim_until - now_ms BETWEEN 1 AND ${claimMs} THEN holder := state.claimant; END IF;
      IF coalesce(state.head, '${headText(emptyHead)}') <> args->>'expected' THEN
        IF (args->'claim')::boolean AND holder IS NULL AND state.position > 0 THEN
          UPDATE logs SET claimant = args->>'writer', claim_until = now_ms + ${claimMs} WHERE log = key;
        END IF;
        RETURN '"conflict"';
      END IF;
      IF holder <> args->>'writer' THEN RETURN '"deferred"'; END IF;
      IF more ? 'reclaimBelow' AND ${sqlOldestLease} < (more->'reclaimBelow')::bigint THEN RETURN '"pinned"'; END IF;

      IF coalesce(state.position, 0) = 0 THEN
        IF more ? 'liftAt' THEN ${sqlRemoveLeftovers} END IF;
        INSERT INTO logs (log) VALUES (key) ON CONFLICT DO NOTHING;
      END IF;
      UPDATE logs SET ${sqlAdvance}, reclaimed_below = greatest(reclaimed_below, (more->'reclaimBelow')::bigint),
          quarantine_position = NULL, quarantine_reason = NULL, claimant = NULL, claim_until = NULL
        WHERE log = key RETURNING bytes INTO total;
      IF more IS NOT NULL THEN
        IF (more->'clearsBlobs')::boolean THEN DELETE FROM blobs WHERE log = key; END IF;
        DELETE FROM blobs WHERE log = key AND name = ANY (ARRAY(SELECT jsonb_array_elements_text(more->'deleteBlobs')));
        INSERT INTO blobs SELECT key, put->>0, substr(data, (put->1)::int + 1, (put->2)::int)
          FROM jsonb_array_elements(more->'putBlobs') AS put
          ON CONFLICT (log, name) DO UPDATE SET content = excluded.content;
        data := substr(data, 1, (more->'payloadBytes')::int);
      END IF;
    END IF;

    INSERT INTO entries VALUES (key, (args->'position')::bigint, args->>'head', total, args->>'header', data);
    RETURN '"accepted"';
  END`,
};

const releaseClaim: Routine = {
  name: "release_claim",
  changes: "log",
  body: `BEGIN
    UPDATE logs SET claimant = NULL, claim_until = NULL WHERE log = key AND claimant = args->>'writer';
    RETURN NULL;
  END`,
};

const quarantine: Routine = {
  name: "quarantine",
  changes: "log",
  body: `BEGIN
    INSERT INTO logs (log) VALUES (key) ON CONFLICT DO NOTHING;
    UPDATE logs SET quarantine_position = greatest(quarantine_position, (args->'position')::bigint),
        quarantine_reason = coalesce(quarantine_reason, args->>'reason')
      WHERE log = key AND split_part(head, ' ', 1)::bigint <= (args->'incarnation')::bigint;
    RETURN NULL;
  END`,
};

export const appendRoutines = [append, releaseClaim, quarantine];

/** What only some appends have, and the blobs that follow the payload. */
function extrasOf({ first, payload }: Entry, options: AppendOptions): { more?: object; blobs: Buffer[] } {
  const { liftQuarantine, reclaimBelow, clearsBlobs, deleteBlobs = [], putBlobs = [] } = options;
  if (!liftQuarantine && !reclaimBelow && !clearsBlobs && deleteBlobs.length + putBlobs.length === 0)
    return { blobs: [] };
  const places = new Map<string, [string, number, number]>();
  let offset = payload.length;
  for (const { key, bytes } of putBlobs) {
    places.set(key, [key, offset, bytes.length]);
    offset += bytes.length;
  }
  const more = {
    liftAt: liftQuarantine ? first : undefined,
    reclaimBelow,
    clearsBlobs,
    deleteBlobs,
    putBlobs: [...places.values()],
    payloadBytes: payload.length,
  };
  return { more, blobs: putBlobs.map(({ bytes }) => bytes) };
}

/** An outcome's kind, or the reason of a quarantine. */
type Reply = "accepted" | "conflict" | "deferred" | "pinned" | [string];

export function appendsOn(run: Run): Pick<Journal, "append" | "releaseClaim" | "quarantine"> {
  return {
    async append(log, expected, entry, options) {
      const { head, payload } = entry;
      const { more, blobs } = extrasOf(entry, options);
      const args = {
        expected: headText(expected),
        head: headText(head),
        position: head.position,
        header: headerText(entry),
        writer: options.writer,
        claim: options.claim,
        more,
      };
      const isSlow = appendedBytes(entry, options) > quickBytesMax || options.clearsBlobs;
      try {
        const data = [payload, ...blobs];
        const reply = await run<Reply>({
          routine: append,
          log,
          args,
          data,
          traffic: isSlow ? "slow" : "quick",
        });
        return typeof reply === "string"
          ? { kind: reply }
          : { kind: "quarantined", reason: JSON.parse(reply[0]) };
      } catch (error) {
        return failedAppend(error);
      }
    },

    async releaseClaim(log, writer) {
      await run({ routine: releaseClaim, log, args: { writer } });
    },

    async quarantine(log, { incarnation, position }, reason) {
      await run({
        routine: quarantine,
        log,
        args: { incarnation, position, reason: JSON.stringify(reason) },
      });
    },
  };
}
