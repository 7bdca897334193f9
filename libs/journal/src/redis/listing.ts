import type { ListedLog, LogId, LogKind, LogPage } from "../journal.ts";
import type { Session } from "./dispatcher.ts";
import { allBuckets, bucketCount, catalogKey, keysOf } from "./format.ts";
import { read } from "./read.ts";
import { guardedScript } from "./script.ts";

const namesScript = guardedScript(
  "run",
  `return redis.call('ZRANGE', KEYS[2], ARGV[2], '(' .. ARGV[3] .. '\\255', 'BYLEX', 'LIMIT', 0, ARGV[4])`,
);

/** Each bucket has its own ordered names, so a page is a merge of the first few from all of them. */
export async function list(
  session: Session,
  kind: LogKind,
  { prefix, after, limit }: LogPage,
): Promise<ListedLog[]> {
  // Names spread evenly, so this many from each bucket nearly always fill a page in one round.
  const perBucket = 2 * Math.ceil(limit / bucketCount) + 6;
  const namesFrom = async (bucket: number, start: string): Promise<string[]> => {
    const [keys, args] = [[catalogKey(bucket, kind)], [start, prefix, perBucket]];
    return (await session.run<Buffer[]>({ script: namesScript, bucket, keys, args, traffic: "bulk" })).map(
      String,
    );
  };

  let names: string[] = [];
  let start = after < prefix ? `[${prefix}` : `(${after}`;
  while (names.length < limit) {
    const runs = await Promise.all(allBuckets.map((bucket) => namesFrom(bucket, start)));
    // Past the end of a run that was cut short, names may be missing.
    const [completeThrough] = runs.flatMap((run) => run.slice(perBucket - 1)).sort();
    names = names.concat(
      runs
        .flat()
        .filter((name) => name <= (completeThrough ?? name))
        .sort(),
    );
    if (completeThrough === undefined) break;
    start = `(${completeThrough}`;
  }
  const listed = async (name: string): Promise<ListedLog> => {
    const { head, trimmedThrough, checkpoint } = await read(session, { kind, name }, 0, 0);
    return { name, position: head.position, trimmedThrough, checkpoint };
  };
  return Promise.all(names.slice(0, limit).map(listed));
}

/** Keys looked at in one step of a search, which holds the server meanwhile. */
const scanStepKeys = 1000;

const scanScript = guardedScript(
  "run",
  `return redis.call('SCAN', ARGV[2], 'MATCH', 'lf:*', 'COUNT', ${scanStepKeys})`,
);
const isListedScript = guardedScript("run", "return redis.call('ZSCORE', KEYS[2], ARGV[2]) and 1 or 0");

/** Objects are no sign of a log: a restore stores them before it has one. */
const keyOfLog = /^lf:\{\d+\}:(?:log|index|blobs):(board|realm):(.+)$/;

export async function unlistedLogs(session: Session): Promise<LogId[]> {
  const found = new Map<string, LogId>();
  const check = async (key: Buffer): Promise<void> => {
    const [, kind, name] = keyOfLog.exec(key.toString()) ?? [];
    if (name === undefined) return;
    const log = { kind, name } as LogId;
    const { bucket, catalog } = keysOf(log);
    const call = { script: isListedScript, bucket, keys: [catalog], args: [name] };
    if ((await session.run({ ...call, traffic: "bulk" })) === 0) found.set(`${kind} ${name}`, log);
  };
  for (const bucket of session.dispatcher.oneBucketOfEachServer()) {
    let cursor = "0";
    do {
      const call = { script: scanScript, bucket, keys: [], args: [cursor] };
      const [next, keys] = await session.run<[Buffer, Buffer[]]>({ ...call, traffic: "bulk" });
      await Promise.all(keys.map(check));
      cursor = next.toString();
    } while (cursor !== "0");
  }
  return [...found.values()];
}
