// An index of the archive: for a subject, the positions at which something happened to it. It is for what no later
// state points back to, such as the delete of a row. Flushes write it, so it costs a write nothing.
import { hash } from "node:crypto";
import { rebase } from "#state/manifest";
import { runsToMerge, sizeOf } from "#state/merge-policy";
import { pad, unpad } from "#state/padding";
import type { State } from "#state/state";
import { compareKeys, table } from "#state/table";
import type { Archive } from "./checkpoint.ts";
import { withLoads } from "./hold.ts";
import type { Loader } from "./loader.ts";
import type { Upload } from "./log-objects.ts";
import { RunWriter } from "./run-writer.ts";
import { scanTable } from "./scan.ts";

type Runs = Archive["events"];

export interface Event {
  subject: string;
  position: number;
}

const events = table<string, string>("events");
const prefixLength = 16;
/** A run this large is not merged again, since flushes wait for these merges. */
const mergedBytesMax = 4 * 1024 * 1024;
const keysPerSegment = 32_768;
const eventsPerStep = 256;

/** Of one length, so that no subject's keys lie among another's. */
function prefixOf(subject: string): string {
  return hash("sha256", subject, "base64url").slice(0, prefixLength);
}

function stateOf({ storage }: Loader, runs: Runs): Promise<State> {
  const tables = [{ name: events.name, count: 1, bytes: 0, writtenAt: 0 }];
  return storage.run(rebase({ position: 0, tables, runs }, storage.resources.cache));
}

/** Each batch of keys must be in order, and follow the one before. */
async function writeRun(
  upload: Upload,
  batches: Iterable<string[]> | AsyncIterable<string[]>,
  through: number,
): Promise<Runs> {
  const { thread, blockBytes } = upload.storage.resources;
  const writer = new RunWriter(upload, 0, false);
  let waiting: string[] = [];
  const write = async (): Promise<void> => {
    const keys = waiting.splice(0, keysPerSegment);
    const job = { keys, values: keys.map(() => ""), blockBytes };
    await writer.add(events.name, await thread.run("writeRows", job, keys.length * prefixLength));
  };
  for await (const batch of batches) {
    waiting = waiting.concat(batch);
    while (waiting.length >= keysPerSegment) await write();
  }
  await write();
  const run = await writer.finish();
  return run.segments.length > 0 ? [{ ...run, through }] : [];
}

/** One run, or none. */
export async function writeEvents(upload: Upload, given: readonly Event[], through: number): Promise<Runs> {
  if (given.length === 0) return [];
  // Sorted in groups by their first character, so that no step is long.
  const groups = new Map<string, Set<string>>();
  const sorted = await upload.storage.run(
    (function* () {
      for (const [count, { subject, position }] of given.entries()) {
        const key = prefixOf(subject) + pad(position);
        groups.set(key.charAt(0), (groups.get(key.charAt(0)) ?? new Set<string>()).add(key));
        if (count % eventsPerStep === 0) yield;
      }
      const batches: string[][] = [];
      for (const [, keys] of [...groups].sort(([a], [b]) => compareKeys(a, b)))
        yield void batches.push([...keys].sort(compareKeys));
      return batches;
    })(),
  );
  return writeRun(upload, sorted, through);
}

/** Makes one run of some, or none, without the events up to the position `floor`. */
export async function rewriteEvents(
  upload: Upload,
  loader: Loader,
  runs: Runs,
  floor: number,
): Promise<Runs> {
  async function* kept(): AsyncGenerator<string[]> {
    for await (const rows of scanTable(loader, await stateOf(loader, runs), events))
      yield rows.flatMap(([key]) => (unpad(key.slice(prefixLength)) > floor ? key : []));
  }
  return writeRun(upload, kept(), runs[0]?.through ?? 0);
}

/** Merges the newest runs if that is due. Otherwise it answers the same list. */
export async function mergeEvents(upload: Upload, loader: Loader, runs: Runs): Promise<Runs> {
  const large = new Set(runs.filter((run) => sizeOf([run]) >= mergedBytesMax).map(({ id }) => id));
  const inputs = runsToMerge({ position: 0, tables: [], runs }, large, Number.POSITIVE_INFINITY) as Runs;
  if (inputs.length === 0) return runs;
  const merged = await rewriteEvents(upload, loader, inputs, 0);
  return runs.toSpliced(runs.indexOf(inputs[0] as Runs[number]), inputs.length, ...merged);
}

/** Gives the position of a subject's last event below some position, or 0. */
export async function eventFinder(
  loader: Loader,
  runs: Runs,
): Promise<(subject: string, below: number) => Promise<number>> {
  const state = await stateOf(loader, runs);
  return (subject, below) =>
    withLoads(loader, () => {
      const prefix = prefixOf(subject);
      for (const last of state.scan(events, "desc", prefix, prefix + pad(below)))
        if (last) return unpad(last[0].slice(prefixLength));
      return 0;
    });
}
