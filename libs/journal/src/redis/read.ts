import { readEntriesMax } from "../bounds.ts";
import { emptyHead } from "../entry.ts";
import type { LogId, LogRead } from "../journal.ts";
import { decodeEntry, parseHead } from "./encoding.ts";
import { keysOf } from "./keys.ts";
import { quickBytesMax } from "./link-pool.ts";
import { guardedScript, luaExtent } from "./script.ts";
import type { Session } from "./session.ts";

// Answers nothing if the entries come to more than `laneBytesMax`, unless that is 0.
const readScript = guardedScript(
  "run",
  `${luaExtent}
  local log, index, after, bytesMax, laneBytesMax = KEYS[2], KEYS[3], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
  local reply = redis.call('HMGET', log, 'head', 'trimmedThrough', 'checkpointPosition', 'bytes',
    'checkpointBytes', 'quarantinePosition', 'quarantineReason')
  local head, trimmedThrough = reply[1], tonumber(reply[2] or 0)
  if not head or bytesMax == 0 or tonumber(after) < trimmedThrough then return reply end
  if tonumber(after) >= tonumber(string.match(head, ' (%d+) ')) then return reply end

  local positions, taken = {}, 0
  for _, member in ipairs(redis.call('ZRANGE', index, '(' .. after, '+inf', 'BYSCORE', 'LIMIT', 0, ${readEntriesMax})) do
    local position, _, size = extent(member)
    table.insert(positions, position)
    taken = taken + size
    if taken >= bytesMax then break end
  end
  if laneBytesMax > 0 and taken > laneBytesMax then return false end
  if #positions > 0 then reply[8] = redis.call('HMGET', log, unpack(positions)) end
  return reply`,
);

type Field = Buffer | null;
type Reply = [Field, Field, Field, Field, Field, Field, Field, Field[]?];

function numberIn(field: Field): number {
  return field ? Number(field.toString()) : 0;
}

function decode(reply: Reply): LogRead {
  const [
    head,
    trimmedThrough,
    checkpointPosition,
    bytes,
    checkpointBytes,
    lostThrough,
    reason,
    entries = [],
  ] = reply;
  return {
    head: head ? parseHead(head.toString()) : emptyHead,
    trimmedThrough: numberIn(trimmedThrough),
    checkpointPosition: numberIn(checkpointPosition),
    bytesSinceCheckpoint: numberIn(bytes) - numberIn(checkpointBytes),
    quarantine: reason ? { reason: reason.toString(), position: numberIn(lostThrough) } : undefined,
    entries: entries.filter((entry) => entry !== null).map(decodeEntry),
  };
}

/** `isReplicated` says whether replicas are known to have the head with this hash, which saves asking them. */
export async function read(
  session: Session,
  log: LogId,
  { after, bytesMax }: { after: number; bytesMax: number },
  isReplicated: (hash: string) => boolean,
): Promise<LogRead> {
  const { bucket, log: key, index } = keysOf(log);
  const replicate = (reply: Reply | null): "seen" | undefined => {
    if (!reply) return undefined;
    const [head, , , , , , reason] = reply;
    return reason || (head && !isReplicated(parseHead(head.toString()).hash)) ? "seen" : undefined;
  };
  const call = { script: readScript, bucket, keys: [key, index], replicate };
  const reply =
    (await session.run({ args: [after, bytesMax, quickBytesMax], ...call })) ??
    (await session.run({ args: [after, bytesMax, 0], lane: "large", ...call }));
  return decode(reply as Reply);
}

const fieldsScript = guardedScript(
  "run",
  `local values = {}
  for at = 2, #ARGV do values[at - 1] = redis.call('HGET', KEYS[2], ARGV[at]) end
  return values`,
);

/** Reads fields of one of a log's hashes, in the bulk lane. */
export async function readFields(
  session: Session,
  log: LogId,
  hash: "log" | "blobs" | "chunks",
  fields: readonly string[],
): Promise<(Buffer | undefined)[]> {
  const keys = keysOf(log);
  const call = { script: fieldsScript, bucket: keys.bucket, keys: [keys[hash]], args: [...fields] };
  return (await session.run<Field[]>({ ...call, lane: "bulk" })).map((value) => value ?? undefined);
}
