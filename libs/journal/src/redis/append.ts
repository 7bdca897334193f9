import { type Entry, emptyHead, type Head, headText } from "../entry.ts";
import { failedAppend, lostHead, sealedAppend } from "../failures.ts";
import {
  type AppendOptions,
  type AppendOutcome,
  appendedBytes,
  claimMs,
  type Journal,
  type LogId,
  type ReserveUse,
} from "../journal.ts";
import { reserveShare } from "../reserve.ts";
import type { Session } from "./dispatcher.ts";
import { encodeEntry, keysOf, pieceBytes, pieceCount } from "./format.ts";
import { luaOldestPin } from "./leases.ts";
import { type Argument, quickBytesMax } from "./link.ts";
import { isOutOfMemory } from "./refusals.ts";
import { guardedScript, luaClock, luaDamage, luaDigits, luaPieces, type Script } from "./script.ts";

/** In place of the number of blobs to remove. */
const allBlobs = -1;

// A usual append passes nothing after `claim`, and runs five commands. Blobs are removed last: while a
// slot moves, Redis stops a script that touches a key which it has emptied, and does not undo it.
const appendSource = (chargeReserve: string): string =>
  `${luaClock} ${luaDigits} ${luaOldestPin} ${luaDamage} ${luaPieces}
  local log, index, catalog, blobs, pins = KEYS[2], KEYS[3], KEYS[4], KEYS[5], KEYS[6]
  local expected, newHead, size, entry, writer, claim, name, liftAt, reclaimBelow, deleteCount = unpack(ARGV, 2, 11)
  local head, bytes, claimant, claimUntil, lostThrough, reason, trimmedThrough, reserveUsed, staged = unpack(redis.call(
    'HMGET', log, 'head', 'bytes', 'claimant', 'claimUntil', 'quarantinePosition', 'quarantineReason',
    'trimmedThrough', 'reserveUsed', 'staged'))

  if reason and tonumber(liftAt or 0) <= tonumber(lostThrough) then return {reason} end
  if liftAt == '0' and hasLostHead(head, index, catalog, name) then return {'${lostHead}'} end
  if hasLostIndex(head, trimmedThrough, index) then return 1 end
  local holder = false
  if claimant then
    local left = claimUntil - now()
    holder = left > 0 and left <= ${claimMs} and claimant
  end
  if (head or '${headText(emptyHead)}') ~= expected then
    if claim == '1' and head and not holder then
      redis.call('HSET', log, 'claimant', writer, 'claimUntil', now() + ${claimMs})
    end
    return 1
  end
  if holder and holder ~= writer then return 2 end
  local isInPieces = #entry < tonumber(size)
  if isInPieces and staged ~= newHead .. ' ' .. size then return 2 end
  local reserveAfter = false
  ${chargeReserve}

  local clearsBlobs = deleteCount == '${allBlobs}'
  if name then
    if reclaimBelow ~= '0' then
      if (oldestPin(pins) or math.huge) < tonumber(reclaimBelow) then return 3 end
      local before = redis.call('HGET', log, 'reclaimedBelow') or 0
      redis.call('HSET', log, 'reclaimedBelow', digits(math.max(before, reclaimBelow)))
    end
    if not head then
      redis.call('UNLINK', index)
      if liftAt ~= '0' then
        redis.call('UNLINK', log, blobs)
        bytes = 0
      end
      redis.call('ZADD', catalog, 0, name)
    end
    if clearsBlobs and #ARGV > 11 then redis.call('UNLINK', blobs) end
    for at = 12 + math.max(deleteCount, 0), #ARGV, 2 do
      redis.call('HSET', blobs, ARGV[at], ARGV[at + 1])
      bytes = (bytes or 0) + #ARGV[at + 1]
    end
  end
  if isInPieces then redis.call('HDEL', log, 'staged') elseif staged then dropStaged(log, staged) end
  if claimant or reason then
    redis.call('HDEL', log, 'claimant', 'claimUntil', 'quarantinePosition', 'quarantineReason')
  end
  if reserveAfter then redis.call('HSET', log, 'reserveUsed', digits(reserveAfter))
  elseif reserveUsed then redis.call('HDEL', log, 'reserveUsed') end
  local position = string.match(newHead, ' (%d+) ')
  bytes = digits((bytes or 0) + size)
  redis.call('ZADD', index, position, position .. ' ' .. bytes .. ' ' .. size)
  redis.call('HSET', log, position, entry, 'bytes', bytes, 'head', newHead)
  for at = 12, 11 + (deleteCount or 0) do redis.call('HDEL', blobs, ARGV[at]) end
  if clearsBlobs and #ARGV == 11 then redis.call('UNLINK', blobs) end
  return 0`;

