import { OperatorError } from "#operator/messages";
import type { RedisAddress } from "../address.ts";
import { isUpgradeOf, type Marker, markerText, parseMarker } from "../marker.ts";
import type { JournalSettings } from "../settings.ts";
import type { Backend, Store } from "../store.ts";
import { Dispatcher, Session } from "./dispatcher.ts";
import { allBuckets, bucketCount, catalogKey, markerKey } from "./format.ts";
import { rawScript } from "./script.ts";
import { RedisStore } from "./store.ts";

// These scripts take one key each, so that they also run while its slot is moving.
const getScript = rawScript("run", "return redis.call('GET', KEYS[1])");
const existsScript = rawScript("run", "return redis.call('EXISTS', KEYS[1])");
// A full store must be able to take a seal, or its data could not be moved to a larger one.
const swapScript = rawScript(
  "run",
  `if (redis.call('GET', KEYS[1]) or '') == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2]) end
  return redis.call('GET', KEYS[1])`,
);

/**
 * Buckets cannot be marked in one step, so `install` first marks them all as `creating`, and only then gives
 * any its final status. A missing marker beside a final one therefore means loss, not an interrupted init.
 */
export class RedisBackend implements Backend {
  private readonly dispatcher: Dispatcher;

  constructor(address: RedisAddress, settings: JournalSettings) {
    this.dispatcher = new Dispatcher(address, settings);
  }

  async readMarker(): Promise<Marker | undefined> {
    // An init may run during the first reading. Whatever that saw finished, the second sees whole.
    const isFinished = (await this.bucketMarkers()).some((marker) => marker && marker.status !== "creating");
    const markers = await this.bucketMarkers();
    const present = markers.filter((marker) => marker !== undefined);
    const missing = allBuckets.filter((bucket) => !markers[bucket]);
    if (new Set(present.map((marker) => marker.id)).size > 1) {
      throw new OperatorError("its buckets belong to different installations");
    }
    if (missing.length > 0 && (isFinished || (await this.holdsLogs(missing)))) {
      throw new OperatorError(
        `part of it was wiped: ${missing.length} of ${bucketCount} buckets have no marker, the first being ${missing[0]}`,
      );
    }
    const [first] = present;
    if (first && missing.length > 0) return { ...first, status: "creating" };
    const unopened = present.find((marker) => marker.status !== "open");
    return unopened ?? (first && present.reduce((a, b) => (isUpgradeOf(b, a) ? b : a)));
  }

  /** The first bucket is always changed first. */
  async finishUpgradeStep(): Promise<void> {
    const markers = await this.bucketMarkers();
    const [first] = markers;
    const catchUp = async (marker: Marker | undefined, bucket: number): Promise<unknown> =>
      marker &&
      first &&
      isUpgradeOf(marker, first) &&
      this.swap(bucket, markerText(marker), markerText(first));
    await Promise.all(markers.map(catchUp));
  }

  async install(proposed: Marker): Promise<void> {
    // The first bucket picks the winner among concurrent inits.
    const winner = parseMarker(await this.swap(0, "", markerText({ ...proposed, status: "creating" })));
    const creating = markerText({ ...winner, status: "creating" });
    if (winner.status === "creating")
      await Promise.all(allBuckets.map((bucket) => this.swap(bucket, "", creating)));
    const final = markerText(winner.status === "creating" ? { ...winner, status: proposed.status } : winner);
    await Promise.all(allBuckets.map((bucket) => this.swap(bucket, creating, final)));
  }

  async changeMarker(from: Marker, to: Marker): Promise<boolean> {
    const [before, after] = [markerText(from), markerText(to)];
    // The first bucket picks the winner, as it does among inits.
    if ((await this.swap(0, before, after)) !== after) return false;
    const texts = await Promise.all(allBuckets.map((bucket) => this.swap(bucket, before, after)));
    return texts.every((text) => text === after);
  }

  open(marker: Marker): Store {
    return new RedisStore(new Session(this.dispatcher, marker));
  }

  async close(): Promise<void> {
    this.dispatcher.links.close();
  }

  private async bucketMarkers(): Promise<(Marker | undefined)[]> {
    const get = (bucket: number): Promise<Buffer | null> =>
      this.dispatcher.run({ script: getScript, bucket, keys: [markerKey(bucket)], args: [] });
    const texts = await Promise.all(allBuckets.map(get));
    return texts.map((text) => (text ? parseMarker(text.toString()) : undefined));
  }

  private async holdsLogs(buckets: number[]): Promise<boolean> {
    const calls = buckets.flatMap((bucket) =>
      (["board", "realm"] as const).map((kind) =>
        this.dispatcher.run({ script: existsScript, bucket, keys: [catalogKey(bucket, kind)], args: [] }),
      ),
    );
    return (await Promise.all(calls)).includes(1);
  }

  /** Sets a bucket's marker if it is `from`, and answers what it then is. */
  private async swap(bucket: number, from: string, to: string): Promise<string> {
    const call = { script: swapScript, bucket, keys: [markerKey(bucket)], args: [from, to] };
    return String(await this.dispatcher.run({ ...call, replicate: () => "seen" }));
  }
}
