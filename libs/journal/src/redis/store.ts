import type { ObjectStore } from "#objects/object-store";
import { type Head, headText } from "../entry.ts";
import {
  type Checkpoint,
  encodeCheckpoint,
  type Journal,
  type JournalUnavailable,
  type LogId,
} from "../journal.ts";
import type { Leases } from "../leases.ts";
import { type Installation, installationOf } from "../marker.ts";
import { objectsOf } from "../objects.ts";
import type { Blobs, Store } from "../store.ts";
import { appendsOn } from "./append.ts";
import { checkpointsOn } from "./checkpoints.ts";
import type { Session } from "./dispatcher.ts";
import { keysOf } from "./format.ts";
import { leasesOn } from "./leases.ts";
import { list, unlistedLogs } from "./listing.ts";
import { blobsOn, objectsOn } from "./objects.ts";
import { read, readFields } from "./read.ts";
import { isOutOfMemory } from "./refusals.ts";
import { guardedScript, luaClock } from "./script.ts";

// A ping writes nothing. Redis judges it as it would an append, but for the commands inside, which it asks about.
const pingSource = `
  for _, command in ipairs({{'HSET', 'field', 'value'}, {'HDEL', 'field'}, {'ZADD', '0', 'member'}, {'UNLINK'}}) do
    if not redis.acl_check_cmd(command[1], KEYS[1], unpack(command, 2)) then
      return redis.error_reply('NOPERM the user may not run ' .. command[1])
    end
  end`;
const pingAsWriteScript = guardedScript("refuse", pingSource);
const pingAsReadScript = guardedScript("run", pingSource);

const timeScript = guardedScript("run", `${luaClock}\nreturn now()`);

const limitsScript = guardedScript(
  "run",
  `if #ARGV > 1 then redis.call('HSET', KEYS[2], unpack(ARGV, 2)) end
  return redis.call('HGETALL', KEYS[2])`,
);

const startScript = guardedScript(
  "refuse",
  `local log, index, catalog = unpack(KEYS, 2)
  local name, head, position, checkpoint = unpack(ARGV, 2)
  if redis.call('EXISTS', log) == 1 then return 0 end
  redis.call('UNLINK', index)
  redis.call('ZADD', catalog, 0, name)
  redis.call('HSET', log, 'head', head, 'trimmedThrough', position, 'bytes', 0)
  if checkpoint then
    redis.call('HSET', log, 'checkpoint', checkpoint, 'checkpointPosition', position, 'checkpointBytes', 0)
  end
  return 1`,
);

export class RedisStore implements Store {
  readonly installation: Installation;
  readonly journal: Journal;
  readonly objects: ObjectStore;
  readonly ownObjects: ObjectStore;
  readonly blobs: Blobs;
  readonly leases: Leases;

  constructor(private readonly session: Session) {
    this.installation = installationOf(session.marker);
    this.journal = {
      ...appendsOn(session),
      ...checkpointsOn(session),
      read: read.bind(null, session),
      list: list.bind(null, session),
    };
    this.ownObjects = objectsOn(session);
    this.objects = objectsOf(session.marker, this.ownObjects);
    this.blobs = blobsOn(session);
    this.leases = leasesOn(session);
  }

  async ping(): Promise<JournalUnavailable | undefined> {
    const { dispatcher, recentShortage } = this.session;
    dispatcher.links.recheck();
    const pings = dispatcher.oneBucketOfEachServer().map((bucket) => this.pingServerOf(bucket));
    return (await Promise.all(pings)).find(Boolean) ?? recentShortage.cause;
  }

  time(): Promise<number> {
    return this.session.run({ script: timeScript, bucket: 0, keys: [], args: [] });
  }

  async limits(changes: Record<string, number>): Promise<Record<string, number>> {
    const [keys, args] = [["lf:{0}:limits"], Object.entries(changes).flat()];
    const words = (await this.session.run<Buffer[]>({ script: limitsScript, bucket: 0, keys, args })).map(
      String,
    );
    return Object.fromEntries(
      words.flatMap((word, at) => (at % 2 === 0 ? [[word, Number(words[at + 1])]] : [])),
    );
  }

  async startLogAt(log: LogId, start: Head, checkpoint?: Checkpoint): Promise<boolean> {
    const { bucket, log: key, index, catalog } = keysOf(log);
    const described = checkpoint ? [encodeCheckpoint(checkpoint)] : [];
    const started = await this.session.run<number>({
      script: startScript,
      bucket,
      keys: [key, index, catalog],
      args: [log.name, headText(start), start.position, ...described],
      replicate: (reply) => (reply === 1 ? "written" : undefined),
    });
    return started === 1;
  }

  async readChunk(log: LogId, checkpointId: string, index: number): Promise<Buffer | undefined> {
    return (await readFields(this.session, log, "chunks", [`${index} ${checkpointId}`]))[0];
  }

  unlistedLogs(): Promise<LogId[]> {
    return unlistedLogs(this.session);
  }

  async close(): Promise<void> {
    this.session.dispatcher.links.close();
  }

  /** Answers why the server takes no appends, if reads go on. */
  private async pingServerOf(bucket: number): Promise<JournalUnavailable | undefined> {
    try {
      await this.session.run({ script: pingAsWriteScript, bucket, keys: [], args: [] });
      return this.session.dispatcher.checkReplicas(bucket);
    } catch (error) {
      if (!isOutOfMemory(error)) throw error;
      await this.session.run({ script: pingAsReadScript, bucket, keys: [], args: [] });
      return error;
    }
  }
}