const appendScript = guardedScript("refuse", appendSource(""));

/** Runs past `maxmemory`: the reserve is the memory that the server has beyond it. */
function reserveScriptFor(use: ReserveUse): Script {
  const { bytesMin, bytesMax, ofLog, extraBytes, entryOverheadBytes } = reserveShare;
  return guardedScript(
    "run",
    appendSource(`reserveAfter = (reserveUsed or 0) + size + ${entryOverheadBytes}
    local share = math.min(${bytesMax}, ${bytesMin} + math.max((bytes or 0) - (reserveUsed or 0), 0) * ${ofLog})
    if not head or reserveAfter > share + ${extraBytes[use]} then
      return redis.error_reply('OOM memory is full, and the log has no share of the reserve left')
    end`),
  );
}

const reserveScripts = { delete: reserveScriptFor("delete"), drop: reserveScriptFor("drop") };

// Each piece claims the log's next turn, or a small write of another node would always get there first.
const pieceScript = guardedScript(
  "refuse",
  `${luaClock} ${luaPieces}
  local log = KEYS[2]
  local expected, newHead, writer, number, bytesBefore, bytesAfter, piece = unpack(ARGV, 2)
  local head, staged, claimant, claimUntil = unpack(redis.call('HMGET', log, 'head', 'staged', 'claimant', 'claimUntil'))
  local left = (claimUntil or 0) - now()
  if head ~= expected or claimant ~= writer and left > 0 and left <= ${claimMs} then return 0 end
  if number ~= '0' and staged ~= newHead .. ' ' .. bytesBefore then return 0 end
  if number == '0' and staged then dropStaged(log, staged) end
  redis.call('HSET', log, string.match(newHead, ' (%d+) ') .. '.' .. number, piece,
    'staged', newHead .. ' ' .. bytesAfter, 'claimant', writer, 'claimUntil', now() + ${claimMs})
  return 1`,
);

const releaseScript = guardedScript(
  "run",
  `if redis.call('HGET', KEYS[2], 'claimant') == ARGV[2] then
    redis.call('HDEL', KEYS[2], 'claimant', 'claimUntil')
  end`,
);

const quarantineScript = guardedScript(
  "run",
  `local log, catalog = KEYS[2], KEYS[3]
  local name, incarnation, position, reason = unpack(ARGV, 2)
  local head, lostThrough = unpack(redis.call('HMGET', log, 'head', 'quarantinePosition'))
  if head and tonumber(string.match(head, '%d+')) > tonumber(incarnation) then return end
  if lostThrough and tonumber(lostThrough) >= tonumber(position) then return end
  redis.call('ZADD', catalog, 0, name)
  redis.call('HSET', log, 'quarantinePosition', position)
  redis.call('HSETNX', log, 'quarantineReason', reason)`,
);

