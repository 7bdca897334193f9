import type { ObjectStore } from "#objects/object-store";
import type { LogId } from "../journal.ts";
import type { Blobs } from "../store.ts";
import { type Routine, type Run, readInPieces, sqlPieceOf } from "./routine.ts";

/** Both tables hold named bytes that never change. Appends change a log's blobs too, so those share its lock. */
function routinesFor(table: string, changes: Routine["changes"]): Record<"get" | "put" | "remove", Routine> {
  return {
    get: {
      name: `get_${table}`,
      changes: "nothing",
      body: `BEGIN RETURN (SELECT ${sqlPieceOf("content")} FROM ${table} WHERE log = key AND name = args->>'name'); END`,
    },
    put: {
      name: `put_${table}`,
      changes,
      body: `BEGIN INSERT INTO ${table} VALUES (key, args->>'name', data) ON CONFLICT DO NOTHING; RETURN NULL; END`,
    },
    remove: {
      name: `remove_${table}`,
      changes,
      body: `BEGIN
        DELETE FROM ${table} WHERE log = key AND name = ANY (ARRAY(SELECT jsonb_array_elements_text(args)));
        RETURN NULL;
      END`,
    },
  };
}

const objects = routinesFor("objects", "objects");
const blobs = routinesFor("blobs", "log");

const listObjects: Routine = {
  name: "list_objects",
  changes: "nothing",
  body: "BEGIN RETURN (SELECT coalesce(json_agg(name), '[]') FROM objects WHERE log = key); END",
};

export const objectRoutines = [...Object.values(objects), ...Object.values(blobs), listObjects];

/** Deleting a value takes time by its size, and an object can have some megabytes. */
const removedAtOnceMax = 16;

/** What a value of unknown size counts as, towards the bound on one reply. */
const usualBytes = 128 * 1024;

const whole = { offset: 0, length: Infinity };

function get(
  run: Run,
  routine: Routine,
  log: LogId,
  name: string,
  range = whole,
): Promise<Buffer | undefined> {
  return readInPieces(range, (offset, length) => {
    const replyBytes = range === whole && offset === 0 ? usualBytes : length;
    return run({ routine, log, args: { name, offset, length }, replyBytes, traffic: "bulk" });
  });
}

export function objectsOn(run: Run): ObjectStore {
  return {
    async put(log: LogId, name, bytes) {
      await run({ routine: objects.put, log, args: { name }, data: [bytes], traffic: "bulk" });
    },
    get: (log: LogId, name, range) => get(run, objects.get, log, name, range),
    list: (log: LogId) => run({ routine: listObjects, log, traffic: "bulk" }),
    async delete(log: LogId, names) {
      for (let at = 0; at < names.length; at += removedAtOnceMax)
        await run({
          routine: objects.remove,
          log,
          args: names.slice(at, at + removedAtOnceMax),
          traffic: "bulk",
        });
    },
  };
}

export function blobsOn(run: Run): Blobs {
  return {
    get: (log, keys) => Promise.all(keys.map((name) => get(run, blobs.get, log, name))),
    async put(log, name, bytes) {
      await run({ routine: blobs.put, log, args: { name }, data: [bytes], traffic: "slow" });
    },
    async delete(log, keys) {
      await run({ routine: blobs.remove, log, args: keys, traffic: "slow" });
    },
  };
}
