import { headText } from "../entry.ts";
import { encodeCheckpoint, type Journal, trimStepEntries } from "../journal.ts";
import type { Session } from "./dispatcher.ts";
import { keysOf, wholeBytesMax } from "./format.ts";
import { guardedScript, luaExtent, luaPieces } from "./script.ts";

// Committing and trimming free memory, so they run when it is full.
const commitScript = guardedScript(
  "run",
  `${luaExtent}
  local log, index, staging, chunks, blobs = unpack(KEYS, 2)
  local replaces, head, position, checkpoint = unpack(ARGV, 2, 5)
  local text, currentPosition, trimmedThrough = unpack(
    redis.call('HMGET', log, 'checkpoint', 'checkpointPosition', 'trimmedThrough'))
  currentPosition = currentPosition or text and trimmedThrough
  local id, currentHead = string.match(text or '', '^([%w-]+) (%d+ %d+ %x+) ')
  if not id then
    local isFormat1, current = pcall(cjson.decode, text or '')
    if isFormat1 then
      id = current.id
      currentHead = position == currentPosition and current.head.incarnation .. ' ' .. position .. ' ' .. current.head.hash
    end
  end
  if (id or '') ~= replaces then return 0 end
  if position == currentPosition then
    if head ~= currentHead then return 0 end
  else
    local member = redis.call('ZRANGE', index, position, position, 'BYSCORE')[1]
    if tonumber(position) < tonumber(currentPosition or 0) or not member then return 0 end
    if string.sub(redis.call('HGET', log, position) or '', 1, #head + 1) ~= head .. ' ' then return 0 end
    local _, bytes = extent(member)
    redis.call('HSET', log, 'checkpointPosition', position, 'checkpointBytes', bytes)
  end
  redis.call('HSET', log, 'checkpoint', checkpoint)
  redis.call('UNLINK', staging, chunks)
  for at = 6, #ARGV do redis.call('HDEL', blobs, ARGV[at]) end
  return 1`,
);

// A log with no entry left is made small. Its checkpoint's position is then `trimmedThrough`, and it needs its count of
// bytes only for a share of the reserve, if it has objects here to give back. A hash keeps the table that it once
// needed, so it is built anew, under another key: a script that emptied the log's own could be stopped there.
const trimScript = guardedScript(
  "run",
  `${luaExtent} ${luaPieces}
  local log, index, spare, objects = unpack(KEYS, 2)
  local through = redis.call('HGET', log, 'checkpointPosition') or 0
  if tonumber(ARGV[2]) < tonumber(through) then through = ARGV[2] end
  local positions = {}
  for _, member in ipairs(redis.call('ZRANGE', index, 0, through, 'BYSCORE', 'LIMIT', 0, ${trimStepEntries})) do
    local position, _, size = extent(member)
    table.insert(positions, position)
    if size > ${wholeBytesMax} then dropPieces(log, position) end
  end
  if #positions == 0 then return 0 end
  redis.call('HSET', log, 'trimmedThrough', positions[#positions])
  redis.call('HDEL', log, unpack(positions))
  local isLast = redis.call('ZCARD', index) == #positions
  redis.call('ZREMRANGEBYRANK', index, 0, #positions - 1)
  if isLast and redis.call('HEXISTS', log, 'staged') == 0 then
    redis.call('HDEL', log, 'claimant', 'claimUntil', 'checkpointPosition')
    if redis.call('EXISTS', objects) + redis.call('HEXISTS', log, 'reserveUsed') == 0 then
      redis.call('HDEL', log, 'bytes', 'checkpointBytes')
    end
    redis.call('UNLINK', spare)
    redis.call('HSET', spare, unpack(redis.call('HGETALL', log)))
    redis.call('RENAME', spare, log)
  end
  return #positions == ${trimStepEntries} and 1 or 0`,
);

export function checkpointsOn(session: Session): Pick<Journal, "commitCheckpoint" | "trim"> {
  return {
    async commitCheckpoint(log, checkpoint, replaces = "", takenBlobs = []) {
      const { head } = checkpoint;
      const { bucket, log: key, index, staging, chunks, blobs } = keysOf(log);
      const committed = await session.run<number>({
        script: commitScript,
        bucket,
        keys: [key, index, staging, chunks, blobs],
        args: [replaces, headText(head), head.position, encodeCheckpoint(checkpoint), ...takenBlobs],
        traffic: "bulk",
        replicate: (reply) => (reply === 1 ? "written" : undefined),
      });
      return committed === 1;
    },

    // Replicas get writes in order, so none can have a trim without its checkpoint: this does not wait for them.
    async trim(log, through) {
      const { bucket, log: key, index, spare, objects } = keysOf(log);
      const call = { script: trimScript, bucket, keys: [key, index, spare, objects], args: [through] };
      while ((await session.run({ ...call, traffic: "bulk" })) === 1);
    },
  };
}
