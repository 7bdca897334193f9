import type { ObjectStore } from "#objects/object-store";
import { JournalUnavailable, type LogId } from "../journal.ts";
import type { Blobs } from "../store.ts";
import type { Session } from "./dispatcher.ts";
import { keysOf, objectKey, pieceBytes } from "./format.ts";
import type { Argument } from "./link.ts";
import { readFields } from "./read.ts";
import { guardedScript, type Script } from "./script.ts";

// An object is a string. It is written a piece at a time, from its end, so that Redis allocates it once. The log's
// hash `objects` has its name, with the offset from which it is written. Replicas get it before the commit that names it.
const putSource = `local names, object = unpack(KEYS, 2)
  local name, size, offset, piece = unpack(ARGV, 2)
  local writtenFrom = tonumber(redis.call('HGET', names, name) or size)
  if writtenFrom <= tonumber(offset) then return 1 end
  if writtenFrom > offset + #piece then return 0 end
  redis.call('HSET', names, name, offset)
  redis.call('SETRANGE', object, offset, piece)
  return 1`;
const putScript = guardedScript("refuse", putSource);
const putPastLimitScript = guardedScript("run", putSource);

const getScript = guardedScript(
  "run",
  `if redis.call('HGET', KEYS[2], ARGV[2]) ~= '0' or redis.call('EXISTS', KEYS[3]) == 0 then return false end
  return redis.call('GETRANGE', KEYS[3], ARGV[3], ARGV[4])`,
);
const listScript = guardedScript("run", "return redis.call('HKEYS', KEYS[2])");
const deleteScript = guardedScript(
  "run",
  "redis.call('UNLINK', KEYS[3]) redis.call('HDEL', KEYS[2], ARGV[2])",
);

export function objectsOn(session: Session): ObjectStore {
  const run = <Reply>(script: Script, log: LogId, name: string, ...args: Argument[]): Promise<Reply> => {
    const { bucket, objects } = keysOf(log);
    const keys = [objects, objectKey(log, name)];
    return session.run({ script, bucket, keys, args: [name, ...args], traffic: "bulk" });
  };
  return {
    async put(log: LogId, name, bytes, options) {
      for (let end = bytes.length; end > 0; end -= pieceBytes) {
        // The first piece takes all the memory. To refuse a later one would leave that taken, and for nothing.
        const script = end < bytes.length || options?.mayUseReserve ? putPastLimitScript : putScript;
        const offset = Math.max(end - pieceBytes, 0);
        if ((await run(script, log, name, bytes.length, offset, bytes.subarray(offset, end))) === 0)
          throw new JournalUnavailable("an object was deleted while it was being stored");
      }
    },

    async get(log: LogId, name, { offset, length } = { offset: 0, length: Number.MAX_SAFE_INTEGER }) {
      const pieces: Buffer[] = [];
      for (let got = 0; got < length; got += pieceBytes) {
        const last = offset + Math.min(got + pieceBytes, length) - 1;
        const piece = await run<Buffer | null>(getScript, log, name, offset + got, last);
        if (!piece) return undefined;
        pieces.push(piece);
        if (piece.length < pieceBytes) break;
      }
      return Buffer.concat(pieces);
    },

    async list(log: LogId) {
      const { bucket, objects } = keysOf(log);
      const call = { script: listScript, bucket, keys: [objects], args: [] };
      return (await session.run<Buffer[]>({ ...call, traffic: "bulk" })).map(String);
    },

    async delete(log: LogId, names) {
      await Promise.all(names.map((name) => run(deleteScript, log, name)));
    },
  };
}

const putBlobScript = guardedScript("refuse", "redis.call('HSET', KEYS[2], ARGV[2], ARGV[3])");
const deleteBlobsScript = guardedScript(
  "refuse",
  "for at = 2, #ARGV do redis.call('HDEL', KEYS[2], ARGV[at]) end",
);

export function blobsOn(session: Session): Blobs {
  const run = async (script: Script, log: LogId, args: Argument[]): Promise<void> => {
    const { bucket, blobs } = keysOf(log);
    await session.run({ script, bucket, keys: [blobs], args, traffic: "bulk" });
  };
  return {
    get: (log, keys) => readFields(session, log, "blobs", keys),
    put: (log, key, bytes) => run(putBlobScript, log, [key, bytes]),
    delete: (log, keys) => run(deleteBlobsScript, log, [...keys]),
  };
}
