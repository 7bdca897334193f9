import { headText } from "../entry.ts";
import { type Checkpoint, encodeCheckpoint, type Journal, trimStepEntries } from "../journal.ts";
import type { Store } from "../store.ts";
import { type Routine, type Run, sqlRemoveLeftovers } from "./routine.ts";

const sqlSaveCheckpoint = `
  INSERT INTO checkpoints VALUES (key, args->>'id', args->>'head', args->>'checkpoint')
    ON CONFLICT (log) DO UPDATE SET id = excluded.id, head = excluded.head, checkpoint = excluded.checkpoint;`;

const commitCheckpoint: Routine = {
  name: "commit_checkpoint",
  changes: "log",
  body: `
  DECLARE latest checkpoints;
  BEGIN
    SELECT * INTO latest FROM checkpoints WHERE log = key;
    IF latest.id IS DISTINCT FROM args->>'replaces' THEN RETURN 'false'; END IF;
    IF latest.head IS DISTINCT FROM args->>'head' THEN
      UPDATE logs SET checkpoint_position = entries.position, checkpoint_bytes = entries.bytes FROM entries
        WHERE logs.log = key AND entries.log = key AND entries.position = (args->'position')::bigint
          AND entries.head = args->>'head' AND entries.position > checkpoint_position;
      IF NOT FOUND THEN RETURN 'false'; END IF;
    END IF;
    ${sqlSaveCheckpoint}
    DELETE FROM blobs WHERE log = key AND name = ANY (ARRAY(SELECT jsonb_array_elements_text(args->'takenBlobs')));
    RETURN 'true';
  END`,
};

// It answers whether there may be more. Starting at `trimmed_through` skips the rows that wait for a vacuum.
const trimStep: Routine = {
  name: "trim_step",
  changes: "log",
  body: `
  DECLARE state logs; through bigint; removed int;
  BEGIN
    SELECT * INTO state FROM logs WHERE log = key;
    SELECT max(position), count(*) INTO through, removed FROM (
      SELECT position FROM entries
      WHERE log = key AND position > state.trimmed_through
        AND position <= least((args->'through')::bigint, state.checkpoint_position)
      ORDER BY position LIMIT ${trimStepEntries}
    ) AS step;
    IF removed = 0 THEN RETURN 'false'; END IF;
    DELETE FROM entries WHERE log = key AND position > state.trimmed_through AND position <= through;
    UPDATE logs SET trimmed_through = through WHERE log = key;
    RETURN to_json(removed = ${trimStepEntries});
  END`,
};

const startLog: Routine = {
  name: "start_log",
  changes: "log",
  body: `
  DECLARE start bigint := (args->'position')::bigint;
  BEGIN
    INSERT INTO logs (log, head, position, trimmed_through, checkpoint_position)
      VALUES (key, args->>'head', start, start, CASE WHEN args ? 'checkpoint' THEN start ELSE 0 END)
      ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN RETURN 'false'; END IF;
    ${sqlRemoveLeftovers}
    IF args ? 'checkpoint' THEN ${sqlSaveCheckpoint} END IF;
    RETURN 'true';
  END`,
};

export const checkpointRoutines = [commitCheckpoint, trimStep, startLog];

function argumentsOf(checkpoint: Checkpoint): object {
  const { id, head } = checkpoint;
  return { id, head: headText(head), position: head.position, checkpoint: encodeCheckpoint(checkpoint) };
}

export function checkpointsOn(
  run: Run,
): Pick<Journal, "commitCheckpoint" | "trim"> & Pick<Store, "startLogAt"> {
  return {
    commitCheckpoint(log, checkpoint, replaces, takenBlobs) {
      const args = { ...argumentsOf(checkpoint), replaces, takenBlobs };
      return run({ routine: commitCheckpoint, log, args, traffic: "slow" });
    },

    async trim(log, through) {
      const args = { through: Math.min(through, Number.MAX_SAFE_INTEGER) };
      while (await run({ routine: trimStep, log, args, traffic: "slow" }));
    },

    startLogAt(log, start, checkpoint) {
      const args = {
        ...(checkpoint && argumentsOf(checkpoint)),
        head: headText(start),
        position: start.position,
      };
      return run({ routine: startLog, log, args, traffic: "slow" });
    },
  };
}