export function appendsOn(session: Session): Pick<Journal, "append" | "releaseClaim" | "quarantine"> {
  return {
    async append(log, expected, entry, options) {
      if (session.marker.status === "sealed") return sealedAppend();
      try {
        const outcome = await append(session, log, expected, entry, options);
        if (outcome.kind === "accepted") session.replicatedHeads?.set(keysOf(log).log, entry.head.hash);
        return outcome;
      } catch (error) {
        return session.recentShortage.note(failedAppend(error));
      }
    },

    async releaseClaim(log, writer) {
      const { bucket, log: key } = keysOf(log);
      await session.run({ script: releaseScript, bucket, keys: [key], args: [writer] });
    },

    async quarantine(log, confirmed, reason) {
      const { bucket, log: key, catalog } = keysOf(log);
      const args = [log.name, confirmed.incarnation, confirmed.position, reason];
      await session.run({
        script: quarantineScript,
        bucket,
        keys: [key, catalog],
        args,
        replicate: () => "seen",
      });
    },
  };
}

const outcomeKinds = ["accepted", "conflict", "deferred", "pinned"] as const;

/** An index into `outcomeKinds`, or the reason of a quarantine. */
type Reply = 0 | 1 | 2 | 3 | [Buffer];

function whenAccepted(reply: Reply): "written" | undefined {
  return reply === 0 ? "written" : undefined;
}

async function append(
  session: Session,
  log: LogId,
  expected: Head,
  entry: Entry,
  options: AppendOptions,
): Promise<AppendOutcome> {
  const {
    writer,
    claim,
    liftQuarantine,
    clearsBlobs,
    reclaimBelow = 0,
    deleteBlobs = [],
    putBlobs = [],
  } = options;
  const logKeys = keysOf(log);
  const keys = [logKeys.log, logKeys.index];
  const args: Argument[] = [writer, claim ? 1 : 0];
  if (
    expected.position === 0 ||
    liftQuarantine ||
    clearsBlobs ||
    reclaimBelow + deleteBlobs.length + putBlobs.length > 0
  ) {
    keys.push(logKeys.catalog, logKeys.blobs, logKeys.pins);
    const removed = new Set(clearsBlobs ? [] : deleteBlobs);
    for (const { key } of putBlobs) removed.delete(key);
    args.push(
      log.name,
      liftQuarantine ? entry.first : 0,
      reclaimBelow,
      clearsBlobs ? allBlobs : removed.size,
    );
    for (const key of removed) args.push(key);
    for (const { key, bytes } of putBlobs) args.push(key, bytes);
  }
  const traffic = appendedBytes(entry, options) > quickBytesMax ? "large" : "quick";
  const run = (script: Script, pieces = 0): Promise<Reply> => {
    const what = [headText(expected), headText(entry.head), entry.payload.length, encodeEntry(entry, pieces)];
    const { bucket } = logKeys;
    return session.run({ script, bucket, keys, args: [...what, ...args], traffic, replicate: whenAccepted });
  };
  try {
    const pieces = pieceCount(expected, entry);
    if (pieces > 0) await stagePieces(session, log, { expected, entry, writer });
    return outcomeOf(await run(appendScript, pieces));
  } catch (error) {
    if (!options.reserve || !isOutOfMemory(error)) throw error;
    const outcome = outcomeOf(await run(reserveScripts[options.reserve]));
    return outcome.kind === "accepted" ? { ...outcome, fromReserve: true } : outcome;
  }
}

function outcomeOf(reply: Reply): AppendOutcome {
  return typeof reply === "number"
    ? { kind: outcomeKinds[reply] }
    : { kind: "quarantined", reason: String(reply[0]) };
}

/** Stops early if the entry cannot be next. The append that follows finds out why. */
export async function stagePieces(
  session: Session,
  log: LogId,
  { expected, entry, writer }: { expected: Head; entry: Entry; writer: string },
): Promise<void> {
  const { bucket, log: key } = keysOf(log);
  const heads = [headText(expected), headText(entry.head)];
  for (let at = 0; at < entry.payload.length; at += pieceBytes) {
    const piece = entry.payload.subarray(at, at + pieceBytes);
    const args = [...heads, writer, at / pieceBytes, at, at + piece.length, piece];
    if ((await session.run({ script: pieceScript, bucket, keys: [key], args, traffic: "large" })) === 0)
      return;
  }
}
