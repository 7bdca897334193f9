import { type Entry, emptyHead, parseHead } from "../entry.ts";
import { lostLog } from "../failures.ts";
import { decodeCheckpoint, type LogId, type LogRead, readEntriesMax } from "../journal.ts";
import type { Session } from "./dispatcher.ts";
import { decodeEntry, keysOf, pieceField } from "./format.ts";
import { quickBytesMax } from "./link.ts";
import { guardedScript, luaDamage, luaExtent } from "./script.ts";

const signals = { tooLarge: 1, unreplicated: 2, lostHead: 3 } as const;
type Signal = (typeof signals)[keyof typeof signals];

// `quickBytesMax`, unless it is 0, bounds the entries. `replicatedHash`, unless it is empty, is the only head to answer.
const readScript = guardedScript(
  "run",
  `${luaExtent} ${luaDamage}
  local log, index, after, bytesMax, quickBytesMax = KEYS[2], KEYS[3], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
  local catalog, name, replicatedHash = KEYS[4], ARGV[5], ARGV[6]
  local reply = redis.call('HMGET', log, 'head', 'trimmedThrough', 'checkpointPosition', 'bytes',
    'checkpointBytes', 'quarantinePosition', 'quarantineReason', 'checkpoint')
  local head, trimmedThrough = reply[1], tonumber(reply[2] or 0)
  if not reply[7] and hasLostHead(head, index, catalog, name) then return ${signals.lostHead} end
  if replicatedHash ~= '' and (reply[7] or head and string.match(head, '%x+$') ~= replicatedHash) then
    return ${signals.unreplicated}
  end
  reply[9] = hasLostIndex(head, trimmedThrough, index)
  if not head or bytesMax == 0 or tonumber(after) < trimmedThrough then return reply end
  if tonumber(after) >= tonumber(string.match(head, ' (%d+) ')) then return reply end

  local positions, taken = {}, 0
  for _, member in ipairs(redis.call('ZRANGE', index, '(' .. after, '+inf', 'BYSCORE', 'LIMIT', 0, ${readEntriesMax})) do
    local position, _, size = extent(member)
    table.insert(positions, position)
    taken = taken + size
    if taken >= bytesMax then break end
  end
  if quickBytesMax > 0 and taken > quickBytesMax then return ${signals.tooLarge} end
  if #positions > 0 then reply[10] = redis.call('HMGET', log, unpack(positions)) end
  return reply`,
);

type Field = Buffer | null;
type Reply = [Field, Field, Field, Field, Field, Field, Field, Field, 1 | null, Field[]?];

function whenAnswered(reply: Reply | Signal): "seen" | undefined {
  return Array.isArray(reply) ? "seen" : undefined;
}

function numberIn(field: Field): number {
  return field ? Number(field.toString()) : 0;
}

function decode(reply: Reply, entries: Entry[]): LogRead {
  const [
    head,
    trimmedThrough,
    checkpointPosition,
    bytes,
    checkpointBytes,
    lostThrough,
    reason,
    checkpoint,
    hasLostIndex,
  ] = reply;
  return {
    head: head ? parseHead(head.toString()) : emptyHead,
    trimmedThrough: numberIn(trimmedThrough),
    checkpointPosition: numberIn(checkpointPosition ?? (checkpoint && trimmedThrough)),
    checkpoint: decodeCheckpoint(checkpoint),
    bytesSinceCheckpoint: numberIn(bytes) - numberIn(checkpointBytes),
    quarantine: reason ? { reason: reason.toString(), position: numberIn(lostThrough) } : undefined,
    damage: hasLostIndex ? "the index of its entries was removed from the journal" : undefined,
    entries,
  };
}

/** A log that is still at a head which the replicas are known to have is read on a connection that no wait holds up. */
export async function read(session: Session, log: LogId, after: number, bytesMax: number): Promise<LogRead> {
  const { bucket, log: key, index, catalog } = keysOf(log);
  const { replicatedHeads } = session;
  const replicatedHash = replicatedHeads && (replicatedHeads.get(key) ?? emptyHead.hash);
  let isLarge = false;
  let mustWait = false;
  let lackedPiece = false;
  for (;;) {
    const reply: Reply | Signal = await session.run({
      script: readScript,
      bucket,
      keys: [key, index, catalog],
      args: [after, bytesMax, isLarge ? 0 : quickBytesMax, log.name, (!mustWait && replicatedHash) || ""],
      traffic: isLarge ? "large" : "quick",
      replicate: mustWait ? whenAnswered : undefined,
    });
    if (reply === signals.lostHead) {
      replicatedHeads?.set(key, emptyHead.hash);
      return lostLog;
    }
    if (reply === signals.tooLarge) isLarge = true;
    else if (!Array.isArray(reply)) mustWait = true;
    else {
      const { entries, isWhole } = await entriesIn(session, log, reply);
      // A piece is missing if its entry has been trimmed meanwhile. If it is missing again, that is damage.
      if (isWhole || lackedPiece) {
        const found = decode(reply, entries);
        replicatedHeads?.set(key, found.head.hash);
        return found;
      }
      lackedPiece = true;
    }
  }
}

async function entriesIn(
  session: Session,
  log: LogId,
  reply: Reply,
): Promise<{ entries: Entry[]; isWhole: boolean }> {
  const stored = (reply[9] ?? []).filter((bytes) => bytes !== null).map(decodeEntry);
  const entries = stored.map(({ entry }) => entry);
  for (const { entry, pieces } of stored) {
    if (pieces === 0) continue;
    const parts: Buffer[] = [];
    while (parts.length < pieces) {
      const [part] = await readFields(session, log, "log", [pieceField(entry.head, parts.length)]);
      if (!part) return { entries, isWhole: false };
      parts.push(part);
    }
    entry.payload = Buffer.concat(parts);
  }
  return { entries, isWhole: true };
}

const fieldsScript = guardedScript(
  "run",
  `local values = {}
  for at = 2, #ARGV do values[at - 1] = redis.call('HGET', KEYS[2], ARGV[at]) end
  return values`,
);

/** Reads fields of one of a log's hashes, as bulk traffic. */
export async function readFields(
  session: Session,
  log: LogId,
  hash: "log" | "blobs" | "chunks",
  fields: readonly string[],
): Promise<(Buffer | undefined)[]> {
  const keys = keysOf(log);
  const call = { script: fieldsScript, bucket: keys.bucket, keys: [keys[hash]], args: [...fields] };
  return (await session.run<Field[]>({ ...call, traffic: "bulk" })).map((value) => value ?? undefined);
}
