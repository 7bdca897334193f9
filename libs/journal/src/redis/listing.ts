import type { LogKind, LogPage } from "../journal.ts";
import { allBuckets, bucketCount, catalogKey } from "./keys.ts";
import { guardedScript } from "./script.ts";
import type { Session } from "./session.ts";

const namesScript = guardedScript(
  "run",
  `return redis.call('ZRANGE', KEYS[2], ARGV[2], '(' .. ARGV[3] .. '\\255', 'BYLEX', 'LIMIT', 0, ARGV[4])`,
);

/** Each bucket has its own ordered names, so a page is a merge of the first few from all of them. */
export async function listNames(
  session: Session,
  kind: LogKind,
  { prefix, after, limit }: LogPage,
): Promise<string[]> {
  // Names spread evenly, so this many from each bucket nearly always fill a page in one round.
  const perBucket = 2 * Math.ceil(limit / bucketCount) + 6;
  const namesFrom = async (bucket: number, start: string): Promise<string[]> => {
    const call = {
      script: namesScript,
      bucket,
      keys: [catalogKey(bucket, kind)],
      args: [start, prefix, perBucket],
    };
    return (await session.run<Buffer[]>({ ...call, lane: "bulk" })).map(String);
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
  return names.slice(0, limit);
}
